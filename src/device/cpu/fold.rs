//! The Reduce kernel. Partial sums are gathered in f64, so long rows and columns keep their precision.

use std::ops::Range;

use super::lanes::{Lanes, MAX_LANES, Vectorised, dispatch};
use super::tile::{Ahead, Interpreter, Operand};
use super::view::{Shared, View};
use super::{map, pool};
use crate::device::{Axis, Element, Fold, FoldOp, Shape};
use crate::with_element;

/// How many rows are summed in the matrix's own precision before their sum joins the total.
const ROWS_A_PARTIAL_SUM: usize = 256;
/// Memory is read fastest in long stretches, so the sums of narrower matrices are shared out in bands of whole rows.
const WIDE: usize = 2048;
const MOST_BANDS: usize = 16;
/// The fewest elements in a band.
const BAND: usize = 1 << 15;

pub fn run(job: &Fold) {
    let (crew, shared) = (pool::useful_threads(map::work(&job.expr, job.shape), map::GRAIN), Shared::new(job));
    match job.axis() {
        // SAFETY: the tasks have different rows.
        Axis::Across => pool::run_ranges(crew, job.shape.0, &|own| unsafe { rows(shared.get(), own, Ahead::NextTile) }),
        Axis::Down => sum_columns(job, crew),
    }
}

/// Reduces some rows of a job whose axis is `Axis::Across`.
///
/// # Safety
/// The rows must lie inside the job, and no other thread may touch them in the outputs.
pub unsafe fn rows(job: &Fold, rows: Range<usize>, ahead: Ahead) {
    dispatch(job.outputs[0].dtype(), Across { job, rows, ahead });
}

/// The bands depend on the shape alone, so any number of threads gives the same sums.
fn sum_columns(job: &Fold, crew: usize) {
    let (Shape(nrow, ncol), dtype, shared) = (job.shape, job.outputs[0].dtype(), Shared::new(job));
    let bands = if ncol < WIDE { 1 << (nrow * ncol / BAND).clamp(1, MOST_BANDS).ilog2() } else { 1 };
    let vectors = ncol.div_ceil(MAX_LANES);
    let strips = crew.div_ceil(bands).min(vectors);
    // For each band, a row for each output.
    let (nsum, mut totals) = (job.outputs.len(), vec![0.0; bands * job.outputs.len() * ncol]);
    let all = View { first: totals.as_mut_ptr(), nrow: bands * nsum, ncol, row_stride: ncol, col_stride: 1 };
    pool::run(crew, bands * strips, &|k| {
        let (band, strip) = (k / strips, pool::share(vectors, strips, k % strips));
        let (rows, columns) =
            (pool::share(nrow, bands, band), strip.start * MAX_LANES..ncol.min(strip.end * MAX_LANES));
        let totals = all.part(band * nsum, columns.start, nsum, columns.len());
        dispatch(dtype, Down { job: shared.get(), rows, columns, totals });
    });
    let (sums, others) = totals.split_at_mut(nsum * ncol);
    others.chunks(sums.len()).for_each(|band| sums.iter_mut().zip(band).for_each(|(sum, x)| *sum += x));
    with_element!(dtype, T => for (output, sums) in job.outputs.iter().zip(sums.chunks(ncol)) {
        // SAFETY: the output is a row of `ncol` elements, and the tasks have ended.
        unsafe { finish(job.op, View::<T>::of(output).transposed(), sums.iter().copied()) };
    })
}

/// # Safety
/// `column` must have a row for each total, and be this thread's own.
#[inline(always)]
unsafe fn finish<T: Element>(op: FoldOp, column: View<T>, totals: impl Iterator<Item = f64>) {
    let beta = if let FoldOp::Sum { beta, .. } = op { beta } else { 0.0 };
    for (i, total) in totals.enumerate() {
        let out = column.at(i, 0);
        // SAFETY: the caller's promise.
        unsafe { *out = T::from_f64(if beta == 0.0 { total } else { total + beta * (*out).to_f64() }) };
    }
}

struct Across<'a> {
    job: &'a Fold,
    rows: Range<usize>,
    ahead: Ahead<'a>,
}

