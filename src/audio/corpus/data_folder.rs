//! Joins the lists of a Kaldi data folder: wav.scp, segments, text and utt2spk.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::keyed::{KeyedList, Line, tidy};
use super::{Corpus, Source, Span, Transcripts, Utterance};
use crate::formats::atomic::reads;
use crate::formats::kaldi::specifier::Place;
use crate::formats::segments::Segment;
use crate::formats::{quote, show};
use crate::speech::as_path;

/// The lists that go with an scp.
#[derive(Default)]
pub struct Lists {
    pub segments: Option<PathBuf>,
    pub text: Option<PathBuf>,
    pub speakers: Option<PathBuf>,
}

impl Lists {
    /// Segments and speakers belong only to an scp that is named wav.scp.
    pub fn beside(script: Place, transcripts: Transcripts) -> Result<Self> {
        let Place::File(name, _) = script else {
            ensure!(transcripts == Transcripts::Ignored, "an scp from a pipe has no transcripts: give a data folder");
            return Ok(Self::default());
        };
        let script = as_path(name);
        let optional =
            |name| Some(script.with_file_name(name)).filter(|path| script.ends_with("wav.scp") && reads::exists(path));
        let text = (transcripts == Transcripts::Required).then(|| script.with_file_name("text"));
        Ok(Self { segments: optional("segments"), text, speakers: optional("utt2spk") })
    }
}

/// An utterance that utt2spk lacks stays its own speaker.
pub fn find_speaker(speakers: &mut Option<KeyedList>, utterance: &mut Utterance) -> Result<()> {
    if let Some(list) = speakers
        && let Some(line) = list.find(&utterance.key)?
    {
        ensure!(!line.value.is_empty(), "{}: its speaker is missing", list.place_of(&line));
        utterance.speaker = tidy(&line.value);
    }
    Ok(())
}

impl Corpus {
    pub(super) fn add_script(&mut self, place: Place, lists: Lists) -> Result<()> {
        let mut script = KeyedList::open(place)?;
        let path = if let Place::File(name, _) = place { Some(as_path(name)) } else { None };
        let folder = path.filter(|path| path.is_file()).and_then(Path::parent);
        let mut segments = KeyedList::optional(lists.segments)?;
        let mut text = KeyedList::optional(lists.text).context("cannot read the transcripts")?;
        let mut speakers = KeyedList::optional(lists.speakers)?;
        while let Some(line) = segments.as_mut().unwrap_or(&mut script).next_line()? {
            let utterance = match segments {
                Some(_) => self.segment(&line, &mut script, folder),
                None => self.source(&line.value, folder).map(|source| Utterance::whole(line.key.clone(), source)),
            };
            let place = || segments.as_ref().unwrap_or(&script).place_of(&line);
            let mut utterance = utterance.with_context(place)?;
            if let Some(text) = &mut text {
                let found = text.find(&line.key)?;
                let found =
                    found.with_context(|| format!("{} has audio but no transcript in {}", place(), text.name))?;
                utterance.transcript = Some(tidy(&found.value));
            }
            find_speaker(&mut speakers, &mut utterance)?;
            self.roster.add(&utterance)?;
        }
        text.map_or(Ok(()), |mut text| text.expect_all_found(&segments.unwrap_or(script).name))
    }

    fn segment(&self, line: &Line, script: &mut KeyedList, folder: Option<&Path>) -> Result<Utterance> {
        let Segment { recording, start, end, channel } = Segment::parse(&line.value)?;
        let Some(entry) = script.find(recording)? else {
            bail!("it has no audio, as its recording {} is not in {}", quote(recording), script.name)
        };
        let whole = Utterance::whole(line.key.clone(), self.source(&entry.value, folder)?);
        Ok(Utterance { recording: entry.key, span: Some(Span { start, end }), channel, ..whole })
    }

    /// A file is looked for in the current folder, and then in that of the scp.
    fn source(&self, location: &[u8], folder: Option<&Path>) -> Result<Source> {
        let mut source = Source::parse(location)?;
        if let Source::File(path) | Source::Archived(path, _) = &mut source
            && !reads::exists(path)
        {
            let folder = folder.filter(|folder| path.is_relative() && !folder.as_os_str().is_empty());
            match folder.map(|folder| folder.join(&path)).filter(|beside| reads::exists(beside)) {
                Some(beside) => *path = beside,
                None if self.is_permissive => {}
                None => {
                    let cause = path.metadata().err().map_or(String::new(), |error| format!(": {error}"));
                    let places = folder.map(|folder| format!(" in the current folder or in {}", show(folder)));
                    let is_command = !location.ends_with(b"|") && location.windows(2).any(|pair| pair == b" -");
                    let hint = if is_command { "; a command must end with \"|\"" } else { "" };
                    bail!("cannot find {}{}{cause}{hint}", show(&path), places.unwrap_or_default())
                }
            }
        }
        Ok(source)
    }
}
