//! HTK's parameter files, configs, script files and master label files (docs/htk.md).
//!
//! Some input at which TNet stops is read as HTK reads it, such as the name `"*.lab"` in an MLF. Input that TNet
//! misreads is an error here. The modules name those cases.

pub mod config;
pub mod conversion;
pub mod kind;
pub mod mlf;
pub mod moments;
pub mod parameters;
pub mod pattern;

use anyhow::{Context, Result, bail, ensure};

use super::array::parse_whole;
use super::quote;
use super::stream::{split_at_first, split_range};

/// Whose way to read these files is followed. TNet is the toolkit whose reader NERV wrapped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rules {
    Tnet,
    Htk,
}

impl Rules {
    pub fn parse(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "tnet" => Ok(Self::Tnet),
            "htk" => Ok(Self::Htk),
            _ => bail!("rules must be 'tnet' or 'htk', not {name:?}"),
        }
    }

    /// A line of an scp without what only TNet allows: backslashes for slashes, and a weight such as `{0.5}` at its end.
    pub fn plain_entry(self, mut line: Vec<u8>) -> Vec<u8> {
        if self == Self::Tnet {
            line.iter_mut().filter(|byte| **byte == b'\\').for_each(|byte| *byte = b'/');
            if let Some(brace) = line.strip_suffix(b"}").and_then(|inner| memchr::memrchr(b'{', inner)) {
                line.truncate(line[..brace].trim_ascii_end().len());
            }
        }
        line
    }
}

/// A line of an scp: `path` or `logical=path`, and then perhaps `[first,last]`.
pub struct Entry<'a> {
    pub logical: &'a [u8],
    pub path: &'a [u8],
    /// Both ends are included.
    pub range: Option<[u64; 2]>,
}

impl<'a> Entry<'a> {
    pub fn parse(line: &'a [u8]) -> Result<Self> {
        let (names, range) = split_range(unquote(line));
        let (logical, path) = split_at_first(names, |&byte| byte == b'=').unwrap_or((names, names));
        let (logical, path) = (unquote(logical), unquote(path));
        ensure!(!logical.is_empty() && !path.is_empty(), "{} is neither path nor logical=path", quote(line));
        let end = |word| u64::try_from(parse_whole::<i64>(word)?).ok();
        let ends = |text| {
            let ends =
                split_at_first(text, |&byte| byte == b',').and_then(|(first, last)| Some([end(first)?, end(last)?]));
            ends.with_context(|| format!("{} does not end in a range like [0,99]", quote(line)))
        };
        Ok(Self { logical, path, range: range.map(ends).transpose()? })
    }
}

/// A name's folder with its slash, its stem, and its last extension with its dot.
pub fn split_name(name: &[u8]) -> [&[u8]; 3] {
    let (folder, file) = name.split_at(memchr::memrchr(b'/', name).map_or(0, |slash| slash + 1));
    let (stem, extension) = file.split_at(memchr::memrchr(b'.', file).filter(|&dot| dot > 0).unwrap_or(file.len()));
    [folder, stem, extension]
}

/// HTK writes a backslash before a quote, and one with three octal digits for a byte outside ASCII.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    loop {
        let (byte, rest) = match text {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [b'\\', byte @ (b'\\' | b'"' | b'\''), rest @ ..] | [byte, rest @ ..] => (*byte, rest),
            [] => return plain,
        };
        plain.push(byte);
        text = rest;
    }
}

fn unquote(text: &[u8]) -> &[u8] {
    match text {
        [open @ (b'"' | b'\''), inner @ .., close] if open == close && !inner.contains(open) => inner,
        _ => text,
    }
}
