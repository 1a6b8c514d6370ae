//! A machine whose GPUs are the stand-in's, with a kernel cache and a log of its own.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

pub use crate::common::assert_has;
use crate::common::{self, Outcome};

/// Names the case that a copy of this program is to run.
pub const CHILD: &str = "NERV_TEST_CHILD";

/// The built stand-in. It keeps the kernels that it has compiled until it or their generator changes.
pub static STANDIN: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    let folders =
        ["tests/cuda_standin/driver", "src/device/cuda/kernels"].map(|folder| files_in(&common::in_project(folder)));
    for file in folders.concat().into_iter().chain([common::in_project("src/device/cuda/source.rs")]) {
        fs::read(file).unwrap().hash(&mut hasher);
    }
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("standin-{:016x}", hasher.finish()));
    if !home.exists() {
        let draft = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        common::succeed(Command::new(common::in_project("tests/cuda_standin/driver/build.sh")).arg(draft.path()));
        // Another process may have been quicker.
        assert!(fs::rename(&draft, &home).is_ok() || home.exists());
    }
    home
});

pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

pub struct Machine {
    folder: TempDir,
    real: bool,
}

impl Machine {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), real: false }
    }

    /// With `NERV_TEST_GPU` set, the machine that the tests run on.
    pub fn real_if_asked() -> Self {
        Self { real: std::env::var_os("NERV_TEST_GPU").is_some(), ..Self::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn equip(&self, mut command: Command) -> Command {
        command.env("NERV_CACHE", self.path("cache")).env_remove("RECORD");
        if !self.real {
            command
                .env("LD_LIBRARY_PATH", &*STANDIN)
                .env("STANDIN_HOME", &*STANDIN)
                .env("STANDIN_LOG", self.path("log"));
            command.env_remove("NERV_CUDA_LIBS");
        }
        command
    }

    pub fn nerv(&self, arguments: &[&str]) -> Command {
        let mut command = self.equip(common::nerv());
        command.args(arguments);
        command
    }

    pub fn lua(&self, code: &str) -> Command {
        self.nerv(&["--select-gpu=0", "-e", code])
    }

    pub fn child(&self, case: &str) -> Command {
        let mut command = self.equip(Command::new(std::env::current_exe().unwrap()));
        command.env(CHILD, case);
        command
    }

    #[track_caller]
    pub fn pass_checks(&self, options: &[&str], script: &Path) {
        // Each random network needs some eight kernels of its own, so a few of them have to do.
        let networks = script.to_string_lossy().ends_with("gradients.lua").then_some("6");
        let stdout = succeed(self.nerv(&["--select-gpu=0"]).args(options).arg(script).args(networks));
        let last = stdout.lines().last().unwrap_or_default();
        assert!(last.ends_with(" passed, 0 failed") && !last.starts_with("0 "), "{stdout}");
    }

    /// What the stand-in has been asked since the last call.
    pub fn take_log(&self) -> Log {
        let text = fs::read_to_string(self.path("log")).unwrap_or_default();
        fs::write(self.path("log"), "").unwrap();
        Log(text)
    }
}

pub struct Log(pub String);

impl Log {
    /// The lines that start with one of these words.
    pub fn count(&self, words: &[&str]) -> usize {
        self.0.lines().filter(|line| words.contains(&line.split(' ').next().unwrap_or_default())).count()
    }

    /// The launches and the calls of cuBLAS, with those inside graphs.
    pub fn kernels(&self) -> usize {
        let graphs = self.0.lines().filter_map(|line| line.strip_prefix("graph "));
        self.count(&["launch", "gemm"]) + graphs.map(|size| size.parse::<usize>().unwrap()).sum::<usize>()
    }
}

/// Fails if the stand-in refused a call, even one that the program got over.
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    let outcome = common::run(command);
    assert!(!outcome.stderr.contains("stand-in:"), "{command:?}\n{}{}", outcome.stdout, outcome.stderr);
    outcome
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    run(command).expect_success(command)
}

/// The run must end with that status, and say all of `parts`.
#[track_caller]
pub fn fail(command: &mut Command, status: i32, parts: &[&str]) {
    let outcome = run(command);
    assert_eq!(outcome.status, Some(status), "{command:?}\n{}{}", outcome.stdout, outcome.stderr);
    assert_has(&outcome.stderr, parts);
}
