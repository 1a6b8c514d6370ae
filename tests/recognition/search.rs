//! Decoding and alignment, against going through every path.

use std::collections::BTreeMap;
use std::f64::consts::LN_10;
use std::rc::Rc;

use nerv::decoding::align::{Aligner, Graph, Limits};
use nerv::decoding::beam::Beam;
use nerv::decoding::greedy::Greedy;
use nerv::decoding::language::Weights;
use nerv::decoding::ngrams::Ngrams;
use nerv::decoding::vocabulary::{Pronunciation, Words};
use nerv::decoding::{Hypothesis, Language, Pass, Utterance};
use proptest::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::common::seeded;
use crate::ngrams::{estimate, read};

const CLASSES: usize = 4;
const CHARACTERS: [&str; 3] = ["a", "b", " "];
const PIECES: [[&str; 3]; 4] = [CHARACTERS, [" a ", " b ", " ba "], [" a", "b", " ab"], ["a ", "b", "b a"]];
const LISTED: [&str; 4] = ["a", "ab", "ba", "abb"];
/// It has homophones, variants, and words that are the start of others.
const LEXICON: [(&str, &[u32], f64); 6] = [
    ("a", &[1], 0.0),
    ("b", &[1], -0.1),
    ("b", &[2, 2], -1.0),
    ("ab", &[1, 2], 0.0),
    ("ba", &[3, 1, 2], -0.5),
    ("ba", &[3], -0.7),
];
const WEIGHTS: Weights = Weights { lm: 0.7, word_bonus: 0.4, unknown_penalty: 1.5 };

type Frames = Vec<[f64; CLASSES]>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Allowed {
    Any,
    Listed,
    Lexicon,
}

fn lm() -> Rc<Ngrams> {
    Rc::new(read(estimate(&["a b a", "ab a", "b b ab", "a b ab", "b"], 3)).unwrap())
}

fn language(pieces: [&str; 3], allowed: Allowed, lm: Option<Rc<Ngrams>>) -> Rc<Language> {
    let entry = |(word, units, log_probability): (&str, &[u32], f64)| Pronunciation {
        word: word.into(),
        units: units.into(),
        log_probability,
    };
    let words = match allowed {
        Allowed::Any => Words::Any,
        Allowed::Listed => Words::Listed(LISTED.map(Vec::from).into()),
        Allowed::Lexicon => Words::Lexicon(LEXICON.map(entry).into()),
    };
    Rc::new(Language::new(pieces.map(Vec::from).into(), words, lm, WEIGHTS).unwrap())
}

fn run(language: &Language, pass: impl Pass + 'static, frames: &Frames) -> Vec<Hypothesis> {
    let mut utterance = Utterance::new(language, pass);
    utterance.push(&mut frames.concat(), CLASSES).unwrap();
    utterance.finish()
}

fn text(hypothesis: &Hypothesis) -> Vec<String> {
    hypothesis.words.iter().map(|word| String::from_utf8(word.text.clone()).unwrap()).collect()
}

fn log_probability(frames: &Frames, path: &[u32]) -> f64 {
    let normalised =
        |frame: &[f64; CLASSES], class| frame[class as usize] - frame.map(f64::exp).iter().sum::<f64>().ln();
    frames.iter().zip(path).map(|(frame, &class)| normalised(frame, class)).sum()
}

fn units_of(path: &[u32]) -> Vec<u32> {
    path.chunk_by(u32::eq).map(|run| run[0]).filter(|&class| class != 0).collect()
}

/// The units of each path, and its log-probability.
fn all_paths(frames: &Frames) -> impl Iterator<Item = (Vec<u32>, f64)> {
    (0..CLASSES.pow(frames.len() as u32)).map(move |number| {
        let path: Vec<u32> = (0..frames.len() as u32).map(|t| (number / CLASSES.pow(t) % CLASSES) as u32).collect();
        (units_of(&path), log_probability(frames, &path))
    })
}

