//! The options of fbank and MFCC features, under Kaldi's names (docs/audio.md).

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::formats::kaldi::config::{self, Setting};
use crate::formats::quote;
use crate::speech::places;

/// The most samples in a frame, and between the starts of two frames.
const MAX_FRAME: usize = 1 << 16;
const MAX_MEL_BINS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Fbank,
    Mfcc,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Window {
    Povey,
    Hamming,
    Hanning,
    Rectangular,
    Sine,
    Blackman,
}

/// Models record these, so the fields' names must last. [`OPTIONS`] says what each means.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub kind: Kind,
    pub sample_frequency: u32,
    pub frame_length: f64,
    pub frame_shift: f64,
    pub snip_edges: bool,
    pub dither: f64,
    pub remove_dc_offset: bool,
    pub preemphasis_coefficient: f64,
    pub window_type: Window,
    pub blackman_coeff: f64,
    pub round_to_power_of_two: bool,
    pub num_mel_bins: usize,
    pub low_freq: f64,
    pub high_freq: f64,
    pub vtln_warp: f64,
    pub vtln_low: f64,
    pub vtln_high: f64,
    /// If it is not given, the kind decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub use_energy: Option<bool>,
    pub raw_energy: bool,
    pub energy_floor: f64,
    pub htk_compat: bool,
    pub use_log_fbank: bool,
    pub use_power: bool,
    pub num_ceps: usize,
    pub cepstral_lifter: f64,
}

/// Each option's name, the form of its value, and its meaning. One without a meaning is accepted and changes nothing.
pub const OPTIONS: [[&str; 3]; 29] = [
    ["kind", "fbank|mfcc", "Log mel energies, or their cepstra"],
    ["sample-frequency", "HZ", "Audio at another rate is resampled to this"],
    ["frame-length", "MS", "The length of a frame"],
    ["frame-shift", "MS", "The step from one frame to the next"],
    ["snip-edges", "BOOL", "Keep only frames that lie within the audio, or else reflect its ends"],
    ["dither", "X", "The deviation of the noise that is added, in steps of 16-bit audio"],
    ["remove-dc-offset", "BOOL", "Subtract each frame's mean"],
    ["preemphasis-coefficient", "X", "Subtract this share of the sample before"],
    ["window-type", "NAME", "povey, hamming, hanning, rectangular, sine or blackman"],
    ["blackman-coeff", "X", "The constant term of the Blackman window"],
    ["round-to-power-of-two", "BOOL", "Pad a frame with zeros to a power of two"],
    ["num-mel-bins", "N", "The number of triangular filters"],
    ["low-freq", "HZ", "Where the first filter starts"],
    ["high-freq", "HZ", "Where the last filter ends; 0 or less counts from half the rate"],
    ["vtln-warp", "X", "Divides the frequencies of the filters"],
    ["vtln-low", "HZ", "The lower bend of the warp"],
    ["vtln-high", "HZ", "The upper bend of the warp; less than 0 counts from half the rate"],
    ["use-energy", "BOOL", "Put the log energy first, in MFCC instead of C0 [default: true for MFCC only]"],
    ["raw-energy", "BOOL", "Measure the energy before pre-emphasis and the window"],
    ["energy-floor", "X", "The least energy"],
    ["htk-compat", "BOOL", "Put the energy or C0 last, and scale C0 as HTK does"],
    ["use-log-fbank", "BOOL", "For fbank: take the log"],
    ["use-power", "BOOL", "For fbank: filter the power, or else the magnitude"],
    ["num-ceps", "N", "For MFCC: the number of cepstra, with C0"],
    ["cepstral-lifter", "X", "For MFCC: the lifter's constant, or 0 for none"],
    ["allow-downsample", "BOOL", ""],
    ["allow-upsample", "BOOL", ""],
    ["max-feature-vectors", "N", ""],
    ["debug-mel", "BOOL", ""],
];

