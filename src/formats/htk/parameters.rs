//! HTK's parameter files: a header of 12 bytes and then the frames.
//!
//! TNet reads a file unchecked. Here it is an error if the file is longer than its header says, if it fails its
//! checksum or holds NaN, and if a range starts outside it.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};

use super::super::frames::Frames;
use super::super::stream::Stream;
use super::Rules;
use super::config::Config;
use super::kind::{CHECKSUM, COMPRESSED, Kind, QUANTISED};

const HEADER_BYTES: u64 = 12;
/// A compressed file counts its scales and offsets, which come first, as this many frames.
const SCALING_FRAMES: u64 = 4;
/// The checksum is all that follows the header, read as one number, modulo this.
const CHECKSUM_MODULUS: u64 = 36897;
/// TNet repeats a file's last frame for a range that ends too late. More frames than this are a mistake in the list.
const MAX_OVERRUN: u64 = 100;

/// The frames that are wanted of a file.
#[derive(Clone, Copy)]
pub struct Part {
    /// Both ends are included. Without it, all frames are wanted.
    pub range: Option<[u64; 2]>,
    /// The further frames at each side. Past the ends of the file, its edge frames repeat.
    pub margin: usize,
}

pub struct Parameters {
    pub kind: Kind,
    /// From frame to frame, in units of 100 ns.
    pub period: i32,
    pub frames: Frames<f32>,
}

#[derive(Clone, Copy)]
struct Header {
    frames: u64,
    period: i32,
    frame_bytes: u64,
    kind: Kind,
    is_little_endian: bool,
}

impl Header {
    fn parse([a, b, c, d, e, f, g, h, i, j, k, l]: [u8; 12], file_size: u64) -> Result<Self> {
        let (stored, period) = (u64::from(u32::from_be_bytes([a, b, c, d])), i32::from_be_bytes([e, f, g, h]));
        let (frame_bytes, kind) = (u64::from(u16::from_be_bytes([i, j])), Kind(u16::from_be_bytes([k, l])));
        let size = HEADER_BYTES + stored * frame_bytes + if kind.has(CHECKSUM) { 2 } else { 0 };
        // Bytes that are too few for another frame are padding.
        ensure!(
            (size..size + frame_bytes).contains(&file_size),
            "it is cut short, damaged or no HTK file: {stored} frames of {frame_bytes} bytes make {size} bytes, \
             but it has {file_size}"
        );
        let holds_features = !matches!(kind.base(), None | Some("WAVEFORM" | "IREFC" | "DISCRETE"));
        ensure!(holds_features && !kind.has(QUANTISED), "cannot read features from a file of the kind {kind}");
        let (element_bytes, extra) = if kind.has(COMPRESSED) { (2, SCALING_FRAMES) } else { (4, 0) };
        ensure!(frame_bytes.is_multiple_of(element_bytes), "a frame of {kind} cannot have {frame_bytes} bytes");
        let frames = stored.checked_sub(extra).context("it is compressed, but has no scales")?;
        Ok(Self { frames, period, frame_bytes, kind, is_little_endian: false })
    }

    fn read(file: &mut Stream, natural_order: bool) -> Result<Self> {
        file.seek(0)?;
        let (mut bytes, size) = (file.array().context("its header")?, file.size().unwrap_or(0));
        let big = Self::parse(bytes, size);
        if big.is_ok() && !natural_order {
            return big;
        }
        [0..4, 4..8, 8..10, 10..12].into_iter().for_each(|field| bytes[field].reverse());
        match Self::parse(bytes, size) {
            Ok(little) if natural_order => Ok(Self { is_little_endian: true, ..little }),
            Ok(_) => bail!("it is little-endian, which needs NATURALREADORDER = T in the config"),
            Err(error) if natural_order => big.or(Err(error)),
            Err(_) => big,
        }
    }

    /// The next `length` bytes, as if each number of `size` bytes were big-endian.
    fn numbers<'a>(&self, file: &'a mut Stream, length: usize, size: usize) -> Result<Cow<'a, [u8]>> {
        let mut bytes = Cow::from(file.next_bytes(length)?);
        if self.is_little_endian {
            bytes.to_mut().chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        Ok(bytes)
    }
}

