//! `nerv completions` (docs/install.md).

use std::fs;
use std::process::Command;

use crate::common::{assert_has, nerv, run, succeed};

/// Calls the function that the script registers, as bash does at a Tab after the last word.
const PRESS_TAB: &str = r#"
    source ./completions
    [[ $(complete -p nerv) =~ -o\ default.*-F\ ([a-z_]+) ]] || exit 1
    COMP_WORDS=(nerv "$@") COMP_CWORD=$#
    "${BASH_REMATCH[1]}" nerv "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    echo -n "${COMPREPLY[*]}""#;

#[test]
fn bash_completes_commands_options_and_scripts() {
    let folder = tempfile::tempdir().unwrap();
    let script = succeed(nerv().args(["completions", "bash"]));
    for (name, text) in [("completions", script.as_str()), ("trial.lua", ""), ("trial.txt", "")] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let cases = [
        ("tr", "train transcribe trial.lua"),
        ("--use-cpu tr", "train transcribe trial.lua"),
        ("train --res", "--resume"),
        ("train --batch-s", "--batch-size"),
        ("new --kind a", "asr"),
        ("new --kind = a", "asr"),
        ("cache ", "warm clean"),
        ("completions z", "zsh"),
        ("eval --model trial.t", "trial.txt"),
        ("--threads 2", "2"),
        // Given nothing, bash offers the files and folders.
        ("tri", ""),
        ("train ", ""),
        ("eval --use-cpu ", ""),
        ("trial.lua tr", ""),
    ];
    for (typed, expected) in cases {
        let mut bash = Command::new("bash");
        bash.current_dir(&folder).args(["-c", PRESS_TAB, "bash"]).args(typed.split(' '));
        assert_eq!(succeed(&mut bash), expected, "nerv {typed}");
    }
}

#[test]
fn zsh_and_fish_are_told_of_scripts_settings_and_folders() {
    let zsh = succeed(nerv().args(["completions", "zsh"]));
    assert_has(&zsh, &["#compdef nerv", "_files -g '*.lua'", "(*.*|*/*) _files", "--lrate=", ":DIR:_files -/"]);
    let fish = succeed(nerv().args(["completions", "fish"]));
    assert_has(&fish, &["function __fish_nerv_needs_command", "-l lrate", "__fish_complete_directories"]);
}

#[test]
fn another_shell_is_refused() {
    let outcome = run(nerv().args(["completions", "csh"]));
    assert_eq!(outcome.status, Some(2));
    assert_has(&outcome.stderr, &["bash, zsh, fish"]);
}
