//! The log, the metrics, the curve and the events.

use std::process::Command;

use nerv::run::curve;
use nerv::run::history::History;
use proptest::prelude::*;
use serde_json::json;

use crate::common::terminal::Terminal;
use crate::common::{assert_has, in_project, seeded, succeed};
use crate::workspace::Workspace;

#[test]
fn a_pipe_gets_plain_lines_and_the_log_gets_all() {
    let space = Workspace::new();
    let code = "SequenceReader.skipped = 2 function nerv.Trainer:training_afterprocess() print('the', 'end') end";
    let outcome = space.succeed("train --dir run --max-iter 1 sequences.lua", code);
    assert_eq!(outcome.stdout, "0 validate 149 frames\n1 train 248 frames\n1 validate 149 frames\nthe\tend\n");
    assert!(!outcome.stderr.contains(['\r', '\x1b']));
    assert_has(&outcome.stderr, &["epoch 1 train: 248 frames, 2 utterances skipped", "epoch 1: error train "]);
    let log = String::from_utf8(space.read("run/log")).unwrap();
    assert_has(&log, &outcome.stdout.lines().chain(outcome.stderr.lines().map(str::trim)).collect::<Vec<_>>());
    assert!(space.read("run/config.lua") == space.read("sequences.lua"));
    assert_has(&String::from_utf8(space.read("run/curve.svg")).unwrap(), &["<svg", "validate", "</svg>"]);
}

#[test]
fn lines_fit_100_columns_and_the_log_keeps_them_whole() {
    let space = Workspace::new();
    let figures = "local figures = nerv.Network.figures
        function nerv.Network:figures()
            local list = figures(self)
            for k = 1, 4 do list[#list + 1] = setmetatable({ name = ('é'):rep(15 * k) }, { __index = list[1] }) end
            return list
        end
        nerv.Trainer.get_error = nil";
    let shown = space.succeed("train --dir run --max-iter 2 --test sequences.lua", figures).stderr;
    let shown = &shown[shown.find("epoch 0").unwrap()..];
    assert!(shown.lines().all(|line| line.len() <= 100) && !shown.contains('\u{fffd}'), "{shown}");
    let log = String::from_utf8(space.read("run/log")).unwrap();
    let logged = log.lines().filter_map(|line| Some(line.split_once("[nerv] info: ")?.1)).skip(2);
    assert_eq!(shown.replace([' ', '\n'], ""), logged.collect::<String>().replace(' ', ""));

    let plain = space.succeed("train --dir plain --max-iter 1 sequences.lua", "").stderr;
    assert!(
        plain.lines().any(|line| line.starts_with("epoch 1: error train") && line.ends_with("s; rolled back")),
        "{plain}"
    );
    assert_eq!([7.9, 67.0, 93667.0].map(nerv::run::progress::duration), ["7s", "1m07s", "26h01m07s"]);
}

#[test]
fn the_bar_shows_a_percentage_where_it_can_know_one() {
    // The bar is drawn at most ten times a second.
    let slow = "function nerv.Trainer:mini_batch_afterprocess(cnt, info)
        if info.do_train and cnt == 4 then os.execute('sleep 0.15') end end";
    let tells = "function SequenceReader:progress() return 1 - self.left / 41 end";
    for (options, code, epoch, wanted) in [
        ("", "", 1, "N frames, loss"),
        ("", "", 2, " N%, Ns left, loss"),
        ("", tells, 1, "~N%, Ns left"),
        ("--lrate-curve cosine", "", 1, " N%, Ns left"),
        ("--batches-per-epoch 16", "", 1, "~N%, Ns left"),
        ("--batches-per-epoch 2", "", 1, "N frames, loss"),
    ] {
        let (space, words) = (Workspace::new(), format!("train --max-iter {epoch} {options} sequences.lua"));
        let mut terminal = Terminal::start(space.nerv(&words, &format!("{slow} {code}")));
        let screen = terminal.expect("finished after");
        let bar = screen.rsplit_once(&format!("epoch {epoch} train")).expect("there is a bar").1;
        let mut letters: Vec<char> = bar.chars().map(|c| if c.is_ascii_digit() { 'N' } else { c }).collect();
        letters.dedup_by(|a, b| *a == 'N' && *b == 'N');
        assert_has(&String::from_iter(letters), &[wanted]);
        assert_eq!(terminal.exit_status(), Some(0));
    }
}

#[test]
#[ignore = "needs $NERV_PYTHON, with tensorboard"]
fn tensorboard_reads_the_events() {
    let space = Workspace::new();
    space.succeed("train --dir run --max-iter 2 --test sequences.lua", "");
    space.succeed("train --resume run --max-iter 4", "");
    let mut python = Command::new(std::env::var_os("NERV_PYTHON").expect("NERV_PYTHON is set"));
    let stdout = succeed(python.arg(in_project("tests/python/events.py")).arg(space.path("run")));
    let scalars: serde_json::Value = serde_json::from_str(&stdout).unwrap();
    for (tag, field) in [("error/validate", "validate"), ("error/test", "test"), ("lrate", "lrate"), ("loss", "loss")] {
        let values = space.metric("run", field).into_iter().enumerate();
        let wanted: Vec<_> = values.filter_map(|(epoch, value)| Some((epoch, value.as_f64()? as f32))).collect();
        assert_eq!(serde_json::from_value::<Vec<(usize, f32)>>(scalars[tag].clone()).unwrap(), wanted, "{tag}");
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_history_can_be_drawn(
        epochs in prop::collection::vec((prop::array::uniform3(prop_oneof![any::<f64>(), 0.0..3.0, Just(1.0), Just(f64::NAN)]), any::<bool>()), 1..6)
    ) {
        let line = |(epoch, ([train, validate, test], accepted)): (usize, &([f64; 3], bool))| json!({
            "epoch": epoch, "metric": "error", "train": train, "validate": validate, "test": test,
            "accepted": accepted, "seconds": 1, "time": 0,
        });
        let history: History = serde_json::from_value(epochs.iter().enumerate().map(line).collect()).unwrap();
        let svg = curve::draw(&history).unwrap();
        prop_assert!(svg.trim_end().ends_with("</svg>") && !svg.contains("NaN"));
    }
}
