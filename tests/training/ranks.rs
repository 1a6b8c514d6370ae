//! Training on several processes, with real MPI on this machine.

use crate::common::{self, assert_has, in_project, succeed};
use crate::controls::{ALL_CONTROLS, assert_resumes_to_the_bit};
use crate::workspace::Workspace;

const OPEN_MPI: &str =
    "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader --mca pml ob1";
pub const MPICH: &str = "mpirun.mpich -localhost 127.0.0.1";

impl Workspace {
    /// A job that hangs fails.
    pub fn under(&mut self, launcher: &str, ranks: usize) -> &mut Self {
        self.launcher = format!("timeout 120 {launcher} -n {ranks}").split(' ').map(String::from).collect();
        self
    }

    fn alone(&mut self) -> &mut Self {
        self.launcher.clear();
        self
    }
}

fn collectives() -> String {
    in_project("tests/training/collectives.lua").to_str().unwrap().into()
}

#[test]
fn without_a_launcher_there_is_one_rank() {
    assert_eq!(Workspace::new().succeed("", &collectives()).stdout, "rank 0 of 1\n");
}

#[test]
fn under_a_launcher_without_mpi_training_is_refused() {
    let space = Workspace::new();
    for variable in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"] {
        let environment = [(variable, "2"), ("NERV_MPI_LIBRARY", "/absent/libmpi.so")];
        let outcome = common::run(space.nerv("train --dir run sequences.lua", "").envs(environment));
        assert_eq!(outcome.status, Some(1));
        assert_has(&outcome.stderr, &["started 2 processes, but no MPI library opens", "/absent/libmpi.so"]);
        assert!(!space.path("run").exists());
        assert_eq!(succeed(space.nerv("-e", "print(1)").envs(environment)), "1\n", "a script may still run alone");
    }
}

#[test]
#[ignore = "needs MPICH"]
fn a_layer_that_updates_by_step_sees_the_whole_sequences_of_all_ranks() {
    let script = in_project("tests/training/whole_by_step.lua");
    let outcome = Workspace::new().under(MPICH, 3).succeed("", script.to_str().unwrap());
    assert_eq!(outcome.stdout, "33 6\n".repeat(3));
}

