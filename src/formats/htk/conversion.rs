//! Turns the features of a file into the kind that a config asks for.
//!
//! A frame is the static columns (the coefficients, C0, the energy), and then as many for each order of differences.
//!
//! Under TNet's rules, a file's own differences are kept when `_E` or `_0` is removed. `_A` implies `_D`, and `_T`
//! implies both. A file with `_Z` may be read without it, and stays as it is. `_N` is an error where first differences,
//! `_Z`, or means and variances from files are still to be made, as TNet takes those from the wrong columns.

use anyhow::{Context, Result, ensure};

use super::super::frames::Frames;
use super::Rules;
use super::config::Config;
use super::kind::{C0, ENERGY, Kind, NO_ENERGY, QUANTISED, ZERO_MEAN};

/// Returns the frames, and how many orders of differences they have.
pub fn convert(frames: Frames<f32>, kind: Kind, config: &Config) -> Result<(Frames<f32>, usize)> {
    let target = config.target.asked_of(kind);
    let orders = config.orders.unwrap_or(target.highest_order());
    let names_files = config.means.is_some() || config.variances.is_some() || config.global_variances.is_some();
    if target.content() == kind.content() && orders == kind.highest_order() && !names_files {
        return Ok((frames, orders));
    }
    let plan = match config.rules {
        Rules::Tnet => Plan::of_tnet(kind, target, orders, config.means.is_some(), names_files),
        Rules::Htk => Plan::of_htk(kind, target),
    };
    let converted = plan.and_then(|plan| plan.apply(&frames, config));
    let converted = converted.with_context(|| format!("cannot make {target} of {kind}"))?;
    converted.expect_finite()?;
    Ok((converted, orders))
}

/// A conversion that the rules allow.
struct Plan {
    from: Kind,
    to: Kind,
    orders: usize,
    /// How many of the file's orders of differences are kept. The others are computed.
    reused: usize,
    /// How many static columns, from the last, the file lacks and the result leaves out.
    absent: usize,
    dropped: usize,
    removes_mean: bool,
}

/// How many of C0 and the energy it has.
fn energies(kind: Kind) -> usize {
    usize::from(kind.has(C0)) + usize::from(kind.has(ENERGY))
}

impl Plan {
    fn of_htk(from: Kind, to: Kind) -> Result<Self> {
        ensure!(from.base() == to.base() && !to.has(QUANTISED), "only qualifiers can be added or removed");
        ensure!(!to.has((ENERGY | C0) & !from.0) && !from.has(NO_ENERGY), "the file lacks an energy that this needs");
        ensure!(to.has(ZERO_MEAN) || !from.has(ZERO_MEAN), "the file has lost its mean");
        let (stored, orders) = from.orders().zip(to.orders()).context("_A needs _D, and _T needs _A")?;
        ensure!(!to.has(NO_ENERGY) || orders > 0 && to.has(ENERGY | C0), "_N needs _D, and _E or _0");
        // HTK keeps the file's differences only if all of its static columns stay.
        let reused = if energies(from) == energies(to) { stored.min(orders) } else { 0 };
        let removes_mean = to.has(ZERO_MEAN) && !from.has(ZERO_MEAN);
        Ok(Self { from, to, orders, reused, absent: 0, dropped: to.has(NO_ENERGY).into(), removes_mean })
    }

    /// `has_means` tells whether a file gives the means, and `names_files` whether any gives means or variances.
    fn of_tnet(from: Kind, to: Kind, orders: usize, has_means: bool, names_files: bool) -> Result<Self> {
        ensure!(from.base() == to.base() || from.base() == Some("ANON"), "only qualifiers can be added or removed");
        // TNet's _N leaves out both C0 and the energy.
        let [absent, dropped] = [from, to].map(|kind| if kind.has(NO_ENERGY) { energies(kind) } else { 0 });
        ensure!(
            !to.has((ENERGY | C0) & !from.0) && (absent == 0 || dropped > 0),
            "the file lacks an energy that this needs"
        );
        ensure!(dropped == 0 || orders > 0, "_N needs _D");
        let (stored, removes_mean) = (from.highest_order(), to.has(ZERO_MEAN) && !from.has(ZERO_MEAN) && !has_means);
        ensure!(
            dropped == 0 || stored > 0 && !removes_mean && !names_files,
            "with _N, TNet takes first differences, means and variances from the wrong columns; convert the files \
             with HCopy, or give rules = 'htk'"
        );
        Ok(Self { from, to, orders, reused: stored.min(orders), absent, dropped, removes_mean })
    }

