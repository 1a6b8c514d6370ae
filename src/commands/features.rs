//! The options of `nerv features`, which are those of Kaldi's programs (docs/audio.md).

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use nerv::audio::features::archive::{self, Job};
use nerv::audio::features::{OPTIONS, Options};

use super::runtime::Runtime;

#[derive(Args)]
pub struct Features {
    /// The recordings: scp:wav.scp, the folder of a corpus, or an audio file
    #[arg(value_name = "AUDIO")]
    input: OsString,
    /// Where the features go, such as ark:feats.ark or ark,scp:feats.ark,feats.scp
    wspecifier: OsString,
    #[command(flatten)]
    pairs: Pairs,
}

impl Features {
    pub fn run(self, runtime: &Runtime) -> Result<u8> {
        let job = Job::new(&self.pairs.0, runtime.seed as u64)?;
        job.run(self.input.as_bytes(), self.wspecifier.as_bytes()).map(|()| 0)
    }
}

/// The names and values of the options as text, so that they get the same parser as those in a config file.
struct Pairs(Vec<(String, String)>);

fn all_options() -> impl Iterator<Item = [&'static str; 3]> {
    let config = ["config", "FILE", "Read options from this file first, one a line; may be repeated"];
    [config].into_iter().chain(OPTIONS).chain(archive::OPTIONS)
}

impl Args for Pairs {
    fn augment_args(command: Command) -> Command {
        let defaults = serde_json::to_value(Options::default()).unwrap_or_default();
        command.args(all_options().map(|[name, form, meaning]| {
            // clap keeps names for as long as the process runs.
            let field: &'static str = name.replace('-', "_").leak();
            let default =
                defaults.get(field).map(|value| format!(" [default: {}]", value.to_string().replace('"', "")));
            let option = Arg::new(name).long(name).value_name(form).action(ArgAction::Append);
            let option = option.aliases((field != name).then_some(field)).hide(meaning.is_empty());
            let option = option.help(meaning.to_owned() + &default.unwrap_or_default());
            match form {
                "BOOL" => option.num_args(0..=1).require_equals(true).default_missing_value("true"),
                _ => option.allow_negative_numbers(true),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Pairs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |[name, ..]: [&'static str; 3]| {
            matches.get_many::<String>(name).into_iter().flatten().map(move |value| (name.into(), value.clone()))
        };
        Ok(Self(all_options().flat_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|pairs| *self = pairs)
    }
}
