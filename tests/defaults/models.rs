//! A model knows how it was made, and random weights never pass for one (docs/models.md).

use crate::common::{assert_has, in_project};
use crate::project::Project;

const DECODE: &str = "ark:data/valid.ark ark:-";

/// The speech template, trained for an epoch into `run`.
fn trained(settings: &str) -> Project {
    let project = Project::new("speech");
    project.succeed(&format!("nerv train --dir run --max-iter 1 {settings} config.lua"));
    project
}

fn result(line: &str) -> f64 {
    line.rsplit(' ').next().unwrap().trim().parse().unwrap()
}

#[track_caller]
fn assert_validates_as_in_training(project: &Project, line: &str) {
    let wanted = project.last_error();
    let found = result(&project.succeed(line));
    assert!((found - wanted).abs() < 1e-6 * wanted, "{line}: {found} is not {wanted}");
}

/// A config that builds its model from a file of words, and takes its activation as an argument.
fn with_words() -> Project {
    let project = Project::empty();
    std::fs::copy(in_project("tests/defaults/words.lua"), project.path("config.lua")).unwrap();
    project.write("words", "a\nb\nc\n");
    project.write("other", "c\nb\na\n");
    project
}

#[test]
fn eval_and_forward_use_the_settings_that_shaped_the_model() {
    let project = trained("--hidden-layers 3 --hidden-size 20 --frm-ext 1");
    assert_validates_as_in_training(&project, "nerv eval --model run/best.nerv config.lua");
    assert_validates_as_in_training(&project, "nerv eval run");
    let spelt_out = "--hidden-layers 3 --hidden-size 20 --frm-ext 1 --apply-log --model run/best.nerv config.lua";
    let wanted = project.succeed(&format!("nerv forward {spelt_out} {DECODE} | cksum"));
    for model in ["--model run/best.nerv config.lua", "run", "--model run/epoch_001.nerv run/"] {
        assert_eq!(project.succeed(&format!("nerv forward --apply-log {model} {DECODE} | cksum")), wanted);
    }
    assert_has(
        &project.run("nerv eval --model run/best.nerv config.lua").stderr,
        &["records: frm_ext = 1, hidden_layers = 3"],
    );
    assert_has(&project.succeed("nerv inspect run/best.nerv"), &["hidden_layers = 3", "objects: 8,"]);
}

#[test]
fn the_record_outlasts_an_edit_of_the_config_but_leaves_the_data_to_it() {
    let project = trained("");
    project.edit("config.lua", "hidden_layers = 2", "hidden_layers = 1");
    assert_validates_as_in_training(&project, "nerv eval --model run/best.nerv config.lua");
    project.edit("config.lua", "valid.ark", "absent.ark");
    project.fail(1, "nerv eval --model run/best.nerv config.lua", &["absent.ark"]);
    assert_validates_as_in_training(&project, "nerv eval run");
}

#[test]
fn a_run_is_used_from_any_folder() {
    let project = trained("");
    project.succeed("mkdir away && cp data/valid.ark away/mine.ark");
    assert_validates_as_in_training(&project, "cd away && nerv eval ../run");
    assert_validates_as_in_training(&project, "cd away && nerv eval --valid-features ark:mine.ark ../run");
    project.succeed("cd away && nerv forward ../run ark:mine.ark ark:out.ark");
    project.succeed(&format!("nerv forward run {DECODE} | cmp - away/out.ark"));
    project.fail(1, "nerv eval away", &["away", "run.json"]);
}

#[test]
fn a_trained_parameter_or_layer_that_is_left_over_is_an_error() {
    let project = trained("--hidden-layers 3");
    project.fail(1, "nerv eval --hidden-layers 2 run", &["no layer takes affine3_bp, affine3_ltp"]);
    project.fail(1, &format!("nerv forward --hidden-layers 2 run {DECODE}"), &["affine3_ltp"]);
    project.succeed("nerv eval --hidden-layers 2 --initialized-param run/best.nerv config.lua");
    project.succeed("nerv train --dir part --max-iter 1 --initialized-param run/best.nerv config.lua");
    project.edit("config.lua", "nerv.ReluLayer", "nerv.TanhLayer");
    project.fail(1, "nerv eval --model run/best.nerv config.lua", &["3 of nerv.ReluLayer, but there are 0"]);
    project.fail(1, &format!("nerv forward --model run/best.nerv config.lua {DECODE}"), &["nerv.ReluLayer"]);
}

