//! A scratch folder with copies of the configs, in which runs are started.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::common::{self, Outcome};

pub struct Workspace {
    folder: TempDir,
    /// The words before `nerv`, such as `mpirun -n 2`.
    pub launcher: Vec<String>,
}

impl Workspace {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        for name in
            ["sequences.lua", "frames.lua", "same_rows.lua", "lua_layers.lua", "utterances.lua", "transcripts.lua"]
        {
            fs::copy(common::in_project("tests/training").join(name), folder.path().join(name)).unwrap();
        }
        Self { folder, launcher: Vec::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn weights(&self, name: &str) -> Vec<u8> {
        crate::common::weights(&self.path(name))
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// `words` are split at spaces. `code` is one more argument, which the configs run at their end.
    pub fn nerv(&self, words: &str, code: &str) -> Command {
        let program = [env!("CARGO_BIN_EXE_nerv"), "-c", "--threads=1"];
        let mut all = self.launcher.iter().map(String::as_str).chain(program).chain(words.split_whitespace());
        let mut command = Command::new(all.next().unwrap());
        command.args(all).args(Some(code).filter(|code| !code.is_empty()));
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    #[track_caller]
    pub fn end_with(&self, status: i32, words: &str, code: &str) -> Outcome {
        let outcome = common::run(&mut self.nerv(words, code));
        assert_eq!(outcome.status, Some(status), "{words} {code}\n{}{}", outcome.stdout, outcome.stderr);
        outcome
    }

    #[track_caller]
    pub fn succeed(&self, words: &str, code: &str) -> Outcome {
        self.end_with(0, words, code)
    }

    #[track_caller]
    pub fn fail(&self, status: i32, words: &str, code: &str, parts: &[&str]) {
        common::assert_has(&self.end_with(status, words, code).stderr, parts);
    }

    /// One field of each line of a run's `metrics.jsonl`.
    pub fn metric(&self, run: &str, field: &str) -> Vec<Value> {
        let text = String::from_utf8(self.read(&format!("{run}/metrics.jsonl"))).unwrap();
        text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()[field].clone()).collect()
    }

    /// The results, and the bytes of the best model's weights.
    #[track_caller]
    pub fn assert_same_runs(&self, a: &str, b: &str) {
        for field in ["train", "validate", "accepted", "lrate", "loss", "frames"] {
            assert_eq!(self.metric(a, field), self.metric(b, field), "{field}");
        }
        let [a, b] = [a, b].map(|run| self.weights(&format!("{run}/best.nerv")));
        assert!(a == b, "the models differ");
    }

    /// The largest difference between an element of one model and that of the other, or NaN if any is.
    pub fn distance(&self, a: &str, b: &str) -> f64 {
        let code = format!(
            "local a, b, most = nerv.ParamRepo(), nerv.ParamRepo(), 0
            a:import('{a}') b:import('{b}')
            for id, param in pairs(a.params) do
                local d = param.trans - b:get_param(id).trans
                for i = 0, d:nrow() - 1 do for j = 0, d:ncol() - 1 do
                    if most == most and not (math.abs(d[i][j]) <= most) then most = math.abs(d[i][j]) end
                end end
            end
            print(most)"
        );
        let mut command = common::nerv();
        common::succeed(command.current_dir(self.folder.path()).args(["-c", "-e", &code])).trim().parse().unwrap()
    }
}

/// For `sequences.lua`. Each training mini-batch waits for a line of input, so a test knows where the run is. A save
/// follows each `batch` and each `epoch` that it prints.
pub const PACED: &str = "
    function nerv.Trainer:mini_batch_preprocess(_, info) if info.do_train then print('waiting') io.read() end end
    function nerv.Trainer:mini_batch_afterprocess(_, info) if info.do_train then print('batch') end end
    function nerv.Trainer:epoch_afterprocess(dataset) if dataset == 'validate' then print('epoch') end end
";

pub struct PacedRun {
    pub child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl PacedRun {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    pub fn release(&mut self) {
        self.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    }

    /// Lets the run go on until it has printed `word` that many times.
    pub fn run_to(&mut self, word: &str, mut count: usize) {
        while count > 0 {
            match self.lines.next().expect("the run has not ended").unwrap() {
                line if line == word && count == 1 => return,
                line => {
                    count -= usize::from(line == word);
                    if line == "waiting" {
                        self.release();
                    }
                }
            }
        }
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the child has not been waited for, so the number is still its own.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    pub fn wait(mut self) -> Outcome {
        // Closing the input would let the run go on.
        let _input = self.child.stdin.take();
        self.child.wait_with_output().unwrap().into()
    }
}
