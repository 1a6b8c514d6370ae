//! Reads the n-grams of an ARPA language model, one at a time (docs/decoding.md).

use anyhow::{Context, Result, bail, ensure};

use super::stream::{Lines, words};
use super::{quote, text};

pub const MAX_ORDER: usize = 32;
/// The log10 that stands for a probability of zero.
pub const IMPOSSIBLE: f32 = -99.0;
/// Some tools round a probability of 1 to slightly more.
const ROUNDING: f32 = 1e-3;

/// One line of a section. Its numbers are log10.
pub struct Ngram<'a> {
    pub words: &'a [&'a [u8]],
    pub probability: f32,
    pub backoff: f32,
}

pub struct Reader {
    lines: Lines,
    /// How many n-grams of each order, from 1, the header promises.
    counts: Vec<usize>,
    /// The line that ended the header or the last section, or `None` at the end of the file.
    heading: Option<Vec<u8>>,
}

impl Reader {
    /// Reads the header, and passes over any text before it.
    pub fn new(mut lines: Lines) -> Result<Self> {
        const NOT_ARPA: &str = "it is no ARPA file (nerv reads the text form, and not KenLM's binary one)";
        while !lines.next_line().context(NOT_ARPA)?.is_none_or(|line| line.eq_ignore_ascii_case(b"\\data\\")) {}
        let mut counts = Vec::new();
        let heading = loop {
            match lines.next_line()? {
                Some(line) if !line.starts_with(b"\\") => {
                    counts.push(count(&line, counts.len() + 1).with_context(|| format!("line {}", lines.number))?);
                }
                other => break other,
            }
        };
        ensure!(!counts.is_empty(), "it has no line \\data\\ with counts below it, so it is no ARPA file");
        Ok(Self { lines, counts, heading })
    }

    pub fn counts(&self) -> &[usize] {
        &self.counts
    }

    /// Gives each n-gram of the next section to `take`. The sections are read in the order 1, 2 and so on.
    pub fn read_section(&mut self, order: usize, mut take: impl FnMut(Ngram) -> Result<()>) -> Result<()> {
        let (heading, promised) = (format!("\\{order}-grams:"), self.counts[order - 1]);
        if promised == 0 && !self.is_at(&heading) {
            return Ok(());
        }
        self.expect(&heading)?;
        let (first_line, mut found) = (self.lines.number, 0);
        self.heading = loop {
            match self.lines.next_line()? {
                Some(line) if !line.starts_with(b"\\") => {
                    let line = text::composed(&line);
                    let fields: Vec<_> = words(&line).collect();
                    ngram(&fields, order).and_then(&mut take).with_context(|| format!("line {}", self.lines.number))?;
                    found += 1;
                }
                other => break other,
            }
        };
        ensure!(
            found == promised,
            "line {first_line}: {heading} has {found} n-grams, but the header promises {promised}{}",
            if self.heading.is_none() && found < promised { ", so the file is cut short" } else { "" }
        );
        Ok(())
    }

    /// Reads on to the end, where a gzipped file has its checksum.
    pub fn finish(mut self) -> Result<()> {
        self.expect("\\end\\")?;
        while self.lines.next_whole_line()?.is_some() {}
        Ok(())
    }

    fn is_at(&self, heading: &str) -> bool {
        self.heading.as_ref().is_some_and(|line| line.eq_ignore_ascii_case(heading.as_bytes()))
    }

    fn expect(&self, heading: &str) -> Result<()> {
        let number = self.lines.number;
        match &self.heading {
            _ if self.is_at(heading) => Ok(()),
            Some(line) => bail!("line {number}: {heading} should stand here, not {}", quote(line)),
            None => bail!("it is cut short: {heading} should follow line {number}"),
        }
    }
}

/// The count of a line such as `ngram 2=100`.
fn count(line: &[u8], order: usize) -> Result<usize> {
    ensure!(order <= MAX_ORDER, "the order is above the limit of {MAX_ORDER}");
    let joined = words(line).collect::<Vec<_>>().concat().to_ascii_lowercase();
    let digits = joined.strip_prefix(format!("ngram{order}=").as_bytes());
    let count = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    count.with_context(|| format!("\"ngram {order}=COUNT\" should stand here, not {}", quote(line)))
}

fn ngram<'a>(fields: &'a [&'a [u8]], order: usize) -> Result<Ngram<'a>> {
    ensure!(
        (order + 1..=order + 2).contains(&fields.len()),
        "a {order}-gram needs a probability, its words and perhaps a back-off, but the line is {}",
        quote(&fields.join(&b' '))
    );
    let probability = logarithm(fields[0], "probability")?;
    ensure!(probability <= ROUNDING, "the log10 of a probability cannot be {probability}, which is above 0");
    let backoff = fields.get(order + 1).map_or(Ok(0.0), |field| logarithm(field, "back-off"))?;
    Ok(Ngram { words: &fields[1..=order], probability: probability.min(0.0), backoff })
}

fn logarithm(field: &[u8], name: &str) -> Result<f32> {
    match fast_float2::parse(field) {
        Ok(f32::NEG_INFINITY) => Ok(IMPOSSIBLE),
        // The bound keeps sums of back-offs finite.
        Ok(value) if value.abs() < 1e30 => Ok(value),
        _ => bail!("the {name} must be a finite number, not {}", quote(field)),
    }
}
