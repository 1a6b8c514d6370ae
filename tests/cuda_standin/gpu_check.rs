//! `tests/gpu/check.sh`: its verdicts on a mock of nerv, and a small run of the real one on the stand-in.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::common::{self, in_project};
use crate::machine::{Machine, assert_has, run};

pub const CASES: crate::Cases = crate::cases![
    a_failed_capture_fails_any_step,
    it_goes_on_after_a_failure,
    a_sanitizer_run_has_to_finish,
    figures_that_differ_do_not_agree,
    a_matrix_is_read_in_one_transfer,
];

const MOCK: &str = "tests/gpu/mocks/program";

fn check(machine: &Machine, nerv: &Path, data: &Path) -> Command {
    let mut command = machine.equip(Command::new(in_project("tests/gpu/check.sh")));
    command.arg("--report").arg(machine.path("report"));
    command.arg("--sanitizer").arg(in_project("tests/gpu/mocks/compute-sanitizer"));
    command.args([nerv, &in_project(MOCK), data]);
    command
}

/// The report of a run on the mocks, which has to fail.
#[track_caller]
fn failed_report(settings: &[(&str, &str)], options: &[&str]) -> String {
    let machine = Machine::new();
    // A small run takes the first lines of these.
    fs::create_dir_all(machine.path("an4/train")).unwrap();
    for list in ["wav.scp", "text", "utt2spk"] {
        fs::write(machine.path("an4/train").join(list), "").unwrap();
    }
    let mut command = check(&machine, &in_project(MOCK), &machine.path(""));
    let outcome = run(command.envs(settings.iter().copied()).args(options));
    assert_eq!(outcome.status, Some(1), "{}{}", outcome.stdout, outcome.stderr);
    fs::read_to_string(machine.path("report")).unwrap()
}

fn failures(report: &str) -> Vec<&str> {
    let mut names: Vec<_> = report.lines().last().unwrap().split_once(" s: ").expect(report).1.split(';').collect();
    names.sort_unstable();
    names
}

fn a_failed_capture_fails_any_step() {
    for (warning_at, step, options) in [
        ("--resume", "nerv train, with a kill and a resume", &["--small"][..]),
        ("--tf32 benches/workloads.lua", "tiny_rnn: twice, with --tf32, and on the CPU", &["--small"]),
        ("--precision tf32", "speed in tf32", &[]),
    ] {
        let report = failed_report(&[("MOCK_WARNS", warning_at)], options);
        assert_eq!(failures(&report), [step]);
        assert_has(&report, &[&format!("FAILED     {step}: [nerv] cannot make a CUDA graph")]);
    }
}

fn it_goes_on_after_a_failure() {
    let report = failed_report(&[("MOCK_FAILS", "asr/config.lua")], &[]);
    assert_eq!(failures(&report), ["an epoch of the speech recogniser"]);
    let later = ["ok         racecheck: ", "ok         lua/ctc.lua", "ok         speed in tf32"];
    assert_has(&report, &[&["exit status 3\n    the mock failed"], &later[..]].concat());
}

fn a_sanitizer_run_has_to_finish() {
    let unfinished = "FAILED     compute-sanitizer: no run finished";
    let report = failed_report(&[("MOCK_SANITIZER", "hangs")], &["--seconds=6"]);
    assert_has(&report, &["no result  memcheck: ", unfinished, "== Speed against PyTorch in TF32"]);
    let report = failed_report(&[("MOCK_SANITIZER", "finds")], &["--small"]);
    assert_has(&report, &["the sanitizer found a fault", "Invalid __global__ read", unfinished]);
    assert_has(&failed_report(&[("MOCK_SANITIZER", "silent")], &["--small"]), &["gave no summary", unfinished]);
    let report = failed_report(&[], &["--small", "--sanitizer=no-such-program"]);
    assert_eq!(failures(&report), ["compute-sanitizer"]);
    assert_has(&report, &["not found. It comes with the CUDA toolkit"]);
}

fn figures_that_differ_do_not_agree() {
    let machine = Machine::new();
    fs::write(machine.path("want"), r#"{"loss_last": 2, "frames_per_second": 1}"#).unwrap();
    for (figures, status) in [("2.001", 0), ("2.01", 1), ("nan", 1), ("null", 1)] {
        fs::write(machine.path("got"), format!(r#"{{"loss_last": {figures}, "frames_per_second": 9}}"#)).unwrap();
        let mut command = machine.nerv(&["-c", "tests/gpu/agree.lua", "1e-3"]);
        assert_eq!(run(command.args([machine.path("want"), machine.path("got")])).status, Some(status), "{figures}");
    }
}

fn a_matrix_is_read_in_one_transfer() {
    let machine = Machine::new();
    let code = "dofile('tests/conformance/check.lua'); print(#check.flat(nerv.CuMatrixFloat(30, 20)))";
    assert_eq!(common::succeed(&mut machine.lua(code)), "600\n");
    assert_eq!(machine.take_log().count(&["download"]), 1);
}

/// Needs `NERV_DATA`. `bundle.sh` fails if what it gathers is too large.
pub fn a_small_run_of_the_bundle_passes() {
    let machine = Machine::new();
    let bundle = machine.path("bundle");
    let mut gather = Command::new(in_project("tests/gpu/bundle.sh"));
    common::succeed(gather.arg(env!("CARGO_BIN_EXE_nerv")).arg(common::data("")).arg(&bundle));
    common::succeed(check(&machine, &bundle.join("nerv"), &bundle).arg("--small"));
    let report = fs::read_to_string(machine.path("report")).unwrap();
    let steps = ["sequences.lua", "a kill and a resume", "speech recogniser", "--tf32", "ok         memcheck"];
    assert_has(&report, &[&steps[..], &["It left out the comparison with PyTorch", "Passed the small run"]].concat());
    assert!(machine.take_log().count(&["graph"]) > 0);
}
