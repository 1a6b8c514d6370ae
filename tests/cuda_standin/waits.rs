//! How often recipes wait for a GPU, and that what saves them a wait changes no result.

use std::fs;

use crate::common;
use crate::machine::{Log, Machine, assert_has, fail, run, succeed};

pub const CASES: crate::Cases = crate::cases![
    step_lm_waits_twice_a_mini_batch,
    small_reads_share_a_wait_and_are_never_stale,
    a_table_takes_one_transfer_each_way,
    a_training_step_waits_only_after_its_update,
    a_faulty_mini_batch_leaves_the_weights_alone,
    a_run_goes_on_from_a_faulty_epoch_as_on_the_cpu,
];

/// Puts lines into the stand-in's log around each mini-batch's passes.
const MARKS: &str = "
    function MARK(line)
        local log = assert(io.open(os.getenv('STANDIN_LOG'), 'a'))
        log:write(line, '\\n')
        log:close()
    end
    local Network = nerv.Network
    local begin, back_propagate, update = Network.mini_batch_init, Network.back_propagate, Network.update
    function Network:mini_batch_init(info) MARK(info.do_train and 'begin train' or 'begin test') begin(self, info) end
    function Network:back_propagate() back_propagate(self) MARK('passed') end
    function Network:update(divisor) update(self, divisor) MARK('passed') end
";

fn waits(text: &str) -> usize {
    Log(text.into()).count(&["wait"])
}

fn step_lm_waits_twice_a_mini_batch() {
    let machine = Machine::new();
    let sentence = |k: usize| (0..3 + k * 7 % 20).map(|n| format!("w{} ", (k + n) % 30)).collect::<String>() + "\n";
    for name in ["ptb.train.txt", "ptb.valid.txt"] {
        fs::write(machine.path(name), (0..80).map(sentence).collect::<String>()).unwrap();
    }
    fs::write(machine.path("vocab"), (0..30).map(|k| format!("w{k}\n")).collect::<String>() + "</s>\n").unwrap();
    // A narrow LSTM keeps the stand-in quick, and waits as often as a wide one.
    let narrow = "
        local include = nerv.include
        function nerv.include(name)
            include(EXAMPLE .. name)
            if name ~= 'config.lua' then return end
            local get = get_global_conf
            function get_global_conf() local conf = get() conf.hidden_size = 8 return conf end
        end";
    let code = format!("{MARKS} EXAMPLE = '{}/' {narrow}", common::in_project("examples/step_lm").display());
    let train = |device| {
        let mut command = machine.nerv(&[device, "-e", &code]);
        let stdout = succeed(command.arg("examples/step_lm/main.lua").arg(machine.path("")).args(["3", "2"]));
        Vec::from_iter(stdout.lines().filter(|line| line.starts_with("epoch")).map(String::from))
    };
    let want = train("--use-cpu");
    machine.take_log();
    assert!(want.len() == 2 && train("--select-gpu=0") == want, "{want:?}");
    let counts = Vec::from_iter(machine.take_log().0.split("begin ").skip(1).map(waits));
    assert!(counts.len() == 12 && counts.iter().all(|&count| count <= 2), "{counts:?}");
}

fn small_reads_share_a_wait_and_are_never_stale() {
    let machine = Machine::new();
    let code = "
        local Cu, Host = nerv.CuMatrixFloat, nerv.MMatrixFloat
        local function expect(m, value)
            for i = 0, m:nrow() - 1 do for j = 0, m:ncol() - 1 do assert(m[i][j] == value, m[i][j]) end end
        end
        local m, other, host = Cu(20, 30), Cu(20, 30), Host(20, 30)
        m:fill(1) expect(m, 1)
        m:add(m, m, 1, 1) expect(m, 2)
        other:fill(3) m:copy_fromd(other) expect(m, 3)
        nerv.batch({ { 'add', m, m, other, 1, 1 } }) expect(m, 6)
        MARK('next')
        host:fill(7) m:copy_fromh(host) expect(m, 7)
        for i = 0, 19 do for j = 0, 29 do m[i][j] = m[i][j] + 1 end end
        expect(m, 8)
        local ids = Host(2, 1)
        ids[0][0], ids[1][0] = 3, 19
        ids = Cu.new_from_host(ids)
        local picked = Cu(2, 30)
        picked:copy_rows_fromd_by_colidx(m, ids)
        MARK('next')
        expect(picked, 8)
        m[3]:fill(9) assert(m[3][29] == 9 and m[4][0] == 8)
        -- Three pages, of which the last is short.
        local large = Cu(3, 12000)
        for i = 0, 2 do large[i]:fill(i) end
        for i = 0, 2 do for j = 0, 11999 do assert(large[i][j] == i) end end
        MARK('next')
        ids:add(ids, ids, 1, 1)
        picked:copy_rows_fromd_by_colidx(m, ids)";
    let refusal = ["copy_rows_fromd_by_colidx", "the id 38 is not a whole number in [0, 20)"];
    fail(&mut machine.lua(&format!("{MARKS}{code}")), 1, &refusal);
    assert_eq!(Vec::from_iter(machine.take_log().0.split("next\n").map(waits)), [4, 0, 5, 1]);
}

fn a_table_takes_one_transfer_each_way() {
    let machine = Machine::new();
    let code = "local m = nerv.CuMatrixFloat.from_table(table.vector(300, table.vector(200, 7)))
        m:add(m, m, 1, 1) print(m:to_table()[300][200])";
    assert_eq!(succeed(&mut machine.lua(code)), "14\n");
    let log = machine.take_log();
    assert_eq!([log.count(&["upload"]), log.count(&["download"])], [1, 1], "{}", log.0);
}

