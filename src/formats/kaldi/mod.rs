//! Kaldi's archives, specifiers and nnet1 models (docs/speech.md). Its binary numbers are little-endian.

mod compressed;
pub mod config;
pub mod matrix;
pub mod nnet1;
pub mod specifier;
pub mod targets;

use anyhow::{Context, Result, bail, ensure};

use super::quote;
use super::stream::{Stream, expect_text};

const MAX_KEY: usize = 4096;
/// Opens each binary object.
pub const BINARY: &[u8] = b"\0B";

/// The key of an archive's next object, or nothing at the archive's end.
pub fn read_key(stream: &mut Stream) -> Result<Option<Vec<u8>>> {
    stream.skip_space()?;
    let key = stream.until(MAX_KEY, |byte| byte.is_ascii_whitespace())?.to_vec();
    if key.is_empty() {
        return Ok(None);
    }
    ensure!(!key.starts_with(BINARY), "an object has no key before it: this is no archive, or a damaged one");
    expect_text(&key)?;
    expect_key(&key)?;
    let _ = stream.eat(b" ")? || stream.eat(b"\t")?;
    ensure!(stream.next_byte()?.is_some(), "it is cut short at the key {}", quote(&key));
    Ok(Some(key))
}

pub fn expect_key(key: &[u8]) -> Result<()> {
    let is_word =
        (1..=MAX_KEY).contains(&key.len()) && !key.iter().any(|&byte| byte == b' ' || byte.is_ascii_control());
    ensure!(is_word, "{} is no key, which is 1 to {MAX_KEY} bytes without spaces or control characters", quote(key));
    Ok(())
}

/// Reads the mark of a binary object, if one comes next.
pub fn is_binary(stream: &mut Stream) -> Result<bool> {
    if stream.next_byte()? != Some(0) {
        return Ok(false);
    }
    ensure!(stream.next_bytes(2)? == BINARY, "it is damaged: a zero byte does not start a binary object");
    Ok(true)
}

/// A word such as `FM` or `<Nnet>`, and the one space after it.
fn read_token(stream: &mut Stream) -> Result<Vec<u8>> {
    let token = stream.until(64, |byte| !byte.is_ascii_graphic())?.to_vec();
    ensure!(stream.eat(b" ")? || stream.next_byte()?.is_some(), "it is cut short at {}", quote(&token));
    Ok(token)
}

/// A binary integer has its size before it.
fn read_integer(stream: &mut Stream) -> Result<i32> {
    let [size, bytes @ ..] = stream.array::<5>()?;
    ensure!(size == 4, "it is damaged: an integer has the size {size}");
    Ok(i32::from_le_bytes(bytes))
}

fn read_real(stream: &mut Stream) -> Result<f32> {
    match stream.array()? {
        [4] => Ok(f32::from_le_bytes(stream.array()?)),
        [8] => Ok(f64::from_le_bytes(stream.array()?) as f32),
        [size] => bail!("it is damaged: a real number has the size {size}"),
    }
}

fn extent(count: i32, of: &str) -> Result<usize> {
    usize::try_from(count).ok().with_context(|| format!("it is damaged: it claims {count} {of}"))
}

/// `count` is within the limits of a matrix.
fn write_integer(count: usize, out: &mut Vec<u8>) {
    out.push(4);
    out.extend((count as i32).to_le_bytes());
}
