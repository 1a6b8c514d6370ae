//! `nerv features`: writes the features of a corpus to a Kaldi archive (docs/audio.md).

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::{Extractor, Options};
use crate::audio::{Channel, Corpus, Playback, Sound, Source, Transcripts, Utterance};
use crate::formats::atomic::reads;
use crate::formats::frames::{Frames, expect_within_limit};
use crate::formats::kaldi::config::Setting;
use crate::formats::kaldi::specifier::{Place, Rspecifier, Wspecifier};
use crate::formats::stream::{Lines, words};
use crate::formats::{quote, show};
use crate::say;
use crate::speech::as_path;
use crate::speech::guard::{Guard, Input};
use crate::speech::places::{self, Sink};
use crate::speech::table::utterance as name_utterance;
use crate::speech::writer::{Writer, overlap};

/// The command's own options, in the form of [`super::OPTIONS`].
pub const OPTIONS: [[&str; 3]; 10] = [
    ["channel", "N", "The channel, from 0 [default: the first]"],
    ["segments", "FILE", "Cut the recordings of an scp into these utterances"],
    ["min-duration", "SECONDS", "Leave shorter utterances out"],
    ["subtract-mean", "BOOL", "Subtract each utterance's mean from its features"],
    ["vtln-map", "RSPECIFIER", "A warp for each utterance, or with --utt2spk for each speaker"],
    ["utt2spk", "RSPECIFIER", "The speaker of each utterance, for --vtln-map"],
    ["write-utt2dur", "WSPECIFIER", "Also write each utterance's length in seconds, as in ark,t:utt2dur"],
    ["output-format", "NAME", ""],
    ["verbose", "N", ""],
    ["print-args", "BOOL", ""],
];

#[derive(Default)]
pub struct Job {
    options: Options,
    seed: u64,
    channel: Option<usize>,
    segments: Option<String>,
    min_duration: f64,
    subtract_mean: bool,
    vtln_map: Option<String>,
    utt2spk: Option<String>,
    write_utt2dur: Option<String>,
}

impl Job {
    pub fn new(pairs: &[(String, String)], seed: u64) -> Result<Self> {
        let (mut job, mut options) = (Self { seed, ..Self::default() }, Options::default());
        options.apply_with(pairs, |setting| job.take(setting))?;
        Ok(Self { options, ..job })
    }

