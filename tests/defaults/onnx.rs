//! `nerv export` and `nerv.export_onnx` (docs/onnx.md). ONNX Runtime must give nerv's numbers.

use serde_json::{Value, json};

use crate::common::{data, in_project};
use crate::language_models::tiny_gpt2;
use crate::project::Project;

/// The helpers in tests/onnx.
const HELPERS: &str = "$EXAMPLES/../tests/onnx";

/// Checks all models in the project's folder, and gives the metadata of each.
fn check(project: &Project) -> Value {
    serde_json::from_str(&project.succeed(&format!("\"$NERV_PYTHON\" {HELPERS}/check.py"))).unwrap()
}

fn parsed(entry: &Value) -> Value {
    serde_json::from_str(entry.as_str().expect("the metadata has that key")).unwrap()
}

/// Makes a run of no epochs, exports it, and has runs.lua compute its numbers in the way of `reference`.
fn export_run(project: &Project, run: &str, training: &str, reference: &str, is_causal: bool) {
    project.succeed(&format!("nerv train --dir {run} --max-iter 0 {training}"));
    project.succeed(&format!("nerv export {run} {run}.onnx"));
    if is_causal {
        project.succeed(&format!("nerv export --step {run} {run}.step.onnx"));
    }
    project.succeed(&format!("nerv {HELPERS}/runs.lua {run} {reference}"));
}

