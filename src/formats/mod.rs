//! File formats: bytes to arrays and back (docs/files.md). Nothing here knows about devices or Lua.

pub mod arpa;
pub mod array;
pub mod atomic;
pub mod chunk;
pub mod events;
pub mod frames;
pub mod htk;
pub mod kaldi;
pub mod lexicon;
pub mod literal;
pub mod model;
pub mod npy;
pub mod onnx;
pub mod panics;
pub mod payload;
pub mod pcm;
pub mod segments;
pub mod sheet;
pub mod state_dict;
pub mod stream;
pub mod subwords;
pub mod tensors;
pub mod text;

use std::ffi::OsStr;
use std::io::{Cursor, Read, Seek};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Result, ensure};

pub trait Input: Read + Seek + Send {}
impl<T: Read + Seek + Send> Input for T {}

/// A pipe cannot seek, so it is read whole.
pub fn open(path: &Path) -> Result<Box<dyn Input>> {
    let mut file = atomic::reads::open(path)?;
    let kind = file.metadata()?.file_type();
    if kind.is_file() {
        return Ok(Box::new(file));
    }
    ensure!(kind.is_fifo(), "it is a {}, not a file", if kind.is_dir() { "folder" } else { "device" });
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(Box::new(Cursor::new(bytes)))
}

/// The next `count` bytes. The caller has checked `count` against the size of the file.
fn read_bytes(input: &mut impl Read, count: u64) -> Result<Vec<u8>> {
    let mut bytes = array::with_room(count as usize)?;
    input.take(count).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 == count, "the file became shorter while it was open");
    Ok(bytes)
}

/// The start of some bytes, quoted and on one line.
pub fn quote(bytes: &[u8]) -> String {
    const LONGEST: usize = 200;
    let more = if bytes.len() > LONGEST { "..." } else { "" };
    format!("{:?}{more}", String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST)]))
}

/// A path or a command in full, for an error. It stays on one line whatever it holds.
pub fn show(name: impl AsRef<OsStr>) -> String {
    let name = name.as_ref().to_string_lossy();
    if name.is_empty() || name.contains(char::is_control) { format!("{name:?}") } else { name.into() }
}

/// The word at the start of `bytes`, as an error shows it.
fn quote_word(bytes: &[u8]) -> String {
    quote(&bytes[..bytes.iter().take(24).take_while(|byte| !byte.is_ascii_whitespace()).count()])
}