/// Each way to read the units as words, with the log-probability of its pronunciations.
fn readings(units: &[u32], pieces: [&str; 3], allowed: Allowed) -> Vec<(Vec<String>, f64)> {
    if allowed != Allowed::Lexicon || units.is_empty() {
        let joined: String = units.iter().map(|&unit| pieces[unit as usize - 1]).collect();
        let is_allowed = allowed == Allowed::Any || joined.split_whitespace().all(|word| LISTED.contains(&word));
        return is_allowed.then(|| (joined.split_whitespace().map(String::from).collect(), 0.0)).into_iter().collect();
    }
    let mut found = Vec::new();
    for (word, spelling, own) in LEXICON.into_iter().filter(|entry| units.starts_with(entry.1)) {
        for (rest, others) in readings(&units[spelling.len()..], pieces, allowed) {
            found.push(([vec![word.into()], rest].concat(), own + others));
        }
    }
    found
}

fn frames(most: usize) -> impl Strategy<Value = Frames> {
    prop::collection::vec(prop::array::uniform4(-4.0..4.0), 0..=most)
}

fn allowed() -> impl Strategy<Value = Allowed> {
    prop::sample::select(&[Allowed::Any, Allowed::Listed, Allowed::Lexicon])
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_wide_beam_gives_every_text_its_exact_score(
        frames in frames(6), pieces in prop::sample::select(&PIECES), allowed in allowed(), has_lm: bool,
    ) {
        let mut probabilities = BTreeMap::<Vec<String>, f64>::new();
        for (units, acoustic) in all_paths(&frames) {
            for (words, pronounced) in readings(&units, pieces, allowed) {
                *probabilities.entry(words).or_default() += (acoustic + pronounced).exp();
            }
        }
        let lm = has_lm.then(lm);
        let language = language(pieces, allowed, lm.clone());
        let found = run(&language, Beam::new(language.clone(), 10_000, 5000), &frames);
        prop_assert_eq!(found.len(), probabilities.len());
        prop_assert!(found.is_sorted_by(|a, b| a.score >= b.score));
        for hypothesis in &found {
            let words = text(hypothesis);
            let acoustic = probabilities.remove(&words).expect("each text comes once").ln();
            let predicted = lm.as_ref().map_or(0.0, |lm| LN_10 * lm.score(&words).0.iter().sum::<f64>());
            let is_unknown = |word: &&String| lm.as_ref().is_some_and(|lm| lm.id(word.as_bytes()).is_none());
            let is_spelt_freely = allowed == Allowed::Any && pieces != PIECES[1];
            let letters: usize = words.iter().filter(is_unknown).filter(|_| is_spelt_freely).map(String::len).sum();
            let score = acoustic
                + WEIGHTS.lm * (predicted - WEIGHTS.unknown_penalty * letters as f64)
                + WEIGHTS.word_bonus * words.len() as f64;
            let got = [hypothesis.acoustic, hypothesis.lm, hypothesis.score];
            for (got, wanted) in got.into_iter().zip([acoustic, predicted, score]) {
                prop_assert!((got - wanted).abs() < 1e-9, "{words:?}: {got}, not {wanted}");
            }
        }
        let best = run(&language, Beam::new(language.clone(), 10_000, 1), &frames);
        prop_assert!(best.len() == 1 && (best[0].score - found[0].score).abs() < 1e-9);
    }

    #[test]
    fn a_narrow_beam_always_ends_in_allowed_words(
        frames in frames(40), pieces in prop::sample::select(&PIECES), allowed in allowed(), width in 1..4usize,
    ) {
        let language = language(pieces, allowed, Some(lm()));
        let found = run(&language, Beam::new(language.clone(), width, 1), &frames);
        prop_assert!(found.len() == 1 && found[0].score.is_finite());
        prop_assert!(allowed != Allowed::Listed || text(&found[0]).iter().all(|word| LISTED.contains(&&**word)));
        prop_assert!(found[0].words.is_sorted_by_key(|word| word.frames.start));
    }

    #[test]
    fn greedy_decoding_reads_the_best_path(frames in frames(5), pieces in prop::sample::select(&PIECES)) {
        let (units, acoustic) = all_paths(&frames).max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
        let language = language(pieces, Allowed::Any, None);
        let found = &run(&language, Greedy::new(language.clone()), &frames)[0];
        prop_assert_eq!(&text(found), &readings(&units, pieces, Allowed::Any)[0].0);
        prop_assert!((found.acoustic - acoustic).abs() < 1e-9);
    }

    #[test]
    fn an_alignment_is_the_best_path_of_its_units(frames in frames(6), units in prop::collection::vec(1..4u32, 0..5)) {
        let wanted = all_paths(&frames).filter(|path| path.0 == units).map(|path| path.1).reduce(f64::max);
        let found = align(&units, &frames, Limits::default());
        prop_assert_eq!(found.is_some(), wanted.is_some());
        if let Some((found, wanted)) = found.zip(wanted) {
            let labels = found.labels.unwrap();
            prop_assert_eq!((units_of(&labels), labels.len()), (units, frames.len()));
            prop_assert!((log_probability(&frames, &labels) - wanted).abs() + (found.acoustic - wanted).abs() < 1e-9);
        }
    }

    #[test]
    fn an_alignment_picks_the_best_pronunciations(
        frames in frames(5), words in prop::collection::vec("a|b|ab|ba", 0..4),
    ) {
        let scores = all_paths(&frames).flat_map(|(units, acoustic)| {
            let matching = readings(&units, CHARACTERS, Allowed::Lexicon).into_iter().filter(|found| found.0 == words);
            matching.map(move |found| acoustic + found.1)
        });
        let wanted = scores.reduce(f64::max);
        let language = language(CHARACTERS, Allowed::Lexicon, None);
        let graph = Graph::of_words(&language, &words).unwrap();
        let found = run(&language, Aligner::new(language.clone(), graph, Limits::default()), &frames).pop();
        prop_assert_eq!(found.is_some(), wanted.is_some());
        if let Some((found, wanted)) = found.zip(wanted) {
            prop_assert!(text(&found) == words && (found.acoustic - wanted).abs() < 1e-9);
        }
    }
}

