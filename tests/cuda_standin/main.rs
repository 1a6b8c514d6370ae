//! The CUDA back end, run without a GPU on the stand-in driver in `driver/` (docs/gpu.md).
//!
//! The loader reads its path once, and a stray access ends the process. So a test that calls the library itself runs in
//! a second copy of this program.

mod cache;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod gpu_check;
mod kernels;
mod libraries;
mod machine;
mod nvrtc;
mod ranks;
mod runs;
mod steps;
mod training;
mod waits;

use libtest_mimic::{Arguments, Trial};
use machine::Machine;

type Cases = &'static [(&'static str, fn())];

/// Names functions as tests.
#[macro_export]
macro_rules! cases {
    ($($function:ident),* $(,)?) => { &[$((stringify!($function), $function as fn())),*] };
}

fn trial(name: String, body: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        body();
        Ok(())
    })
}

fn main() {
    if let Ok(wanted) = std::env::var(machine::CHILD) {
        let mut cases = kernels::CASES.iter().chain(faults::CHILDREN);
        return cases.find(|(name, _)| *name == wanted).expect("the case exists").1();
    }
    let mut trials = Vec::new();
    for script in common::check_scripts().into_iter().chain([common::in_project("tests/gpu/large.lua")]) {
        let name = script.strip_prefix(common::in_project("tests")).unwrap().with_extension("");
        trials.push(trial(format!("scripts/{}", name.display()), move || {
            Machine::real_if_asked().pass_checks(&[], &script)
        }));
    }
    for (order, mirrored) in [("rising", "0"), ("falling", "1")] {
        for &(name, _) in kernels::CASES {
            let body =
                move || drop(machine::succeed(Machine::real_if_asked().child(name).env("STANDIN_MIRRORED", mirrored)));
            trials.push(trial(format!("kernels/{name}/{order}"), body));
        }
    }
    let groups = [
        ("faults", faults::CASES),
        ("commands", commands::CASES),
        ("libraries", libraries::CASES),
        ("cache", cache::CASES),
        ("gpu_check", gpu_check::CASES),
        ("training", training::CASES),
        ("steps", steps::CASES),
        ("runs", runs::CASES),
        ("tensor", kernels::tensor::CASES),
        ("waits", waits::CASES),
    ];
    for (group, cases) in groups {
        trials.extend(cases.iter().map(|&(name, body)| trial(format!("{group}/{name}"), body)));
    }
    let count = trials.len() as u64;
    // These need MPICH, data or NVRTC.
    let ignored: Cases = &[
        ("runs/two_ranks_sum_through_nccl_or_else_the_host", runs::two_ranks_sum_through_nccl_or_else_the_host),
        ("gpu_check/a_small_run_of_the_bundle_passes", gpu_check::a_small_run_of_the_bundle_passes),
        ("nvrtc/flushes_only_arithmetic_in_f32", libraries::flushes_only_arithmetic_in_f32),
        ("nvrtc/compiles_every_kernel", nvrtc::compiles_every_kernel),
    ];
    trials.extend(ignored.iter().map(|&(name, body)| trial(name.into(), body).with_ignored_flag(true)));
    trials
        .extend(ranks::CASES.iter().map(|&(name, body)| trial(format!("ranks/{name}"), body).with_ignored_flag(true)));
    let conclusion = libtest_mimic::run(&Arguments::from_args(), trials);
    if conclusion.num_passed >= count {
        std::fs::write(machine::STANDIN.join(nvrtc::COMPLETE), "").unwrap();
    }
    conclusion.exit();
}