/// `file` must be able to seek. With `natural_order`, it may be little-endian.
pub fn read_kind(file: &mut Stream, natural_order: bool) -> Result<Kind> {
    Ok(Header::read(file, natural_order)?.kind)
}

/// Reads a whole file that has a checksum, and compares it. `file` must be able to seek.
pub fn verify_checksum(file: &mut Stream, natural_order: bool) -> Result<()> {
    const PIECE: u64 = 1 << 20;
    let header @ Header { frames, frame_bytes, kind, .. } = Header::read(file, natural_order)?;
    if !kind.has(CHECKSUM) {
        return Ok(());
    }
    let (mut left, mut sum) = ((frames + if kind.has(COMPRESSED) { SCALING_FRAMES } else { 0 }) * frame_bytes, 0);
    while left > 0 {
        // HTK sums two bytes at a time, also where they are half of a float.
        let piece = header.numbers(file, left.min(PIECE) as usize, 2)?;
        let (words, rest) = piece.as_chunks();
        sum = words.iter().fold(sum, |sum, &word| (sum << 32 | u64::from(u32::from_be_bytes(word))) % CHECKSUM_MODULUS);
        sum = rest.iter().fold(sum, |sum, &byte| (sum << 8 | u64::from(byte)) % CHECKSUM_MODULUS);
        left -= left.min(PIECE);
    }
    let stored =
        u64::from(if header.is_little_endian { u16::from_le_bytes } else { u16::from_be_bytes }(file.array()?));
    ensure!(sum == stored, "it is damaged: its checksum is {stored}, but its contents give {sum}");
    Ok(())
}

/// `file` must be able to seek. A part without frames gets no margin.
///
/// A long file may have many ranges, so for those the caller verifies the checksum, once.
pub fn read(file: &mut Stream, Part { range, margin }: Part, config: &Config) -> Result<Parameters> {
    if range.is_none() {
        verify_checksum(file, config.natural_order)?;
    }
    let header @ Header { frames: stored, period, frame_bytes, kind, .. } = Header::read(file, config.natural_order)?;
    let is_tnet = config.rules == Rules::Tnet;
    ensure!(is_tnet || kind.base() != Some("ANON"), "cannot read features from a file of the kind {kind}");
    let reach = stored + if is_tnet { MAX_OVERRUN } else { 0 };
    let (start, end) = match range {
        None => (0, stored),
        Some([first, last]) if first <= last && first < stored && last < reach => (first, last + 1),
        Some([first, last]) => bail!("a file of {stored} frames has no range [{first},{last}]"),
    };
    let margin = if start < end { margin as u64 } else { 0 };
    let (first, padded_count) = (start.saturating_sub(margin), (end - start + 2 * margin) as usize);
    let count = ((end + margin).min(stored) - first) as usize;
    let width = frame_bytes as usize / if kind.has(COMPRESSED) { 2 } else { 4 };
    let mut frames = Frames::with_room(padded_count, width)?;
    if kind.has(COMPRESSED) {
        let scaling: Vec<f32> = floats(&header.numbers(file, 8 * width, 4)?).collect();
        let (scales, offsets) = scaling.split_at(width);
        file.skip(first * frame_bytes)?;
        for row in header.numbers(file, count * width * 2, 2)?.as_chunks().0.chunks_exact(width) {
            let columns = row.iter().zip(scales).zip(offsets);
            frames
                .values
                .extend(columns.map(|((&code, scale), offset)| (f32::from(i16::from_be_bytes(code)) + offset) / scale));
        }
    } else {
        file.skip(first * frame_bytes)?;
        frames.values.extend(floats(&header.numbers(file, count * width * 4, 4)?));
    }
    // Later, a bad number would show in other frames than its own.
    frames.expect_finite().with_context(|| format!("counting from frame {first} of the file"))?;
    repeat_edges(&mut frames, (first + margin - start) as usize, padded_count);
    Ok(Parameters { kind, period, frames })
}

/// Puts `before` copies of the first frame in front, and copies of the last behind until there are `count`.
fn repeat_edges(frames: &mut Frames<f32>, before: usize, count: usize) {
    if before > 0 {
        let copies = frames.row(0).repeat(before);
        frames.values.splice(..0, copies);
    }
    while frames.count() < count {
        frames.values.extend_from_within(frames.values.len() - frames.width..);
    }
}

fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_be_bytes)
}