impl Default for Options {
    /// Those of `compute-fbank-feats`.
    fn default() -> Self {
        Self {
            kind: Kind::Fbank,
            sample_frequency: 16000,
            frame_length: 25.0,
            frame_shift: 10.0,
            snip_edges: true,
            dither: 1.0,
            remove_dc_offset: true,
            preemphasis_coefficient: 0.97,
            window_type: Window::Povey,
            blackman_coeff: 0.42,
            round_to_power_of_two: true,
            num_mel_bins: 23,
            low_freq: 20.0,
            high_freq: 0.0,
            vtln_warp: 1.0,
            vtln_low: 100.0,
            vtln_high: -500.0,
            use_energy: None,
            raw_energy: true,
            energy_floor: 0.0,
            htk_compat: false,
            use_log_fbank: true,
            use_power: true,
            num_ceps: 13,
            cepstral_lifter: 22.0,
        }
    }
}

impl Options {
    /// Takes names with their values. Files that `config` names are read first, so the other pairs override them.
    pub fn apply(&mut self, pairs: &[(String, String)]) -> Result<()> {
        self.apply_with(pairs, |_| Ok(false))
    }

    /// As [`apply`](Self::apply), for a caller with options of its own. `takes` says whether a setting was one of them.
    pub fn apply_with(
        &mut self,
        pairs: &[(String, String)],
        mut takes: impl FnMut(&Setting) -> Result<bool>,
    ) -> Result<()> {
        let settings = pairs.iter().map(|(name, value)| Setting::new(name, Some(value)));
        let (files, others): (Vec<_>, Vec<_>) = settings.partition(|setting| setting.name == "config");
        let mut names = Vec::new();
        let mut take = |setting: &Setting| {
            if !names.contains(&setting.name) {
                names.push(setting.name.clone());
            }
            if takes(setting)? { Ok(()) } else { self.set(setting) }
        };
        for file in files {
            places::read_text(file.text()?.as_bytes(), |lines| config::read(lines, &mut take))?;
        }
        others.iter().try_for_each(take)?;
        // Ignoring these would quietly give fbank to someone who has an MFCC config and has forgotten the kind.
        let (foreign, owner, kind) = match self.kind {
            Kind::Fbank => (["num-ceps", "cepstral-lifter"], "mfcc", "fbank"),
            Kind::Mfcc => (["use-log-fbank", "use-power"], "fbank", "mfcc"),
        };
        if let Some(name) = names.iter().find(|name| foreign.contains(&name.as_str())) {
            bail!("{name} is an option of the kind {owner}, but the kind is {kind}");
        }
        Ok(())
    }

    fn set(&mut self, setting: &Setting) -> Result<()> {
        match setting.name.as_str() {
            "kind" => self.kind = setting.choice(&[("fbank", Kind::Fbank), ("mfcc", Kind::Mfcc)])?,
            "sample-frequency" => self.sample_frequency = setting.whole_number()?,
            "frame-length" => self.frame_length = setting.number()?,
            "frame-shift" => self.frame_shift = setting.number()?,
            "snip-edges" => self.snip_edges = setting.flag()?,
            "dither" => self.dither = setting.number()?,
            "remove-dc-offset" => self.remove_dc_offset = setting.flag()?,
            "preemphasis-coefficient" => self.preemphasis_coefficient = setting.number()?,
            "window-type" => {
                self.window_type = setting.choice(&[
                    ("povey", Window::Povey),
                    ("hamming", Window::Hamming),
                    ("hanning", Window::Hanning),
                    ("rectangular", Window::Rectangular),
                    ("sine", Window::Sine),
                    ("blackman", Window::Blackman),
                ])?
            }
            "blackman-coeff" => self.blackman_coeff = setting.number()?,
            "round-to-power-of-two" => self.round_to_power_of_two = setting.flag()?,
            "num-mel-bins" => self.num_mel_bins = setting.whole_number()? as usize,
            "low-freq" => self.low_freq = setting.number()?,
            "high-freq" => self.high_freq = setting.number()?,
            "vtln-warp" => self.vtln_warp = setting.number()?,
            "vtln-low" => self.vtln_low = setting.number()?,
            "vtln-high" => self.vtln_high = setting.number()?,
            "use-energy" => self.use_energy = Some(setting.flag()?),
            "raw-energy" => self.raw_energy = setting.flag()?,
            "energy-floor" => self.energy_floor = setting.number()?,
            "htk-compat" => self.htk_compat = setting.flag()?,
            "use-log-fbank" => self.use_log_fbank = setting.flag()?,
            "use-power" => self.use_power = setting.flag()?,
            "num-ceps" => self.num_ceps = setting.whole_number()? as usize,
            "cepstral-lifter" => self.cepstral_lifter = setting.number()?,
            "allow-downsample" | "allow-upsample" | "debug-mel" => _ = setting.flag()?,
            "max-feature-vectors" => _ = setting.number()?,
            "config" => bail!("a config file cannot name another"),
            name => {
                let near = OPTIONS.iter().map(|[known, ..]| (strsim::damerau_levenshtein(name, known), known)).min();
                let hint = near.filter(|&(distance, _)| distance <= 4.min(name.len() / 2));
                let hint = hint.map(|(_, known)| format!("; did you mean {known}?")).unwrap_or_default();
                bail!("{} is not among the options of the features{hint}", quote(name.as_bytes()))
            }
        }
        Ok(())
    }

