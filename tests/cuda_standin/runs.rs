//! `nerv train` with its matrices on a GPU, alone and on two ranks.

use std::process::Command;

use crate::common;
use crate::machine::{Machine, assert_has, run, succeed};

pub const CASES: crate::Cases = crate::cases![a_run_resumes_and_matches_the_cpu];

const TRAIN: &str = "train --dropout 0 --keep-momentum --sequences 12 --hidden 4";
const CONFIG: &str = "tests/training/sequences.lua";

fn validation_errors(machine: &Machine, run: &str) -> Vec<f64> {
    common::metrics(&machine.path(run), "validate")
}

#[track_caller]
fn assert_close(machine: &Machine, a: &str, b: &str) {
    let (a, b) = (validation_errors(machine, a), validation_errors(machine, b));
    assert!(a.len() == 4 && b.len() == 4 && a.iter().zip(&b).all(|(a, b)| (a - b).abs() < 1e-5), "{a:?} {b:?}");
}

fn a_run_resumes_and_matches_the_cpu() {
    let machine = Machine::real_if_asked();
    let stop =
        "function nerv.Trainer:mini_batch_preprocess(cnt) assert(not (STOP and self.epoch == 2 and cnt == 3)) end";
    let stop = format!("STOP = os.getenv('STOP') {stop}");
    let train = |device, dir| {
        let mut command = machine.nerv(&[device]);
        command.args(TRAIN.split(' ')).args(["--save-every=0", "--dir"]).arg(machine.path(dir)).args([CONFIG, &stop]);
        command
    };
    succeed(&mut train("-c", "cpu"));
    succeed(&mut train("--select-gpu=0", "unbroken"));
    assert_eq!(run(train("--select-gpu=0", "broken").env("STOP", "1")).status, Some(1));
    succeed(machine.nerv(&["train", "--resume"]).arg(machine.path("broken")));
    assert_close(&machine, "cpu", "unbroken");
    assert_eq!(validation_errors(&machine, "unbroken"), validation_errors(&machine, "broken"));
}

pub fn two_ranks_sum_through_nccl_or_else_the_host() {
    let machine = Machine::new();
    let train = |gpus: &str, dir: &str| {
        let mut command = machine.equip(Command::new("timeout"));
        command.args("200 mpirun.mpich -localhost 127.0.0.1 -n 2".split(' ')).arg(env!("CARGO_BIN_EXE_nerv"));
        command.args(TRAIN.split(' ')).args((gpus == "0").then_some("-c")).arg("--dir").arg(machine.path(dir));
        let show = "io.stderr:write(select(2, pcall(nerv.CuMatrixFloat, 2 ^ 20, 2 ^ 20)), '\\n')";
        command.args([CONFIG, show]).env("STANDIN_GPUS", gpus).current_dir(common::in_project(""));
        let outcome = run(&mut command);
        assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
        (outcome.stderr, machine.take_log().count(&["allreduce"]))
    };
    train("0", "cpu");
    let (stderr, sums) = train("2", "nccl");
    assert_has(&stderr, &["on GPU 0", "on GPU 1"]);
    assert!(sums > 0 && !stderr.contains("through the host"), "{stderr}");
    let (stderr, sums) = train("1", "host");
    assert!(sums == 0 && stderr.contains("gradients go through the host"), "{stderr}");
    assert_close(&machine, "cpu", "nccl");
    assert_close(&machine, "cpu", "host");
}
