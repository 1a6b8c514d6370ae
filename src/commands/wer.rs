//! The options of `nerv wer` (docs/decoding.md).

use std::ffi::OsString;

use anyhow::{Result, ensure};
use nerv::formats::kaldi::specifier::Place;
use nerv::scoring::transcripts::{Transcripts, locate};
use nerv::scoring::{Mode, Rules, Scorer};

#[derive(clap::Args)]
pub struct Wer {
    /// Compare characters, without the spaces, instead of words
    #[arg(long)]
    characters: bool,
    /// First show each utterance that has an error, with the two texts aligned
    #[arg(long)]
    align: bool,
    /// Take upper and lower case as the same
    #[arg(long)]
    ignore_case: bool,
    /// What becomes of an utterance that has no hypothesis
    #[arg(long, value_enum, default_value = "all", ignore_case = true)]
    mode: Mode,
    /// Kaldi's scripts pass this, and it changes nothing.
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    text: Option<Option<String>>,
    /// The true transcripts, as lines of a key and its words: a file, -, ark:..., or the folder of a corpus
    #[arg(value_name = "REF")]
    reference: OsString,
    /// The recognised words, in the same form
    #[arg(value_name = "HYP")]
    hypothesis: OsString,
}

impl Wer {
    pub fn run(self) -> Result<u8> {
        let places = [locate(&self.reference)?, locate(&self.hypothesis)?];
        ensure!(places != [Place::Standard; 2], "only one of REF and HYP can be standard input");
        let rules = Rules { characters: self.characters, ignore_case: self.ignore_case };
        let scorer = Scorer { rules, mode: self.mode, aligns: self.align };
        let report = scorer.score(&Transcripts::read(&self.reference)?, &Transcripts::read(&self.hypothesis)?)?;
        report.warnings.iter().for_each(|warning| nerv::say!("nerv: warning: {warning}"));
        super::print(&report.text)
    }
}
