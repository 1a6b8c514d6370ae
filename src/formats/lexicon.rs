//! Pronunciation lexicons: a word and its phones on each line, as Kaldi and CMU Sphinx write them (docs/audio.md).

use anyhow::{Context, Result, ensure};

use super::stream::Lines;
use super::{quote, text};

/// How the lines start that CMU's dictionaries use for remarks. One `;` or `#` may be part of a word.
const REMARKS: [&[u8]; 2] = [b";;", b"##"];

#[derive(Debug, PartialEq)]
pub struct Pronunciation {
    /// Without the number of a variant, as in `READ(2)`.
    pub word: Vec<u8>,
    /// Joined by single spaces. A plain list of words has none.
    pub phones: Vec<u8>,
    /// From the second column of a `lexiconp.txt`, and otherwise 1.
    pub probability: f64,
    pub line: u64,
}

pub fn read(mut lines: Lines) -> Result<Vec<Pronunciation>> {
    let mut entries = Vec::new();
    while let Some(line) = lines.next_line()? {
        let line = text::composed(&line);
        let mut fields = text::words(&line);
        fields.truncate(fields.iter().position(|&field| field == b"#").unwrap_or(fields.len()));
        if let [word, phones @ ..] = &fields[..]
            && !REMARKS.iter().any(|start| word.starts_with(start))
        {
            let (word, phones) = (without_variant(word).into(), phones.join(&b' '));
            entries.push(Pronunciation { word, phones, probability: 1.0, line: lines.number });
        }
    }
    ensure!(!entries.is_empty(), "it holds no words");
    if has_probabilities(&entries) {
        for entry in &mut entries {
            take_probability(entry).with_context(|| format!("line {}", entry.line))?;
        }
    }
    Ok(entries)
}

fn without_variant(word: &[u8]) -> &[u8] {
    let Some(inner) = word.strip_suffix(b")") else { return word };
    let digits = inner.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    inner[..inner.len() - digits].strip_suffix(b"(").filter(|bare| digits > 0 && !bare.is_empty()).unwrap_or(word)
}

fn second_column(entry: &Pronunciation) -> &[u8] {
    entry.phones.split(|&byte| byte == b' ').next().unwrap_or_default()
}

fn number(field: &[u8]) -> Option<f64> {
    fast_float2::parse(field).ok().filter(|number: &f64| number.is_finite())
}

/// Phones may be whole numbers, and a list of words may have their counts, so those alone do not show it.
fn has_probabilities(entries: &[Pronunciation]) -> bool {
    let is_probability = |entry: &&Pronunciation| {
        let field = second_column(entry);
        field.len() < entry.phones.len() && number(field).is_some_and(|x| x == 1.0 || field.contains(&b'.'))
    };
    2 * entries.iter().filter(is_probability).count() > entries.len()
}

fn take_probability(entry: &mut Pronunciation) -> Result<()> {
    let field = second_column(entry);
    let (length, probability) = (field.len(), number(field).filter(|&x| x > 0.0 && x <= 1.0));
    entry.probability = probability.with_context(|| {
        format!("{} must be a probability above 0 and up to 1, as the other lines have one there", quote(field))
    })?;
    entry.phones.drain(..entry.phones.len().min(length + 1));
    Ok(())
}
