//! The options of `nerv stats`, `nerv forward` and `nerv convert` (docs/speech.md, docs/nnet1.md).
//! lua/speech does the work.

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{ArgAction, Args, value_parser};
use nerv::formats::kaldi::specifier::{Place, Wspecifier};
use nerv::formats::kaldi::targets::ID_LIMIT;
use nerv::run::settings::Given;
use nerv::speech::convert::models;
use nerv::speech::places;
use serde::Serialize;

use super::runtime::Runtime;
use super::settings;

#[derive(Args, Serialize)]
#[command(override_usage = "nerv stats [--frm-ext N] [--rearrange] <FEATURES> <OUT.nerv>\n       \
                            nerv stats --classes <N> <TARGETS> <OUT>")]
pub struct Stats {
    /// The frames that are spliced on at each side
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u16).range(..=1000))]
    frm_ext: u16,
    /// Order the columns feature by feature, as a TNetReader with a transform does
    #[arg(long)]
    rearrange: bool,
    /// The HTK config of features that are named htk:FILE.scp
    #[arg(long, value_name = "FILE")]
    htk_conf: Option<String>,
    /// Whose rules htk:FILE.scp is read by [default: tnet]
    #[arg(long, value_name = "RULES", value_parser = ["tnet", "htk"], ignore_case = true)]
    rules: Option<String>,
    /// Count the frames of this many classes instead, and add 0.5 to each count as Kaldi does
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(ID_LIMIT)))]
    #[arg(conflicts_with_all = ["frm_ext", "rearrange", "htk_conf", "rules"])]
    classes: Option<u32>,
    /// An rspecifier, such as ark:train.ark; for features also htk:FILE.scp
    #[arg(value_name = "FEATURES|TARGETS")]
    input: String,
    /// The file to write
    #[arg(value_name = "OUT")]
    output: String,
}

impl Stats {
    pub fn run(self, runtime: Runtime) -> Result<u8> {
        runtime.run_module("speech.stats", &self)
    }
}

#[derive(Args, Serialize)]
#[command(after_help = settings::help())]
#[command(override_usage = "nerv forward [OPTIONS] <RUN|CONFIG> <RSPECIFIER> <WSPECIFIER> [ARGS]...\n       \
                            nerv forward [OPTIONS] <MODEL> <RSPECIFIER> <WSPECIFIER>")]
pub struct Forward {
    /// The model; may be repeated [default: the run's best, or gconf.initialized_param]
    #[arg(long, value_name = "FILE")]
    model: Vec<String>,
    /// An nnet1 model that the features go through first, before a config's splicing
    #[arg(long, value_name = "MODEL")]
    feature_transform: Option<String>,
    /// As Kaldi's scripts pass it: no means --use-cpu, and the others take a GPU if there is one
    #[arg(long, value_name = "WHETHER", value_parser = ["yes", "no", "optional", "wait"])]
    use_gpu: Option<String>,
    /// Write the log of the output plus 1e-20
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    apply_log: bool,
    /// Write the input of the network's last softmax
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    no_softmax: bool,
    /// Subtract the log-priors that follow from these counts
    #[arg(long, value_name = "FILE")]
    class_frame_counts: Option<String>,
    /// Multiplies the log-priors
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = finite, allow_negative_numbers = true)]
    prior_scale: f64,
    /// Shut off the classes that have less than this share of the counts
    #[arg(long, value_name = "X", default_value = "1e-10", value_parser = finite)]
    prior_floor: f64,
    /// The HTK config of features that are named htk:FILE.scp [default: gconf.htk_conf, or as in training]
    #[arg(long, value_name = "FILE")]
    htk_conf: Option<String>,
    /// Whose rules htk:FILE.scp is read by [default: as the model records, or tnet]
    #[arg(long, value_name = "RULES", value_parser = ["tnet", "htk"], ignore_case = true)]
    rules: Option<String>,
    /// A run's folder or a config, which define get_decode_network; or an nnet1 model, converted or not
    #[arg(value_name = "RUN|CONFIG|MODEL")]
    pub config: String,
    /// The features, such as ark:test.ark or htk:test.scp
    rspecifier: String,
    /// Where the result goes, such as ark:- or ark,scp:out.ark,out.scp
    wspecifier: Option<String>,
    /// The config's own arguments
    args: Vec<String>,
    #[arg(skip)]
    settings: Vec<Given>,
    /// Whether the model's own structure says what to compute, and `config` means nothing.
    #[arg(skip)]
    lacks_config: bool,
}

pub fn finite(text: &str) -> Result<f64> {
    text.parse().ok().filter(|x: &f64| x.is_finite()).context("expected a number")
}

fn refuse(kind: ErrorKind, message: &str) -> ! {
    clap::Error::raw(kind, format!("{message}\n")).exit()
}

impl Forward {
    /// Sorts out the operands of a call that has no config, and returns the wspecifier.
    fn place_operands(&mut self) -> String {
        use std::mem::{replace, take};
        if self.wspecifier.is_none() {
            if self.model.is_empty() || !self.config.contains(':') {
                refuse(
                    ErrorKind::MissingRequiredArgument,
                    "name a run, config or model, <RSPECIFIER> and <WSPECIFIER>",
                );
            }
            self.wspecifier = Some(replace(&mut self.rspecifier, take(&mut self.config)));
            self.lacks_config = true;
        } else if self.model.is_empty() && models::is_model(self.config.as_bytes()) {
            self.model.push(take(&mut self.config));
            self.lacks_config = true;
        }
        self.wspecifier.clone().unwrap_or_default()
    }

    pub fn run(mut self, mut runtime: Runtime, settings: Vec<Given>) -> Result<u8> {
        let wspecifier = self.place_operands();
        self.settings = settings;
        runtime.use_cpu |= self.use_gpu.as_deref() == Some("no");
        if self.apply_log && self.no_softmax {
            refuse(ErrorKind::ArgumentConflict, "--apply-log and --no-softmax cannot be used together");
        }
        // Kaldi's scripts pass an empty name for none.
        self.class_frame_counts.take_if(|name| name.is_empty());
        self.feature_transform.take_if(|name| name.is_empty());
        let output = Wspecifier::parse(wspecifier.as_bytes());
        let output =
            output.unwrap_or_else(|error| refuse(ErrorKind::InvalidValue, &format!("{wspecifier}: {error:#}")));
        // A command may write to standard output as well.
        if [output.archive].into_iter().chain(output.script).any(|target| !matches!(target, Place::File(..))) {
            places::reserve_standard_output()?;
        }
        runtime.run_module("speech.forward", &self)
    }
}

#[derive(Args, Serialize)]
pub struct Convert {
    /// The nnet1 model that goes in front of IN, such as final.feature_transform
    #[arg(long, value_name = "MODEL")]
    feature_transform: Option<String>,
    /// The nnet1 model whose components get the parameters [default: the one that IN was converted from]
    #[arg(long, value_name = "MODEL")]
    like: Option<String>,
    /// Write only this part as nnet1 [default: both, as one model]
    #[arg(long, value_parser = ["transform", "network"], conflicts_with = "like")]
    part: Option<String>,
    /// Whether nnet1 is written in binary [default: yes, unless OUT ends in .txt or IN or MODEL is nnet1's text]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    binary: Option<bool>,
    /// A chunk file, safetensors or an nnet1 model
    #[arg(value_name = "IN")]
    input: String,
    /// It is nnet1 unless it ends in .nerv or .safetensors
    #[arg(value_name = "OUT")]
    output: String,
}

impl Convert {
    pub fn run(self, runtime: Runtime) -> Result<u8> {
        runtime.run_module("speech.convert", &self)
    }
}
