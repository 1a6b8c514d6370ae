//! `nerv compare` (docs/daily.md).

use std::fs;

use crate::common::{assert_has, in_project};
use crate::workspace::Workspace;

/// The report with single spaces between its cells.
fn compare(space: &Workspace, words: &str) -> String {
    let report = space.succeed(&format!("compare {words}"), "").stdout;
    report.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

fn picture(space: &Workspace, name: &str) -> String {
    String::from_utf8(space.read(name)).unwrap()
}

const ERRORS: &str = "function nerv.Trainer:get_error() return ({ 9, 5, 6 })[self.epoch + 1] end";

#[test]
fn it_shows_the_settings_in_effect_and_the_best_epochs() {
    let space = Workspace::new();
    let config = picture(&space, "sequences.lua") + ERRORS + " assert(not io.open('trained'))";
    space.write("sequences.lua", &config);
    space.succeed("train --dir a --max-iter 2 --seed 1 --lrate 5e-1 sequences.lua", "");
    space.succeed("train --dir same --max-iter 2 --keep 1 sequences.lua", "");
    space.write("sequences.lua", &config.replace("hidden = 12", "hidden = 5, top = { { units = 7 } }"));
    space.succeed("train --dir <b>&c --max-iter 2 --seed 2 --clip 0.1 sequences.lua", "");
    // From now on the config would fail if it ran.
    space.write("trained", "");

    assert!(compare(&space, "a same").starts_with("No settings differ, and the configs' code is the same.\n\nBest"));
    let report = compare(&space, "a <b>&c");
    assert_has(
        &report,
        &[
            "run clip hidden top top.1.units --seed code of config\na - 12 - - 1 ",
            "\n<b>&c 0.1 5 table 7 2 ",
            "code differs",
        ],
    );
    assert_has(&report, &["best epoch metric train validate", "\na finished 2 ", "s 1 error 5 5 ", "in compare.svg"]);
    let svg = picture(&space, "compare.svg");
    assert!(svg.contains("&lt;b&gt;&amp;c") && !svg.contains("<b>") && svg.contains("\ncorrect\n"));

    fs::remove_file(space.path("a/state.safetensors")).unwrap();
    assert_has(&compare(&space, "a same"), &["a records only", "\na finished 2 ", "s 1 error 5 5 "]);
}

#[test]
fn folders_of_every_version_can_be_compared() {
    let space = Workspace::new();
    for name in ["run_v1", "run_v2", "run_v3"] {
        std::os::unix::fs::symlink(in_project("tests/files").join(name), space.path(name)).unwrap();
    }
    let report = compare(&space, "run_v1 run_v2 run_v3");
    assert_has(&report, &["\nrun_v1 ? ? ? ?\nrun_v2 - - - -\nrun_v3 3 cosine 7 0.9\n", "run_v1 records only"]);
    assert_has(
        &report,
        &["\nrun_v1 not running 1 0s 1 error 2 2 -", "\nrun_v3 unfinished 1 0s 1 error 2 2 2.20193", " 0.114094"],
    );
    assert!(
        !["hidden", "cumat_tname", "batch_frames", "code differs"].iter().any(|part| report.contains(part)),
        "{report}"
    );
}

#[test]
fn runs_may_be_going_or_have_failed_or_have_other_metrics() {
    let space = Workspace::new();
    space.succeed("train --dir frames --max-iter 1 frames.lua", "");
    space.end_with(1, "train --dir empty sequences.lua", "nerv.Trainer.get_error = error");
    let not_a_number = "function nerv.Trainer:get_error() return self.epoch == 0 and 1 or 0 / 0 end";
    space.end_with(1, "train --dir nan --max-iter 1 sequences.lua", not_a_number);
    let compares = format!(
        "function nerv.Trainer:epoch_preprocess()
            if self.epoch == 2 then assert(os.execute([['{}' compare going > seen]]) == 0) end
        end",
        env!("CARGO_BIN_EXE_nerv")
    );
    space.succeed("train --dir going --max-iter 2 sequences.lua", &compares);
    assert_has(&picture(&space, "seen"), &["going  running  1 "]);

    assert_has(&compare(&space, "-o none.svg empty"), &["empty unfinished", "no results to draw"]);
    assert!(!space.path("none.svg").exists());
    let report = compare(&space, "frames empty nan going");
    assert_has(&report, &["frames finished 1 ", " accuracy ", "empty unfinished - ", "nan failed 1 "]);
    assert_has(&picture(&space, "compare.svg"), &["\naccuracy\n", "\nerror\n"]);
}

#[test]
fn damage_is_named_and_no_input_is_overwritten() {
    let space = Workspace::new();
    space.succeed("train --dir run --max-iter 2 sequences.lua", ERRORS);
    let (clean, metrics, curve) =
        (compare(&space, "run"), picture(&space, "run/metrics.jsonl"), space.read("run/curve.svg"));
    std::os::unix::fs::symlink("run/best.nerv", space.path("link.svg")).unwrap();
    for output in ["run/curve.svg", "run/../run/metrics.jsonl", "link.svg", "sequences.lua"] {
        space.fail(2, &format!("compare -o {output} run"), "", &["cannot write", output]);
    }
    assert!(space.read("run/curve.svg") == curve);
    space.fail(1, "compare run typo", "", &["typo", "no run in it"]);

    space.write("run/metrics.jsonl", &format!("\u{feff}{}\r\n{{\"epoch\":3,\"met", metrics.replace('\n', "\r\n")));
    assert_eq!((compare(&space, "run"), space.succeed("compare run", "").stderr), (clean, String::new()));
    space.write("run/metrics.jsonl", &format!("nonsense\n{metrics}"));
    space.write("run/state.safetensors", "nonsense");
    space.fail(0, "compare run", "", &["run: metrics.jsonl: line 1 is damaged", "run: state.safetensors: "]);
}
