//! The files of means and variances that `CMEANDIR`, `VARSCALEDIR` and `VARSCALEFN` lead to (docs/htk.md).
//!
//! They are applied after the differences, in this order:
//!
//! - `<CEPSNORM> <MFCC_0> <MEAN> 13 ...` is subtracted from the static columns, in place of their own means under `_Z`.
//!   Its kind is the target without `_D`, `_A`, `_T` and `_Z`.
//! - `<CEPSNORM> <MFCC_0_D_A_Z> <VARIANCE> 39 ...` divides each column by the root of its variance, which must be
//!   positive.
//! - `<VARSCALE> 39 ...` multiplies each column by the root of its number.

use anyhow::{Context, Result, bail, ensure};

use super::super::array::parse_whole;
use super::super::quote;
use super::super::stream::{Lines, words};
use super::kind::Kind;

/// More than the widest frame with all its differences, written with all digits.
const MAX_BYTES: usize = 16 << 20;

/// What a file must hold, and for which kind of features.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Mean(Kind),
    Variance(Kind),
    GlobalVariance,
}

/// For each of `width` columns: the mean, or else the factor that the variance calls for.
pub fn read(mut lines: Lines, moment: Moment, width: usize) -> Result<Vec<f32>> {
    let mut text = Vec::new();
    while let Some(line) = lines.next_line()? {
        ensure!(text.len() + line.len() <= MAX_BYTES, "it is over the limit of {} MiB", MAX_BYTES >> 20);
        // Tags need no space around them.
        line.split_inclusive(|&byte| byte == b'>').for_each(|piece| text.extend(piece.iter().chain(b" ")));
    }
    let mut words = words(&text);
    let mut next = || words.next().context("it is cut short");
    let expect_tag = |word: &[u8], tag: &str| {
        ensure!(word.eq_ignore_ascii_case(tag.as_bytes()), "expected {tag}, found {}", quote(word));
        Ok(())
    };
    if let Moment::Mean(kind) | Moment::Variance(kind) = moment {
        expect_tag(next()?, "<CEPSNORM>")?;
        let word = next()?;
        let found = Kind::parse(word.strip_prefix(b"<").and_then(|rest| rest.strip_suffix(b">")).unwrap_or(word))?;
        ensure!(found.content() == kind.content(), "it is for {found}, but must be for {}", kind.content());
    }
    let (tag, meaning): (_, fn(f64) -> f64) = match moment {
        Moment::Mean(_) => ("<MEAN>", |mean| mean),
        Moment::Variance(_) => ("<VARIANCE>", |variance| variance.sqrt().recip()),
        Moment::GlobalVariance => ("<VARSCALE>", f64::sqrt),
    };
    expect_tag(next()?, tag)?;
    let count = next()?;
    ensure!(parse_whole(count) == Some(width as i64), "it has {} numbers, but {width} are needed", quote(count));
    let mut number = |column| {
        let word = next()?;
        let value = parse_whole::<f32>(word).filter(|x| x.is_finite()).map(|x| meaning(x.into()) as f32);
        value.filter(|x| x.is_finite()).with_context(|| format!("column {column} of {tag} cannot be {}", quote(word)))
    };
    let values = (0..width).map(&mut number).collect::<Result<_>>()?;
    if let Some(word) = words.next() {
        bail!("expected its end after {width} numbers, found {}", quote(word));
    }
    Ok(values)
}
