//! Finds the recordings in a folder and its subfolders, and their transcripts: a file beside each, or lists.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::data_folder::find_speaker;
use super::keyed::{KeyedList, tidy};
use super::{Corpus, Source, Transcripts, Utterance};
use crate::formats::atomic::reads;
use crate::formats::{show, text};
use crate::speech::places::read_text;
use crate::speech::table::utterance;

/// Those that nerv cannot decode are listed too, so that they get an error and are not left out in silence.
const AUDIO: [&str; 15] =
    ["wav", "wave", "flac", "mp3", "ogg", "oga", "aif", "aiff", "aifc", "sph", "opus", "m4a", "aac", "wma", "webm"];
const TRANSCRIPT: [&str; 4] = ["txt", "lab", "TXT", "LAB"];
/// The starts of the names of text files that come with a corpus, and are not transcripts.
const PAPERS: [&str; 6] = ["readme", "licen", "copying", "notes", "lexicon", "sources"];

fn has_extension(name: &Path, extensions: &[&str]) -> bool {
    name.extension().is_some_and(|found| extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)))
}

fn is_list(name: &OsStr) -> bool {
    let name = name.as_bytes().to_ascii_lowercase();
    matches!(&name[..], b"text" | b"text.txt" | b"transcripts.txt") || name.ends_with(b".trans.txt")
}

/// A key is one word.
fn as_key(name: &OsStr) -> Vec<u8> {
    text::words(name.as_bytes()).join(&b'_')
}

fn stem_key(path: &Path) -> Vec<u8> {
    as_key(path.file_stem().unwrap_or_default())
}

pub fn stem_hash(path: &Path) -> u64 {
    use std::hash::{DefaultHasher, Hasher};
    let mut hasher = DefaultHasher::new();
    hasher.write(&stem_key(path));
    hasher.finish()
}

/// What the key of a recording is made of. It never has the extension.
#[derive(Clone, Copy)]
pub enum Naming {
    Name,
    /// For recordings whose names repeat, as when each speaker has a folder.
    Path,
}

impl Naming {
    /// From the [`stem_hash`] of each recording.
    pub fn of(mut names: Vec<u64>) -> Self {
        names.sort_unstable();
        if names.windows(2).any(|pair| pair[0] == pair[1]) { Self::Path } else { Self::Name }
    }

    fn key(self, path: &Path) -> Vec<u8> {
        match self {
            Self::Name => stem_key(path),
            Self::Path => as_key(path.with_extension("").as_os_str()),
        }
    }
}

/// The names in a folder that are not hidden, sorted.
struct Listing {
    files: Vec<OsString>,
    folders: Vec<PathBuf>,
}

impl Listing {
    fn of(folder: &Path) -> Result<Self> {
        let list = || {
            let (mut files, mut folders) = (Vec::new(), Vec::new());
            let here = folder.canonicalize()?;
            for entry in folder.read_dir()? {
                let entry = entry?;
                let (name, path, kind) = (entry.file_name(), entry.path(), entry.file_type()?);
                if name.as_bytes().starts_with(b".") {
                    continue;
                }
                if !(kind.is_dir() || kind.is_symlink() && path.is_dir()) {
                    files.push(name);
                    continue;
                }
                // A link to a folder on the way here would be followed for ever.
                let target = path.canonicalize()?;
                let is_passed = |above: &Path| above.canonicalize().is_ok_and(|above| above == target);
                if !(kind.is_symlink() && (here.starts_with(&target) || folder.ancestors().any(is_passed))) {
                    folders.push(path);
                }
            }
            files.sort_unstable();
            folders.sort_unstable();
            std::io::Result::Ok(Self { files, folders })
        };
        list().with_context(|| show(folder))
    }

    fn recordings(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(Path::new).filter(|name| has_extension(name, &AUDIO))
    }
}

fn collect_names(folder: &Path, names: &mut Vec<u64>) -> Result<()> {
    let listing = Listing::of(folder)?;
    names.extend(listing.recordings().map(stem_hash));
    listing.folders.iter().try_for_each(|inner| collect_names(inner, names))
}

/// The names that the transcript of a recording may have: NAME.txt or NAME.wav.txt, or the same with another ending.
fn transcript_paths(recording: &Path) -> impl Iterator<Item = PathBuf> {
    TRANSCRIPT.into_iter().flat_map(|ending| [recording.with_extension(ending), recording.with_added_extension(ending)])
}

fn read_transcript(path: &Path) -> Result<Vec<u8>> {
    read_text(path.as_os_str().as_bytes(), |mut lines| {
        let mut words = Vec::new();
        while let Some(line) = lines.next_line()? {
            words.extend(line.into_iter().chain([b' ']));
        }
        Ok(tidy(&words))
    })
}