#[test]
#[ignore = "needs $NERV_PYTHON, with onnx and onnxruntime"]
fn random_networks_give_their_numbers_whole_and_by_step() {
    let project = Project::empty();
    project.succeed(&format!("nerv {HELPERS}/random.lua 1 100 && nerv {HELPERS}/functions.lua"));
    let models = check(&project);
    for (kind, fewest) in [("network", 80), ("clocks", 50), ("causal", 120), ("stack", 100)] {
        let count = models.as_object().unwrap().keys().filter(|name| name.starts_with(kind)).count();
        assert!(count >= fewest, "only {count} models of the kind {kind} were exported");
    }
    assert_eq!(models["Float"], json!({ "note": "caf<0xE9>", "words": r#"["thé","\""]"#, "sizes": r#"{"width":3}"# }));
    assert!(project.path("Double.onnx.data").exists() && !project.path("Float.onnx.data").exists());
}

#[test]
#[ignore = "needs $NERV_PYTHON, with onnx and onnxruntime"]
fn the_examples_for_text_give_their_scores() {
    let project = tiny_gpt2();
    project.write("text", "one two three four\nfive six\n".repeat(30));
    project.write("vocab", "one\ntwo\nthree\nfour\nfive\nsix\n</s>\n");
    project.succeed("for set in train valid test; do cp text ptb.$set.txt; done");
    for (run, training, reference) in [
        ("words", "--width 8 $EXAMPLES/word_lm/small.lua text text", "predict 'scores[1]' 8"),
        ("sampled", "--width 8 --samples 3 $EXAMPLES/word_lm/medium.lua text text", "predict 'scores[1]' 8"),
        ("trainer", "$EXAMPLES/trainer_lm/config.lua .", "model 'output[1]' 7"),
        ("transformer", "--width 16 --depth 2 $EXAMPLES/transformer_lm/config.lua text text", "equations - 8"),
        ("gpt2", "--pretrained tiny $EXAMPLES/gpt2/config.lua text text", "equations - 264"),
    ] {
        export_run(&project, run, training, reference, true);
    }
    project.succeed(&format!("nerv {HELPERS}/scripts.lua characters 9 $EXAMPLES/char_lm/main.lua text"));
    project.succeed(&format!("nerv {HELPERS}/scripts.lua recall 8 $EXAMPLES/layer_norm_lstm/main.lua"));
    let refused = format!("nerv {HELPERS}/scripts.lua steps 7 $EXAMPLES/step_lm/main.lua . 1");
    project.fail(1, &refused, &["layer embed is written with matrix methods"]);

    let models = check(&project);
    assert_eq!(models.as_object().unwrap().len(), 14);
    for run in ["words", "transformer.step"] {
        let words = parsed(&models[run]["vocabulary"]);
        assert!(words[0] == "</s>" && words.as_array().unwrap().len() == 8, "{words}");
    }
    assert_eq!(models["gpt2"]["tokenizer"], project.text("tiny/tokenizer.json"));
}

#[test]
#[ignore = "needs $NERV_PYTHON, with onnx and onnxruntime, and the digits in $NERV_DATA/digits"]
fn the_examples_for_speech_and_images_give_their_outputs() {
    let project = Project::new("asr");
    std::os::unix::fs::symlink(data("digits"), project.path("digits")).unwrap();
    project.succeed(
        "set -e; nerv stats --frm-ext 5 ark:digits/cv.ark transform.nerv
         nerv stats --frm-ext 2 ark:digits/cv.ark narrow.nerv
         nerv stats --frm-ext 5 --rearrange --rules htk htk:digits/htk/cv.scp htk_transform.nerv
         nerv $EXAMPLES/digits/htk_init.lua htk_init.nerv",
    );
    for set in ["train", "t10k"] {
        let images = [&[0, 0, 8, 3, 0, 0, 0, 100, 0, 0, 0, 28, 0, 0, 0, 28][..], &[7; 100 * 28 * 28]].concat();
        project.write(&format!("{set}-images-idx3-ubyte"), images);
        project.write(&format!("{set}-labels-idx1-ubyte"), [&[0, 0, 8, 1, 0, 0, 0, 100][..], &[7; 100]].concat());
    }
    for (run, training, reference) in [
        ("dnn", "--initialized-param transform.nerv $EXAMPLES/digits/dnn.lua digits relu", "forward 24"),
        ("lstmp", "--initialized-param narrow.nerv $EXAMPLES/digits/lstmp.lua digits", "forward 24"),
        ("blstm", "--cells 8 --initialized-param narrow.nerv $EXAMPLES/digits/blstm.lua digits", "forward 24"),
        ("speaker", "$EXAMPLES/digits/speaker.lua digits", "forward 24"),
        ("htk", "$EXAMPLES/digits/htk_dnn.lua digits", "forward 24"),
        ("asr", "--width 16 --depth 2 $EXAMPLES/asr/config.lua data", "forward 40"),
        ("mlp", "$EXAMPLES/mnist/mlp.lua .", "model 'scores[1]'"),
        ("cnn", "$EXAMPLES/mnist/cnn.lua .", "model 'scores[1]'"),
    ] {
        export_run(&project, run, training, reference, false);
    }
    // These configs have no decoding network, so their scores are compared with those of the same weights in dnn.lua.
    project.succeed(&format!(
        "set -e; cp -r dnn logits; nerv export --no-softmax logits logits.onnx
         nerv {HELPERS}/runs.lua logits forward 24 --no-softmax
         for name in trainer frames; do
             config=$EXAMPLES/scripts_2016/${{name}}_config.lua
             nerv export --initialized-param dnn/best.nerv $config $name.onnx digits; cp logits.json $name.json
         done"
    ));

    let models = check(&project);
    let (units, features) = (parsed(&models["asr"]["units"]), parsed(&models["asr"]["features"]));
    assert!(units[0] == "<blank>" && features["normalize"] == "utterance", "{units} {features}");
    assert!(features["options"].as_array().unwrap().contains(&json!("--sample-frequency=8000")), "{features}");
    assert_eq!(models["htk"]["htk_config"], project.text("digits/htk/fbank.conf"));
    assert_eq!(parsed(&models["htk"]["labels.ref"]).as_array().unwrap().len(), 30);
    project.fail(1, "nerv export --step lstmp lstmp.step.onnx", &["splicing reads later frames", "--no-splice"]);
    project.fail(1, "nerv export --step --no-splice blstm b.onnx", &["layer backwards looks ahead"]);
    project.succeed("nerv export --step --no-splice lstmp lstmp.step.onnx");
}

#[test]
#[ignore = "needs $NERV_PYTHON, with onnx and onnxruntime"]
fn an_nnet1_model_needs_no_config() {
    let project = Project::empty();
    for name in ["lstm.nnet", "transf.transform"] {
        std::fs::copy(in_project("tests/files/nnet1").join(name), project.path(name)).unwrap();
    }
    let option = "--feature-transform transf.transform";
    project.succeed(&format!("nerv export {option} lstm.nnet lstm.nnet.onnx"));
    project.succeed(&format!("nerv {HELPERS}/runs.lua lstm.nnet forward 3 '{option}'"));
    assert_eq!(check(&project).as_object().unwrap().len(), 1);
}

#[test]
fn an_export_replaces_nothing_but_an_earlier_one() {
    let project = Project::new("lm");
    project.succeed("nerv train --dir run --max-iter 1 config.lua");
    project.succeed("cp run/best.nerv copy.nerv && ln -s copy.nerv a.onnx");
    let model = project.read("run/best.nerv");
    project.fail(2, "nerv export run run/best.nerv", &["would overwrite", "best.nerv"]);
    project.fail(2, "nerv export --model copy.nerv config.lua a.onnx", &["would overwrite"]);
    project.fail(1, "nerv export run copy.nerv", &["copy.nerv", "no ONNX model"]);
    project.fail(1, "nerv export run missing/model.onnx", &["missing/model.onnx"]);
    assert!(project.read("run/best.nerv") == model && project.read("copy.nerv") == model);

    project.succeed("nerv export run model.bin && nerv export --model copy.nerv config.lua model.onnx");
    assert_eq!(project.read("model.bin"), project.read("model.onnx"));
    project.fail(1, "nerv export --output 'lstn[1]' run model.onnx", &["lstn"]);
    assert_eq!(project.read("model.bin"), project.read("model.onnx"));
    project.succeed("nerv export --step run model.bin");
    assert_ne!(project.read("model.bin"), project.read("model.onnx"));
}
