//! ARPA files, their scores, and the estimation of language models.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Cursor, Write};

use flate2::write::GzEncoder;
use nerv::decoding::estimate::Estimator;
use nerv::decoding::ngrams::Ngrams;
use nerv::formats::stream::{Lines, Stream};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::common::{assert_has, in_project, seeded};

pub fn read(text: impl Into<Vec<u8>>) -> anyhow::Result<Ngrams> {
    Ngrams::read(Lines::new(Stream::flowing(Cursor::new(text.into()))?))
}

pub fn estimate(sentences: &[impl AsRef<str>], order: usize) -> Vec<u8> {
    let mut estimator = Estimator::new(order).unwrap();
    for sentence in sentences {
        estimator.add_sentence(&sentence.as_ref().split_whitespace().map(str::as_bytes).collect::<Vec<_>>());
    }
    estimator.finish().unwrap()
}

fn scores(model: &Ngrams, sentence: &str) -> Vec<f64> {
    model.score(&sentence.split_whitespace().collect::<Vec<_>>()).0
}

fn fixture(name: &str) -> String {
    fs::read_to_string(in_project("tests/files/ngrams").join(name)).unwrap()
}

/// Each line of `expected` has a sentence, a tab, and the log10 that KenLM's `query` gives each word and the end. For
/// `text.scores`, the model came from `lmplz -o 3 --discount_fallback`.
fn assert_scores(model: &Ngrams, expected: &str) {
    for (sentence, wanted) in expected.lines().map(|line| line.split_once('\t').unwrap()) {
        let wanted: Vec<f64> = wanted.split(' ').map(|score| score.parse().unwrap()).collect();
        let got = scores(model, sentence);
        let is_near = got.len() == wanted.len() && got.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-5);
        assert!(is_near, "{sentence}: {got:?}, not {wanted:?}");
    }
}