#[test]
fn random_weights_never_pass_for_a_model() {
    let project = trained("");
    project.fail(2, "nerv eval config.lua", &["there is no model"]);
    project.fail(2, &format!("nerv forward config.lua {DECODE}"), &["there is no model"]);
    project.succeed("nerv stats --frm-ext 2 ark:data/valid.ark foreign.nerv && : > empty.nerv");
    for model in ["foreign.nerv", "empty.nerv"] {
        project.fail(1, &format!("nerv eval --model {model} config.lua"), &["has no parameter affine1_bp", model]);
        project.fail(1, &format!("nerv forward --model {model} config.lua {DECODE}"), &["has no parameter"]);
        let train = format!("nerv train --dir new --initialized-param {model} config.lua");
        project.fail(1, &train, &["no layer takes any parameter", model]);
    }
    project.fail(1, "nerv train --dir nan --max-iter 2 --optimizer sgd --lrate 1e9 config.lua", &["rejected"]);
    project.fail(1, "nerv eval nan", &["random weights"]);
    project.fail(1, &format!("nerv forward --model nan/best.nerv config.lua {DECODE}"), &["random weights"]);
    project.fail(1, "nerv train --dir new --initialized-param nan/best.nerv config.lua", &["random weights"]);
}

#[test]
fn adamw_has_a_default_rate_of_its_own() {
    let project = Project::new("speech");
    project.edit("config.lua", "lrate = 0.003,", "");
    project.succeed("nerv train --dir run config.lua && nerv train --dir sgd --max-iter 1 --optimizer sgd config.lua");
    assert_eq!(crate::common::metrics(&project.path("run"), "lrate")[0], 0.001);
    assert_eq!(crate::common::metrics(&project.path("sgd"), "lrate")[0], 0.8);
    assert!(result(&project.succeed("nerv eval run")) < 15.0);
}

#[test]
fn priors_are_not_subtracted_from_probabilities() {
    let project = trained("");
    project.succeed("nerv stats --classes 6 ark:data/train.ali counts");
    project.fail(1, &format!("nerv forward --class-frame-counts counts run {DECODE} > out"), &["--apply-log"]);
    project.succeed(&format!("nerv forward --class-frame-counts counts --no-softmax run {DECODE}"));
}

#[test]
fn arguments_and_files_that_built_the_model_come_back() {
    let project = with_words();
    project.succeed("nerv train --dir run --word-file other config.lua Tanh");
    assert_validates_as_in_training(&project, "nerv eval --model run/best.nerv config.lua");
    project.fail(1, "nerv eval --model run/best.nerv config.lua Sigmoid", &["nerv.TanhLayer"]);
    project.write("other", "b\nc\na\n");
    project.fail(1, "nerv eval run", &["other is not what it was", "--word-file"]);
    project.fail(1, "nerv eval --model run/best.nerv config.lua", &["other is not what it was"]);
}

#[test]
fn arguments_that_only_named_data_need_not_be_given_again() {
    let project = trained("");
    project.succeed("nerv train --dir named --max-iter 1 config.lua data/");
    project.edit("config.lua", "hidden_layers = 2", "hidden_layers = 1");
    assert_validates_as_in_training(&project, "nerv eval --model named/best.nerv config.lua");
    project.succeed("nerv train --dir mixed --max-iter 1 config.lua data/ big");
    project.fail(2, "nerv eval --model mixed/best.nerv config.lua", &["number 1 named data"]);
}

#[test]
fn a_script_that_lists_a_models_chunks_meets_only_parameters() {
    let list = "f = nerv.ChunkFile('run/best.nerv', 'r') n = 0
        for id in pairs(f.metadata) do n = n + 1 assert(f:read_chunk(id).trans) end print(n)";
    assert_eq!(trained("").succeed(&format!("nerv -e \"{list}\"")), "6\n");
}

#[test]
fn remembered_values_need_no_file_and_leave_no_trace_of_it() {
    let project = with_words();
    project.succeed("nerv train --dir run --remembers --word-file other config.lua Tanh");
    project.succeed("mv other moved && nerv train --dir again --remembers --word-file moved config.lua Tanh");
    assert!(project.read("run/best.nerv") == project.read("again/best.nerv"));
    assert_validates_as_in_training(&project, "nerv eval run");
    assert_validates_as_in_training(&project, "nerv eval --model run/best.nerv config.lua");

    let recall = |model: &str| project.succeed(&format!("nerv -e \"print(unpack(nerv.recall('{model}', 'words')))\""));
    project.succeed("nerv train --dir tuned --remembers --initialized-param run/best.nerv config.lua Tanh");
    project.succeed("nerv convert run/best.nerv m.safetensors");
    project.succeed("nerv -e \"r = nerv.ParamRepo() r:import('m.safetensors') r:export('copy.nerv')\"");
    for model in ["run", "tuned/best.nerv", "m.safetensors", "copy.nerv"] {
        assert_eq!(recall(model), "c\tb\ta\n", "{model}");
    }
    let late = "nerv.remember('words', function() return { 'a' } end) nerv.ParamRepo():import('copy.nerv')";
    project.fail(1, &format!("nerv -e \"{late}\""), &["copy.nerv", "another value for \"words\""]);
    project.fail(1, "nerv -e \"nerv.remember('f', function() return { print } end)\"", &["not a function"]);
}

