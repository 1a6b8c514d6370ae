//! The examples `transformer_lm` and `gpt2` (docs/examples.md).

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::common::{in_project, metrics};
use crate::project::Project;

const SCORE: &str = "nerv $EXAMPLES/gpt2/score.lua";

/// The first column of what a `score.lua` has printed.
pub fn scores(printed: &str) -> Vec<f64> {
    printed.lines().map(|line| line.split_once('\t').unwrap().0.parse().unwrap()).collect()
}

#[track_caller]
fn assert_near(got: &[f64], want: &[f64], tolerance: f64) {
    let are_near = got.len() == want.len() && got.iter().zip(want).all(|(a, b)| (a - b).abs() < tolerance);
    assert!(are_near, "{got:?} against {want:?}");
}

const SMALL: &str = "--width 16 --depth 1 --heads 2 --dropout 0 --batch-frames 64 --lrate 0.02 --max-iter 3";

#[test]
fn the_transformer_learns_words_and_its_scores_give_its_perplexity() {
    let project = Project::empty();
    project.write("text", "one two three four\nfive six\n".repeat(100));
    project.succeed(&format!("nerv train --dir run {SMALL} $EXAMPLES/transformer_lm/config.lua text text"));
    let sum: f64 = scores(&project.succeed("nerv $EXAMPLES/transformer_lm/score.lua run < text")).iter().sum();
    let best = metrics(&project.path("run"), "validate").into_iter().fold(f64::INFINITY, f64::min);
    assert!(best < 1.5, "{best}");
    assert_near(&[(-sum / 800.0).exp()], &[best], 1e-3);
    let drawn = project.succeed("nerv $EXAMPLES/transformer_lm/sample.lua run/best.nerv -n 1 -t 0 -p one");
    assert_eq!(drawn, "one two three four\n");
}

#[test]
fn the_transformer_keeps_its_tokenizer_and_goes_on_beyond_its_context() {
    let project = Project::empty();
    std::fs::copy(in_project("tests/files/tokenizer.json"), project.path("tokenizer.json")).unwrap();
    project.write("text", "café or thé\n".repeat(150));
    let options = format!("{SMALL} --tokenizer tokenizer.json --running --context 7");
    project.succeed(&format!("nerv train --dir run {options} $EXAMPLES/transformer_lm/config.lua text text"));
    project.succeed("rm tokenizer.json");
    assert_eq!(project.succeed("nerv $EXAMPLES/transformer_lm/sample.lua run -n 1 -t 0"), "café or thé\n");
}

type Tensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

/// Random weights for two blocks of 8, with 16 positions, for the ids of tests/files/tokenizer.json and two spare ones.
fn tiny_tensors() -> Tensors {
    let mut shapes = vec![("wte.weight".to_owned(), vec![264, 8]), ("wpe.weight".to_owned(), vec![16, 8])];
    let mut add = |name: String, weight: &[usize]| {
        shapes.push((format!("{name}.weight"), weight.to_vec()));
        shapes.push((format!("{name}.bias"), vec![weight[weight.len() - 1]]));
    };
    for k in 0..2 {
        add(format!("h.{k}.ln_1"), &[8]);
        add(format!("h.{k}.attn.c_attn"), &[8, 24]);
        add(format!("h.{k}.attn.c_proj"), &[8, 8]);
        add(format!("h.{k}.ln_2"), &[8]);
        add(format!("h.{k}.mlp.c_fc"), &[8, 32]);
        add(format!("h.{k}.mlp.c_proj"), &[32, 8]);
    }
    add("ln_f".into(), &[8]);
    shapes.extend([("h.0.attn.bias".into(), vec![1, 1, 16, 16]), ("h.0.attn.masked_bias".into(), vec![])]);
    let mut random = rand_pcg::Pcg64::seed_from_u64(1);
    let fill = |(name, shape): (String, Vec<usize>)| {
        let values = (0..shape.iter().product()).map(|_: usize| 2.0 * random.random::<f32>() - 1.0).collect();
        (name, (shape, values))
    };
    shapes.into_iter().map(fill).collect()
}

fn save(project: &Project, tensors: &Tensors, prefix: &str) {
    let views = tensors.iter().map(|(name, (shape, values))| {
        (format!("{prefix}{name}"), TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap())
    });
    project.write("tiny/model.safetensors", safetensors::serialize(views, None).unwrap());
}

pub fn tiny_gpt2() -> Project {
    let project = Project::empty();
    std::fs::create_dir(project.path("tiny")).unwrap();
    std::fs::copy(in_project("tests/files/tokenizer.json"), project.path("tiny/tokenizer.json")).unwrap();
    let config = r#"{"model_type": "gpt2", "vocab_size": 264, "n_positions": 16, "n_embd": 8, "n_layer": 2,
        "n_head": 2, "n_inner": null, "activation_function": "gelu_new"}"#;
    project.write("tiny/config.json", config);
    save(&project, &tiny_tensors(), "");
    project
}

