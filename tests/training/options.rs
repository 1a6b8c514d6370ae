//! The command line, the config's settings and hooks, and `nerv eval`.

use crate::common::{assert_has, data, in_project, succeed};
use crate::workspace::Workspace;

const SHOW: &str = "function nerv.Trainer:training_preprocess()
    local g = self.gconf
    print(rawequal(g, gconf), g.lrate, g.momentum, g.batch_size, g.hidden, g.test, g.colour, g.randomize)
end";

#[test]
fn the_command_line_beats_the_config_which_beats_the_defaults() {
    let space = Workspace::new();
    let shown = |options: &str| {
        let stdout = space.succeed(&format!("train --max-iter 0 {options} sequences.lua"), SHOW).stdout;
        stdout.lines().next().unwrap().replace('\t', " ")
    };
    assert_eq!(shown(""), "true 0.5 0.9 6 12 nil nil nil");
    assert_eq!(shown("--lrate 2 --momentum=0 --batch_size 3 --hidden 5 --test"), "true 2 0 3 5 true nil nil");
    assert_eq!(
        shown("--set colour=red --randomize no --test=false --lrate 1 --lrate 3"),
        "true 3 0.9 6 12 false red false"
    );
    let folders = space.path("").read_dir().unwrap().flatten();
    assert_eq!(folders.filter(|entry| entry.file_name().to_string_lossy().starts_with("nerv_20")).count(), 3);
}

#[test]
fn wrong_calls_say_what_was_meant() {
    let space = Workspace::new();
    let files = space.path("").read_dir().unwrap().count();
    for (words, part) in [
        ("train --max-itr 5 sequences.lua", "did you mean --max-iter?"),
        ("train --hiden 5 sequences.lua", "did you mean --hidden?"),
        ("train --resum run", "did you mean --resume?"),
        ("train --model-fromat text sequences.lua", "did you mean --model-format?"),
        ("eval --datset test sequences.lua", "did you mean --dataset?"),
        ("train --dir --lrate 1 sequences.lua", "a value is required for '--dir"),
        ("train --batch-size 0 sequences.lua", "--batch-size must be a whole number from 1"),
        ("train --lrate fast sequences.lua", "--lrate must be a number"),
        ("train --lrate", "a value is required"),
        ("train --set colour sequences.lua", "KEY=VALUE"),
        ("train --save-every=-1 sequences.lua", "minutes"),
        ("train", "name a config"),
        ("train absent.lua", "absent.lua"),
        ("eval sequences.lua", "--model"),
    ] {
        space.fail(2, words, "", &[part]);
    }
    assert_has(&space.succeed("train --help", "").stdout, &["--resume", "--halving-factor", "[default: 81920]"]);
    assert_eq!(space.path("").read_dir().unwrap().count(), files, "no folder is left behind");
}

#[test]
fn mistakes_in_a_config_name_their_cause() {
    let space = Workspace::new();
    let in_trainer = |code: &str, part: &str| space.fail(1, "train --dir run sequences.lua", code, &[part]);
    in_trainer("gconf = nil", "must set the global gconf");
    in_trainer("gconf.chunk_size = 2.5", "gconf.chunk_size must be a whole number");
    in_trainer("local T = nerv.Trainer T.get_eror, T.get_error = T.get_error", "get_error (but there is get_eror)");
    in_trainer("nerv.Trainer.make_layer_repo, nerv.Trainer.get_network = nil", "is no training config");
    in_trainer("function nerv.Trainer:get_input_order() return { 'input', 'lable' } end", "did you mean label?");
    in_trainer("function nerv.Trainer:get_input_order() return { 'input' } end", "has 2 inputs");
    in_trainer("function nerv.Trainer:get_error() end", "get_error must return a number");
    in_trainer("function nerv.Trainer:get_network() end", "get_network must be a layer");
    in_trainer("function SequenceReader:get_data() end", "no frames");
    space.fail(1, "train frames.lua", "make_buffers, make_buffer = make_buffer", &["but there is make_buffers"]);
    // None of these has trained, so the folder is still free.
    let outcome = space.succeed("train --dir run sequences.lua", "function nerv.Trainer:training_preproces() end");
    assert_has(&outcome.stderr, &["but there is training_preproces"]);
}

