//! Kaldi's fbank and MFCC features, computed as the samples arrive (docs/audio.md).

pub mod archive;
mod dither;
mod frame;
mod mel;
mod options;
mod spectrum;

use anyhow::Result;

use self::dither::Dither;
use self::frame::Analyser;
pub use self::options::{Kind, OPTIONS, Options, Window};
use crate::formats::frames::Frames;

/// Cuts one utterance after another into frames. How the samples are split into blocks does not change the result.
#[derive(Clone)]
pub struct Extractor {
    options: Options,
    analyser: Analyser,
    dither: Dither,
    /// The last samples that have come, as far back as later frames need them.
    held: Vec<f32>,
    /// The samples of the utterance that came before `held`.
    dropped: u64,
    next_frame: u64,
    /// Room for a frame that is reflected or dithered.
    copy: Vec<f32>,
}

impl Extractor {
    pub fn new(options: &Options) -> Result<Self> {
        options.check()?;
        Ok(Self {
            options: options.clone(),
            analyser: Analyser::new(options)?,
            dither: Dither::new(0, b""),
            held: Vec::new(),
            dropped: 0,
            next_frame: 0,
            copy: Vec::new(),
        })
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Begins an utterance, whose dither follows from `seed` and `key`.
    pub fn start(&mut self, seed: u64, key: &[u8]) {
        self.dither = Dither::new(seed, key);
        self.held.clear();
        (self.dropped, self.next_frame) = (0, 0);
    }

    /// Takes the next samples, on the scale of 16-bit audio, and appends the frames that they complete to `out`.
    pub fn push(&mut self, samples: &[f32], out: &mut Vec<f32>) {
        // In parts, so that the copy stays in the cache however long the block is.
        for part in samples.chunks(4096) {
            self.held.extend_from_slice(part);
            let (count, last_start) =
                (self.options.frame_count(self.seen()), self.seen() as i64 - self.options.length() as i64);
            while self.next_frame < count && self.options.frame_start(self.next_frame) <= last_start {
                self.emit(out);
            }
            // A frame of odd length that is reflected at the end can reach one sample before its start.
            let needed = (self.options.frame_start(self.next_frame) - 1).clamp(0, self.seen() as i64) as u64;
            self.held.drain(..(needed - self.dropped) as usize);
            self.dropped = needed;
        }
    }

    /// Appends the frames that reach past the end of the utterance. With `snip_edges` there are none.
    pub fn finish(&mut self, out: &mut Vec<f32>) {
        while self.next_frame < self.options.frame_count(self.seen()) {
            self.emit(out);
        }
    }

    /// The features of a whole utterance.
    pub fn compute(&mut self, seed: u64, key: &[u8], samples: &[f32]) -> Frames<f32> {
        let width = self.options.width();
        let mut values = Vec::with_capacity(width * self.options.frame_count(samples.len() as u64) as usize);
        self.start(seed, key);
        self.push(samples, &mut values);
        self.finish(&mut values);
        Frames { width, values }
    }

    fn seen(&self) -> u64 {
        self.dropped + self.held.len() as u64
    }

    fn emit(&mut self, out: &mut Vec<f32>) {
        let (start, length) = (self.options.frame_start(self.next_frame), self.options.length());
        let (seen, dropped) = (self.seen() as i64, self.dropped as i64);
        self.next_frame += 1;
        self.copy.clear();
        if start >= 0 && start + length as i64 <= seen {
            let samples = &self.held[(start - dropped) as usize..][..length];
            if self.options.dither == 0.0 {
                return self.analyser.analyse(samples, out);
            }
            self.copy.extend_from_slice(samples);
        } else {
            // Beyond its ends, the audio runs backwards and forwards by turns.
            let places = (start..start + length as i64).map(|place| place.rem_euclid(2 * seen));
            self.copy.extend(places.map(|place| self.held[(place.min(2 * seen - 1 - place) - dropped) as usize]));
        }
        if self.options.dither != 0.0 {
            self.dither.add(self.options.dither as f32, &mut self.copy);
        }
        self.analyser.analyse(&self.copy, out);
    }
}
