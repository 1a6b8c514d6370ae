//! Runs the built program as a user would.
#![allow(dead_code, reason = "each test program uses its own part")]

pub mod attention;
pub mod terminal;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use nerv::device::Func::{self, *};
use proptest::test_runner::{Config, RngSeed};

/// The pointwise functions that the CPU computes by vector instructions alone.
#[rustfmt::skip]
pub const FUNCS_WITH_FORMULAS: [Func; 26] = [
    Add, Sub, Mul, Div, MulAdd, Max, Clamp, Exp, Log, Sqrt, Sigmoid, Tanh, Relu, Abs, Softplus, Silu, Gelu, GeluTanh,
    SiluGrad, GeluGrad, GeluTanhGrad, SigmoidGrad, TanhGrad, Less, Equal, Select,
];

pub fn in_project(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A folder of the data that ignored tests need.
pub fn data(name: &str) -> PathBuf {
    Path::new(&std::env::var("NERV_DATA").expect("NERV_DATA is set")).join(name)
}

/// Property tests that try the same cases in each run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// One field of a run's metrics, from the epochs that have it.
pub fn metrics(run: &Path, field: &str) -> Vec<f64> {
    let value = |line: &str| serde_json::from_str::<serde_json::Value>(line).unwrap()[field].as_f64();
    std::fs::read_to_string(run.join("metrics.jsonl")).unwrap().lines().filter_map(value).collect()
}

/// `nerv`, started in the project's folder.
pub fn nerv() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nerv"));
    command.current_dir(in_project(""));
    command
}

/// `command` with the words of a line that is typed in `folder`. They may end in `> FILE`.
pub fn as_typed(mut command: Command, folder: &Path, words: &[String]) -> Command {
    match words {
        [words @ .., sign, file] if sign == ">" => {
            command.args(words).stdout(std::fs::File::create(folder.join(file)).unwrap())
        }
        _ => command.args(words),
    };
    command.current_dir(folder);
    command
}

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Standard output, if `command` gave this outcome and succeeded.
    #[track_caller]
    pub fn expect_success(self, command: &Command) -> String {
        assert_eq!(self.status, Some(0), "{command:?}\n{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

pub fn run(command: &mut Command) -> Outcome {
    command.output().expect("the program starts").into()
}

/// Standard output, after a run that must succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    run(command).expect_success(command)
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

/// Runs a script that ends with `check.done()`, which must report some checks and no failure.
#[track_caller]
pub fn pass_checks(command: &mut Command) {
    let stdout = succeed(command.env_remove("RECORD"));
    let last = stdout.lines().last().unwrap_or_default();
    assert!(last.ends_with(" passed, 0 failed") && !last.starts_with("0 "), "{command:?}\n{stdout}");
}

/// All that `tests/conformance` and `tests/lua` hold, apart from what is listed here. A file that is no test fails
/// until it is listed, so none is passed over unseen.
pub fn check_scripts() -> Vec<PathBuf> {
    const OTHERS: &[&str] = &[
        "conformance/check.lua",
        "conformance/expected",
        "conformance/files",
        "conformance/network_cases.lua",
        "conformance/sequence_cases.lua",
        // This one needs data, so tests/commands/speech.rs runs it.
        "conformance/speech.lua",
        "lua/data_support.lua",
        "lua/helpers.lua",
    ];
    let folders = ["tests/conformance", "tests/lua"].map(|folder| in_project(folder).read_dir().unwrap());
    let is_hidden = |entry: &std::fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries = folders.into_iter().flatten().map(Result::unwrap).filter(|entry| !is_hidden(entry));
    let mut scripts: Vec<_> = entries.map(|entry| entry.path()).collect();
    scripts.retain(|path| !OTHERS.iter().any(|other| path.ends_with(other)));
    scripts.sort();
    scripts
}

/// The bytes of a model's file up to its record, which is the last chunk and tells how the config was called.
pub fn weights(model: &Path) -> Vec<u8> {
    let mut bytes = std::fs::read(model).unwrap_or_else(|error| panic!("{}: {error}", model.display()));
    let record = memchr::memmem::find(&bytes, b"]\n{id=\"nerv.record\"");
    bytes.truncate(record.map_or(bytes.len(), |end| memchr::memrchr(b'[', &bytes[..end]).unwrap()));
    bytes
}
