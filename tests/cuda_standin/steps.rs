//! How many launches a recurrent step takes.

use crate::machine::{Log, Machine, succeed};
use crate::training::{mini_batches, with_corpus};

pub const CASES: crate::Cases = crate::cases![
    a_step_is_one_launch_each_way_if_its_gates_read_only_the_last_state,
    a_projection_or_a_full_peephole_takes_a_second_launch,
    the_benchmarks_stay_within_their_launches,
];

/// The launches for a step of the forward and of the backward pass. The cell must also train as it does on the CPU.
fn launches_a_step(cell: &str) -> [usize; 2] {
    let machine = Machine::new();
    let [want, got] = ["--use-cpu", "--select-gpu=0"].map(|device| {
        machine.take_log();
        let text = succeed(&mut machine.nerv(&[device, "tests/cuda_standin/cells.lua", cell]));
        text.lines().map(|line| line.parse().unwrap()).collect::<Vec<f64>>()
    });
    let is_near = |(want, got): (&f64, &f64)| (got / want - 1.0).abs() < 1e-5;
    assert!(
        want.len() == got.len() && want.len() > 1 && want.iter().zip(&got).all(is_near),
        "{cell}: {want:?} {got:?}"
    );

    let log = machine.take_log();
    let passes = Vec::from_iter(log.0.split("pass\n").skip(1).map(|text| Log(text.into()).kernels()));
    // The second mini-batch has two steps more.
    [0, 1].map(|pass| (passes[3 + pass] - passes[pass]).div_ceil(2))
}

fn a_step_is_one_launch_each_way_if_its_gates_read_only_the_last_state() {
    assert_eq!(["lstm", "split_lstm", "late_reset_gru"].map(launches_a_step), [[1, 1]; 3]);
}

fn a_projection_or_a_full_peephole_takes_a_second_launch() {
    assert_eq!(["projected", "full_peephole"].map(launches_a_step), [[2, 2]; 2]);
}

fn the_benchmarks_stay_within_their_launches() {
    let machine = with_corpus();
    for (workload, most) in [("small_lm", 120), ("tiny_rnn", 120)] {
        let kernels = mini_batches(&machine, workload, 2)[1].kernels();
        println!("{workload}: {kernels} kernels a mini-batch");
        assert!((80..=most).contains(&kernels), "{workload} takes {kernels}");
    }
}
