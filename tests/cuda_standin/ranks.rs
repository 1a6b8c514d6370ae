//! Two ranks whose NCCL fails or hangs. These need MPICH.

use std::process::Command;

use crate::machine::{Machine, assert_has, run};

pub const CASES: crate::Cases = crate::cases![trouble_in_nccl_ends_the_job, the_host_sums_where_nccl_cannot_start];

/// The sum must not be read unless it is right, even by a recipe that catches errors.
const SUM: &str = "
    local m = nerv.CuMatrixFloat(1, 1)
    m[0][0] = 1
    pcall(nerv.dist.allreduce, m)
    io.stderr:write('the sum is ' .. m[0][0] .. '\\n')";

/// The job's status, which is 124 if it hangs, and its standard error.
fn job(gpus: &str, trouble: &str, limit: &str) -> (Option<i32>, String) {
    let machine = Machine::new();
    let mut command = machine.equip(Command::new("timeout"));
    command.args("60 mpirun.mpich -localhost 127.0.0.1 -n 2".split(' ')).args([env!("CARGO_BIN_EXE_nerv"), "-e", SUM]);
    let outcome = run(command.envs([("STANDIN_GPUS", gpus), ("STANDIN_NCCL", trouble), ("NERV_NCCL_TIMEOUT", limit)]));
    (outcome.status, outcome.stderr)
}

fn trouble_in_nccl_ends_the_job() {
    let troubles = [
        ("init-fails", "2", "[nerv] rank 1: ncclCommInitRank failed: unhandled system error"),
        ("init-hangs", "1", "NCCL did not start within 1 s"),
        ("sum-fails", "600", "rank 1: ncclAllReduce failed: unhandled system error"),
        ("sum-fails-later", "600", "rank 1: a sum in NCCL failed: unhandled system error"),
        ("sum-hangs", "2", "NCCL did not finish a sum within 2 s"),
    ];
    for (trouble, limit, message) in troubles {
        let (status, stderr) = job("2", trouble, limit);
        assert!(!matches!(status, Some(0 | 124)) && !stderr.contains("the sum is"), "{trouble}: {status:?} {stderr}");
        assert_has(&stderr, &[message, "the job ends"]);
    }
}

fn the_host_sums_where_nccl_cannot_start() {
    let troubles = [
        ("1", "", "ranks 0 and 1 share a GPU"),
        ("2", "no-id", "rank 0: ncclGetUniqueId failed"),
        ("2", "all-refuse", "rank 0: ncclCommInitRank failed"),
    ];
    for (gpus, trouble, reason) in troubles {
        let (status, stderr) = job(gpus, trouble, "");
        assert_eq!((status, stderr.matches("the sum is 2").count()), (Some(0), 2), "{stderr}");
        assert_has(&stderr, &[&format!("through the host, as NCCL cannot be used: {reason}")]);
    }
}
