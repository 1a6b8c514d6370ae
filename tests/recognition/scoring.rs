//! `nerv wer` and `nerv.edit_counts` (docs/decoding.md).

use std::fs;

use nerv::scoring::edits::{self, Column};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::common::{Outcome, assert_has, nerv, run, succeed};

/// Standard input is the hypothesis too.
fn wer(words: &str, reference: &str, hypothesis: impl AsRef<[u8]>) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("ref"), reference).unwrap();
    fs::write(folder.path().join("hyp"), hypothesis).unwrap();
    let input = fs::File::open(folder.path().join("hyp")).unwrap();
    run(nerv().current_dir(&folder).stdin(input).arg("wer").args(words.split(' ')))
}

/// The alignment from the whole table of distances.
fn plain_alignment<'a>(reference: &'a [u8], hypothesis: &'a [u8]) -> Vec<Column<'a, u8>> {
    let (mut i, mut j) = (reference.len(), hypothesis.len());
    let mut table: Vec<Vec<usize>> = (0..=i).map(|i| (i..=i + j).collect()).collect();
    for (i, wanted) in reference.iter().enumerate() {
        for (j, found) in hypothesis.iter().enumerate() {
            table[i + 1][j + 1] =
                (table[i][j] + usize::from(wanted != found)).min(1 + table[i][j + 1].min(table[i + 1][j]));
        }
    }
    let mut columns = Vec::new();
    while i + j > 0 {
        let inserts = j > 0 && table[i][j] == table[i][j - 1] + 1;
        let deletes = !inserts && table[i][j] == table[i - 1][j] + 1;
        (i, j) = (i - usize::from(!inserts), j - usize::from(!deletes));
        columns.push([reference.get(i).filter(|_| !inserts), hypothesis.get(j).filter(|_| !deletes)]);
    }
    columns.into_iter().rev().collect()
}

#[test]
fn the_banded_search_finds_the_alignment_of_the_whole_table() {
    let mut random = Pcg64::seed_from_u64(1);
    for round in 0..600 {
        let (longest, letters) = (if round % 5 == 0 { 300 } else { 9 }, random.random_range(1..30));
        let mut text = || (0..random.random_range(0..longest)).map(|_| random.random_range(0..letters)).collect();
        let [head, shared, tail]: [Vec<u8>; 3] = [text(), text(), text()];
        // The shared part lies far from the diagonal.
        let (reference, hypothesis) = ([&head[..], &shared].concat(), [&shared[..], &tail].concat());
        let columns = plain_alignment(&reference, &hypothesis);
        assert_eq!(edits::align(&reference, &hypothesis), columns);
        let lacking = |side: usize| columns.iter().filter(|column| column[side].is_none()).count();
        let counted = edits::count(&reference, &hypothesis);
        assert_eq!((counted.insertions, counted.deletions), (lacking(0), lacking(1)));
        assert_eq!(counted.total(), columns.iter().filter(|[wanted, found]| wanted != found).count());
    }
}

const REFERENCE: &str = "u1 A B\nu2 ONE TWO THREE\nu3\nu4 SAME\n";
const HYPOTHESIS: &str = "u4 SAME\nu3 UM\nu2 WON TWO\nu1 B C\n";
/// `compute-wer` prints this. It takes u1 as a deletion and an insertion, and not as two substitutions.
const REPORT: &str =
    "%WER 83.33 [ 5 / 6, 2 ins, 2 del, 1 sub ]\n%SER 75.00 [ 3 / 4 ]\nScored 4 sentences, 0 not present in hyp.\n";

#[test]
fn the_report_is_kaldis_however_the_files_are_named_or_saved() {
    for words in ["ref hyp", "ref -", "--text --mode=strict ark:ref ark,p:-"] {
        let outcome = wer(words, REFERENCE, HYPOTHESIS);
        assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), (REPORT, ""));
    }
    let untidy = format!("\u{feff}{}", REFERENCE.replace(' ', " \t").replace('\n', " \r\n\r\n"));
    let wide: Vec<u8> = format!("\u{feff}{HYPOTHESIS}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(wer("ref hyp", &untidy, wide).stdout, REPORT);
}

