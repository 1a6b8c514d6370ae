//! Takes the options that set `gconf` out of a command line, and lists them in the help (docs/training.md).

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser};
use nerv::run::settings::{self, Given, SETTINGS};
use nerv::run::trained::is_run;

use super::{Command, CommandLine, Runtime};

pub fn help() -> String {
    let mut text = "Settings (the command line beats the config, which beats these defaults):\n".to_owned();
    for setting in SETTINGS {
        let option = format!("--{}{}", setting.key.replace('_', "-"), setting.kind.placeholder());
        let default = setting.default.map(|value| format!(" [default: {value}]")).unwrap_or_default();
        text += &format!("      {option:<28}{}{default}\n", setting.help);
    }
    text + "      --KEY <VALUE>               Any other key of the config's gconf\n"
        + "      --set <KEY=VALUE>           Any key, even one that the config does not set"
}

/// Whether the command runs a config, and so takes settings.
pub(super) fn are_taken_by(command: &clap::Command) -> bool {
    ["train", "eval", "forward", "export"].contains(&command.get_name())
}

/// Parses the `words` that follow a command's `name`. If the command runs a config, each long option that clap does
/// not know is a setting, and is removed from them. A wrong call ends the process.
pub(super) fn parse(name: &OsString, words: &mut Vec<OsString>) -> (Command, Runtime, Vec<Given>) {
    let try_parse = |words: &[OsString]| CommandLine::try_parse_from([&"nerv".into(), name].into_iter().chain(words));
    let (mut line, mut given) = (CommandLine::command(), Vec::new());
    line.build();
    let own = line.find_subcommand_mut(name).expect("it is a command's name");
    loop {
        let reply = match try_parse(words) {
            Ok(CommandLine { command, mut runtime, .. }) => {
                runtime.own_options = own.get_arguments().filter_map(|arg| arg.get_long()).map(String::from).collect();
                return (command.expect("the words follow its name"), runtime, given);
            }
            Err(reply) => reply,
        };
        let is_setting = reply.kind() == ErrorKind::UnknownArgument && are_taken_by(own);
        let option = reply.get(ContextKind::InvalidArg).map(ToString::to_string).filter(|_| is_setting);
        let option = option.filter(|option| option.starts_with("--"));
        let is_it = |word: &OsString| word.to_str().is_some_and(|word| word.split('=').next() == option.as_deref());
        let Some(at) = words.iter().position(is_it) else { crate::exit_with(&reply) };
        // An option before it that lacks its value must not get the word after it.
        if let Some(error) = try_parse(&words[..at]).err().filter(|error| error.kind() == ErrorKind::InvalidValue) {
            error.exit()
        }
        let is_operand = |word: &str| word.ends_with(".lua") || name != "train" && is_run(word);
        given.push(
            settings::take(words, at, is_operand).unwrap_or_else(|e| own.error(ErrorKind::InvalidValue, e).exit()),
        );
    }
}