#[test]
fn a_million_words_of_any_encoding_fit() {
    let project = with_words();
    let word = |k: u32| [&b"\xb4\xca\\"[..], "слово".as_bytes(), k.to_string().as_bytes(), b"\n"].concat();
    project.write("words", (0..1_000_000).flat_map(word).chain(*b"a\nb\nc\n").collect::<Vec<_>>());
    project.succeed("nerv train --dir run --max-iter 0 --remembers --rows 3 config.lua Tanh");
    project.succeed("nerv convert run/best.nerv m.safetensors");
    project.succeed("nerv -e \"print(table.concat(nerv.recall('m.safetensors', 'words'), '\\n'))\" | cmp - words");
}

#[test]
fn a_script_loads_a_model_with_settings_and_without_dropout() {
    let project = with_words();
    project.succeed("nerv train --dir run --remembers --hidden 7 --word-file other config.lua Tanh");
    project.write(
        "use.lua",
        "local model, rest = nerv.load_model(arg, 'config.lua')
        local x, y = nerv.MMatrixFloat(1, 7), nerv.MMatrixFloat(1, 7)
        x:fill(1)
        model.layer_repo:get_layer('dropout'):propagate({ x }, { y })
        print(model.gconf.hidden, model.gconf.colour, model.config[1], y:rowsum()[0][0], unpack(rest))",
    );
    assert_eq!(project.succeed("nerv use.lua run x y"), "7\tnil\tc\t7\tx\ty\n");
    assert_eq!(project.succeed("cd run && nerv ../use.lua --set colour=red --remembers best.nerv"), "7\tred\tc\t7\n");
    project.fail(2, "nerv use.lua", &["a model file"]);
    project.fail(2, "nerv use.lua --hiden 3 run", &["did you mean --hidden?"]);
    project.fail(1, "nerv use.lua --hidden 3 run", &["scores_ltp is 7x3"]);
}

#[test]
fn a_damaged_or_newer_record_is_refused() {
    let project = with_words();
    project.succeed("nerv train --dir run config.lua Tanh");
    project.succeed("sed s/version=1/version=7/ run/best.nerv > newer.nerv");
    project.succeed("sed s/version=1/version=x/ run/best.nerv > damaged.nerv");
    project.fail(1, "nerv eval --model newer.nerv config.lua", &["newer.nerv", "version 7", "reads 1"]);
    project.fail(1, "nerv eval --model damaged.nerv config.lua", &["damaged.nerv", "record is damaged"]);
    project.fail(1, "nerv inspect damaged.nerv", &["record is damaged"]);
}

#[test]
fn stored_models_open_with_and_without_a_record() {
    let project = with_words();
    let files = in_project("tests/files");
    for (model, config) in [("recorded_v1.nerv", "config.lua"), ("unrecorded.nerv", "config.lua Tanh")] {
        let line = project.succeed(&format!("nerv eval --model '{}' {config}", files.join(model).display()));
        assert!((result(&line) - 0.0101914).abs() < 1e-6, "{model}: {line}");
    }
    let old_run = project.run(&format!("cp -r '{}' old && nerv eval old", files.join("run_v1").display()));
    assert_has(&old_run.stderr, &["149 frames", "loss 1.9802"]);
}

#[test]
fn a_label_list_in_another_order_is_refused() {
    let project = Project::new("speech");
    let frames = (0..4 * 13).flat_map(|k| (k as f32 / 50.0).to_be_bytes());
    let header = [&4i32.to_be_bytes()[..], &100_000i32.to_be_bytes(), &52i16.to_be_bytes(), &9i16.to_be_bytes()];
    project.write("a.fea", header.concat().into_iter().chain(frames).collect::<Vec<_>>());
    project.write("a.scp", "a.fea\n");
    project.write("a.mlf", "#!MLF!#\n\"*/a.lab\"\n0 400000 aa\n.\n");
    project.write("labels", "sil\naa\n");
    let readers = "function nerv.Trainer:get_readers()
        local mlfs = { label = { file = 'a.mlf', format_arg = 'labels' } }
        local reader = nerv.TNetReader(gconf, { id = 'features', scp_file = 'a.scp', frm_ext = 2, mlfs = mlfs })
        return { { reader = reader, data = { features = 65, label = 1 } } }
    end
    function nerv.Trainer:get_error() return self.layer_repo:get_layer('loss').total_ce end";
    project.write("config.lua", project.text("config.lua") + readers);
    project.succeed("nerv train --dir run --max-iter 1 config.lua && nerv eval run");
    project.write("labels", "aa\nsil\n");
    project.fail(1, "nerv eval run", &["label 0 of labels is \"aa\"", "it is \"sil\""]);
    project.fail(1, "nerv train --dir tuned --initialized-param run/best.nerv config.lua", &["label 0 of labels"]);
}
