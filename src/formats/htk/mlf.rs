//! HTK's master label files, and the lists that give their labels ids.
//!
//! A line of a transcription is `start end label ...`, in units of 100 ns. Two things that TNet lets pass are errors:
//! an MLF without its last `.`, and a list with lines such as `sil 0`, whose numbers TNet would count as labels.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::super::array::parse_whole;
use super::super::frames::Run;
use super::super::kaldi::targets::ID_LIMIT;
use super::super::quote;
use super::super::stream::{Lines, MAX_LINE, words};
use super::{Rules, unescape, unquote};

const HEADER: &[u8] = b"#!MLF!#";

/// Gives `take` each name and its lines. They are not looked into, as most of an MLF may be for other utterances.
pub fn read_transcriptions(
    mut lines: Lines,
    rules: Rules,
    mut take: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<()> {
    // To TNet the header is one comment among others, and may be left out.
    let is_comment = |line: &[u8]| rules == Rules::Tnet && line.starts_with(b"#");
    let mut next = lines.next_line()?;
    let first = next.as_deref().unwrap_or_default();
    let starts_well = first.eq_ignore_ascii_case(HEADER) || rules == Rules::Tnet && parse_name(first).is_ok();
    ensure!(starts_well || is_comment(first), "its first line is {}, not #!MLF!#", quote(first));
    while let Some(line) = next.take().map_or_else(|| lines.next_line(), |line| Ok(Some(line)))? {
        // Files that were joined have several headers.
        if line.eq_ignore_ascii_case(HEADER) || is_comment(&line) {
            continue;
        }
        let name = parse_name(&line).with_context(|| format!("line {}", lines.number))?;
        let body = read_body(&mut lines, is_comment).with_context(|| format!("the labels of {}", quote(&name)))?;
        take(&name, &body)?;
    }
    Ok(())
}

fn parse_name(line: &[u8]) -> Result<Vec<u8>> {
    let name = unquote(line);
    if name.len() == line.len() {
        let redirects = line.windows(2).any(|pair| pair == b"->" || pair == b"=>");
        ensure!(
            !redirects,
            "a redirection (-> or =>) is not supported: {}",
            String::from_utf8_lossy(line).escape_debug()
        );
        let is_name = words(line).count() == 1 && line != b"." && !line.contains(&b'"');
        ensure!(is_name, "expected a name in quotes, found {}", quote(line));
    }
    Ok(unescape(name))
}

fn read_body(lines: &mut Lines, is_comment: impl Fn(&[u8]) -> bool) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let line = lines.next_line()?.context("the file is cut short: the closing \".\" is missing")?;
        if line == b"." {
            return Ok(body);
        }
        let is_next_name = line.starts_with(b"\"*/") || line.starts_with(b"\"/") || line == HEADER;
        ensure!(!is_next_name, "the closing \".\" is missing before line {}", lines.number);
        ensure!(body.len() <= MAX_LINE, "they are over the limit of {} MiB", MAX_LINE >> 20);
        if !is_comment(&line) {
            body.extend(line.into_iter().chain(*b"\n"));
        }
    }
}

/// The id of each label: its position in the list.
pub struct LabelList(HashMap<Vec<u8>, u32>);

impl LabelList {
    /// TNet takes each word for a label, and HTK only the first of each line.
    pub fn read(mut lines: Lines, rules: Rules) -> Result<Self> {
        let mut ids = HashMap::new();
        while let Some(line) = lines.next_line()? {
            let is_number = |word| parse_whole::<i64>(word).is_some();
            let labels: Vec<_> = words(&line).take(if rules == Rules::Tnet { usize::MAX } else { 1 }).collect();
            ensure!(
                !matches!(labels[..], [label, number] if is_number(number) && !is_number(label)),
                "line {}: TNet would take the number in {} for another label; leave it out, or give rules = 'htk'",
                lines.number,
                quote(&line)
            );
            for label in labels {
                let id = ids.len() as u32;
                ensure!(id < ID_LIMIT, "it is over the limit of {ID_LIMIT} labels");
                let is_new = ids.insert(label.to_vec(), id).is_none();
                ensure!(is_new, "line {}: {} is listed twice", lines.number, quote(label));
            }
        }
        ensure!(!ids.is_empty(), "it lists no labels");
        Ok(Self(ids))
    }

    /// In the order of their ids.
    pub fn names(&self) -> Vec<Vec<u8>> {
        let mut names = vec![Vec::new(); self.0.len()];
        self.0.iter().for_each(|(name, &id)| names[id as usize].clone_from(name));
        names
    }

