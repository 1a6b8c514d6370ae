//! The options of `nerv transcribe` and `nerv align` (docs/recognition.md). lua/recognition does the work.

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use nerv::formats::kaldi::specifier::Wspecifier;
use nerv::speech::places;
use serde::Serialize;

use super::runtime::Runtime;
use super::speech::finite;

// What both commands take.
#[derive(Args, Serialize)]
pub struct Listening {
    /// The model [default: the run's best]
    #[arg(long, value_name = "FILE")]
    model: Vec<String>,
    /// Take this channel, from 0 [default: as in training]
    #[arg(long, value_name = "N")]
    channel: Option<u16>,
    /// Also write each word's recording, channel (always 1), start, length, text and confidence, as CTM
    #[arg(long, value_name = "FILE")]
    ctm: Option<String>,
    /// A run's folder, or with --model a config
    #[arg(value_name = "RUN")]
    pub run: String,
}

// What replaces the settings that the model records.
#[derive(Args, Serialize)]
struct Search {
    /// Take the best unit of each frame, with no search and no language model
    #[arg(long, conflicts_with_all = ["beam", "lm", "lexicon", "lm_weight", "word_bonus", "nbest"])]
    greedy: bool,
    /// How many hypotheses the search keeps [default: as the model records]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    beam: Option<u32>,
    /// An ARPA language model, or none [default: as the model records]
    #[arg(long, value_name = "FILE")]
    lm: Option<String>,
    /// The words that may be recognised, or none [default: as the model records]
    #[arg(long, value_name = "FILE")]
    lexicon: Option<String>,
    /// Multiplies the language model's log-probabilities [default: as the model records]
    #[arg(long, value_name = "X", value_parser = finite)]
    lm_weight: Option<f64>,
    /// Is added to the score for each word [default: as the model records]
    #[arg(long, value_name = "X", value_parser = finite, allow_negative_numbers = true)]
    word_bonus: Option<f64>,
    /// Print up to N hypotheses for each utterance, under the keys KEY-1 to KEY-N
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    nbest: Option<u32>,
}

#[derive(Args, Serialize)]
pub struct Transcribe {
    #[command(flatten)]
    #[serde(flatten)]
    pub listening: Listening,
    #[command(flatten)]
    search: Search,
    /// Also write each hypothesis's key, and its acoustic and language model scores as natural logs
    #[arg(long, value_name = "FILE")]
    scores: Option<String>,
    /// Audio files, folders of them, Kaldi data folders, scp:wav.scp, or - for standard input
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<String>,
}

impl Transcribe {
    pub fn run(self, runtime: Runtime) -> Result<u8> {
        places::reserve_standard_output()?;
        runtime.run_module("recognition.transcribe", &self)
    }
}

#[derive(Args, Serialize)]
pub struct Align {
    #[command(flatten)]
    #[serde(flatten)]
    pub listening: Listening,
    /// Also write the name and the id of each label
    #[arg(long, value_name = "FILE")]
    labels: Option<String>,
    /// Give all blank frames the label 0, and none that of a unit nearby
    #[arg(long)]
    keep_blanks: bool,
    /// A Kaldi data folder, or a folder of recordings with their transcripts
    #[arg(value_name = "DATA")]
    data: String,
    /// Where the labels go, such as ark:ali.ark or ark,t:-
    wspecifier: String,
}

impl Align {
    pub fn run(self, runtime: Runtime) -> Result<u8> {
        Wspecifier::parse(self.wspecifier.as_bytes()).with_context(|| self.wspecifier.clone())?;
        places::reserve_standard_output()?;
        runtime.run_module("recognition.align", &self)
    }
}