    fn apply(&self, frames: &Frames<f32>, config: &Config) -> Result<Frames<f32>> {
        let Self { from, to, absent, .. } = *self;
        let (width, stored_blocks) = (frames.width + absent, from.highest_order() + 1);
        let statics = width / stored_blocks;
        let coefficients = statics.saturating_sub(energies(from));
        ensure!(coefficients > 0 && width.is_multiple_of(stored_blocks), "it cannot have {} columns", frames.width);
        let extras = [C0, ENERGY].into_iter().filter(|&extra| from.has(extra));
        let kept_extras = (coefficients..).zip(extras).filter_map(|(column, extra)| to.has(extra).then_some(column));
        let kept: Vec<usize> = (0..coefficients).chain(kept_extras).collect();
        let mut joined = Frames::with_room(frames.count(), (self.orders + 1) * kept.len() - self.dropped)?;

        let mut blocks = Vec::new();
        for order in 0..=self.reused {
            // Static columns that the file lacks get their neighbours' values here, and are dropped unused.
            let (start, mut block) =
                ((order * statics).saturating_sub(absent), Frames::with_room(frames.count(), kept.len())?);
            frames.rows().for_each(|row| block.values.extend(kept.iter().map(|column| row[start + column])));
            blocks.push(block);
        }
        if self.removes_mean && config.rules == Rules::Tnet {
            remove_means_in_single_precision(&mut blocks[0]);
        }
        for order in self.reused..self.orders {
            blocks.push(differences(&blocks[order], config.windows[order], config.simple_differences)?);
        }
        if self.removes_mean && config.rules == Rules::Htk {
            remove_means(&mut blocks[0], coefficients + usize::from(to.has(C0)));
        }
        for t in 0..frames.count() {
            joined.values.extend(&blocks[0].row(t)[..kept.len() - self.dropped]);
            blocks[1..].iter().for_each(|block| joined.values.extend(block.row(t)));
        }
        Ok(joined)
    }
}

/// The slope of each column over `window` frames on each side, where the edge frames repeat.
fn differences(block: &Frames<f32>, window: usize, simple: bool) -> Result<Frames<f32>> {
    let distances = if simple { window..=window } else { 1..=window };
    let divisor = distances.clone().map(|distance| 2 * distance * distance).sum::<usize>() as f32;
    let mut slopes = Frames::with_room(block.count(), block.width)?;
    slopes.values.resize(block.values.len(), 0.0);
    for (t, row) in slopes.values.chunks_exact_mut(block.width).enumerate() {
        for distance in distances.clone() {
            let (before, after) = (t.saturating_sub(distance), (t + distance).min(block.count() - 1));
            for ((slope, before), after) in row.iter_mut().zip(block.row(before)).zip(block.row(after)) {
                *slope += distance as f32 * (after - before);
            }
        }
        row.iter_mut().for_each(|slope| *slope /= divisor);
    }
    Ok(slopes)
}

/// Of the first `columns`.
fn remove_means(block: &mut Frames<f32>, columns: usize) {
    for j in 0..columns {
        let mean = block.rows().map(|row| f64::from(row[j])).sum::<f64>() / block.count() as f64;
        block.values.chunks_exact_mut(block.width).for_each(|row| row[j] -= mean as f32);
    }
}

/// Of all columns. The sums are rounded as TNet's are, which shows in a long recording.
fn remove_means_in_single_precision(block: &mut Frames<f32>) {
    let (count, mut means) = (block.count() as f32, vec![0.0; block.width]);
    block.rows().for_each(|row| means.iter_mut().zip(row).for_each(|(sum, x)| *sum += x));
    means.iter_mut().for_each(|sum| *sum /= count);
    for row in block.values.chunks_exact_mut(block.width) {
        row.iter_mut().zip(&means).for_each(|(x, mean)| *x -= mean);
    }
}
