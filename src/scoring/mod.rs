//! Error rates of transcripts, by words or by characters (docs/decoding.md).

pub mod edits;
pub mod transcripts;
mod view;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use self::edits::Edits;
use self::transcripts::Transcripts;
use crate::formats::{quote, text};

/// What is compared.
#[derive(Clone, Copy, Default)]
pub struct Rules {
    /// Characters without the spaces, instead of words.
    pub characters: bool,
    pub ignore_case: bool,
}

/// A reference and a hypothesis as numbers, which are quicker to compare than text.
pub struct Pair {
    reference: Vec<usize>,
    hypothesis: Vec<usize>,
    spellings: Vec<Vec<u8>>,
}

impl Pair {
    /// Takes the words of each.
    pub fn new(reference: &[impl AsRef<[u8]>], hypothesis: &[impl AsRef<[u8]>], rules: Rules) -> Result<Self> {
        let (mut numbers, mut spellings) = (FxHashMap::default(), Vec::new());
        let mut number = |token: Vec<u8>| {
            *numbers.entry(token).or_insert_with_key(|token| {
                spellings.push(token.clone());
                spellings.len() - 1
            })
        };
        let reference = rules.tokens(reference).context("the reference")?.into_iter().map(&mut number).collect();
        let hypothesis = rules.tokens(hypothesis).context("the hypothesis")?.into_iter().map(number).collect();
        Ok(Self { reference, hypothesis, spellings })
    }

    pub fn edits(&self) -> Edits {
        edits::count(&self.reference, &self.hypothesis)
    }

    /// The tokens of the reference.
    pub fn length(&self) -> usize {
        self.reference.len()
    }

    fn view(&self) -> String {
        let columns = edits::align(&self.reference, &self.hypothesis);
        view::show(&columns, |&token| String::from_utf8_lossy(&self.spellings[token]).into())
    }
}

impl Rules {
    fn tokens(self, words: &[impl AsRef<[u8]>]) -> Result<Vec<Vec<u8>>> {
        let mut tokens = Vec::new();
        for word in words {
            let word = if self.ignore_case { text::fold(word.as_ref()) } else { text::composed(word.as_ref()).into() };
            if self.characters {
                let letters = str::from_utf8(&word).ok().with_context(|| {
                    format!("{} is not UTF-8, so its characters cannot be told apart", quote(&word))
                })?;
                let letters = letters.chars().filter(|letter| !letter.is_whitespace());
                tokens.extend(letters.map(|letter| letter.to_string().into_bytes()));
            } else {
                tokens.push(word);
            }
        }
        Ok(tokens)
    }
}

/// What becomes of an utterance that has no hypothesis.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Mode {
    /// Its words count as deletions
    All,
    /// It is left out
    Present,
    /// It is an error
    Strict,
}

pub struct Scorer {
    pub rules: Rules,
    pub mode: Mode,
    /// Whether the report starts with the alignment of each utterance that has an error.
    pub aligns: bool,
}

pub struct Report {
    /// It ends with the three lines of Kaldi's `compute-wer`, which scripts search for.
    pub text: String,
    pub warnings: Vec<String>,
}

impl Scorer {
    pub fn score(&self, references: &Transcripts, hypotheses: &Transcripts) -> Result<Report> {
        let (missing, warnings) = self.match_keys(references, hypotheses)?;
        let (mut report, mut sum, mut length, mut scored, mut wrong) = (String::new(), Edits::default(), 0, 0, 0);
        for (key, reference) in &references.entries {
            let Some(hypothesis) = hypotheses.get(key).or((self.mode == Mode::All).then_some(b"")) else { continue };
            let pair = Pair::new(&text::words(reference), &text::words(hypothesis), self.rules)
                .with_context(|| format!("utterance {}", quote(key)))?;
            let edits = pair.edits();
            sum += edits;
            length += pair.length();
            scored += 1;
            wrong += usize::from(edits.total() > 0);
            if self.aligns && edits.total() > 0 {
                let key = String::from_utf8_lossy(key);
                report += &format!("{key} {}\n{}\n", counts(edits, pair.length()), pair.view());
            }
        }
        ensure!(length > 0, "{} has no words to score, so there is no error rate", references.name);
        let name = if self.rules.characters { "CER" } else { "WER" };
        let partial = if missing > 0 { " [PARTIAL]" } else { "" };
        report += &format!("%{name} {:.2} {}{partial}\n", percent(sum.total(), length), counts(sum, length));
        report += &format!("%SER {:.2} [ {wrong} / {scored} ]\n", percent(wrong, scored));
        report += &format!("Scored {scored} sentences, {missing} not present in hyp.\n");
        Ok(Report { text: report, warnings })
    }

    /// The number of missing hypotheses, and warnings of whatever suggests that the files do not belong together.
    fn match_keys(&self, references: &Transcripts, hypotheses: &Transcripts) -> Result<(usize, Vec<String>)> {
        let (missing, extra) = (references.keys_not_in(hypotheses), hypotheses.keys_not_in(references));
        let (wanted, found, mut warnings) = (&references.name, &hypotheses.name, Vec::new());
        ensure!(!references.entries.is_empty(), "{wanted} is empty, so there is no error rate");
        ensure!(
            extra.is_empty() || extra.len() < hypotheses.entries.len(),
            "no key is in both files: {wanted} has {}, but {found} has {}",
            list(&missing),
            list(&extra)
        );
        if !missing.is_empty() {
            let (count, all, keys) = (missing.len(), references.entries.len(), list(&missing));
            let lack = format!("{found} has no hypothesis for {count} of the {all} utterances");
            ensure!(self.mode != Mode::Strict && (self.mode == Mode::All || count < all), "{lack}: {keys}");
            let outcome = if self.mode == Mode::All { "whose words count as deletions" } else { "which are left out" };
            warnings.push(format!("{lack}, {outcome}: {keys}"));
        }
        if !extra.is_empty() {
            let (count, keys) = (extra.len(), list(&extra));
            warnings
                .push(format!("{wanted} has no reference for {count} of the hypotheses, which are left out: {keys}"));
        }
        let [ours, theirs] = [references, hypotheses].map(Transcripts::cases);
        if !self.rules.ignore_case && ours != theirs && ![ours, theirs].contains(&[false; 2]) {
            warnings.push("the files differ in letter case, which counts as errors without --ignore-case".into());
        }
        Ok((missing.len(), warnings))
    }
}

/// Kaldi rounds it to f32 before printing, which can decide the last digit.
fn percent(part: usize, whole: usize) -> f32 {
    (100.0 * part as f64 / whole as f64) as f32
}

fn counts(edits: Edits, length: usize) -> String {
    let Edits { insertions, deletions, substitutions } = edits;
    format!("[ {} / {length}, {insertions} ins, {deletions} del, {substitutions} sub ]", edits.total())
}

/// The first few keys.
fn list(keys: &[&[u8]]) -> String {
    const MOST: usize = 10;
    let named: Vec<_> = keys.iter().take(MOST).map(|key| quote(key)).collect();
    named.join(", ") + if keys.len() > MOST { ", ..." } else { "" }
}
