//! The options of `nerv export` (docs/onnx.md). lua/export does the work.

use anyhow::Result;
use nerv::run::settings::Given;
use nerv::speech::convert::models;
use serde::Serialize;

use super::runtime::Runtime;
use super::settings;

#[derive(clap::Args, Serialize)]
#[command(after_help = settings::help())]
#[command(override_usage = "nerv export [OPTIONS] <RUN> <OUT.onnx>\n       \
                            nerv export [OPTIONS] --model <FILE> <CONFIG> <OUT.onnx> [ARGS]...\n       \
                            nerv export [OPTIONS] <MODEL> <OUT.onnx>")]
pub struct Export {
    /// The model; may be repeated [default: the run's best, or gconf.initialized_param]
    #[arg(long, value_name = "FILE")]
    model: Vec<String>,
    /// An output's number, or an inner layer's port such as 'lstm[1]'; may be repeated
    #[arg(long = "output", value_name = "PORT")]
    outputs: Vec<String>,
    /// Give the input of the network's last softmax
    #[arg(long, conflicts_with = "outputs")]
    no_softmax: bool,
    /// Write a causal model as one step, with its state going in and out
    #[arg(long)]
    step: bool,
    /// The clock that the steps are on, if the model has several
    #[arg(long, value_name = "NAME", requires = "step")]
    clock: Option<String>,
    /// Take frames that are spliced already
    #[arg(long)]
    no_splice: bool,
    /// An nnet1 model that the features go through first
    #[arg(long, value_name = "MODEL")]
    feature_transform: Option<String>,
    /// Put the weights into OUT.onnx.data, as happens anyway above 2 GB
    #[arg(long)]
    external_data: bool,
    /// A run's folder or a config; or an nnet1 model, converted or not
    #[arg(value_name = "RUN|CONFIG|MODEL")]
    pub config: String,
    /// The file to write
    #[arg(value_name = "OUT.onnx")]
    path: String,
    /// The config's own arguments
    args: Vec<String>,
    #[arg(skip)]
    settings: Vec<Given>,
    /// Whether the model's own structure says what to compute, and `config` means nothing.
    #[arg(skip)]
    lacks_config: bool,
}

impl Export {
    pub fn run(mut self, runtime: Runtime, settings: Vec<Given>) -> Result<u8> {
        self.settings = settings;
        self.lacks_config = self.model.is_empty() && models::is_model(self.config.as_bytes());
        if self.lacks_config {
            self.model.push(std::mem::take(&mut self.config));
        }
        runtime.run_module("export.command", &self)
    }
}