const CHUNKS: &str = "--dropout 0 --sequences 12 --hidden 4 tests/training/sequences.lua";
const CTC: &str = "tests/training/transcripts.lua";
const SAMPLED: &str = "dofile('tests/training/sampled.lua') nerv.Trainer.mini_batch_middleprocess = PLAIN";

/// Trains for an epoch with `code` added to the config, and gives what was printed and the validation errors.
fn train(machine: &Machine, device: &str, options: &str, code: &str) -> (common::Outcome, Vec<f64>) {
    let (folder, mut command) = (machine.path("run"), machine.nerv(&[device, "train", "--max-iter=1", "--dir"]));
    let code = format!("{MARKS} local PLAIN = nerv.Trainer.mini_batch_middleprocess {code}");
    machine.take_log();
    let outcome = run(command.arg(&folder).args(options.split(' ')).arg(code));
    let errors = if outcome.status == Some(0) { common::metrics(&folder, "validate") } else { Vec::new() };
    fs::remove_dir_all(folder).unwrap();
    (outcome, errors)
}

fn a_training_step_waits_only_after_its_update() {
    let machine = Machine::new();
    let hook = "function nerv.Trainer:mini_batch_afterprocess() assert(self:get_error() > 0) end";
    for (options, code) in [
        (format!("--momentum 0.5 {CHUNKS}"), hook),
        (format!("--clip-norm 0.5 --batches-per-update 2 --wcost 0.01 {CHUNKS}"), ""),
        (format!("--wcost 0.01 {CHUNKS}"), SAMPLED),
        (format!("--clip-norm 0.5 {CTC}"), ""),
    ] {
        let [(_, want), (outcome, got)] = ["-c", "--select-gpu=0"].map(|gpu| train(&machine, gpu, &options, code));
        let is_close = got.len() == 2 && (got[1] / want[1] - 1.0).abs() < 1e-4 && got[1] != got[0];
        assert!(is_close, "{options}: {got:?} {want:?}\n{}", outcome.stderr);
        let log = machine.take_log();
        let steps = Vec::from_iter(log.0.split("begin ").filter_map(|text| text.strip_prefix("train")));
        assert!(steps.len() > 3, "{options}: {}", log.0);
        // The epoch's end follows the last step.
        for step in &steps[..steps.len() - 1] {
            let (passes, after) = step.rsplit_once("passed\n").unwrap();
            assert_eq!([waits(passes), waits(after)], [0, 1], "{options}: {step}");
        }
    }
}

fn a_faulty_mini_batch_leaves_the_weights_alone() {
    let machine = Machine::new();
    // Spoils the third mini-batch, and compares the weights before it with those after the pass.
    let spoiling = |spoil: &str| {
        format!(
            "local process, before = nerv.Trainer.process, nil
            local function weights(self)
                local texts = {{}}
                for _, param in pairs(self.network:get_params().params) do texts[#texts + 1] = tostring(param.trans) end
                table.sort(texts)
                return table.concat(texts)
            end
            function nerv.Trainer:mini_batch_preprocess(cnt, info)
                if cnt == 3 and info.do_train then {spoil} before = weights(self) end
            end
            function nerv.Trainer:process(dataset, do_train)
                local ok, result = pcall(process, self, dataset, do_train)
                if do_train then print(weights(self) == before and 'unharmed' or 'harmed') end
                return ok and result or error(result, 0)
            end"
        )
    };
    let nan = "self.layer_repo:get_layer('output').bp.trans[0][0] = 0 / 0";
    let chunks = format!("--wcost 0.01 {CHUNKS}");
    for (options, spoil, message) in [
        (&*chunks, nan, "the loss turned NaN in mini-batch 3 of train: layer output is the first"),
        (&chunks, "info.input[1][1][0][0] = 2.5", "layer embed, step 1, row 1: the id 2.5 is not a whole number"),
        (&chunks, "info.input[2][1][0][0] = 9", "layer softmax, step 1, row 1: the id 9 is not a whole number"),
        (CTC, "info.input[2][1][0][0] = 0", "the id 0 is not a whole number in [1, 4)"),
    ] {
        let (outcome, _) = train(&machine, "--select-gpu=0", options, &spoiling(spoil));
        assert_has(&outcome.stderr, &[message]);
        assert_has(&outcome.stdout, &["unharmed"]);
        // The update was queued, so it was the device that held it back.
        assert_eq!(machine.take_log().count(&["passed"]), 6, "{spoil}");
    }
}

/// The faulty update has reached the optimiser's state, which the next epoch must not see.
fn a_run_goes_on_from_a_faulty_epoch_as_on_the_cpu() {
    let machine = Machine::new();
    let spoiling = "function nerv.Trainer:mini_batch_preprocess(cnt, info)
        if self.epoch == SPOILT and cnt == 3 and info.do_train then
            self.layer_repo:get_layer('output').bp.trans[0][0] = 0 / 0
        end
    end";
    for (rule, epoch) in [("--optimizer adamw", 1), ("--optimizer adamw", 2), ("--momentum 0.5 --keep-momentum", 2)] {
        let (options, code) = (format!("--max-iter 3 {rule} {CHUNKS}"), spoiling.replace("SPOILT", &epoch.to_string()));
        let [(_, want), (outcome, got)] = ["-c", "--select-gpu=0"].map(|gpu| train(&machine, gpu, &options, &code));
        assert_has(&outcome.stderr, &["the loss turned NaN in mini-batch 3"]);
        let [want, got] = [want, got].map(|errors| *errors.last().expect(&outcome.stderr));
        assert!((got / want - 1.0).abs() < 1e-4, "{options}: {got} and {want}");
    }
}
