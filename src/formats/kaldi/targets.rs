//! Kaldi's integer vectors and posteriors, as an id for each frame.
//!
//! In text, a vector may stand in brackets, as in `[ 3 3 4 ]`. But `[ 3 1 ]` is a posterior, unless such a vector came
//! before it. A frame of a posterior that has no id is an error.

use anyhow::{Context, Result, bail, ensure};

use super::super::array::parse_whole;
use super::super::frames::MAX_VALUES;
use super::super::quote_word;
use super::super::stream::{Stream, split_at_first, words};
use super::matrix::describe;
use super::{extent, read_integer, read_real, read_token};

/// f32 holds each id below this.
pub const ID_LIMIT: u32 = 1 << 24;

#[derive(Clone, Copy, PartialEq)]
enum Brackets {
    /// A pair for each frame, with ids and their weights.
    Posterior,
    /// One pair around all ids.
    Alignment,
}

/// Appends an integer vector. In binary, its length and each id are a byte for their size and then four bytes.
pub fn write_ids(ids: &[u32], binary: bool, bytes: &mut Vec<u8>) {
    if binary {
        for number in [ids.len() as u32].iter().chain(ids) {
            bytes.push(4);
            bytes.extend(number.to_le_bytes());
        }
    } else {
        bytes.extend(ids.iter().map(u32::to_string).collect::<Vec<_>>().join(" ").bytes().chain([b'\n']));
    }
}

/// Reads the objects of one table.
#[derive(Default)]
pub struct TargetReader {
    /// The two binary kinds differ only in length. This keeps a cut or empty posterior from passing for a vector.
    has_posteriors: bool,
    /// What brackets have held so far in text. `[ 3 1 ]` may be two ids, or one id with its weight.
    brackets: Option<Brackets>,
}

impl TargetReader {
    pub fn read(&mut self, stream: &mut Stream, binary: bool) -> Result<Vec<u32>> {
        if binary {
            return self.read_binary(stream);
        }
        let line = stream.rest_of_line()?.trim_ascii();
        if line.starts_with(b"[") { self.read_brackets(line) } else { words(line).map(parse_id).collect() }
    }

    fn read_brackets(&mut self, line: &[u8]) -> Result<Vec<u32>> {
        let inner = line[1..].strip_suffix(b"]").filter(|inner| !inner.contains(&b'['));
        let count = inner.map_or(0, |inner| words(inner).count());
        let whole_numbers = inner.filter(|inner| words(inner).all(|word| parse_whole::<i64>(word).is_some()));
        let kind = match (whole_numbers, self.brackets) {
            (Some(_), _) if count == 0 => return Ok(Vec::new()),
            (Some(_), Some(Brackets::Alignment)) => Brackets::Alignment,
            (Some(inner), _) if count == 2 && words(inner).last() == Some(b"1") => Brackets::Posterior,
            (Some(_), _) => Brackets::Alignment,
            (None, _) => Brackets::Posterior,
        };
        ensure!(
            *self.brackets.get_or_insert(kind) == kind,
            "the brackets of this table hold both posteriors, as in [ 3 1 ] or [ 3 0.5 4 0.5 ], and whole \
             alignments, as in [ 3 3 4 ]; write alignments as whole numbers without brackets"
        );
        match whole_numbers.filter(|_| kind == Brackets::Alignment) {
            Some(inner) => words(inner).map(parse_id).collect(),
            None => parse_posterior(line),
        }
    }