#[test]
#[ignore = "needs MPICH"]
fn batch_norm_sees_the_rows_of_all_ranks() {
    let (mut space, script) = (Workspace::new(), in_project("tests/training/batch_norm.lua"));
    let alone = space.succeed("", script.to_str().unwrap()).stdout;
    for (ranks, options) in [(2, "--no-optimize"), (3, "")] {
        assert_eq!(space.under(MPICH, ranks).succeed(options, script.to_str().unwrap()).stdout, alone);
    }
    // A run checks that the ranks' parameters agree. One rank runs out of data early.
    space.succeed("train --dir run --lrate 0.1 --utterances 13 utterances.lua", crate::batch_norm::NORMED);
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn the_other_vendors_library_is_refused() {
    for (launcher, library) in [(OPEN_MPI, "libmpich.so.12"), (MPICH, "libmpi.so.40")] {
        let mut space = Workspace::new();
        let outcome = common::run(
            space.under(launcher, 2).nerv("train --dir run sequences.lua", "").env("NERV_MPI_LIBRARY", library),
        );
        assert_ne!(outcome.status, Some(0));
        assert_has(&outcome.stderr, &["belongs to another MPI"]);
        assert!(!space.path("run").exists());
    }
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn scripts_have_collective_calls() {
    for launcher in [OPEN_MPI, MPICH] {
        let mut space = Workspace::new();
        assert_eq!(space.under(launcher, 3).succeed("", &collectives()).stdout, "rank 2 of 3\n");
        space.succeed("-e", "nerv.dist.barrier() os.exit(0)");
        let outcome = common::run(&mut space.nerv("-e", "if nerv.dist.rank() > 0 then nerv.dist.barrier() end"));
        assert!(!matches!(outcome.status, Some(0 | 124)));
        assert_has(&outcome.stderr, &["rank 0 is ending while rank 1 is at a barrier"]);
    }
}

const EVERY_EPOCH: &str = "function nerv.Trainer:get_lrate() return self.gconf.lrate end
    dofile('same_rows.lua') dofile('lua_layers.lua')";

/// Trains with `options` on several ranks, and on one process that is fed the same rows.
#[track_caller]
fn assert_like_one_process(launcher: &str, ranks: usize, options: &str) {
    let (mut space, options) = (Workspace::new(), format!("--randomize=false --dropout 0 --batch-size 7 {options}"));
    let alone = space.succeed(&format!("train --dir one --set ranks={ranks} {options} sequences.lua"), EVERY_EPOCH);
    let together =
        space.under(launcher, ranks).succeed(&format!("train --dir many {options} sequences.lua"), EVERY_EPOCH);
    assert_eq!(alone.stdout, together.stdout, "each pass counts the same frames, and only rank 0 prints");
    let distance = space.distance("one/epoch_003.nerv", "many/epoch_003.nerv");
    assert!(distance < 1e-5, "{ranks} ranks with {options} are {distance} off");
    assert!(space.distance("one/epoch_001.nerv", "many/epoch_003.nerv") > 1e-3);
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn ranks_give_the_parameters_of_one_process() {
    for launcher in [OPEN_MPI, MPICH] {
        for ranks in 2..=4 {
            for options in ["--keep-momentum", "--optimizer adamw --lrate 0.003 --clip-norm 0.2"] {
                assert_like_one_process(launcher, ranks, options);
            }
        }
    }
    // One rank gets no data at all.
    assert_like_one_process(MPICH, 4, "--sequences 3 --momentum 0 --clip-norm 0.2");
}

#[test]
#[ignore = "needs MPICH"]
fn the_training_controls_work_and_resume_on_several_ranks() {
    assert_like_one_process(MPICH, 3, &format!("{ALL_CONTROLS} --set middle=Pending --clip-norm 0.2"));
    assert_resumes_to_the_bit(Workspace::new().under(MPICH, 2), "");
    let hook = "function nerv.Trainer:adjust_gradients(gradients, divisor)
        local sum = gradients['pooler.guess_bp']
        sum[0][0] = sum[0][0] > 0 and divisor / 10 or -divisor / 10
    end";
    let options = "--lrate-curve linear --batches-per-update 2";
    let (mut space, words) = (Workspace::new(), |run| format!("train --dir {run} {options} utterances.lua"));
    space.succeed(&words("one"), hook);
    space.under(MPICH, 3).succeed(&words("many"), hook);
    assert!(space.distance("one/epoch_003.nerv", "many/epoch_003.nerv") < 1e-5);
}

#[test]
#[ignore = "needs MPICH"]
fn layers_written_in_lua_are_kept_in_step_or_refused() {
    for class in ["Pending", "ByStep", "OwnSum"] {
        assert_like_one_process(MPICH, 3, &format!("--set middle={class}"));
    }
    let mut space = Workspace::new();
    for (class, cause) in [("Secret", "the parameter middle_ltp"), ("Bare", "its field weight")] {
        let parts = ["layer middle cannot be trained on several ranks", cause];
        space.under(MPICH, 2).fail(1, &format!("train --set middle={class} sequences.lua"), EVERY_EPOCH, &parts);
    }
    let code = "function nerv.Trainer:get_lrate() return 1 + nerv.dist.rank() end";
    space.fail(1, "train sequences.lua", code, &["embed_ltp differs between the ranks"]);
    let code = "gconf.sequences = 9 + nerv.dist.rank()";
    space.fail(1, "train sequences.lua", code, &["different data on different ranks"]);
}

#[test]
#[ignore = "needs MPICH"]
fn any_buffer_and_both_kinds_of_config_are_shared() {
    let mut space = Workspace::new();
    let words = |run: &str| format!("train --dir {run} --randomize=false --dropout 0 --set ranks=2 sequences.lua");
    space.succeed(&words("one"), EVERY_EPOCH);
    space.under(MPICH, 3).succeed(&words("sliced"), EVERY_EPOCH);
    assert!(space.distance("one/epoch_003.nerv", "sliced/epoch_003.nerv") < 1e-5);

    // Each epoch is one mini-batch, so its rows are the same however they are divided.
    let words = |run: &str| format!("train --dir {run} --batch-size 300 --max-iter 1 frames.lua");
    let whole = "function get_accuracy() return 1 end local make = make_buffer
        function make_buffer(readers) local buffer = make(readers) buffer.consume = true return buffer end";
    let together = space.succeed(&words("dags"), whole);
    assert_eq!(space.alone().succeed(&words("dag"), whole).stdout, together.stdout);
    assert!(space.distance("dag/epoch_001.nerv", "dags/epoch_001.nerv") < 1e-5);
}

#[test]
#[ignore = "needs MPICH"]
fn each_rank_reads_only_its_own_entries_of_an_scp() {
    let mut space = Workspace::new();
    let write = "local writer = nerv.KaldiWriter('ark,scp:x.ark,x.scp')
        local labels = io.open('labels', 'w')
        for k = 1, 7 do
            writer:write('u' .. k, nerv.MMatrixFloat(k, 4))
            if k ~= 3 then labels:write('u', k, (' 1'):rep(k), '\\n') end
        end
        writer:close() labels:close()
        local list = io.open('pipes.scp', 'w')
        for key, place in io.open('x.scp'):read('*a'):gmatch('(%S+) x.ark:(%d+)') do
            list:write(('%s echo %s >> opened; tail -c +%d x.ark | head -c %d |\\n'):format(key, key, place + 1, 15 + 16 * key:sub(2)))
        end
        list:close()";
    space.succeed("-e", write);
    let code = "function make_readers()
            local reader = nerv.KaldiReader(gconf, { id = 'features', frm_ext = 0, shuffle = true, feature_rspecifier = 'scp:pipes.scp',
                mlfs = { labels = { targets_rspecifier = 'ark:labels' } } })
            return { { reader = reader, data = { features = 4, labels = 1 } } }
        end";
    let stderr = space.under(MPICH, 3).succeed("train --max-iter 0 frames.lua", code).stderr;
    assert_has(&stderr, &["validate: 25 frames, 1 utterances skipped"]);
    let opened = String::from_utf8(space.read("opened")).unwrap();
    let mut opened: Vec<_> = opened.lines().filter(|&key| key != "u3").collect();
    opened.sort();
    assert_eq!(opened, ["u1", "u2", "u4", "u5", "u6", "u7"]);
}

#[test]
#[ignore = "needs MPICH"]
fn ranks_draw_different_dropout_masks() {
    let code = "local Probe = nerv.class('Probe', 'nerv.DropoutLayer')
        function Probe:propagate(input, output, t)
            nerv.DropoutLayer.propagate(self, input, output, t)
            self.mask = self.mask or self.do_train and tostring(output[1]):gsub('%-?0%.0+ ', '_'):gsub('%-?%d%.%d+ ', 'x') or nil
        end
        function nerv.Trainer:training_afterprocess()
            local mask = self.layer_repo:get_layer('middle').mask
            print(mask:find('x_') ~= nil, mask ~= nerv.dist.broadcast(mask, 1))
        end";
    let outcome =
        Workspace::new().under(MPICH, 2).succeed("train --dropout 0.5 --set middle=Probe sequences.lua", code);
    assert!(outcome.stdout.ends_with("true\ttrue\n"), "{}", outcome.stdout);
}

/// Rank 1 does what the variable `FATE` says, in mini-batch 5 of epoch 2.
const FATED: &str = "local ffi = require('ffi') ffi.cdef('int raise(int);')
    function nerv.Trainer:mini_batch_middleprocess(cnt, info)
        local fate = nerv.dist.rank() == 1 and self.epoch == 2 and cnt == 5 and info.do_train and os.getenv('FATE')
        if fate == 'kill' then ffi.C.raise(9) elseif fate == 'error' then error('out of luck') end
    end";

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn a_job_that_loses_a_rank_ends_and_resumes_with_the_same_bits() {
    for (launcher, death) in [(OPEN_MPI, "process rank 1"), (MPICH, "rank 1 is on")] {
        let (mut space, settings) = (Workspace::new(), "--optimizer adamw --lrate 0.02 sequences.lua");
        space.under(launcher, 2).succeed(&format!("train --dir unbroken {settings}"), FATED);
        for (fate, options, part) in [("kill", "--save-every 0", death), ("error", "", "nerv: rank 1: ")] {
            let outcome =
                common::run(space.nerv(&format!("train --dir {fate} {options} {settings}"), FATED).env("FATE", fate));
            assert!(!matches!(outcome.status, Some(0 | 124)));
            assert_has(&outcome.stderr, &[part]);
            let stderr = space.succeed(&format!("train --resume {fate}"), "").stderr;
            assert_eq!(stderr.contains("epoch 2 train: reading the data again"), !options.is_empty(), "{stderr}");
            space.assert_same_runs("unbroken", fate);
        }
    }
}

#[test]
#[ignore = "needs MPICH"]
fn another_number_of_ranks_resumes_from_the_epochs_start() {
    let mut space = Workspace::new();
    common::run(space.under(MPICH, 2).nerv("train --dir run --save-every 0 sequences.lua", FATED).env("FATE", "kill"));
    let stderr = space.under(MPICH, 3).succeed("train --resume run", "").stderr;
    assert_has(&stderr, &["had 2 ranks and now has 3", "epoch 2 starts again", "ranks = 2, which is now 3"]);
    space.fail(1, "train --batch-size 2 sequences.lua", "", &["batch_size of 2 cannot be shared among 3 ranks"]);
}

#[test]
#[ignore = "needs MPICH"]
fn nan_on_one_rank_rejects_the_epoch_on_all() {
    let code = "function nerv.Trainer:mini_batch_preprocess(cnt, info)
            if nerv.dist.rank() == 1 and self.epoch == 2 and cnt == 3 then
                self.layer_repo:get_layer('output').bp.trans:fill(0 / 0)
            end
        end
        function nerv.Trainer:get_error() return -self.epoch end";
    let mut space = Workspace::new();
    let stderr = space.under(MPICH, 2).succeed("train --dir run sequences.lua", code).stderr;
    assert_has(&stderr, &["mini-batch 3 of train on rank 1: layer output"]);
    assert_eq!(space.metric("run", "accepted"), [true, true, false, true]);
}

/// At the config's own rate, short runs with other rows end too far apart to compare.
#[test]
#[ignore = "needs $NERV_DATA and Open MPI"]
fn two_ranks_train_the_sample_language_model_like_one() {
    let mut space = Workspace::new();
    let data = common::data("ptb");
    let train = |space: &Workspace, run: &str| {
        let mut command = space.nerv(&format!("train --dir {run} --test=false --optimizer adamw --lrate 0.001"), "");
        let stdout = succeed(command.arg(in_project("examples/trainer_lm/config.lua")).arg(&data).arg("300"));
        let counts: Vec<_> = stdout.lines().map(|line| line.split(',').next().unwrap().to_owned()).collect();
        let errors = space.metric(run, "validate");
        (counts, errors[0].as_f64().unwrap(), errors.iter().flat_map(|error| error.as_f64()).fold(f64::MAX, f64::min))
    };
    let (one, two) = (train(&space, "one"), train(space.under(OPEN_MPI, 2), "two"));
    assert_eq!(one.0, two.0);
    assert!(
        (one.1 / two.1 - 1.0).abs() < 1e-5 && (one.2 / two.2 - 1.0).abs() < 0.05 && two.2 < two.1 / 5.0,
        "{one:?} {two:?}"
    );
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn whole_utterances_train_alike_on_any_number_of_ranks() {
    // With a budget of 12, most mini-batches leave a rank without an utterance.
    for (ranks, budget) in [(2, 40), (3, 12)] {
        let (mut space, options) = (Workspace::new(), format!("--batch-frames {budget} --lrate 0.2 utterances.lua"));
        space.succeed(&format!("train --dir one {options}"), "");
        space.under(MPICH, ranks).succeed(&format!("train --dir many {options}"), "");
        space.succeed(&format!("train --dir hooked {options}"), "function nerv.Trainer:mini_batch_preprocess() end");
        space.assert_same_runs("many", "hooked");
        assert!(space.distance("one/best.nerv", "many/best.nerv") < 1e-5);
        assert_eq!(space.metric("one", "frames"), space.metric("many", "frames"));
        let [one, many] =
            ["one", "many"].map(|run| space.metric(run, "figures")[3]["energy"]["train"].as_f64().unwrap());
        assert!((one - many).abs() < 1e-5, "{one} against {many}");
    }
}

#[test]
#[ignore = "needs MPICH"]
fn ranks_share_the_masks_of_weights_and_no_others() {
    // Each output spells a mask in binary.
    let code = "local Probe = nerv.define('Probe', function(g, x)
            local bits = g:weight('bits', 20, 1, function(i) return 2 ^ i end)
            return g:matmul(x, g:dropout(bits, 0.5)), g:matmul(g:dropout(x, 0.5), bits)
        end)
        local probe, ones = Probe('probe', {}, { dim_in = { 20 } }), nerv.CuMatrixFloat(1, 20)
        ones:fill(1)
        function nerv.Trainer:mini_batch_middleprocess()
            for port, list in ipairs((nerv.apply(probe, { { ones } }, { do_train = true }))) do
                local log = io.open(('port%d_rank%d'):format(port, nerv.dist.rank()), 'a')
                log:write(list[1][0][0], ' ')
                log:close()
            end
        end";
    let mut space = Workspace::new();
    space.write("dropouts.lua", include_str!("dropouts.lua"));
    space.under(MPICH, 2).succeed("train --dir run dropouts.lua", code);
    assert_eq!(space.read("port1_rank0"), space.read("port1_rank1"));
    assert_ne!(space.read("port2_rank0"), space.read("port2_rank1"));
}