#[test]
fn scores_are_those_of_kenlm_however_the_file_was_saved() {
    let clean = fixture("pruned.arpa");
    let mut zipped = GzEncoder::new(Vec::new(), Default::default());
    zipped.write_all(clean.as_bytes()).unwrap();
    let variants = [
        clean.clone(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("A title, which names \\data\\\nngram 1=nr\n\\1-grams:\n{clean}A remark.\n"),
        clean.replace('\t', "  ").replace('=', " = "),
        clean.replace("\n\n", "\n").replace("<unk>", "<UNK>").trim_end().into(),
        clean.replace("-99\t", "-inf\t").replace("\t0\n", "\n").replace("\\data", "\\DATA"),
    ];
    for text in variants.map(String::into_bytes).into_iter().chain([zipped.finish().unwrap()]) {
        assert_scores(&read(text).unwrap(), &fixture("pruned.scores"));
    }
}

#[test]
fn an_estimate_is_that_of_kenlm() {
    let model = read(estimate(&fixture("text").lines().collect::<Vec<_>>(), 3)).unwrap();
    assert_scores(&model, &fixture("text.scores"));
}

#[test]
fn a_broken_file_is_named_by_line_and_cause() {
    let good = "\\data\\\nngram 1=3\nngram 2=2\n\
        \\1-grams:\n-1 </s>\n-99 <s> -1\n-1 a -1\n\\2-grams:\n-1 <s> a\n-1 a a\n\\end\\\n";
    assert_eq!(scores(&read(good).unwrap(), "a b"), [-1.0, -101.0, -1.0]);
    for (old, new, parts) in [
        (good, "", ["no ARPA file", "\\data\\"]),
        ("\\data\\", "mmap lm \0\0", ["no ARPA file", "binary"]),
        ("ngram 2=2", "ngram 3=2", ["line 3", "ngram 2=COUNT"]),
        ("ngram 2=2", "ngram 2=99999999999", ["line 8", "has 2 n-grams, but the header promises 99999999999"]),
        ("ngram 2=2\n", "", ["line 7", "\\end\\ should stand here"]),
        ("-1 a a\n\\end\\\n", "", ["has 1 n-grams", "cut short"]),
        ("\\end\\\n", "", ["cut short", "line 10"]),
        ("-1 a a", "-1 a", ["line 10", "a 2-gram needs"]),
        ("-1 a a", "-1,5 a a", ["line 10", "probability must be a finite number, not \"-1,5\""]),
        ("-1 a a", "0.5 a a", ["line 10", "above 0"]),
        ("-1 a -1", "-1 a nan", ["line 7", "back-off must be a finite number"]),
        ("-1 a a", "-1 a b", ["line 10", "\"b\" is not among the 1-grams"]),
        ("-1 a a", "-2 <s> a", ["line 10", "\"<s> a\" is listed twice"]),
        ("-1 </s>", "-1 a", ["line 7", "\"a\" is listed twice"]),
        ("-1 </s>", "-1 b", ["lack </s>", "ends a sentence"]),
    ] {
        let error = format!("{:#}", read(good.replace(old, new)).err().expect(new));
        assert_has(&error, &parts);
    }
}

const WORDS: [&str; 5] = ["<s>", "</s>", "<unk>", "a", "b"];
/// The probability and the back-off of each n-gram.
type Table = BTreeMap<Vec<&'static str>, (f32, f32)>;

/// The definition of backing off.
fn backed_off(table: &Table, ngram: &[&'static str]) -> f64 {
    let backoff = || table.get(&ngram[..ngram.len() - 1]).map_or(0.0, |entry| f64::from(entry.1));
    table.get(ngram).map_or_else(|| backoff() + backed_off(table, &ngram[1..]), |entry| entry.0.into())
}

fn arpa(table: &Table, order: usize) -> String {
    let (mut header, mut sections) = (String::from("\\data\\\n"), String::new());
    for length in 1..=order {
        let ngrams = table.iter().filter(|(words, _)| words.len() == length);
        header += &format!("ngram {length}={}\n", ngrams.clone().count());
        sections += &format!("\\{length}-grams:\n");
        sections.extend(ngrams.map(|(words, (score, backoff))| format!("{score} {} {backoff}\n", words.join(" "))));
    }
    header + &sections + "\\end\\\n"
}

fn words(lengths: std::ops::Range<usize>) -> impl Strategy<Value = Vec<&'static str>> {
    prop::collection::vec(prop_oneof![1 => select(&WORDS), 3 => select(&WORDS[3..])], lengths)
}

proptest! {
    #![proptest_config(seeded(300))]

    /// Random n-grams lack most of their shorter parts, as those of a heavily pruned model do.
    #[test]
    fn any_set_of_ngrams_backs_off_by_the_definition(
        order in 1..7usize,
        mut table in prop::collection::btree_map(words(1..7), (-3.0..0.0f32, -2.0..1.0f32), 0..60),
        sentence in words(0..30),
    ) {
        WORDS.iter().for_each(|&word| _ = table.entry(vec![word]).or_insert((-1.0, -0.5)));
        let got = read(arpa(&table, order)).unwrap().score(&sentence).0;
        let whole = [&["<s>"], &sentence[..], &["</s>"]].concat();
        for last in 1..whole.len() {
            let wanted = backed_off(&table, &whole[(last + 1).saturating_sub(order)..=last]);
            prop_assert!((got[last - 1] - wanted).abs() < 1e-5, "word {last}: {got:?}, not {wanted}");
        }
    }

    #[test]
    fn an_estimate_sums_to_one_after_any_words(
        order in 1..6usize,
        sentences in prop::collection::vec("([a-e] ){0,8}", 1..40),
        history in "([a-f] ){0,4}",
    ) {
        let model = read(estimate(&sentences, order)).unwrap();
        let id = |word: &str| model.id(word.as_bytes()).unwrap_or(model.unknown);
        let state = history.split_whitespace().fold(model.start, |state, word| model.step(state, id(word)).1);
        let next = model.words().map(|(_, id)| id).chain([model.end, model.unknown]);
        let total: f64 = next.map(|word| 10f64.powf(model.step(state, word).0)).sum();
        prop_assert!((total - 1.0).abs() < 1e-5, "{total}");
    }

    #[test]
    fn damage_gives_an_error_of_one_line_or_finite_scores(
        changes in prop::collection::vec((any::<Index>(), select(b"\n \\-09ea=\0\xff")), 1..4),
    ) {
        let mut text = fixture("pruned.arpa").into_bytes();
        changes.into_iter().for_each(|(place, byte)| *place.get_mut(&mut text) = byte);
        match read(text) {
            Ok(model) => prop_assert!(scores(&model, "one two three x").iter().all(|score| score.is_finite())),
            Err(error) => assert!(!format!("{error:#}").contains('\n')),
        }
    }
}