    fn read_binary(&mut self, stream: &mut Stream) -> Result<Vec<u32>> {
        if stream.next_byte()?.is_some_and(|byte| byte.is_ascii_graphic()) {
            bail!("it is {}, not an integer vector or a posterior", describe(&read_token(stream)?));
        }
        let frames = extent(read_integer(stream)?, "frames")?;
        stream.expect(5 * frames as u64).with_context(|| format!("a vector of {frames}"))?;
        // Each number starts with its size, which no key does.
        let mut cells = Vec::new();
        while let Some(size @ (4 | 8)) = stream.next_byte()? {
            cells.push(if size == 4 { read_integer(stream)? } else { read_real(stream)?.to_bits() as i32 });
            ensure!(cells.len() as u64 <= MAX_VALUES, "it is over the limit of {MAX_VALUES} numbers");
        }
        ensure!(cells.len() >= frames, "it is cut short or damaged: {} of its {frames} frames follow", cells.len());
        self.has_posteriors |= cells.len() > frames;
        if self.has_posteriors { unpack_posterior(&cells, frames) } else { cells.into_iter().map(id).collect() }
    }
}

fn id(number: impl Into<i64>) -> Result<u32> {
    let number = number.into();
    let id = u32::try_from(number).ok().filter(|&id| id < ID_LIMIT);
    id.with_context(|| format!("{number} is no label, which is from 0 to {}", ID_LIMIT - 1))
}

fn parse_id(word: &[u8]) -> Result<u32> {
    // Alignments are long, and nearly always plain digits.
    if word.len() < 8 && word.iter().all(u8::is_ascii_digit) {
        return Ok(word.iter().fold(0, |id, digit| 10 * id + u32::from(digit - b'0')));
    }
    id(parse_whole::<i64>(word).with_context(|| format!("{} is not a whole number", quote_word(word)))?)
}

/// Each frame is a count, and then that many ids with their weights.
fn unpack_posterior(mut cells: &[i32], frames: usize) -> Result<Vec<u32>> {
    let mut ids = Vec::new();
    for t in 0..frames {
        let frame = cells.split_first().and_then(|(&n, rest)| rest.split_at_checked(2 * usize::try_from(n).ok()?));
        let (pairs, rest) = frame.with_context(|| format!("it is cut short or damaged at frame {t} of {frames}"))?;
        let entries =
            pairs.as_chunks().0.iter().map(|&[label, weight]| Ok((id(label)?, f32::from_bits(weight as u32))));
        ids.push(heaviest(entries).with_context(|| format!("frame {t}"))?);
        cells = rest;
    }
    ensure!(cells.is_empty(), "it is damaged: it holds more than its {frames} frames");
    Ok(ids)
}

fn parse_posterior(mut line: &[u8]) -> Result<Vec<u32>> {
    let mut ids = Vec::new();
    while !line.is_empty() {
        let mut frame = || {
            let inner =
                line.strip_prefix(b"[").with_context(|| format!("expected \"[\", found {}", quote_word(line)))?;
            let pairs;
            (pairs, line) = split_at_first(inner, |&byte| byte == b']').context("the closing \"]\" is missing")?;
            let mut words = words(pairs);
            heaviest(std::iter::from_fn(|| Some((words.next()?, words.next()))).map(|(label, weight)| {
                let weight = weight.with_context(|| format!("the id {} has no weight", quote_word(label)))?;
                Ok((
                    parse_id(label)?,
                    parse_whole(weight).with_context(|| format!("{} is no weight", quote_word(weight)))?,
                ))
            }))
        };
        ids.push(frame().with_context(|| format!("frame {} of a posterior", ids.len()))?);
    }
    Ok(ids)
}

/// The weights of an id that is listed twice add up. Among equals, the one that is listed first wins.
fn heaviest(entries: impl Iterator<Item = Result<(u32, f32)>>) -> Result<u32> {
    let mut listed = Vec::new();
    for (place, entry) in entries.enumerate() {
        let (id, weight) = entry?;
        ensure!(weight.is_finite(), "the id {id} has the weight {weight}");
        listed.push((id, place, f64::from(weight)));
    }
    listed.sort_unstable_by_key(|&(id, place, _)| (id, place));
    let totals =
        listed.chunk_by(|a, b| a.0 == b.0).map(|same| (same.iter().map(|entry| entry.2).sum::<f64>(), same[0]));
    let best = totals.max_by(|(a, first), (b, second)| a.total_cmp(b).then(second.1.cmp(&first.1)));
    Ok(best.context("the posterior has no id there")?.1.0)
}
