//! A list whose lines start with a key, like wav.scp, text and utt2spk. Only the places of the lines are in memory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::formats::kaldi::specifier::Place;
use crate::formats::stream::{Lines, Mark};
use crate::formats::{quote, show, text};
use crate::speech::{as_path, places};

pub fn hash(key: &[u8]) -> u32 {
    crc32c::crc32c(key)
}

/// A transcript's words with one space between them, and with composed letters.
pub fn tidy(transcript: &[u8]) -> Vec<u8> {
    text::words(&text::composed(transcript)).join(&b' ')
}

#[derive(Clone, Copy)]
struct Entry {
    hash: u32,
    /// The number of the line before, and the place after it.
    number: u32,
    position: u64,
}

pub struct Line {
    pub key: Vec<u8>,
    /// What follows the key, which may be nothing.
    pub value: Vec<u8>,
    pub number: u64,
}

impl Line {
    fn next(lines: &mut Lines) -> Result<Option<Self>> {
        while let Some(line) = lines.next_line()? {
            // A line of no-break spaces has no words.
            let Some(&key) = text::words(&line).first() else { continue };
            let end = memchr::memmem::find(&line, key).unwrap_or(0) + key.len();
            let value = line[end..].strip_prefix("\u{a0}".as_bytes()).unwrap_or(&line[end..]);
            return Ok(Some(Self { key: key.into(), value: value.trim_ascii().into(), number: lines.number }));
        }
        Ok(None)
    }
}

pub struct KeyedList {
    /// For errors.
    pub name: String,
    lines: Lines,
    /// The next line in the file's order.
    next: Mark,
    /// Sorted by their hashes.
    entries: Vec<Entry>,
    is_found: Vec<bool>,
}

impl KeyedList {
    pub fn at(path: &Path) -> Result<Self> {
        Self::open(Place::File(path.as_os_str().as_encoded_bytes(), None))
    }

    pub fn optional(path: Option<PathBuf>) -> Result<Option<Self>> {
        path.map(|path| Self::at(&path)).transpose()
    }

    /// Fails if a key stands twice.
    pub fn open(place: Place) -> Result<Self> {
        let name = match place {
            Place::File(name, _) | Place::Command(name) => show(as_path(name)),
            Place::Standard => "standard input".into(),
        };
        Self::index(place, name.clone()).context(name)
    }

    fn index(place: Place, name: String) -> Result<Self> {
        let mut lines = Lines::new(places::open(place)?.into_stored()?);
        let (start, mut entries) = (lines.mark(), Vec::new());
        let mut mark = start;
        while let Some(line) = Line::next(&mut lines)? {
            let number = mark.number.try_into().context("it has too many lines")?;
            entries.push(Entry { hash: hash(&line.key), number, position: mark.position });
            mark = lines.mark();
        }
        entries.shrink_to_fit();
        entries.sort_unstable_by_key(|entry| (entry.hash, entry.position));
        for alike in entries.chunk_by(|a, b| a.hash == b.hash).filter(|alike| alike.len() > 1) {
            let mut earlier = HashMap::new();
            for &entry in alike {
                let Line { key, number, .. } = read(&mut lines, entry)?;
                if let Some(first) = earlier.insert(key.clone(), number) {
                    bail!("the key {} stands twice, in lines {first} and {number}", quote(&key));
                }
            }
        }
        Ok(Self { name, lines, next: start, is_found: vec![false; entries.len()], entries })
    }

    /// Goes through the lines in the file's order.
    pub fn next_line(&mut self) -> Result<Option<Line>> {
        let line = self.lines.return_to(self.next).and_then(|()| Line::next(&mut self.lines));
        self.next = self.lines.mark();
        line.with_context(|| self.name.clone())
    }

    pub fn find(&mut self, key: &[u8]) -> Result<Option<Line>> {
        let wanted = hash(key);
        let first = self.entries.partition_point(|entry| entry.hash < wanted);
        for (k, &entry) in (first..).zip(&self.entries[first..]).take_while(|(_, entry)| entry.hash == wanted) {
            let line = read(&mut self.lines, entry).with_context(|| self.name.clone())?;
            if line.key == key {
                self.is_found[k] = true;
                return Ok(Some(line));
            }
        }
        Ok(None)
    }

    /// For a list of transcripts. Fails if [`find`](Self::find) has never given one of them.
    pub fn expect_all_found(&mut self, audio: &str) -> Result<()> {
        let unused = || self.entries.iter().zip(&self.is_found).filter(|(_, is_found)| !**is_found);
        let Some((&first, _)) = unused().min_by_key(|(entry, _)| entry.position) else { return Ok(()) };
        let others = match unused().count() - 1 {
            0 => String::new(),
            count => format!(", and so have {count} more"),
        };
        let line = read(&mut self.lines, first)?;
        bail!("{} has a transcript but no audio in {audio}{others}", self.place_of(&line))
    }

    /// For errors.
    pub fn place_of(&self, line: &Line) -> String {
        format!("{}: line {}: utterance {}", self.name, line.number, quote(&line.key))
    }
}

fn read(lines: &mut Lines, entry: Entry) -> Result<Line> {
    lines.return_to(Mark { position: entry.position, number: entry.number.into() })?;
    Line::next(lines)?.context("it became shorter while it was open")
}