fn lacks_transcript(key: &[u8], recording: &Path) -> String {
    let (audio, own) = (show(recording), show(recording.with_extension("txt")));
    format!("{} has audio in {audio} but no transcript: put it in {own}, or in a list named text", utterance(key))
}

struct Walk<'a> {
    corpus: &'a mut Corpus,
    root: &'a Path,
    naming: Naming,
    transcripts: Transcripts,
    /// The lists of transcripts in the present folder and in those above it.
    lists: Vec<KeyedList>,
    speakers: Option<KeyedList>,
}

impl Walk<'_> {
    fn visit(&mut self, folder: &Path) -> Result<()> {
        let (listing, outer_lists) = (Listing::of(folder)?, self.lists.len());
        let is_transcribed = self.transcripts == Transcripts::Required;
        for name in listing.files.iter().filter(|name| is_transcribed && is_list(name)) {
            self.lists.push(KeyedList::at(&folder.join(name))?);
        }
        let mut is_used = vec![false; listing.files.len()];
        for name in listing.recordings() {
            let path = folder.join(name);
            let mut utterance =
                Utterance::whole(self.naming.key(path.strip_prefix(self.root)?), Source::File(path.clone()));
            if is_transcribed {
                let position = |own: PathBuf| listing.files.binary_search(&own.into_os_string()).ok();
                let own: Vec<_> = transcript_paths(name).filter_map(position).collect();
                own.iter().for_each(|&k| is_used[k] = true);
                utterance.transcript = Some(match (self.find_listed(&utterance.key, name)?, own.first()) {
                    (Some(words), _) => words,
                    (None, Some(&k)) => read_transcript(&folder.join(&listing.files[k]))?,
                    (None, None) => bail!(lacks_transcript(&utterance.key, &path)),
                });
            }
            find_speaker(&mut self.speakers, &mut utterance)?;
            self.corpus.roster.add(&utterance)?;
        }
        if is_used.contains(&true) {
            let unused = listing.files.iter().zip(is_used).filter(|(_, is_used)| !is_used);
            unused.map(|(name, _)| folder.join(name)).try_for_each(|path| expect_no_transcript(&path))?;
        }
        listing.folders.iter().try_for_each(|inner| self.visit(inner))?;
        self.lists.drain(outer_lists..).try_for_each(|mut list| list.expect_all_found(&show(folder)))
    }

    /// A list may call a recording by its key, or by its name with or without the extension.
    fn find_listed(&mut self, key: &[u8], name: &Path) -> Result<Option<Vec<u8>>> {
        for list in self.lists.iter_mut().rev() {
            for key in [key, &stem_key(name), &as_key(name.as_os_str())] {
                if let Some(line) = list.find(key)? {
                    return Ok(Some(tidy(&line.value)));
                }
            }
        }
        Ok(None)
    }
}

/// For a file that belongs to no recording, in a folder where other recordings have their transcripts beside them.
fn expect_no_transcript(path: &Path) -> Result<()> {
    let name = path.file_name().unwrap_or_default();
    let is_paper = PAPERS.iter().any(|start| name.as_bytes().to_ascii_lowercase().starts_with(start.as_bytes()));
    if has_extension(path, &TRANSCRIPT) && !is_paper && !is_list(name) {
        bail!("{} has a transcript in {} but no audio beside it", utterance(&stem_key(path)), show(path));
    }
    Ok(())
}

impl Corpus {
    pub(super) fn add_plain_folder(&mut self, root: &Path, transcripts: Transcripts) -> Result<()> {
        let mut names = Vec::new();
        collect_names(root, &mut names)?;
        if names.is_empty() {
            bail!("{}: it holds neither a wav.scp nor recordings, such as .wav or .flac files", show(root));
        }
        let speakers = KeyedList::optional(Some(root.join("utt2spk")).filter(|path| reads::exists(path)))?;
        Walk { corpus: self, root, naming: Naming::of(names), transcripts, lists: Vec::new(), speakers }.visit(root)
    }

    pub(super) fn add_recording(&mut self, source: Source, naming: Naming, transcripts: Transcripts) -> Result<()> {
        let key = match &source {
            Source::File(path) | Source::Archived(path, _) => {
                if !reads::exists(path) {
                    path.metadata().with_context(|| show(path))?;
                }
                naming.key(path)
            }
            Source::Command(_) => b"command".into(),
            Source::Standard => b"stdin".into(),
        };
        let mut utterance = Utterance::whole(key, source);
        if transcripts == Transcripts::Required {
            let source = &utterance.source;
            let path = source.path().with_context(|| format!("{source}: it has no transcript: give a folder"))?;
            let own = transcript_paths(path).find(|own| reads::exists(own));
            utterance.transcript =
                Some(read_transcript(&own.with_context(|| lacks_transcript(&utterance.key, path))?)?);
        }
        self.roster.add(&utterance)
    }
}