#[test]
fn missing_and_extra_hypotheses_are_reported() {
    let outcome = wer("ref hyp", REFERENCE, "u1 A B\nu3\nu4 SAME\nu9 MORE\n");
    assert_has(
        &outcome.stdout,
        &["%WER 50.00 [ 3 / 6, 0 ins, 3 del, 0 sub ] [PARTIAL]\n", "4 sentences, 1 not present"],
    );
    assert_has(&outcome.stderr, &["1 of the 4 utterances, whose words count as deletions: \"u2\"", "left out: \"u9\""]);
    assert_has(&wer("ref hyp", REFERENCE, "").stdout, &["%WER 100.00 [ 6 / 6, 0 ins, 6 del"]);
    assert_has(&wer("--mode=present ref hyp", REFERENCE, "u1 A\n").stdout, &["[ 1 / 2,", "1 sentences, 3 not"]);
}

#[test]
fn bad_input_gets_no_rate() {
    for (words, reference, hypothesis, part) in [
        ("--mode=strict ref hyp", REFERENCE, &b"u1 A\n"[..], "no hypothesis for 3 of the 4 utterances: \"u2\""),
        ("ref hyp", REFERENCE, b"u1 A\n\nu1 B\n", "hyp: line 3: the key \"u1\" comes twice"),
        ("ref hyp", REFERENCE, b"A B\n", "no key is in both files"),
        ("ref hyp", "u1\n", b"u1 A\n", "ref has no words"),
        ("ref hyp", "", b"u1 A\n", "ref is empty"),
        ("ref none", REFERENCE, b"", "none"),
        ("- ark:-", REFERENCE, b"", "only one of REF and HYP"),
        ("--characters ref hyp", "u1 A\n", b"u1 caf\xe9\n", "utterance \"u1\": the hypothesis"),
    ] {
        let outcome = wer(words, reference, hypothesis);
        assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(1), ""), "{part}");
        assert_has(&outcome.stderr, &[part]);
    }
}

#[test]
fn characters_and_letter_case() {
    let outcome = wer("--characters ref hyp", "u 你好 café\n", "u 你们\u{3000}好cafe\u{301}\n");
    assert_has(&outcome.stdout, &["%CER 16.67 [ 1 / 6, 1 ins, 0 del, 0 sub ]"]);
    assert_has(&wer("ref hyp", "u café\n", "u cafe\u{301}\n").stdout, &["%WER 0.00"]);
    let outcome = wer("ref hyp", "u ÉTÉ CHAUD\n", "u été chaud\n");
    assert_has(&(outcome.stdout + &outcome.stderr), &["%WER 100.00", "--ignore-case"]);
    assert_has(&wer("--ignore-case ref hyp", "u ÉTÉ CHAUD\n", "u été chaud\n").stdout, &["%WER 0.00"]);
}

#[test]
fn the_aligned_view_marks_each_error_and_wraps() {
    let view = wer("--align ref hyp", "a 你好 ONE TWO X\nb RIGHT\n", "a HELLO ONE X YES\nb RIGHT\n").stdout;
    let rows = ["  ref 你好  ONE TWO X ***", "  hyp HELLO ONE *** X YES", "      S         D     I", "", "%WER"];
    assert!(view.starts_with(&format!("a [ 3 / 4, 1 ins, 1 del, 1 sub ]\n{}", rows.join("\n"))), "{view}");
    let view = wer("--align ref hyp", &format!("a {}", "WORD ".repeat(99)), "a\n").stdout;
    assert!(view.matches("WORD").count() == 99 && view.lines().all(|line| line.len() < 110), "{view}");
}

#[test]
fn lua_counts_lists_and_strings() {
    let code = "print(nerv.edit_counts({ 'a', 'b', 'c' }, ' a  x '))  print(nerv.edit_counts({ 1, 2 }, { 1, 2, 3 }))
        print(nerv.edit_counts('Ab c', 'abd', { characters = true, ignore_case = true }))
        print(pcall(nerv.edit_counts, 'a'))  print(pcall(nerv.edit_counts, 'a', 'a', { character = true }))";
    let wanted = ["0\t1\t1\t3\n1\t0\t0\t2\n0\t0\t1\t3\n", "the hypothesis must be a string", "no option character"];
    assert_has(&succeed(nerv().args(["-e", code])), &wanted);
}
