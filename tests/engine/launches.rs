//! The launches that a mini-batch takes. A lost fusion changes no result, so only these lists would show it.

use crate::common::{assert_has, in_project, nerv, run};

/// The network's explanation, and then how often each kind of kernel was launched or recorded.
fn launches(arguments: &[&str]) -> String {
    let outcome = run(nerv().args(["--use-cpu", "tests/engine/launches.lua"]).args(arguments));
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    let profile = outcome.stderr.lines().skip_while(|line| !line.starts_with("operation ")).skip(1);
    // The first two columns have the name and the calls.
    let mut counts: Vec<String> = profile.map(|row| format!("{}\n", &row[..42])).collect();
    counts.sort();
    format!("{}\n{}", outcome.stdout, counts.concat())
}

#[test]
fn an_lstm_a_dnn_and_a_softmax_keep_their_fusions() {
    for kind in ["lstm", "dnn", "softmax"] {
        let (path, got) = (in_project(format!("tests/engine/launches/{kind}.txt")), launches(&[kind, "10"]));
        assert!(got == std::fs::read_to_string(&path).unwrap(), "{} does not have:\n{got}", path.display());
    }
}

#[test]
fn recording_does_not_grow_with_the_steps() {
    let recorded = |steps| {
        let text = launches(&["lstm", steps]);
        text.lines().find_map(|row| row.strip_prefix("recording")).expect(&text).trim().parse::<usize>().unwrap()
    };
    assert_eq!(recorded("3"), recorded("5000"));
}

#[test]
fn a_forward_only_network_reuses_its_buffers() {
    let text = launches(&["dnn", "10", "forward_only"]);
    assert_has(&text, &["is used again 5 times"]);
    assert!(!text.contains("backward pass\n"), "{text}");
}