impl Vectorised for Across<'_> {
    #[inline(always)]
    fn run<L: Lanes>(self) {
        let (Self { job, rows, ahead }, columns) = (&self, 0..self.job.shape.1);
        let interpreter = Interpreter::<L>::new(&job.expr, &job.inputs, &columns, *ahead);
        let outputs = job.outputs.len();
        // For each row of a tile, one number for each output.
        let mut totals = vec![0.0; interpreter.nrow.min(rows.len()) * outputs];
        for row in rows.clone().step_by(interpreter.nrow) {
            let nrow = interpreter.nrow.min(rows.end - row);
            totals.fill(0.0);
            if job.op == FoldOp::Max {
                totals.iter_mut().step_by(2).for_each(|best| *best = f64::NEG_INFINITY);
            }
            for column in columns.clone().step_by(interpreter.ncol) {
                let tile = interpreter.tile(row, column, rows, &columns);
                // SAFETY: the tile lies inside the inputs, and each result holds the tile.
                unsafe {
                    interpreter.evaluate(tile);
                    let is_short = vectorised::<L>(columns.end) == 0;
                    let done = if is_short { nrow - nrow % L::WIDTH } else { 0 };
                    for i in (0..done).step_by(L::WIDTH) {
                        fold_short_rows(job, &interpreter, i, &mut totals[i * outputs..]);
                    }
                    for i in done..nrow {
                        let totals = &mut totals[i * outputs..][..outputs];
                        if job.op == FoldOp::Max {
                            raise_maximum::<L>(interpreter.result(0), i, column..column + tile.ncol, totals);
                            continue;
                        }
                        for (k, total) in totals.iter_mut().enumerate() {
                            *total += row_sum::<L>(interpreter.result(k), i, tile.ncol);
                        }
                    }
                }
            }
            for (k, output) in job.outputs.iter().enumerate() {
                let column = View::<L::Real>::of(output).part(row, 0, nrow, 1);
                // SAFETY: the tasks have different rows.
                unsafe { finish(job.op, column, totals.chunks_exact(outputs).take(nrow).map(|totals| totals[k])) };
            }
        }
    }
}

/// Folds `L::WIDTH` short rows of the evaluated tile from row `i` on, one in each lane. Each row's elements are taken
/// in order, as they are in a row that is folded alone.
#[inline(always)]
unsafe fn fold_short_rows<L: Lanes>(job: &Fold, interpreter: &Interpreter<L>, i: usize, totals: &mut [f64]) {
    let (outputs, zero) = (job.outputs.len(), L::constant(0.0));
    for k in 0..job.expr.results.len() {
        let values = interpreter.result(k);
        let (mut sum, mut top, mut place, mut number) = (zero, L::constant(f64::NEG_INFINITY), zero, zero);
        for j in 0..job.shape.1 {
            let mut column = zero.to_array();
            for (lane, x) in column.iter_mut().enumerate().take(L::WIDTH) {
                // SAFETY: the result holds these rows.
                *x = unsafe { *values.at(i + lane, j) };
            }
            let x = L::from_array(column);
            (sum, place, top) = (sum.add(x), top.if_less(x, number, place), x.max(top));
            number = number.add(L::constant(1.0));
        }
        let folded = if job.op == FoldOp::Max { &[top, place][..] } else { &[sum] };
        for (n, lanes) in folded.iter().enumerate() {
            for (lane, x) in lanes.to_array().into_iter().enumerate().take(L::WIDTH) {
                totals[lane * outputs + k + n] = x.to_f64();
            }
        }
    }
}

/// Folds the whole vectors of row `i` into one, in four chains that hide the latency of `$op`. The row must not be one
/// repeated value.
macro_rules! fold_vectors {
    ($values:expr, $i:expr, $ncol:expr, $start:expr, $op:ident) => {{
        let (row, mut chains, mut j) = ($values.at($i, 0), [$start; 4], 0);
        while j + 4 * L::WIDTH <= $ncol {
            for chain in &mut chains {
                *chain = L::load(row.add(j)).$op(*chain);
                j += L::WIDTH;
            }
        }
        while j + L::WIDTH <= $ncol {
            chains[0] = L::load(row.add(j)).$op(chains[0]);
            j += L::WIDTH;
        }
        chains[0].$op(chains[1]).$op(chains[2].$op(chains[3]))
    }};
}

/// How much of a row goes through vectors. In a short one, folding their lanes would cost more than it saves.
#[inline(always)]
fn vectorised<L: Lanes>(ncol: usize) -> usize {
    if ncol < 2 * L::WIDTH { 0 } else { ncol - ncol % L::WIDTH }
}

#[inline(always)]
unsafe fn row_sum<L: Lanes>(values: Operand<L::Real>, i: usize, ncol: usize) -> f64 {
    let (whole, mut sum) = (vectorised::<L>(ncol), L::Real::from_f64(0.0));
    // SAFETY: the row has `ncol` elements.
    unsafe {
        if whole > 0 && values.column_mask == 0 {
            return (*values.at(i, 0)).to_f64() * ncol as f64;
        }
        if whole > 0 {
            let mut lanes = fold_vectors!(values, i, whole, L::constant(0.0), add).to_array();
            let mut width = L::WIDTH / 2;
            while width > 0 {
                (0..width).for_each(|k| lanes[k] += lanes[k + width]);
                width /= 2;
            }
            sum = lanes[0];
        }
        (whole..ncol).fold(sum, |sum, j| sum + *values.at(i, j)).to_f64()
    }
}

