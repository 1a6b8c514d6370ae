//! A scratch folder in which tests type commands as a user would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::common::{self, Outcome};

pub struct Project {
    folder: TempDir,
}

impl Project {
    pub fn empty() -> Self {
        Self { folder: TempDir::new().unwrap() }
    }

    /// The recipe that `nerv new --kind KIND` writes.
    pub fn new(kind: &str) -> Self {
        let project = Self::empty();
        project.succeed(&format!("nerv new --kind {kind} ."));
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// The last validation result of the run in the folder `run`.
    pub fn last_error(&self) -> f64 {
        *common::metrics(&self.path("run"), "validate").last().unwrap()
    }

    /// Replaces the first `old` in a file, which must have one.
    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = self.text(name);
        assert!(text.contains(old), "{name} has no {old:?}");
        self.write(name, text.replacen(old, new, 1));
    }

    /// Runs `line` in `sh`. There `nerv` is the built program on one CPU thread, `$NERV` is its path, and `$EXAMPLES`
    /// is the folder of examples.
    pub fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.arg("-c").arg(format!("nerv() {{ \"$NERV\" -c --threads=1 \"$@\"; }}\n{line}"));
        command.env("NERV", Path::new(env!("CARGO_BIN_EXE_nerv"))).env("EXAMPLES", common::in_project("examples"));
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        common::run(&mut self.shell(line))
    }

    /// Standard output, after a `line` that must succeed.
    #[track_caller]
    pub fn succeed(&self, line: &str) -> String {
        common::succeed(&mut self.shell(line))
    }

    /// `line` must end with `status`, and say all `parts` on standard error.
    #[track_caller]
    pub fn fail(&self, status: i32, line: &str, parts: &[&str]) {
        let outcome = self.run(line);
        assert_eq!(outcome.status, Some(status), "{line}\n{}{}", outcome.stdout, outcome.stderr);
        common::assert_has(&outcome.stderr, parts);
    }
}