#[test]
fn a_tiny_gpt2_gives_the_scores_of_transformers_however_the_files_are_saved() {
    let project = tiny_gpt2();
    let lines = ["the cat", "", " thé ", "a<|endoftext|>", "a line that is longer than sixteen positions"];
    project.write("text", lines.join("\n"));
    let outcome = project.run(&format!("{SCORE} tiny < text"));
    assert!(outcome.stderr.contains("line 5 has 41 ids"), "{}", outcome.stderr);
    // From transformers' GPT2LMHeadModel on this folder, with the last line in the same windows.
    assert_near(&scores(&outcome.stdout), &[-33.2265, -6.0264, -30.4213, -89.682, -224.3917], 1e-3);
    assert!(outcome.stdout.lines().map(|line| line.split_once('\t').unwrap().1).eq(lines));

    project.write("text", format!("\u{feff}{}\r\n", lines.join("\r\n")));
    let mut tensors = tiny_tensors();
    tensors.insert("lm_head.weight".into(), tensors["wte.weight"].clone());
    save(&project, &tensors, "transformer.");
    assert_eq!(project.succeed(&format!("{SCORE} tiny text")), outcome.stdout);
}

#[test]
fn a_folder_that_is_not_the_model_is_refused() {
    let (project, command) = (tiny_gpt2(), format!("{SCORE} tiny"));
    project.fail(1, &format!("printf 'a\\n\\351' | {command}"), &["standard input: line 2", "UTF-8"]);
    project.fail(1, &format!("{SCORE} ."), &["config.json", "hf download"]);
    for (old, new, cause) in [
        ("\"n_layer\": 2", "\"n_layer\": 3", "no tensor h.2.ln_1.weight"),
        ("\"n_layer\": 2", "\"n_layer\": 1", "no place for h.1.attn.c_attn.bias"),
        ("\"n_positions\": 16", "\"n_positions\": 32", "wpe.weight is 16 x 8"),
        ("\"n_head\": 2", "\"n_heads\": 2", "n_head must be"),
        ("264", "200", "262 ids"),
        ("gelu_new", "relu", "activation_function is relu"),
    ] {
        project.edit("tiny/config.json", old, new);
        project.fail(1, &command, &["config.json", cause]);
        project.edit("tiny/config.json", new, old);
    }
    let mut tensors = tiny_tensors();
    tensors.insert("lm_head.weight".into(), (vec![264, 8], vec![0.0; 264 * 8]));
    save(&project, &tensors, "");
    project.fail(1, &command, &["lm_head.weight differs"]);
}

#[test]
fn a_fine_tuned_gpt2_starts_from_the_folder_and_then_does_without_it() {
    let project = tiny_gpt2();
    project.write("text", "the cat\n".repeat(300));
    let before = scores(&project.succeed(&format!("echo the cat | {SCORE} tiny")))[0];
    let options = "--pretrained tiny --lrate 0.05 --batch-frames 30 --max-iter 2";
    project.succeed(&format!("nerv train --dir run {options} $EXAMPLES/gpt2/config.lua text text"));
    project.succeed("rm -r tiny");
    let after = scores(&project.succeed(&format!("echo the cat | {SCORE} run")))[0];
    let logs = [metrics(&project.path("run"), "validate")[0].ln(), project.last_error().ln()];
    assert_near(&logs, &[-before / 6.0, -after / 6.0], 1e-3);
    assert_eq!(project.succeed("nerv $EXAMPLES/gpt2/sample.lua run/best.nerv -t 0"), "the cat\n");
}

#[test]
#[ignore = "needs distilbert/distilgpt2 in $NERV_DISTILGPT2"]
fn distilgpt2_gives_the_scores_of_transformers() {
    let project = Project::empty();
    let long = "It was late, and the rain had not stopped. ".repeat(30);
    project.write("text", format!("The cat sat on the mat.\n\nZoë's café in 東京 costs €5 😀\n{long}\n"));
    let printed = project.succeed(&format!("{SCORE} \"$NERV_DISTILGPT2\" < text"));
    // From transformers' GPT2LMHeadModel, in f32.
    assert_near(&scores(&printed), &[-37.5744, -6.7328, -95.25, -85.6908], 1e-2);
    let drawn = project.succeed("nerv $EXAMPLES/gpt2/sample.lua \"$NERV_DISTILGPT2\" -t 0 --max-tokens 8 -p 'The cat'");
    assert_eq!(drawn, "The cat is a cat that is a cat that\n");
}
