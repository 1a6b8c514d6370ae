//! Single matrices as numpy's `.npy` files.
//!
//! We write version 1.0 with two dimensions, as `float32`, `float64` or `int64`. We read versions 1 to 3, in either
//! byte order and in C or Fortran order. The elements may be floats of 16 to 64 bits, integers up to `int64` and
//! `uint32`, or booleans. Records, pickled objects and `.npz` archives are refused.

use std::io::{BufReader, BufWriter, Read, SeekFrom, Write};

use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder};

use super::Input;
use super::array::{Array, Number, matrix_shape, with_room, with_values};

/// numpy's own limit for a file that it does not trust.
const MAX_HEADER: usize = 10_000;

pub fn write(array: &Array, out: impl Write) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    with_values!(&array.values, list => {
        let options = WriteOptions::new().default_dtype().shape(&array.shape.map(|n| n as u64));
        let mut writer = options.writer(&mut out).begin_nd()?;
        writer.extend(list.iter().copied())?;
        writer.finish()?;
    });
    Ok(out.flush()?)
}

pub fn read(input: &mut impl Input) -> Result<Array> {
    let length = input.seek(SeekFrom::End(0))?;
    let header = read_header(input)?;
    let data_start = input.seek(SeekFrom::Start(header.len() as u64))?;
    let file = NpyFile::new(BufReader::with_capacity(1 << 16, header.chain(input))).map_err(|error| {
        anyhow::anyhow!("the header is damaged: {}", error.to_string().lines().next().unwrap_or(""))
    })?;
    let shape = matrix_shape(&file.shape().iter().map(|&n| n as usize).collect::<Vec<_>>())?;
    let DType::Plain(element) = file.dtype() else { bail!("an array of records is no matrix") };
    let read = match (element.type_char(), element.size_field()) {
        (TypeChar::Float, 8) => |file, shape| elements(file, shape, |x: f64| x),
        (TypeChar::Float, 4) => |file, shape| elements(file, shape, |x: f32| x),
        (TypeChar::Float, 2) => |file, shape| elements(file, shape, half::f16::to_f32),
        (TypeChar::Int, 8) => |file, shape| elements(file, shape, |x: i64| x),
        (TypeChar::Int, 4) => |file, shape| elements(file, shape, |x: i32| i64::from(x)),
        (TypeChar::Int, 2) => |file, shape| elements(file, shape, |x: i16| i64::from(x)),
        (TypeChar::Int, 1) => |file, shape| elements(file, shape, |x: i8| i64::from(x)),
        (TypeChar::Uint, 4) => |file, shape| elements(file, shape, |x: u32| i64::from(x)),
        (TypeChar::Uint, 2) => |file, shape| elements(file, shape, |x: u16| i64::from(x)),
        (TypeChar::Uint, 1) => |file, shape| elements(file, shape, |x: u8| i64::from(x)),
        (TypeChar::Bool, 1) => |file, shape| elements(file, shape, |x: bool| i64::from(x)),
        _ => bail!("elements of type {element} cannot be read; convert them to float32, float64 or int64"),
    };
    let ([nrow, ncol], found) = (shape, length - data_start);
    let needed = (nrow as u128 * ncol as u128).saturating_mul(element.size_field().into());
    ensure!(needed == found.into(), "a matrix of {nrow}x{ncol} needs {needed} bytes, and the file has {found}");
    read(file, shape)
}

/// All that precedes the data. The crate trusts the header's length, and its parser takes time that is exponential
/// in the depth of brackets, so both are limited first.
fn read_header(input: &mut impl Input) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    input.rewind()?;
    input.take(12 + MAX_HEADER as u64).read_to_end(&mut start)?;
    ensure!(!start.starts_with(b"PK"), "it is a zip archive, such as .npz; save the one array with numpy.save");
    let (first, size) = match *start.strip_prefix(b"\x93NUMPY").context("it is not an npy file")? {
        [1, _, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => bail!("its header is cut, or of an npy version after 3"),
    };
    let header =
        start.get(first..first + size).with_context(|| format!("its header of {size} bytes is cut or too long"))?;
    let brackets = header.iter().filter(|byte| b"{[(".contains(byte)).count();
    ensure!(brackets <= 2, "an array of records is no matrix");
    start.truncate(first + size);
    // Python 2 wrote a long integer as `2L`, which numpy still reads and the crate does not.
    for k in first + 1..start.len() {
        if start[k] == b'L' && start[k - 1].is_ascii_digit() {
            start[k] = b' ';
        }
    }
    Ok(start)
}

fn elements<R: Read, S: npyz::Deserialize, T: Number>(
    file: NpyFile<R>,
    [nrow, ncol]: [usize; 2],
    convert: impl Fn(S) -> T,
) -> Result<Array> {
    let by_column = file.order() == Order::Fortran;
    let mut values = with_room(nrow * ncol)?;
    values.resize(nrow * ncol, T::zeroed());
    for (k, x) in file.data::<S>()?.enumerate() {
        values[if by_column { k % nrow * ncol + k / nrow } else { k }] = convert(x?);
    }
    Ok(Array::new([nrow, ncol], values))
}
