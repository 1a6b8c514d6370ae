//! The utterances of a Kaldi data folder, an scp, a plain folder or some audio files (docs/audio.md).

mod data_folder;
mod keyed;
mod plain_folder;
mod roster;

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};

use super::sound::{Channel, Playback, Sound, Span};
use super::source::{Source, Spool, temporary_file};
use crate::formats::atomic::reads;
use crate::formats::kaldi::specifier::{Place, Rspecifier};
use crate::formats::show;
use crate::speech::as_path;
use crate::speech::table::utterance;
use data_folder::Lists;
use roster::Roster;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transcripts {
    /// Each utterance must have one, and each transcript an utterance.
    Required,
    Ignored,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Utterance {
    pub key: Vec<u8>,
    /// The key of its recording, which differs from its own only for a segment.
    pub recording: Vec<u8>,
    pub source: Source,
    pub span: Option<Span>,
    /// The channel that its segment names, which counts before any other choice.
    pub channel: Option<usize>,
    /// Its own key, if no speaker is given.
    pub speaker: Vec<u8>,
    /// Words with one space between them. There may be none.
    pub transcript: Option<Vec<u8>>,
}

impl Utterance {
    fn whole(key: Vec<u8>, source: Source) -> Self {
        let (recording, speaker) = (key.clone(), key.clone());
        Self { key, recording, source, span: None, channel: None, speaker, transcript: None }
    }
}

/// At least one utterance, each with a key of its own.
#[derive(Default)]
pub struct Corpus {
    roster: Roster,
    is_permissive: bool,
    spool: Mutex<Spool>,
}

/// What a name on a command line or in a config stands for.
enum Input<'a> {
    Folder(PathBuf),
    Script(Rspecifier<'a>),
    Recording(Source),
}

impl<'a> Input<'a> {
    fn parse(name: &'a [u8]) -> Result<Self> {
        let path = as_path(name);
        let has_prefix = |prefix: &[u8]| {
            let options = name.iter().position(|&byte| byte == b':').map_or(&[][..], |colon| &name[..colon]);
            options.split(|&byte| byte == b',').any(|option| option.eq_ignore_ascii_case(prefix))
        };
        Ok(if path.is_dir() {
            Self::Folder(path.into())
        } else if !reads::exists(path) && (has_prefix(b"scp") || has_prefix(b"ark")) {
            Self::Script(Rspecifier::parse(name)?)
        } else if name.ends_with(b".scp") {
            Self::Script(Rspecifier { place: Place::File(name, None), is_script: true, permissive: false })
        } else {
            Self::Recording(Source::parse(name)?)
        })
    }
}

impl Corpus {
    /// From a data folder, a plain folder, `scp:FILE`, an audio file, `COMMAND |` or `-`.
    pub fn open(name: &[u8], transcripts: Transcripts) -> Result<Self> {
        Self::open_all(&[name], transcripts)
    }

    /// The utterances of several such names, in their order.
    pub fn open_all(names: &[impl AsRef<[u8]>], transcripts: Transcripts) -> Result<Self> {
        let inputs =
            names.iter().map(AsRef::as_ref).map(|name| Input::parse(name).with_context(|| show(as_path(name))));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let files =
            inputs.iter().filter_map(|input| if let Input::Recording(source) = input { source.path() } else { None });
        let naming = plain_folder::Naming::of(files.map(plain_folder::stem_hash).collect());
        let mut corpus = Self::default();
        for (name, input) in names.iter().zip(inputs) {
            let before = corpus.len();
            match input {
                Input::Folder(folder) if reads::exists(&folder.join("wav.scp")) => {
                    let script = folder.join("wav.scp");
                    let place = Place::File(script.as_os_str().as_encoded_bytes(), None);
                    corpus.add_script(place, Lists::beside(place, transcripts)?)?;
                }
                Input::Folder(folder) => corpus.add_plain_folder(&folder, transcripts)?,
                Input::Script(table) => {
                    let lists = Lists::beside(table.place, transcripts)?;
                    corpus.add_table(table, lists)?;
                }
                Input::Recording(source) => corpus.add_recording(source, naming, transcripts)?,
            }
            ensure!(corpus.len() > before, "{}: it holds no recordings", show(as_path(name.as_ref())));
        }
        ensure!(!corpus.is_empty(), "no audio is given");
        corpus.roster.expect_distinct_keys()?;
        Ok(corpus)
    }

    /// The recordings of a table, or their `segments`, whatever else lies beside it.
    pub fn of_script(rspecifier: &[u8], segments: Option<&[u8]>) -> Result<Self> {
        let (mut corpus, name) = (Self::default(), || show(as_path(rspecifier)));
        let lists = Lists { segments: segments.map(|path| as_path(path).into()), ..Lists::default() };
        corpus.add_table(Rspecifier::parse(rspecifier).with_context(name)?, lists)?;
        ensure!(!corpus.is_empty(), "{}: it holds no recordings", name());
        corpus.roster.expect_distinct_keys()?;
        Ok(corpus)
    }

    fn add_table(&mut self, table: Rspecifier, lists: Lists) -> Result<()> {
        ensure!(table.is_script, "audio is read through an scp, as in scp:wav.scp, and not from an archive");
        self.is_permissive |= table.permissive;
        self.add_script(table.place, lists)
    }

    pub fn len(&self) -> usize {
        self.roster.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The index counts from 0.
    pub fn get(&self, index: usize) -> Result<Utterance> {
        self.roster.get(index)
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<Utterance>> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Whether `scp,p:` allows recordings that cannot be read.
    pub fn is_permissive(&self) -> bool {
        self.is_permissive
    }

    /// Its errors, and those of the sound, name the utterance and its source.
    pub fn sound(&self, wanted: &Utterance, mut playback: Playback) -> Result<Sound> {
        let Utterance { key, source, span, channel, .. } = wanted;
        playback.channel = channel.map_or(playback.channel, Channel::Number);
        let bytes = if span.is_some() || source.is_fleeting() {
            self.spool.lock().unwrap_or_else(PoisonError::into_inner).open(source)
        } else {
            source.open(temporary_file)
        };
        Sound::new(format!("{}: {source}", utterance(key)), bytes, *span, playback)
    }
}
