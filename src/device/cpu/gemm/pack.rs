//! Copies operands into the order in which the innermost product reads them.

use super::UNROLLED;
use super::micro::{ROWS, panel_width};
use crate::device::cpu::lanes::Lanes;
use crate::device::cpu::memory::{LINE, prefetch};
use crate::device::cpu::view::View;
use crate::device::cpu::x86::{transpose_8x8, transpose_16x8};

/// Writes `b` as panels one after another, each `b.nrow` x the panel width. The last is padded to whole
/// vectors, with numbers that reach no result.
///
/// # Safety
/// `to` must have room for the panels.
#[inline(always)]
pub unsafe fn columns<L: Lanes<Real = f32>>(b: View<f32>, to: *mut f32) {
    // SAFETY: the caller's promise.
    unsafe { some_terms::<L>(b, b.nrow, to) }
}

/// As [`columns`], where `b` is only some rows of panels that have `all_terms`. `to` is its place in the first panel.
///
/// # Safety
/// `to` must have room for those rows of the panels.
#[inline(always)]
pub unsafe fn some_terms<L: Lanes<Real = f32>>(b: View<f32>, all_terms: usize, to: *mut f32) {
    let (width, terms) = (panel_width::<L>(), b.nrow);
    let place = |k: usize, j: usize| to.wrapping_add((j / width * all_terms + k) * width + j % width);
    // The corner that whole squares of a transposed `b` cover.
    let (mut done_terms, mut done_columns) = (0, 0);
    // SAFETY: every position is inside `b`, and the caller vouches for `to`.
    unsafe {
        if b.col_stride == 1 {
            return along_rows::<L>(b, all_terms * width, to);
        }
        if b.row_stride == 1 && L::WIDTH > 8 {
            (done_terms, done_columns) = (terms - terms % 8, b.ncol.next_multiple_of(L::WIDTH));
            for j in (0..b.ncol).step_by(L::WIDTH) {
                let columns = std::array::from_fn(|i| b.at(0, (j + i).min(b.ncol - 1)).cast_const());
                for k in (0..done_terms).step_by(8) {
                    transpose_16x8(&columns, k, place(0, j).add(k * width), width);
                }
            }
        } else if b.row_stride == 1 {
            (done_terms, done_columns) = (terms - terms % 8, b.ncol - b.ncol % 8);
            for j in (0..done_columns).step_by(8) {
                for k in (0..done_terms).step_by(8) {
                    for i in 0..4 {
                        prefetch(b.at(k, j + 8 + i + k % 16 / 2));
                    }
                    transpose_8x8(b.at(k, j), b.col_stride, place(k, j), width);
                }
            }
        }
        for j in 0..b.ncol.next_multiple_of(L::WIDTH) {
            for k in if j < done_columns { done_terms } else { 0 }..terms {
                *place(k, j) = if j < b.ncol { *b.at(k, j) } else { 0.0 };
            }
        }
    }
}

/// For a `b` whose rows run along memory. The panels are `panel_size` apart.
#[inline(always)]
unsafe fn along_rows<L: Lanes<Real = f32>>(b: View<f32>, panel_size: usize, to: *mut f32) {
    let (width, ahead) = (panel_width::<L>(), 8 * b.row_stride);
    let (rest, ragged) = (b.ncol % width, b.ncol % L::WIDTH);
    for k in 0..b.nrow {
        let (mut from, mut to) = (b.at(k, 0), to.wrapping_add(k * width));
        // SAFETY: the promise made to `some_terms`.
        unsafe {
            for _ in 0..b.ncol / width {
                unrolled!(line < panel_width::<L>() / LINE => prefetch(from.wrapping_add(ahead + line * LINE)));
                unrolled!(v < panel_width::<L>() / L::WIDTH => L::load(from.add(v * L::WIDTH)).store(to.add(v * L::WIDTH)));
                (from, to) = (from.add(width), to.wrapping_add(panel_size));
            }
            unrolled!(v < panel_width::<L>() / L::WIDTH - 1 => if v < rest / L::WIDTH {
                prefetch(from.wrapping_add(ahead + v * L::WIDTH));
                L::load(from.add(v * L::WIDTH)).store(to.add(v * L::WIDTH));
            });
            if ragged > 0 {
                L::load_first(from.add(rest - ragged), ragged).store(to.add(rest - ragged));
            }
        }
    }
}

/// Adds the sums of a packed panel's first columns to `totals`.
///
/// # Safety
/// `panel` must have `terms` rows, and `totals` be no wider than what was packed.
#[inline(always)]
pub unsafe fn add_columns<L: Lanes<Real = f32>>(panel: *const f32, terms: usize, totals: &mut [f64]) {
    let last = (totals.len() - 1) / L::WIDTH;
    let mut sums = [L::splat(0.0); UNROLLED];
    for k in 0..terms {
        // SAFETY: the caller's promise, as the panel is padded to whole vectors.
        unrolled!(v < panel_width::<L>() / L::WIDTH => unsafe {
            sums[v] = sums[v].add(L::load(panel.add(k * panel_width::<L>() + v.min(last) * L::WIDTH)))
        });
    }
    for (totals, sums) in totals.chunks_mut(L::WIDTH).zip(sums) {
        totals.iter_mut().zip(sums.to_array()).for_each(|(total, sum)| *total += f64::from(sum));
    }
}

/// The elements that [`strip`] takes for `terms` terms.
pub fn strip_size(terms: usize) -> usize {
    // The spare elements take the overrun of the last store.
    (terms * ROWS + 8).next_multiple_of(16)
}

/// Writes up to six rows of `a` term by term, `ROWS` elements for each.
///
/// # Safety
/// `to` must have room for [`strip_size`], and `readable` rows from `a`'s first on must lie inside its matrix.
#[inline(always)]
pub unsafe fn strip(a: View<f32>, readable: usize, terms: std::ops::Range<usize>, to: *mut f32) {
    // SAFETY: the caller's promise. A wide copy overruns into the next term, which is written afterwards.
    unsafe {
        for k in terms {
            if a.row_stride == 1 && readable >= 8 {
                a.at(0, k).copy_to_nonoverlapping(to.add(k * ROWS), 8);
            } else {
                (0..a.nrow).for_each(|i| *to.add(k * ROWS + i) = *a.at(i, k));
            }
        }
    }
}