/// `best` is the maximum so far and its column.
#[inline(always)]
unsafe fn raise_maximum<L: Lanes>(values: Operand<L::Real>, i: usize, columns: Range<usize>, best: &mut [f64]) {
    let whole = vectorised::<L>(columns.len()) & values.column_mask;
    let known = L::Real::from_f64(best[0]);
    let (mut top, mut place) = (known, 0);
    // SAFETY: the row has an element for each of `columns`.
    unsafe {
        if whole > 0 {
            let lanes = fold_vectors!(values, i, whole, L::splat(known), max);
            let (zero, one) = (L::constant(0.0), L::constant(1.0));
            // Most tiles of a long row have nothing larger.
            if L::splat(known).if_less(lanes, one, zero).any_equal(one) {
                top = lanes.to_array()[..L::WIDTH].iter().fold(known, |top, &x| if x > top { x } else { top });
            }
        }
        if top > known {
            while place + L::WIDTH < whole && !L::load(values.at(i, place)).any_equal(L::splat(top)) {
                place += L::WIDTH;
            }
            place = (place..whole).find(|&j| *values.at(i, j) == top).unwrap_or(place);
        }
        for j in whole..columns.len() {
            let x = *values.at(i, j);
            (top, place) = std::hint::select_unpredictable(x > top, (x, j), (top, place));
        }
    }
    if top > known {
        best.copy_from_slice(&[top.to_f64(), (columns.start + place) as f64]);
    }
}

struct Down<'a> {
    job: &'a Fold,
    rows: Range<usize>,
    columns: Range<usize>,
    /// This task's own, with a row for each output and an element for each of its columns.
    totals: View<f64>,
}

impl Vectorised for Down<'_> {
    #[inline(always)]
    fn run<L: Lanes>(self) {
        let Self { job, rows: band, columns, totals } = &self;
        let interpreter = Interpreter::<L>::new(&job.expr, &job.inputs, columns, Ahead::NextTile);
        // One row for each result, padded to whole vectors.
        let width = columns.len().next_multiple_of(L::WIDTH);
        let mut partial = vec![L::Real::from_f64(0.0); width * job.outputs.len()];
        for first in band.clone().step_by(ROWS_A_PARTIAL_SUM) {
            let rows = first..band.end.min(first + ROWS_A_PARTIAL_SUM);
            for row in rows.clone().step_by(interpreter.nrow) {
                for column in columns.clone().step_by(interpreter.ncol) {
                    let tile = interpreter.tile(row, column, &rows, columns);
                    // SAFETY: the tile lies inside the inputs, each result holds the tile, and tiles start at
                    // whole vectors of `partial`.
                    unsafe {
                        interpreter.evaluate(tile);
                        for k in 0..job.outputs.len() {
                            let sums = partial.as_mut_ptr().add(k * width + column - columns.start);
                            add_rows::<L>(interpreter.result(k), tile.nrow, tile.ncol, sums);
                        }
                    }
                }
            }
            for (k, partial) in partial.chunks_mut(width).enumerate() {
                // SAFETY: no other task has these totals.
                let totals = unsafe { std::slice::from_raw_parts_mut(totals.at(k, 0), totals.ncol) };
                for (total, sum) in totals.iter_mut().zip(partial) {
                    *total += std::mem::replace(sum, L::Real::from_f64(0.0)).to_f64();
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn add_rows<L: Lanes>(values: Operand<L::Real>, nrow: usize, ncol: usize, sums: *mut L::Real) {
    let (whole, rest) = (ncol - ncol % L::WIDTH, ncol % L::WIDTH);
    // SAFETY: `values` has that many rows and columns, and `sums` is padded to whole vectors.
    unsafe {
        for j in (0..whole).step_by(L::WIDTH) {
            let mut sum = L::load(sums.add(j));
            for i in 0..nrow {
                sum = sum.add(L::load(values.at(i, j)));
            }
            sum.store(sums.add(j));
        }
        if rest > 0 {
            let mut sum = L::load(sums.add(whole));
            for i in 0..nrow {
                sum = sum.add(L::load_first(values.at(i, whole), rest));
            }
            sum.store(sums.add(whole));
        }
    }
}
