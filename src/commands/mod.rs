//! The command line: a script, or a command in its place (docs/runtime.md).

mod compare;
mod completions;
mod devices;
mod eval;
mod export;
mod features;
mod inspect;
mod new;
mod prelude;
mod recognition;
mod runtime;
mod samples;
mod settings;
mod speech;
mod train;
mod wer;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::error::ContextKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use nerv::run::trained::{TrainedRun, is_run};
use prelude::Prelude;
use runtime::Runtime;

/// Trains neural networks from Lua recipes
#[derive(Parser)]
#[command(name = "nerv", version, propagate_version = true, disable_help_subcommand = true, args_override_self = true)]
#[command(override_usage = "nerv [OPTIONS] [SCRIPT [ARGS]...]\n       nerv <COMMAND> [OPTIONS] [ARGS]...")]
#[command(subcommand_help_heading = "Commands (a file of the same name runs instead; `nerv COMMAND --help` says more)")]
struct CommandLine {
    /// Start the REPL after the script
    #[arg(short = 'i')]
    interactive: bool,
    /// Print the versions of nerv and LuaJIT first
    #[arg(short = 'v')]
    shows_version: bool,
    /// The script, or - for standard input, and then its own arguments. Without one, a terminal gets the REPL
    #[arg(value_name = "SCRIPT", trailing_var_arg = true)]
    script: Vec<OsString>,
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    runtime: Runtime,
}

#[derive(Subcommand)]
enum Command {
    /// Write a small recipe to start from
    New(new::New),
    /// Train the model of a config, or resume a run
    Train(train::Train),
    /// Print a model's error or accuracy on one data set
    Eval(eval::Eval),
    /// Show how runs differ and what they have reached, and draw their curves
    Compare(compare::Compare),
    /// Print the words of recordings
    Transcribe(recognition::Transcribe),
    /// Write a label for each frame of transcribed recordings
    Align(recognition::Align),
    /// Print the error rate of transcripts
    Wer(wer::Wer),
    /// Compute Kaldi's fbank or MFCC features of recordings
    Features(features::Features),
    /// Write the transform that normalises speech features, or count classes
    Stats(speech::Stats),
    /// Run a model over speech features, and write a Kaldi archive
    Forward(speech::Forward),
    /// Convert a model between .nerv, .safetensors and Kaldi's nnet1
    Convert(speech::Convert),
    /// Write a trained model as ONNX
    Export(export::Export),
    /// List the parameters in a model file, with their shapes and ranges
    Inspect(inspect::Inspect),
    /// List the CPU, the GPUs and NVIDIA's libraries
    Devices,
    /// Fill or empty the cache of compiled GPU kernels
    #[command(subcommand)]
    Cache(devices::Cache),
    /// Print the script with which a shell completes commands, options and files
    Completions(completions::Completions),
}

/// Where `words` name a command: after nothing but whole options.
fn find_command(words: &[OsString]) -> Option<usize> {
    let mut names = (1..words.len()).filter(|&at| words[at].to_str().is_some_and(Command::has_subcommand));
    let (at, before) = names.find_map(|at| Some((at, CommandLine::try_parse_from(&words[..at]).ok()?)))?;
    (before.script.is_empty() && before.command.is_none()).then_some(at)
}

/// Ends the process if `word` is no file's name, but nearly a command's.
fn refuse_misspelt(word: &OsString) {
    if word.as_encoded_bytes().iter().all(u8::is_ascii_alphabetic)
        && !Path::new(word).exists()
        && let Err(error) =
            Command::augment_subcommands(clap::Command::new("nerv")).try_get_matches_from([&"nerv".into(), word])
        && error.get(ContextKind::SuggestedSubcommand).is_some()
    {
        error.exit()
    }
}

/// Does what the process's arguments ask. A wrong call ends the process.
pub fn run() -> Result<u8> {
    let typed: Vec<OsString> = std::env::args_os().collect();
    let mut words: Vec<OsString> = typed.iter().cloned().map(Prelude::spell_out).collect();
    match find_command(&words) {
        Some(at) if Path::new(&words[at]).is_file() => words[at] = Path::new(".").join(&words[at]).into(),
        // Options before the command's name mean what they mean after it.
        Some(at) => return run_command(&typed[at], [&words[1..at], &typed[at + 1..]].concat()),
        None => {}
    }
    let line = CommandLine::try_parse_from(words).unwrap_or_else(|reply| crate::exit_with(&reply));
    // The script gets its words as they were typed.
    let script = typed[typed.len() - line.script.len()..].to_vec();
    script.iter().take(1).for_each(refuse_misspelt);
    line.runtime.run_script(script, line.interactive, line.shows_version)
}

fn run_command(name: &OsString, mut words: Vec<OsString>) -> Result<u8> {
    let (mut command, mut runtime, given) = settings::parse(name, &mut words);
    let operand = match &command {
        Command::Eval(eval) => eval.config.first(),
        Command::Forward(forward) => Some(&forward.config),
        Command::Export(export) => Some(&export.config),
        Command::Transcribe(transcribe) => Some(&transcribe.listening.run),
        Command::Align(align) => Some(&align.listening.run),
        _ => None,
    };
    if let Some(run) = operand.filter(|operand| is_run(operand)) {
        let mut all = [options_for_config(Path::new(run))?, words.clone()].concat();
        (command, runtime, _) = settings::parse(name, &mut all);
    }
    match command {
        Command::New(new) => print(&new.run()?),
        Command::Train(train) => train.run(runtime, &words, given),
        Command::Eval(eval) => eval.run(runtime, given),
        Command::Compare(compare) => compare.run(),
        Command::Transcribe(transcribe) => transcribe.run(runtime),
        Command::Align(align) => align.run(runtime),
        Command::Wer(wer) => wer.run(),
        Command::Features(features) => features.run(&runtime),
        Command::Stats(stats) => stats.run(runtime),
        Command::Forward(forward) => forward.run(runtime, given),
        Command::Convert(convert) => convert.run(runtime),
        Command::Export(export) => export.run(runtime, given),
        Command::Inspect(inspect) => inspect.run(),
        Command::Devices => print(&devices::list(&runtime)?),
        Command::Cache(cache) => print(&cache.run(&runtime)?),
        Command::Completions(completions) => print(&completions.script()?),
    }
}

/// Those of a run's options that its config could see: it may draw its data sets at random, or read what `-e` or `-l`
/// has set.
fn options_for_config(run: &Path) -> Result<Vec<OsString>> {
    let words = ["nerv".into(), "train".into()].into_iter().chain(TrainedRun::read(run)?.options);
    let matches = CommandLine::command().try_get_matches_from(words).context("the run's options are damaged")?;
    let seed = matches.get_raw("seed").into_iter().flatten().map(|seed| ("--seed", seed.to_owned()));
    let code = Prelude::from_arg_matches(&matches)?.0.into_iter().filter(|(flag, _)| ["-e", "-l"].contains(flag));
    Ok(seed.chain(code).flat_map(|(flag, value)| [flag.into(), value]).collect())
}

/// The end of a command whose result is `text`.
fn print(text: &str) -> Result<u8> {
    std::io::stdout().write_all(text.as_bytes()).context("cannot write to standard output")?;
    Ok(0)
}