fn align(units: &[u32], frames: &Frames, limits: Limits) -> Option<Hypothesis> {
    let language = language(CHARACTERS, Allowed::Any, None);
    run(&language, Aligner::new(language.clone(), Graph::of_units(&language, units).unwrap(), limits), frames).pop()
}

/// Frames that favour each of the units and then the blank, for a while each, under some noise.
fn spoken(units: &[u32]) -> Frames {
    let (mut random, mut frames) = (Pcg64::seed_from_u64(1), Vec::new());
    for class in units.iter().flat_map(|&unit| [unit as usize, 0]) {
        for _ in 0..random.random_range(1..4) {
            frames.push(std::array::from_fn(|k| random.random_range(0.0..6.0) + if k == class { 5.0 } else { 0.0 }));
        }
    }
    frames
}

#[test]
fn a_long_alignment_within_tight_limits_equals_the_exact_one() {
    let mut random = Pcg64::seed_from_u64(2);
    let units: Vec<u32> = (0..600).map(|_| random.random_range(1..4)).collect();
    let frames = spoken(&units);
    let exact = align(&units, &frames, Limits::default()).unwrap();
    let bounded = align(&units, &frames, Limits { states: 60, bytes: 20_000 }).unwrap();
    let times = |found: &Hypothesis| found.words.iter().map(|word| word.frames.clone()).collect::<Vec<_>>();
    assert_eq!(times(&bounded), times(&exact));
    assert_eq!(bounded.labels, exact.labels);
}

/// Each `ab` sounds a little more like `aa`, which the language model learns to reject only from the word after it. A
/// beam that had filled up with variants of earlier words would have dropped `ab` by then.
#[test]
fn the_beam_keeps_its_breadth_through_a_long_recording() {
    const REPEATS: usize = 10_000;
    let only = |class| std::array::from_fn(|k| if k == class { 20.0 } else { 0.0 });
    let (either, rather_a) = ([0.0, 20.0, 19.999, 0.0], [0.0, 20.0, 18.0, 0.0]);
    let sentence = [either, only(3), only(2), only(2), only(3), only(1), only(0), rather_a, only(3), only(2), only(1)];
    let frames: Frames = [&sentence[..], &[only(3)]].concat().repeat(REPEATS);
    let arpa = "\\data\\\nngram 1=6\nngram 2=1\n\\1-grams:\n-1 </s>\n-1 a\n-1 b\n-1 aa\n-1 ab\n-1 ba\n\
        \\2-grams:\n-5 aa ba\n\\end\\\n";
    let language = language(CHARACTERS, Allowed::Any, Some(Rc::new(read(arpa).unwrap())));
    let words = text(&run(&language, Beam::new(language.clone(), 8, 1), &frames)[0]);
    assert_eq!(words.len(), 4 * REPEATS);
    assert!(words.chunks(4).all(|sentence| sentence[1..] == ["b", "ab", "ba"]));
}
