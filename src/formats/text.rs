//! Where bytes become text, and text becomes words (docs/text.md).

use std::borrow::Cow;
use std::io::{self, Read, Seek};

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::Input;
use super::stream::scratch_file;

/// The first bytes of an input, which decide how [`decode`] treats it.
pub const HEAD: usize = 3;

/// Drops a byte order mark, and turns UTF-16 that has one into UTF-8. All other bytes pass, whatever their encoding.
pub fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub fn decode_all(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    decode(bytes).read_to_end(&mut text)?;
    Ok(text)
}

/// Whether an input that starts so is its own text. It then needs no copy in order to seek.
pub fn is_own_text(start: &[u8]) -> io::Result<bool> {
    let head = &start[..start.len().min(HEAD)];
    Ok(decode_all(head)? == head)
}

/// Puts its text in the place of an input that must go on seeking.
pub fn decode_in_place(input: &mut Box<dyn Input>) -> Result<()> {
    let mut head = Vec::new();
    input.rewind()?;
    input.by_ref().take(HEAD as u64).read_to_end(&mut head)?;
    input.rewind()?;
    if !is_own_text(&head)? {
        let mut copy = scratch_file();
        io::copy(&mut decode(&mut *input), &mut copy)
            .context("cannot decode it into the folder for temporary files")?;
        copy.rewind()?;
        *input = Box::new(copy);
    }
    Ok(())
}

/// No-break spaces separate words only in a line that is UTF-8. In other encodings their bytes are parts of letters.
pub fn words(line: &[u8]) -> Vec<&[u8]> {
    let is_space = |byte: &u8| matches!(byte, b' ' | b'\t'..=b'\r');
    let mut words: Vec<&[u8]> = match str::from_utf8(line) {
        Ok(text) => text.split(['\u{a0}', '\u{feff}']).flat_map(|part| part.as_bytes().split(is_space)).collect(),
        Err(_) => line.split(is_space).collect(),
    };
    words.retain(|word| !word.is_empty());
    words
}

/// A letter with an accent can be stored as one character or as two. This gives the first form, if the text is UTF-8.
pub fn composed(text: &[u8]) -> Cow<'_, [u8]> {
    match str::from_utf8(text) {
        Ok(letters) if !is_nfc(letters) => letters.nfc().collect::<String>().into_bytes().into(),
        _ => text.into(),
    }
}

/// What names have in common that differ only in letter case, spaces, and how Unicode composes their letters.
pub fn fold(name: &[u8]) -> Vec<u8> {
    let mut joined = words(name).concat();
    if let Ok(text) = str::from_utf8(&joined) {
        return text.nfkc().filter(|letter| !letter.is_whitespace()).collect::<String>().to_lowercase().into_bytes();
    }
    // In GBK, Big5 and Shift JIS, the second byte of a character may look like a capital.
    for k in 0..joined.len() {
        if k == 0 || joined[k - 1].is_ascii() {
            joined[k].make_ascii_lowercase();
        }
    }
    joined
}