    pub fn id(&self, label: &[u8]) -> Result<u32> {
        let id = self.0.get(label).or_else(|| self.0.get(&unescape(unquote(label))));
        id.copied().with_context(|| format!("the label {} is not in the list of labels", quote(label)))
    }

    /// The lines of a transcription, for frames that are `period` apart.
    pub fn segments<'a>(&self, body: &'a [u8], period: i32) -> Result<Vec<Segment<'a>>> {
        ensure!(period > 0, "the feature file's sample period is {period}");
        let period = period as u64;
        let segment = |line| {
            let (times, id) = self.parse_segment(line).with_context(|| format!("the line {}", quote(line)))?;
            let [first, end] = times.map(|time| (time + period / 2) / period);
            Ok(Segment { first, end, id, line })
        };
        body.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).map(segment).collect()
    }

    /// Fails if the times of a transcription look like another unit than 100 ns. Those of samples, frames or
    /// milliseconds are all far too early, so that filling the gaps would leave nothing of the labels.
    pub fn expect_units(&self, body: &[u8], period: i32, frames: u64) -> Result<()> {
        const SAMPLE_RATES: [f64; 7] = [8000.0, 11025.0, 16000.0, 22050.0, 32000.0, 44100.0, 48000.0];
        ensure!(period > 0, "the feature file's sample period is {period}");
        let (period, mut lines, mut brief, mut last, mut is_on_frames) = (period as u64, 0, 0, 0, true);
        for line in body.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            let ([start, end], _) = self.parse_segment(line)?;
            (lines, brief, last) = (lines + 1, brief + u64::from(end - start < period), last.max(end));
            is_on_frames &= start % period == 0 && end % period == 0;
        }
        let reach = last as f64 / period as f64;
        if last == 0 || 5.0 * reach > frames as f64 {
            return Ok(());
        }
        // The analysis window makes the features a few frames shorter than the sound.
        let ends_with_features = |per_second: f64| (reach * 1e7 / per_second - frames as f64).abs() <= 3.0;
        // Samples at 48 kHz are about 200 times too early. Times on frames' borders are taken to be meant.
        let is_other_unit = 2 * brief > lines
            || SAMPLE_RATES.into_iter().chain([1e3]).any(ends_with_features)
            || !is_on_frames && (200.0 * reach <= frames as f64 + 3.0 || ends_with_features(1e6));
        ensure!(
            !is_other_unit,
            "its times are not in units of 100 ns, but perhaps in samples, frames or milliseconds: the last is {last}, \
             and the {frames} frames end at {}",
            frames * period
        );
        Ok(())
    }

    fn parse_segment(&self, line: &[u8]) -> Result<([u64; 2], u32)> {
        let mut words = words(line);
        let mut time = || parse_whole::<f64>(words.next()?).filter(|time| (0.0..1e18).contains(time));
        let (Some(start), Some(end), Some(label)) = (time(), time(), words.next()) else {
            bail!("it needs two times and a label, as in \"0 900000 sil\"")
        };
        ensure!(start.fract() == 0.0 && end.fract() == 0.0, "its times must be whole numbers, in units of 100 ns");
        ensure!(start <= end, "it ends before it starts");
        Ok(([start as u64, end as u64], self.id(label)?))
    }
}

/// A line of a transcription, which gives a label to the frames from `first` to before `end`.
pub struct Segment<'a> {
    first: u64,
    end: u64,
    id: u32,
    line: &'a [u8],
}

/// As TNet does, this drops what lies past the `frames` of the features, and takes the lines in any order. Returns by
/// how many frames the labels ran over.
pub fn clip(segments: &mut Vec<Segment>, frames: u64) -> u64 {
    let end = segments.iter().map(|segment| segment.end).max().unwrap_or(0);
    segments.iter_mut().for_each(|segment| segment.end = segment.end.min(frames));
    segments.retain(|segment| segment.first < segment.end);
    segments.sort_by_key(|segment| segment.first);
    end.saturating_sub(frames)
}

/// The labels of the frames up to the end of the last segment. `fill` is for those that none covers.
pub fn align(segments: &[Segment], fill: Option<u32>) -> Result<Vec<Run>> {
    let (mut runs, mut covered) = (Vec::new(), 0);
    for &Segment { first, end, id, line } in segments {
        let place = || format!("the line {}", quote(line));
        ensure!(
            first >= covered,
            "{}: an overlap: it starts at frame {first}, but the line before ends at {covered}",
            place()
        );
        if first > covered {
            let gap = || format!("a gap: no line covers frames {covered} to {}, and no `fill` is given", first - 1);
            runs.push(Run { id: fill.with_context(gap).with_context(place)?, frames: first - covered });
        }
        runs.push(Run { id, frames: end - first });
        covered = end;
    }
    Ok(runs)
}