    /// Checks all but the frequencies, which the filters check.
    pub(super) fn check(&self) -> Result<()> {
        let Self { sample_frequency: rate, num_mel_bins: bins, num_ceps: ceps, .. } = *self;
        ensure!(rate > 0, "sample-frequency must be above 0");
        for (name, milliseconds, least) in
            [("frame-length", self.frame_length, 2), ("frame-shift", self.frame_shift, 1)]
        {
            let samples = self.samples(milliseconds);
            ensure!(
                (least..=MAX_FRAME).contains(&samples),
                "{name} is {milliseconds} ms, or {samples} samples at {rate} Hz, but must be {least} to \
                 {MAX_FRAME} samples"
            );
        }
        let emphasis = self.preemphasis_coefficient;
        ensure!((0.0..=1.0).contains(&emphasis), "preemphasis-coefficient must be 0 to 1, not {emphasis}");
        ensure!((0.0..=32768.0).contains(&self.dither), "dither must be 0 to 32768, not {}", self.dither);
        ensure!((3..=MAX_MEL_BINS).contains(&bins), "num-mel-bins must be 3 to {MAX_MEL_BINS}, not {bins}");
        ensure!(
            self.kind == Kind::Fbank || (1..=bins).contains(&ceps),
            "num-ceps must be 1 to num-mel-bins, which is {bins}, not {ceps}"
        );
        Ok(())
    }

    /// The types and the order of the factors are Kaldi's, as they decide on which side of a whole number this falls.
    fn samples(&self, milliseconds: f64) -> usize {
        (f64::from(self.sample_frequency) * 0.001 * f64::from(milliseconds as f32)) as usize
    }

    /// The samples in a frame.
    pub fn length(&self) -> usize {
        self.samples(self.frame_length)
    }

    /// The samples from the start of one frame to that of the next.
    pub fn shift(&self) -> usize {
        self.samples(self.frame_shift)
    }

    pub(super) fn padded_length(&self) -> usize {
        if self.round_to_power_of_two { self.length().next_power_of_two() } else { self.length() }
    }

    pub fn uses_energy(&self) -> bool {
        self.use_energy.unwrap_or(self.kind == Kind::Mfcc)
    }

    /// The numbers in a frame of features.
    pub fn width(&self) -> usize {
        match self.kind {
            Kind::Fbank => self.num_mel_bins + usize::from(self.uses_energy()),
            Kind::Mfcc => self.num_ceps,
        }
    }

    /// The frames of an utterance of so many samples.
    pub fn frame_count(&self, samples: u64) -> u64 {
        let (length, shift) = (self.length() as u64, self.shift().max(1) as u64);
        if self.snip_edges {
            samples.checked_sub(length).map_or(0, |room| 1 + room / shift)
        } else {
            (samples + shift / 2) / shift
        }
    }

    /// The first sample of frame `t`. Without `snip_edges`, it may lie before the audio.
    pub(super) fn frame_start(&self, t: u64) -> i64 {
        let (length, shift) = (self.length() as i64, self.shift() as i64);
        t as i64 * shift + if self.snip_edges { 0 } else { shift / 2 - length / 2 }
    }
}