    /// Whether the setting is one of [`OPTIONS`].
    fn take(&mut self, setting: &Setting) -> Result<bool> {
        // Kaldi's scripts pass an empty name for none.
        let name = || setting.text().map(|name| Some(name.to_owned()).filter(|name| !name.is_empty()));
        match setting.name.as_str() {
            "channel" if setting.number()? == -1.0 => self.channel = None,
            "channel" => self.channel = Some(setting.whole_number()? as usize),
            "segments" => self.segments = name()?,
            "min-duration" => self.min_duration = setting.number()?,
            "subtract-mean" => self.subtract_mean = setting.flag()?,
            "vtln-map" => self.vtln_map = name()?,
            "utt2spk" => self.utt2spk = name()?,
            "write-utt2dur" => self.write_utt2dur = name()?,
            "output-format" => setting.choice(&[("kaldi", ())])?,
            "verbose" | "print-args" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Files are replaced only once all utterances are done.
    pub fn run(&self, input: &[u8], wspecifier: &[u8]) -> Result<()> {
        let extractor = Extractor::new(&self.options)?;
        let (outputs, durations) = self.outputs(wspecifier)?;
        let (corpus, warps) = (self.open(input)?, self.read_warps()?);
        protect_inputs(&outputs, &corpus)?;
        let mut writer = Writer::create(wspecifier)?;
        let cannot_write = || format!("cannot write {}", show(self.write_utt2dur.as_deref().unwrap_or_default()));
        let mut sink = durations.map(Sink::create).transpose().with_context(cannot_write)?;
        let (mut worker, mut written) = (Worker { job: self, extractor, has_told: [false; 2] }, 0);
        for utterance in corpus.iter() {
            let utterance = utterance?;
            let name = || name_utterance(&utterance.key);
            if let Some(warps) = &warps {
                warps.find(&utterance.key).and_then(|warp| worker.set_warp(warp)).with_context(name)?;
            }
            match worker.compute(&corpus, &utterance) {
                Err(error) if corpus.is_permissive() => say!("nerv: warning: left out: {error:#}"),
                Err(error) => return Err(error),
                Ok((_, seconds)) if seconds < self.min_duration as f32 => {
                    say!("nerv: warning: left out: {} lasts {seconds} s, which is less than min-duration", name())
                }
                Ok((frames, seconds)) => {
                    if frames.count() == 0 {
                        say!("nerv: warning: {} lasts {seconds} s, which is too short for a frame", name());
                    }
                    writer.write(&utterance.key, &frames)?;
                    let line = [&utterance.key, format!(" {seconds}\n").as_bytes()].concat();
                    sink.iter_mut().try_for_each(|sink| sink.write(&line)).with_context(cannot_write)?;
                    written += 1;
                }
            }
        }
        ensure!(written > 0, "all {} utterances were left out, so nothing is written", corpus.len());
        writer.close()?;
        Sink::close_all(sink).with_context(cannot_write)?;
        say!("nerv: utterances written: {written} of {}", corpus.len());
        Ok(())
    }

    /// All the places that are written to, and that of the durations.
    fn outputs<'a>(&'a self, wspecifier: &'a [u8]) -> Result<(Vec<Place<'a>>, Option<Place<'a>>)> {
        let table = Wspecifier::parse(wspecifier).with_context(|| show(as_path(wspecifier)))?;
        let mut outputs: Vec<_> = [table.archive].into_iter().chain(table.script).collect();
        let Some(name) = &self.write_utt2dur else { return Ok((outputs, None)) };
        let Wspecifier { archive, script, .. } = Wspecifier::parse(name.as_bytes()).context("write-utt2dur")?;
        ensure!(script.is_none(), "write-utt2dur takes an archive alone, as in ark,t:utt2dur");
        let clashes = outputs.iter().any(|&output| output == archive || overlap(output, archive));
        ensure!(!clashes, "write-utt2dur would overwrite the features");
        outputs.push(archive);
        Ok((outputs, Some(archive)))
    }

    fn open(&self, input: &[u8]) -> Result<Corpus> {
        if Rspecifier::parse(input).is_ok() {
            return Corpus::of_script(input, self.segments.as_deref().map(str::as_bytes));
        }
        ensure!(self.segments.is_none(), "segments goes with an scp, as in scp:wav.scp; a data folder has its own");
        Corpus::open(input, Transcripts::Ignored)
    }

    fn read_warps(&self) -> Result<Option<Warps>> {
        let Some(map) = &self.vtln_map else { return Ok(None) };
        Ok(Some(Warps { factors: read_map(map)?, speakers: self.utt2spk.as_deref().map(read_map).transpose()? }))
    }
}

/// Fails if an output is one of the lists that have been read, or one of the recordings.
fn protect_inputs(outputs: &[Place], corpus: &Corpus) -> Result<()> {
    let mut guard = Guard::new(outputs);
    guard.note(Input::Standard);
    for path in reads::take_paths().split(|&byte| byte == 0) {
        guard.note(Input::File(as_path(path)));
    }
    reads::take_commands().iter().for_each(|line| guard.note(Input::Command(line)));
    for utterance in corpus.iter().flatten() {
        match &utterance.source {
            Source::File(path) | Source::Archived(path, _) => guard.note(Input::File(path)),
            Source::Command(line) => guard.note(Input::Command(line)),
            Source::Standard => {}
        }
    }
    match guard.endangered_input() {
        Some(file) => bail!("the output would overwrite {file}, which this command reads"),
        None => Ok(()),
    }
}

/// What lasts from one utterance to the next.
struct Worker<'a> {
    job: &'a Job,
    extractor: Extractor,
    /// Whether a change of the rate, and the choice of a channel, have been mentioned.
    has_told: [bool; 2],
}

