//! One channel of a recording, or of a span of it, as a stream of samples at a wanted rate and speed.

use anyhow::{Context, Result, ensure};

use super::recording::Recording;
use super::resample::Resampler;
use super::source::{Bytes, Source, temporary_file};

/// Kaldi takes the samples of a 16-bit file as they are, so its features assume this scale.
const FULL_SCALE: f32 = 32768.0;
/// Float samples may pass full scale, even by the whole range of 16 bits. Far beyond that, their squares overflow.
const LOUDEST: f32 = 1e5 * FULL_SCALE;
/// How many seconds a segment may end after its recording, as in Kaldi's `extract-segments`.
const OVERSHOOT: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Channel {
    #[default]
    Mean,
    /// From 0.
    Number(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Playback {
    /// In Hz. Without one, the recording keeps its own.
    pub rate: Option<u32>,
    pub speed: f64,
    pub channel: Channel,
}

impl Default for Playback {
    fn default() -> Self {
        Self { rate: None, speed: 1.0, channel: Channel::Mean }
    }
}

/// A part of a recording, in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: f64,
    /// Without one, it runs to the end.
    pub end: Option<f64>,
}

pub struct Sound {
    /// For errors.
    name: String,
    recording: Recording,
    channel: Channel,
    rate: u32,
    span: Option<Span>,
    /// The recording's samples `first..end` are wanted, and those before `reached` have been decoded.
    first: u64,
    end: u64,
    reached: u64,
    resampler: Option<Resampler>,
    is_finished: bool,
    planes: Vec<Vec<f32>>,
    block: Vec<f32>,
}

impl Sound {
    /// From a file's name, `COMMAND |` or `-`.
    pub fn open(name: &[u8], playback: Playback) -> Result<Self> {
        let source = Source::parse(name)?;
        Self::new(source.to_string(), source.open(temporary_file), None, playback)
    }

    /// Every error starts with `name`, also that of `bytes`.
    pub(super) fn new(name: String, bytes: Result<Bytes>, span: Option<Span>, playback: Playback) -> Result<Self> {
        bytes.and_then(|bytes| Self::start(name.clone(), Recording::open(bytes)?, span, playback)).context(name)
    }

    fn start(name: String, recording: Recording, span: Option<Span>, playback: Playback) -> Result<Self> {
        let Playback { rate, speed, channel } = playback;
        if let Channel::Number(number) = channel {
            let count = recording.channels;
            ensure!(number < count, "it has no channel {number}: it has {count}, and they count from 0");
        }
        let rate = rate.unwrap_or(recording.rate);
        let sample_at = |seconds: f64| (seconds * f64::from(recording.rate)).round() as u64;
        let first = span.map_or(0, |span| sample_at(span.start));
        let end = span.and_then(|span| span.end).map_or(u64::MAX, sample_at);
        ensure!(first < end, "the segment is empty: it is shorter than one sample");
        let resampler = Resampler::new(recording.rate, rate, speed)?;
        let (planes, block, is_finished) = (Vec::new(), Vec::new(), false);
        let mut sound = Self {
            name,
            recording,
            channel,
            rate,
            span,
            first,
            end,
            reached: 0,
            resampler,
            is_finished,
            planes,
            block,
        };
        if let Some(length) = sound.recording.length {
            sound.expect_span_within(length)?;
        }
        sound.recording.skip_towards(first)?;
        Ok(sound)
    }

    fn expect_span_within(&self, length: u64) -> Result<()> {
        let Some(Span { start, end }) = self.span else { return Ok(()) };
        let seconds = length as f64 / f64::from(self.recording.rate);
        ensure!(
            self.first < length,
            "the segment starts at {start} s, past the end of its recording of {seconds:.3} s"
        );
        if let Some(end) = end {
            ensure!(
                end <= seconds + OVERSHOOT,
                "the segment ends at {end} s, past the end of its recording of {seconds:.3} s"
            );
        }
        Ok(())
    }

    /// Of the samples that it gives.
    pub fn rate(&self) -> u32 {
        self.rate
    }

    pub fn source_rate(&self) -> u32 {
        self.recording.rate
    }

    /// How many the recording has.
    pub fn channels(&self) -> usize {
        self.recording.channels
    }

    /// Some more samples, on the scale of 16-bit numbers. A sound has at least one.
    pub fn next_block(&mut self) -> Result<Option<&[f32]>> {
        self.block.clear();
        while self.block.is_empty() && !self.is_finished {
            self.advance().with_context(|| self.name.clone())?;
        }
        Ok(Some(&self.block[..]).filter(|block| !block.is_empty()))
    }

    fn advance(&mut self) -> Result<()> {
        let next = if self.reached < self.end { self.recording.next_block(&mut self.planes)? } else { None };
        let Some(start) = next else {
            self.expect_span_within(self.reached)?;
            self.is_finished = true;
            return self.resampler.take().map_or(Ok(()), |resampler| resampler.finish(&mut self.block));
        };
        self.reached = start + self.planes[0].len() as u64;
        let [from, to] = [self.first, self.end].map(|sample| (sample.clamp(start, self.reached) - start) as usize);
        let samples = &mix(&mut self.planes, self.channel)[from..to];
        // A fold has no early exit, so it is compiled to vector instructions.
        ensure!(
            samples.iter().fold(true, |is_sound, sample| is_sound & (sample.abs() <= LOUDEST)),
            "after {:.2} s: it is damaged, as a sample is not finite or is far beyond full scale",
            start as f64 / f64::from(self.recording.rate)
        );
        match &mut self.resampler {
            Some(resampler) => resampler.push(samples, &mut self.block)?,
            None => self.block.extend_from_slice(samples),
        }
        Ok(())
    }
}

/// The wanted channel on Kaldi's scale. It takes the place of one of the planes.
fn mix(planes: &mut [Vec<f32>], channel: Channel) -> &[f32] {
    let chosen = match channel {
        Channel::Mean => planes,
        Channel::Number(number) => &mut planes[number..=number],
    };
    let scale = FULL_SCALE / chosen.len() as f32;
    let (sum, others) = chosen.split_first_mut().expect("a recording has a channel");
    for other in others {
        sum.iter_mut().zip(other).for_each(|(sum, sample)| *sum += *sample);
    }
    sum.iter_mut().for_each(|sample| *sample *= scale);
    sum
}
