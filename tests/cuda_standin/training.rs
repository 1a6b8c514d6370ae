//! What training asks of the driver.

use std::fs;

use crate::common;
use crate::machine::{Log, Machine, assert_has, run, succeed};

pub const CASES: crate::Cases = crate::cases![
    a_steady_seed_lm_mini_batch_is_a_few_launches,
    graphs_give_the_cpus_results_and_enter_the_profile,
    small_products_may_go_to_cublas,
    jobs_share_launches,
    random_networks_train_as_on_the_cpu,
    random_clocks_train_as_on_the_cpu,
];

/// Puts a line into the stand-in's log before each mini-batch, and ends the run after `LAST` of them.
const MARK_MINI_BATCHES: &str = "
    local begin, count = nerv.Network.mini_batch_init, 0
    function nerv.Network:mini_batch_init(info)
        local log = assert(io.open(os.getenv('STANDIN_LOG'), 'a'))
        log:write('mini-batch\\n')
        log:close()
        count = count + 1
        if count > tonumber(os.getenv('LAST')) then os.exit(0) end
        return begin(self, info)
    end";

/// Sentences of several lengths, so that the mini-batches have holes and differ in their frames.
pub fn with_corpus() -> Machine {
    let machine = Machine::new();
    let sentence =
        |k: usize| (0..5 + k * 7 % 20).map(|n| format!("w{} ", (k * 31 + n * n) % 9999)).collect::<String>() + "\n";
    fs::write(machine.path("ptb.train.txt"), (0..400).map(sentence).collect::<String>()).unwrap();
    fs::write(machine.path("vocab"), (0..9999).map(|k| format!("w{k}\n")).collect::<String>() + "</s>\n").unwrap();
    machine
}

/// What each of a benchmark's first mini-batches asks of the driver.
pub fn mini_batches(machine: &Machine, workload: &str, count: usize) -> Vec<Log> {
    let mut command = machine.lua(MARK_MINI_BATCHES);
    command.args(["benches/workloads.lua", workload]).arg(machine.path("")).arg("100");
    succeed(command.env("LAST", count.to_string()));
    machine.take_log().0.split("mini-batch\n").skip(1).map(|text| Log(text.into())).collect()
}

fn a_steady_seed_lm_mini_batch_is_a_few_launches() {
    let machine = with_corpus();
    let (mini_batches, again) = (mini_batches(&machine, "seed_lm", 7), mini_batches(&machine, "seed_lm", 1));
    // The benchmark reads a parameter back after the third.
    for steady in &mini_batches[5..7] {
        let (graphs, waits) = (steady.count(&["graph"]), steady.count(&["wait"]));
        let others = steady.count(&["launch", "gemm", "upload", "download", "memset"]);
        println!("{graphs} graphs, {others} other launches and copies, {waits} wait: {}", steady.0.replace('\n', ", "));
        assert!((1..=5).contains(&graphs) && others <= 10 && waits == 1, "{}", steady.0);
        assert_eq!(steady.count(&["alloc", "free", "compile", "load", "capture"]), 0, "{}", steady.0);
    }
    assert!(mini_batches[0].count(&["compile"]) > 0 && mini_batches[0].count(&["graph", "capture"]) == 0);
    assert!(again[0].count(&["load"]) > 0 && again[0].count(&["compile"]) == 0, "{}", again[0].0);
}

/// Long enough for the graphs that carry the profile's events.
fn graphs_give_the_cpus_results_and_enter_the_profile() {
    let machine = Machine::new();
    let train = |device| {
        let code = "arg = { 'tiny_rnn', '', '17' }; dofile('benches/workloads.lua'); nerv.CuMatrix.print_profile()";
        let outcome = run(&mut machine.nerv(&[device, "-e", code]));
        let figures: serde_json::Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
        (["loss_first", "loss_last", "moved"].map(|name| figures[name].as_f64().unwrap()), outcome.stderr)
    };
    let [(want, on_cpu), (got, on_gpu), (again, _)] = ["--use-cpu", "--select-gpu=0", "--select-gpu=0"].map(train);
    assert!(
        got == again && got.iter().zip(want).all(|(got, want)| (got / want - 1.0).abs() < 1e-4),
        "{got:?} {want:?}"
    );
    assert_has(&machine.take_log().0, &["\ngraph "]);

    let row = |report: &str| -> Vec<f64> {
        let line = report.lines().find_map(|line| line.strip_prefix("product, by step")).expect(report);
        line.split_whitespace().take(2).map(|number| number.parse().unwrap()).collect()
    };
    assert!(row(&on_gpu)[0] == row(&on_cpu)[0] && row(&on_gpu)[1] > 0.0, "{on_gpu}{on_cpu}");
}

fn small_products_may_go_to_cublas() {
    let machine = Machine::new();
    machine.pass_checks(&["--small-products=cublas"], &common::in_project("tests/conformance/dag.lua"));
    assert!(machine.take_log().count(&["gemm"]) > 0);
}

fn jobs_share_launches() {
    let machine = Machine::new();
    succeed(&mut machine.child("chains"));
    assert_has(&machine.take_log().0, &["\ngraph 5\n"]);
    succeed(&mut machine.child("joined_parts"));
    assert_has(&machine.take_log().0, &["\ngraph 4\n"]);

    let code = "
        local jobs, New = {}, nerv.CuMatrixFloat
        local function repeated(count, job) for k = 1, count do jobs[#jobs + 1] = job(k) end end
        repeated(2000, function(k) return { 'add', New(2, k % 5 + 1), New(2, k % 5 + 1), New(2, k % 5 + 1), 1, k } end)
        repeated(100, function(k) return { 'mul', New(3, k), New(3, 5), New(5, k), 1, 0 } end)
        repeated(3, function() return { 'mul', New(132, 132), New(132, 132), New(132, 132), 1, 0 } end)
        nerv.batch(jobs)
        print(jobs[1][2][0][0])";
    succeed(&mut machine.lua(code));
    let log = machine.take_log();
    assert_eq!([log.count(&["launch"]), log.count(&["gemm"]), log.count(&["wait"])], [2, 1, 1]);
}

fn random_networks_train_as_on_the_cpu() {
    assert!(compare_with_the_cpu("tests/random/train.lua").count(&["graph"]) > 0);
}

fn random_clocks_train_as_on_the_cpu() {
    assert!(compare_with_the_cpu("tests/random/sequences.lua").count(&["launch"]) > 0);
}

fn compare_with_the_cpu(script: &str) -> Log {
    let machine = Machine::new();
    let [want, got] = ["--use-cpu", "--select-gpu=0"].map(|device| {
        let text = succeed(&mut machine.nerv(&[device, script, "1", "6"]));
        text.lines()
            .flat_map(|line| line.split_whitespace().skip(1))
            .map(|word| word.parse().unwrap())
            .collect::<Vec<f64>>()
    });
    assert!(want.len() == got.len() && want.len() > 100);
    for (k, (want, got)) in want.iter().zip(got).enumerate() {
        assert!((want - got).abs() <= 1e-9 * (1.0 + want.abs()), "number {k} is {got}, not {want}");
    }
    machine.take_log()
}