impl Worker<'_> {
    fn set_warp(&mut self, vtln_warp: f64) -> Result<()> {
        if vtln_warp != self.extractor.options().vtln_warp {
            self.extractor = Extractor::new(&Options { vtln_warp, ..self.job.options.clone() })?;
        }
        Ok(())
    }

    /// The features, and the seconds of audio.
    fn compute(&mut self, corpus: &Corpus, utterance: &Utterance) -> Result<(Frames<f32>, f32)> {
        let Job { options, seed, channel, .. } = self.job;
        let (rate, name) = (options.sample_frequency, || name_utterance(&utterance.key));
        let playback = Playback { rate: Some(rate), speed: 1.0, channel: Channel::Number(channel.unwrap_or(0)) };
        let mut sound = corpus.sound(utterance, playback)?;
        self.tell_of_conversions(&sound, utterance);
        let (mut frames, mut samples) = (Frames { width: options.width(), values: Vec::new() }, 0);
        self.extractor.start(*seed, &utterance.key);
        while let Some(block) = sound.next_block()? {
            samples += block.len() as u64;
            expect_within_limit(options.frame_count(samples) as usize, frames.width).with_context(name)?;
            self.extractor.push(block, &mut frames.values);
        }
        self.extractor.finish(&mut frames.values);
        frames.expect_finite().with_context(|| format!("{} is so loud that its features overflow", name()))?;
        if self.job.subtract_mean {
            subtract_mean(&mut frames);
        }
        // Kaldi reads a matrix without rows only if it has no columns either.
        Ok((if frames.count() == 0 { Frames::empty() } else { frames }, samples as f32 / rate as f32))
    }

    fn tell_of_conversions(&mut self, sound: &Sound, Utterance { key, channel, .. }: &Utterance) {
        let (from, to, channels) = (sound.source_rate(), sound.rate(), sound.channels());
        if from != to && !std::mem::replace(&mut self.has_told[0], true) {
            let name = name_utterance(key);
            say!("nerv: {name} has {from} Hz; all audio is resampled to the sample-frequency of {to} Hz");
        }
        if channels > 1 && channel.or(self.job.channel).is_none() && !std::mem::replace(&mut self.has_told[1], true) {
            say!("nerv: {} has {channels} channels; without --channel, the first is taken", name_utterance(key));
        }
    }
}

fn subtract_mean(frames: &mut Frames<f32>) {
    let (mut sums, count) = (vec![0.0; frames.width], frames.count() as f64);
    for row in frames.rows() {
        sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum += f64::from(x));
    }
    for row in frames.values.chunks_exact_mut(frames.width) {
        row.iter_mut().zip(&sums).for_each(|(x, sum)| *x -= (sum / count) as f32);
    }
}

type Map = FxHashMap<Vec<u8>, Vec<u8>>;

struct Warps {
    factors: Map,
    speakers: Option<Map>,
}

impl Warps {
    fn find(&self, key: &[u8]) -> Result<f64> {
        let owner = match &self.speakers {
            Some(speakers) => speakers.get(key).context("utt2spk has no speaker for it")?,
            None => key,
        };
        let factor = self.factors.get(owner).with_context(|| format!("vtln-map has no warp for {}", quote(owner)))?;
        Setting::new("its warp", Some(&String::from_utf8_lossy(factor))).number()
    }
}

/// A text archive with one word for each key. It may also be named as a plain file.
fn read_map(name: &str) -> Result<Map> {
    let read = || {
        let place = Rspecifier::parse(name.as_bytes()).map_or(Place::File(name.as_bytes(), None), |table| table.place);
        let (mut lines, mut map) = (Lines::new(places::open(place)?), Map::default());
        while let Some(line) = lines.next_line()? {
            let [key, value] = words(&line).collect::<Vec<_>>()[..] else {
                bail!("line {}: {} is not a key and one value", lines.number, quote(&line))
            };
            let is_new = map.insert(key.into(), value.into()).is_none();
            ensure!(is_new, "line {}: the key {} comes twice", lines.number, quote(key));
        }
        Ok(map)
    };
    read().with_context(|| show(name))
}
