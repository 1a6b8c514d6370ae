//! Keeps a command from writing over anything that it reads (docs/files.md).
//!
//! It is told of the files that nerv has opened. From the names of tables and commands it works out those that nerv has
//! not reached yet, and those that other programs open.
//!
//! Files are compared by identity and not by name. An input may be named, stand behind standard input, be listed in an
//! scp, or be a word of a command in a pipe. An output may be named, stand behind standard output, be the scp of
//! `ark,scp:`, or be a place where a command writes, as `mentions` finds those.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::script::{list_paths, within_folder};
use super::{as_path, mentions, places};
use crate::formats::atomic::reads::Identity;
use crate::formats::htk::{Entry, Rules};
use crate::formats::kaldi::specifier::{Place, Rspecifier, parse_location, split_entry};
use crate::formats::show;
use crate::formats::stream::{Lines, Stream, split_at_first};

/// How deep scps and commands may name each other before we stop following them.
const MAX_DEPTH: usize = 8;

/// The files that writing to `place` would reach, as far as can be told. They need not exist.
pub fn written_paths(place: Place) -> Vec<PathBuf> {
    let names = match place {
        Place::Standard => Vec::new(),
        Place::File(path, _) => vec![path.into()],
        Place::Command(line) => mentions::output_words(line).iter().flat_map(|word| mentions::names_in(word)).collect(),
    };
    names.iter().map(|name| as_path(name).into()).collect()
}

/// The regular files that writing to `place` would change, each with its name.
pub fn files_at_stake(place: Place) -> Vec<(Identity, String)> {
    let named = |path: PathBuf| Some((Identity::at(&path)?, show(path)));
    let mut files: Vec<_> = written_paths(place).into_iter().filter_map(named).collect();
    if !matches!(place, Place::File(..)) {
        let output = places::standard_output().ok().and_then(Identity::behind_descriptor);
        files.extend(output.map(|file| (file, "the file that standard output goes to".into())));
    }
    files
}

/// Compares what a command reads with the files that its outputs would change.
pub struct Guard {
    /// They are looked up once, as the command may change its folder.
    at_stake: Vec<(Identity, String)>,
    survey: Survey,
}

impl Guard {
    pub fn new(outputs: &[Place]) -> Self {
        let at_stake = outputs.iter().flat_map(|&output| files_at_stake(output)).collect();
        Self { at_stake, survey: Survey::default() }
    }

    /// Looks at an input, unless no output exists yet and so nothing can be lost.
    pub fn note(&mut self, input: Input) {
        match input {
            _ if self.at_stake.is_empty() => {}
            Input::Standard => self.survey.files.extend(Identity::behind_descriptor(io::stdin())),
            Input::File(path) => self.survey.file(path),
            Input::Table(name) => self.survey.table(name),
            Input::Command(line) => self.survey.command(line, 0),
        }
    }

    /// The name of an output that is one of the inputs.
    pub fn endangered_input(&self) -> Option<&str> {
        self.at_stake.iter().find(|(file, _)| self.survey.files.contains(file)).map(|(_, name)| name.as_str())
    }
}

#[derive(Clone, Copy)]
pub enum Input<'a> {
    Standard,
    File(&'a Path),
    /// An rspecifier, or `htk:` and an scp.
    Table(&'a [u8]),
    Command(&'a [u8]),
}

/// Finds the files that tables and commands lead to. What it cannot read is left for the reader to complain of.
#[derive(Default)]
struct Survey {
    files: FxHashSet<Identity>,
    followed_scripts: FxHashSet<Identity>,
    /// The archive or the command before this one. The lines of an scp mostly repeat them.
    last_archive: Vec<u8>,
    last_words: Vec<Vec<u8>>,
}

impl Survey {
    fn file(&mut self, path: &Path) {
        self.files.extend(Identity::at(path));
    }

    fn table(&mut self, name: &[u8]) {
        let htk = split_at_first(name, |&byte| byte == b':').filter(|(kind, _)| kind.eq_ignore_ascii_case(b"htk"));
        match (htk, Rspecifier::parse(name)) {
            (Some((_, lists)), _) => {
                for list in list_paths(lists) {
                    let _ = self.script(as_path(list), true, 0);
                }
            }
            (_, Ok(Rspecifier { place: Place::File(script, _), is_script: true, .. })) => {
                let _ = self.script(as_path(script), false, 0);
            }
            (_, Ok(Rspecifier { place: Place::File(path, _), .. })) => self.file(as_path(path)),
            (_, Ok(Rspecifier { place: Place::Command(line), .. })) => self.command(line, 0),
            _ => {}
        }
    }

    fn script(&mut self, path: &Path, is_htk: bool, depth: usize) -> Result<()> {
        // A named pipe has no identity, and so is not emptied by this.
        if depth > MAX_DEPTH || !Identity::at(path).is_some_and(|script| self.followed_scripts.insert(script)) {
            return Ok(());
        }
        self.file(path);
        let mut lines = Lines::new(Stream::open(path)?);
        self.last_archive.clear();
        while let Some(line) = lines.next_line()? {
            let line = if is_htk { Rules::Tnet.plain_entry(line) } else { line };
            let place = if is_htk {
                Entry::parse(&line).map(|entry| Place::File(entry.path, None))
            } else {
                split_entry(&line).and_then(|(_, location)| Ok(parse_location(location)?.0))
            };
            match place {
                Ok(Place::File(name, _)) if name != self.last_archive => {
                    let beside_script = || Identity::at(&path.with_file_name(within_folder(name)));
                    self.files.extend(Identity::at(as_path(name)).or_else(beside_script));
                    self.last_archive = name.into();
                }
                Ok(Place::Command(line)) => self.command(line, depth + 1),
                _ => {}
            }
        }
        Ok(())
    }

    fn command(&mut self, line: &[u8], depth: usize) {
        let words = mentions::all_words(line);
        let seen = std::mem::replace(&mut self.last_words, words.clone());
        for word in words.iter().filter(|word| !seen.contains(word)) {
            let is_script = Rspecifier::parse(word).is_ok_and(|table| table.is_script);
            for name in mentions::names_in(word) {
                self.file(as_path(&name));
                if is_script || name.ends_with(b".scp") {
                    let _ = self.script(as_path(&name), false, depth);
                }
            }
        }
    }
}
