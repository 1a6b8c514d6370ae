//! Any bytes as a chunk file or as safetensors: no panic, no hang, one-line errors, and matrices that print back.
#![no_main]

mod common;
#[allow(dead_code, unused_imports)]
#[path = "../../src/formats/mod.rs"]
mod formats;

use std::io::Cursor;

use common::{expect_one_line, memory};
use formats::array::{Array, Number};
use formats::model::{Header, Reader};
use formats::payload::{Part, Payload, print_matrix};

fn read_matrices<T: Number>(mut payload: Payload) -> anyhow::Result<()> {
    while !payload.is_spent() {
        let array = Array::new(payload.next_shape()?, payload.matrix::<T>()?);
        let (mut first, mut second) = (Vec::new(), Vec::new());
        print_matrix(&array, &mut first)?;
        if array.shape.iter().all(|&extent| extent <= i64::MAX as usize) {
            let again = Payload::new(vec![Part::Text(first.clone())]).matrix::<T>().expect("what we print, we read");
            print_matrix(&Array::new(array.shape, again), &mut second)?;
            assert_eq!(first, second);
        }
    }
    Ok(())
}

fn read(bytes: &[u8]) -> anyhow::Result<()> {
    let mut reader = Reader::new(Box::new(Cursor::new(bytes.to_vec())), "model".as_ref())?;
    let count = reader.entries().len();
    for k in 0..count {
        expect_one_line(read_matrices::<f32>(reader.payload(k)?));
        expect_one_line(read_matrices::<f64>(reader.payload(k)?));
        expect_one_line(read_matrices::<i64>(reader.payload(k)?));
        expect_one_line(reader.payload(k)?.into_parts(k % 2 == 0));
        let header = reader.entry(k)?.header.table().to_text();
        assert_eq!(Header::parse(&header).expect("what we print, we read").table().to_text(), header);
        let mut payload = reader.payload(k)?;
        while payload.number().is_some() | payload.bytes(3).is_some() | payload.line().is_some() {}
    }
    Ok(())
}

fn read_state_dict(bytes: &[u8]) -> anyhow::Result<()> {
    let mut reader = formats::state_dict::Reader::new(Box::new(Cursor::new(bytes.to_vec())))?;
    for (name, shape) in Vec::from_iter(reader.shapes()) {
        let count = shape.into_iter().fold(1, usize::saturating_mul);
        expect_one_line(reader.tensor(&name)?.into_matrix([1, count]).map(drop));
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    expect_one_line(read_state_dict(bytes));
    expect_one_line(read(bytes));
    // Most changes spoil the size, and would never reach the payload. So the bytes also get a size that is right.
    let body = bytes.get(16..).unwrap_or_default();
    expect_one_line(read(&[format!("[{:013}]\n", body.len() + 16).as_bytes(), body].concat()));
});