#[test]
fn hooks_come_in_order() {
    let code = "
        for _, name in ipairs({ 'training_preprocess', 'training_afterprocess', 'epoch_preprocess', 'epoch_afterprocess' }) do
            nerv.Trainer[name] = function(self, ...) print(name, self.epoch, ...) end
        end
        for _, name in ipairs({ 'preprocess', 'inprocess', 'afterprocess' }) do
            nerv.Trainer['mini_batch_' .. name] = function(self, cnt, info)
                assert(#info.input == 2 and #info.input[1] == 20 and info.err_input[1] == self.gconf.mask)
                print(name, cnt, info.do_train)
            end
        end
        function nerv.Trainer:get_lrate(epoch, step) print('get_lrate', epoch, step) return step / 8 end";
    let space = Workspace::new();
    let words = "train --dir run --max-iter 2 --batch-size 50 --chunk-size 20 sequences.lua";
    let pass = |epoch: usize, dataset: &str| {
        let trains = dataset == "train";
        let asked = if trains { format!("get_lrate {epoch} {epoch}\n") } else { String::new() };
        format!("epoch_preprocess {epoch} {dataset} {trains}\n{asked}")
            + &["preprocess", "inprocess", "afterprocess"].map(|name| format!("{name} 1 {trains}\n")).concat()
            + &format!("epoch_afterprocess {epoch} {dataset} {trains}\n")
    };
    let passes = [(0, "validate"), (1, "train"), (1, "validate"), (2, "train"), (2, "validate")];
    let passes = passes.map(|(epoch, dataset)| pass(epoch, dataset)).concat();
    let stdout = space.succeed(words, code).stdout.replace('\t', " ");
    assert_eq!(stdout, format!("training_preprocess 0\n{passes}training_afterprocess 2\n"));
    assert_eq!(space.metric("run", "lrate")[1..], [0.125, 0.25]);
}

#[test]
fn validation_counts_every_frame_and_eval_repeats_it() {
    let space = Workspace::new();
    let stdout = space.succeed("train --dir f frames.lua", "").stdout;
    assert!(stdout.starts_with("53 frames, shuffled: false\n176 frames, shuffled: true\n53 frames"), "{stdout}");
    space.succeed("train --dir s sequences.lua", "");
    for (run, config, best) in [("f", "frames.lua", f64::max as fn(f64, f64) -> f64), ("s", "sequences.lua", f64::min)]
    {
        let wanted = space.metric(run, "validate").iter().map(|x| x.as_f64().unwrap()).reduce(best).unwrap();
        for sizes in ["", "--batch-size 1", "--batch-size 100 --no-optimize"] {
            let stdout = space.succeed(&format!("eval {sizes} --model {run}/best.nerv {config}"), "").stdout;
            let found: f64 = stdout.rsplit(' ').next().unwrap().trim().parse().unwrap();
            assert!((found / wanted - 1.0).abs() < 1e-6, "{found} is not {wanted}");
        }
    }
    space.fail(1, "eval --model f/best.nerv --dataset test --hidden 5 sequences.lua", "", &["output_ltp"]);
    let bigger = "eval --model s/best.nerv --set middle=nerv.BiasLayer sequences.lua";
    space.fail(1, bigger, "", &["the model has no parameter middle_bias"]);
}

#[test]
fn a_saved_model_keeps_what_was_imported_and_what_only_decoding_uses() {
    let space = Workspace::new();
    let make = "p, q = nerv.BiasParam('extra', {}), nerv.BiasParam('output_bp', {})
        p.trans, q.trans = nerv.MMatrixFloat(1, 2), nerv.MMatrixFloat(1, 3)
        nerv.ParamRepo({ p, q }):export('extra.nerv')";
    space.succeed("-e", make);
    let stderr = space.succeed("train --dir run --initialized-param extra.nerv frames.lua", "").stderr;
    assert_has(
        &stderr,
        &["new, not imported: centre_bias, hidden_bp", "no layer takes these imported parameters: extra"],
    );
    let model = String::from_utf8(space.read("run/best.nerv")).unwrap();
    assert_has(&model, &["\"extra\"", "\"centre_bias\"", "\"hidden_ltp\""]);
    std::fs::remove_file(space.path("extra.nerv")).unwrap();
    space.succeed("train --resume run --max-iter 4", "");
}

#[test]
fn a_config_may_run_a_network_of_its_own_between_passes() {
    let space = Workspace::new();
    let code = "function nerv.Trainer:epoch_afterprocess()
            local layer = nerv.TanhLayer('other', self.gconf, { dim_in = { 2 }, dim_out = { 2 } })
            nerv.Network('other', self.gconf, { network = layer }):init(1, 1)
        end";
    space.succeed("train --dir plain sequences.lua", "");
    space.succeed("train --dir busy sequences.lua", code);
    space.assert_same_runs("plain", "busy");
}

#[test]
fn a_dag_trains_alike_directly_and_through_a_network() {
    let space = Workspace::new();
    space.succeed("train --dir direct --max-iter 1 frames.lua", "");
    space.succeed("train --dir network --max-iter 1 --clip-norm 1e9 frames.lua", "");
    assert!(space.distance("direct/epoch_001.nerv", "network/epoch_001.nerv") < 1e-6);
}

#[test]
#[ignore = "needs $NERV_DATA"]
fn the_sample_trainer_config_counts_every_word() {
    let (space, ptb) = (Workspace::new(), data("ptb"));
    let config = in_project("examples/trainer_lm/config.lua");
    let mut train = space.nerv("train --dir run --max-iter 1", "");
    assert_has(&succeed(train.arg(&config).arg(&ptb).arg("20")), &["test: 416 words"]);
    for (options, line) in
        [("--batch-size 37", "validate: 73760 words"), ("--batch-size 64 --dataset test", "test: 82430 words")]
    {
        let mut eval = space.nerv(&format!("eval --model run/best.nerv {options}"), "");
        assert_has(&succeed(eval.arg(&config).arg(&ptb)), &[line]);
    }
}
