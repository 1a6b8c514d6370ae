//! `nerv completions`: prints a script with which a shell completes nerv's command lines (docs/install.md).
//!
//! clap_complete cannot offer a command or a script in one place. So it is told only of the commands, and each shell
//! gets a few lines more for the scripts.

use anyhow::Result;
use clap::{Arg, ArgAction, Command, CommandFactory, ValueHint};
use clap_complete::shells::{Bash, Fish, Zsh};
use nerv::run::settings::{Kind, SETTINGS};

use super::{CommandLine, settings};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

#[derive(clap::Args)]
#[command(after_help = "To use it, add one line to your shell's settings:
  ~/.bashrc                     source <(nerv completions bash)
  ~/.zshrc, after compinit      source <(nerv completions zsh)
  ~/.config/fish/config.fish    nerv completions fish | source")]
pub struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

/// The names of values for which no file is offered.
const NOT_PATHS: &[&str] = &[
    "N", "X", "HZ", "MS", "SECONDS", "MINUTES", "DAYS", "ARCH", "BOOL", "CODE", "COMMAND", "FLAGS", "MODULE", "NAME",
    "PORT",
];

impl Completions {
    pub fn script(self) -> Result<String> {
        Ok(match self.shell {
            Shell::Bash => generate(Bash)? + include_str!("completions.bash"),
            // The first of each is the one for nerv itself, and not for a command that has commands of its own.
            Shell::Zsh => generate(Zsh)?
                .replacen(":_nerv_commands", ":{_nerv_commands; _files -g '*.lua'}", 1)
                .replacen("case $line[1] in", "case $line[1] in\n(*.*|*/*) _files ;;", 1),
            Shell::Fish => generate(Fish)? + "complete -c nerv -n __fish_nerv_needs_command --force-files\n",
        })
    }
}

fn generate(shell: impl clap_complete::Generator) -> Result<String> {
    let line = CommandLine::command();
    let options = line.get_arguments().filter(|arg| !arg.is_positional()).cloned();
    let commands = line.get_subcommands().cloned().map(with_settings);
    let outline = Command::new("nerv").version(env!("CARGO_PKG_VERSION")).disable_help_subcommand(true);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut with_hints(outline.args(options).subcommands(commands)), "nerv", &mut script);
    Ok(String::from_utf8(script)?)
}

/// Adds the options that set `gconf`, which clap does not parse.
fn with_settings(command: Command) -> Command {
    if !settings::are_taken_by(&command) {
        return command;
    }
    command.args(SETTINGS.iter().map(|setting| {
        // clap keeps names for as long as the process runs.
        let option = Arg::new(setting.key).long(&*setting.key.replace('_', "-").leak()).help(setting.help);
        match setting.kind {
            Kind::Flag => option.action(ArgAction::SetTrue),
            Kind::Files | Kind::Text => option.value_name("FILE"),
            _ => option.value_name("X"),
        }
    }))
}

/// Says of each value whether it is a folder, a file or neither, by the name that the help gives it.
fn with_hints(command: Command) -> Command {
    command.mut_subcommands(with_hints).mut_args(|arg| {
        if !arg.get_action().takes_values() || !arg.get_possible_values().is_empty() {
            return arg;
        }
        let name = arg.get_value_names().map_or(arg.get_id().as_str(), |names| names[0].as_str()).to_uppercase();
        arg.value_hint(match name.as_str() {
            "DIR" | "RUN" => ValueHint::DirPath,
            name if NOT_PATHS.contains(&name) => ValueHint::Other,
            _ => ValueHint::FilePath,
        })
    })
}
