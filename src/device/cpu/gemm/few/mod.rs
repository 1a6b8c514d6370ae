//! f32 products of few rows, as in a step of decoding. They use each element of `b` so seldom that packing it would
//! cost as much as multiplying. So they read it where it lies, or from the panels that a stream holds.
//!
//! A task owns some columns of one result. The order of each sum depends only on the product's shape.

mod dots;
mod tile;

use std::ops::Range;

use super::kept::WIDEST_PANEL;
use super::micro::{self, ROWS, Tile, panel_width};
use super::{GRAIN, Kept, is_tuned, pack};
use crate::device::cpu::lanes::Lanes;
use crate::device::cpu::memory::{LINE, Scratch, scratch};
use crate::device::cpu::view::{Shared, View};
use crate::device::cpu::x86::{Avx2, Avx512};
use crate::device::cpu::{VectorLevel, map, pool, vector_level};
use crate::device::{Func, HeldWeight, Mapping, Matrix, Product, Source, Step};
use tile::{Extras, Reading};

/// The most rows for which `b` is read in place.
const MOST_ROWS: usize = 32;
/// Fetching an element of `b` takes about as long as multiplying it with this many rows.
const ROWS_A_FETCH: usize = 4;
/// A `Mapping` waits until this many elements of the product are finished, as each call has its cost.
const AFTER_BATCH: usize = 4096;
/// Rows that are a multiple of this many elements apart compete for a few sets of the first-level cache.
const CLASHING_STRIDE: usize = 256;

/// Whether a launch is one for [`run`]. The weights of a loop are used often enough to be packed for it.
pub fn takes(jobs: &[Product], kept: &[Option<Kept>]) -> bool {
    let suits = |job: &Product| {
        let (a, b) = (View::<f32>::of(&job.a), View::<f32>::of(&job.b));
        let in_place = b.col_stride == 1 && a.nrow <= MOST_ROWS || b.row_stride == 1 && a.nrow <= dots::MOST_ROWS;
        HeldWeight::panels_of(job).is_some() || a.col_stride == 1 && in_place
    };
    kept.iter().all(Option::is_none) && jobs.iter().all(|job| is_tuned(job) && suits(job))
}

pub fn run(jobs: &[Product]) {
    let cost = |job: &Product| job.b.len().saturating_mul(job.out.nrow().max(ROWS_A_FETCH));
    let work = jobs.iter().map(cost).fold(0, usize::saturating_add);
    let (crew, mut tasks) = (pool::useful_threads(work, GRAIN), Vec::with_capacity(jobs.len()));
    for job in jobs {
        let parts = (crew as f64 * cost(job) as f64 / work as f64).ceil() as usize;
        tasks.extend(column_parts(job.out.ncol(), parts).map(|columns| (Shared::new(job), columns)));
    }
    let task = if vector_level() == VectorLevel::Avx512 { task_avx512 } else { task_avx2 };
    // SAFETY: tuned products exist only with those instructions, and the tasks have different parts of the results.
    pool::run(crew, tasks.len(), &|k| unsafe { task(tasks[k].0.get(), tasks[k].1.clone()) });
}

/// Writes all of `weight` as panels, of which the last is only as wide as its vectors. `panels` has room for them at the
/// widest width.
pub fn pack_whole(weight: &Matrix, panels: &Matrix) {
    let (b, to) = (View::<f32>::of(weight), View::<f32>::of(panels));
    let crew = pool::useful_threads(weight.len() * ROWS_A_FETCH, GRAIN);
    let parts: Vec<_> = column_parts(b.ncol, crew).collect();
    let pack = if vector_level() == VectorLevel::Avx512 { pack_avx512 } else { pack_avx2 };
    // SAFETY: only tuned products hold weights, and the tasks write different panels.
    pool::run(crew, parts.len(), &|k| unsafe {
        pack(b.part(0, parts[k].start, b.nrow, parts[k].len()), to.at(parts[k].start, 0))
    });
}

/// Cuts `0..ncol` at whole panels into up to that many parts, none of which is empty.
fn column_parts(ncol: usize, parts: usize) -> impl Iterator<Item = Range<usize>> {
    let panels = ncol.div_ceil(WIDEST_PANEL);
    let parts = parts.clamp(1, panels);
    let shares = (0..parts).map(move |k| pool::share(panels, parts, k));
    shares.map(move |share| share.start * WIDEST_PANEL..ncol.min(share.end * WIDEST_PANEL))
}

/// Compiles [`task`] and the packing for one set of instructions.
macro_rules! compiled_for {
    ($lanes:ty, $features:literal, $task:ident, $pack:ident) => {
        #[target_feature(enable = $features)]
        unsafe fn $task(job: &Product, columns: Range<usize>) {
            // SAFETY: the caller's promise.
            unsafe { task::<$lanes>(job, columns) }
        }

        #[target_feature(enable = $features)]
        unsafe fn $pack(b: View<f32>, to: *mut f32) {
            // SAFETY: the caller's promise.
            unsafe { pack_tightly::<$lanes>(b, to) }
        }
    };
}
compiled_for!(Avx2, "avx2,fma", task_avx2, pack_avx2);
compiled_for!(Avx512, "avx2,fma,avx512f", task_avx512, pack_avx512);

/// As `pack::columns`, but without the padding of the last panel, which would be fetched with the rest.
#[inline(always)]
unsafe fn pack_tightly<L: Lanes<Real = f32>>(b: View<f32>, to: *mut f32) {
    let (panel, rest) = (panel_width::<L>(), b.ncol % panel_width::<L>());
    let (last, width) = (to.wrapping_add((b.ncol - rest) * b.nrow), rest.next_multiple_of(L::WIDTH));
    // SAFETY: `to` has room for whole panels, and each row of the last moves towards its start.
    unsafe {
        pack::columns::<L>(b, to);
        (0..b.nrow).for_each(|term| last.add(term * panel).copy_to(last.add(term * width), width));
    }
}

/// The matrix that a product's finisher adds to it in place, such as a bias, if that is all that it does.
fn addend(job: &Product) -> Option<View<f32>> {
    let Mapping { expr, inputs, outputs } = job.after.as_ref()?;
    let [Source::Matrix(x), Source::Matrix(y)] = &inputs[..] else { return None };
    let is_sum =
        matches!(expr.steps[..], [Step::Input(_), Step::Input(_), Step::Apply(Func::Add, [a, b, _])] if a != b);
    let other = if x.same_view(&job.out) { y } else { Some(x).filter(|_| y.same_view(&job.out))? };
    let is_apart = other.strides()[1] == 1 && !other.overlaps(&job.out);
    (is_sum && is_apart && job.beta == 0.0 && outputs[0].same_view(&job.out)).then(|| View::of(other))
}

/// # Safety
/// The CPU must have the instructions of `L`, and no other thread may touch those columns of the results.
#[inline(always)]
unsafe fn task<L: Lanes<Real = f32>>(job: &Product, columns: Range<usize>) {
    let (b, nrow) = (View::<f32>::of(&job.b), job.out.nrow());
    let panels = HeldWeight::panels_of(job).map(View::<f32>::of);
    let (all_terms, is_transposed) = (b.nrow, panels.is_none() && b.col_stride != 1);
    // In place, each term is a stream of its own through memory. The fewer the rows, the fewer streams can be fed.
    let block_terms = match nrow {
        _ if panels.is_some() || is_transposed => all_terms,
        1 => 16,
        2..=ROWS => 64,
        _ => all_terms.div_ceil(all_terms.div_ceil(256)),
    };
    // The tiles add such a matrix themselves, which saves a pass over them.
    let addend = panels.and_then(|_| addend(job));
    let (whole, batch) = (whole_tile(job), (AFTER_BATCH / nrow).next_multiple_of(WIDEST_PANEL));
    for first in (0..all_terms).step_by(block_terms) {
        let terms = block_terms.min(all_terms - first);
        let beta = if first == 0 { whole.beta } else { 1.0 };
        let block = Tile { terms, a: whole.a.wrapping_add(first * whole.a_term_stride), beta, ..whole };
        for start in columns.clone().step_by(batch) {
            let mut some = start..columns.end.min(start + batch);
            let tile = Tile { ncol: some.len(), c: block.c.wrapping_add(start), ..block };
            // SAFETY: the tile lies inside the operands and in this task's columns.
            unsafe {
                if let Some(panels) = panels {
                    let addend = addend.map(|addend| addend.part(0, start, nrow, some.len()));
                    let added = from_panels::<L>(Tile { b: panels.at(start, 0), ..tile }, addend);
                    some.start += addend.map_or(0, |_| added);
                } else if is_transposed {
                    dots::multiply::<L>(&Tile { b: b.at(0, start), ..tile }, b.col_stride);
                } else {
                    let next = if some.end < columns.end { (first, some.end) } else { (first + terms, columns.start) };
                    in_place::<L>(tile, b.part(first, start, terms, some.len()), b.at(next.0, next.1));
                }
                if let Some(after) = job.after.as_ref().filter(|_| first + terms == all_terms && !some.is_empty()) {
                    map::region(after, 0..nrow, some);
                }
            }
        }
    }
}

/// The whole product as one tile, without its `b`.
#[inline(always)]
fn whole_tile(job: &Product) -> Tile {
    let (out, a) = (View::<f32>::of(&job.out), View::<f32>::of(&job.a));
    Tile {
        nrow: out.nrow,
        ncol: out.ncol,
        terms: a.ncol,
        a: a.first,
        a_row_stride: a.row_stride,
        a_term_stride: a.col_stride,
        b: std::ptr::null(),
        c: out.first,
        c_row_stride: out.row_stride,
        alpha: job.alpha as f32,
        beta: job.beta as f32,
    }
}

/// Cuts a tile evenly into strips of at most that many rows.
#[inline(always)]
fn strips(tile: Tile, most_rows: usize) -> impl Iterator<Item = Tile> {
    let count = tile.nrow.div_ceil(most_rows);
    (0..count).map(move |k| {
        let Range { start: row, end } = micro::strip_rows(tile.nrow, count, k);
        let (a, c) = (tile.a.wrapping_add(row * tile.a_row_stride), tile.c.wrapping_add(row * tile.c_row_stride));
        Tile { nrow: end - row, a, c, ..tile }
    })
}

/// The `b` of `all` is as [`pack_tightly`] leaves it. Returns how many columns were in whole tiles, as only those have
/// got the `addend`.
#[inline(always)]
unsafe fn from_panels<L: Lanes<Real = f32>>(all: Tile, addend: Option<View<f32>>) -> usize {
    let (panel, wide) = (panel_width::<L>(), tile::width::<L>(all.nrow));
    let (size, whole) = (all.terms * panel, all.ncol - all.ncol % wide);
    let reading = Reading { term_stride: panel, panel_stride: size, ahead: 8 * panel as isize };
    let from = |column: usize| Tile { b: all.b.wrapping_add(column * all.terms), c: all.c.wrapping_add(column), ..all };
    // SAFETY: the promise made to `task`.
    unsafe {
        for column in (0..whole).step_by(wide) {
            let mut row = 0;
            for (k, strip) in strips(from(column), ROWS).enumerate() {
                // Each strip fetches its share of the next panel, as far as it has the time.
                let upcoming = strip.b.wrapping_add(size + k.min(3) * size / 4);
                let addend = addend.map(|addend| addend.part(row, column, strip.nrow, wide));
                let extras = Extras { upcoming, addend, ..Extras::NONE };
                match all.nrow <= ROWS {
                    true => tile::multiply::<L, false, false>(&strip, reading, extras),
                    false => tile::multiply::<L, false, true>(&strip, reading, extras),
                }
                row += strip.nrow;
            }
        }
        for column in (whole..all.ncol).step_by(panel) {
            for strip in strips(Tile { ncol: panel.min(all.ncol - column), ..from(column) }, ROWS) {
                micro::multiply_strided::<L>(&strip, strip.ncol.next_multiple_of(L::WIDTH), &[]);
            }
        }
    }
    whole
}

/// The rows of `b` run along memory. `next` is the corner of the part that is read after this one.
#[inline(always)]
unsafe fn in_place<L: Lanes<Real = f32>>(all: Tile, b: View<f32>, next: *const f32) {
    let (panel, wide, is_one_strip) = (panel_width::<L>(), tile::width::<L>(all.nrow), all.nrow <= ROWS);
    let (whole, copies) = (all.ncol - all.ncol % wide, !is_one_strip && b.row_stride.is_multiple_of(CLASHING_STRIDE));
    let spare: *mut f32 = scratch(Scratch::PackedBlock, all.terms * WIDEST_PANEL * size_of::<f32>());
    let direct = Reading { term_stride: b.row_stride, panel_stride: panel, ahead: 0 };
    // SAFETY: the promise made to `task`. The spare space holds the widest tile.
    unsafe {
        for column in (0..whole).step_by(wide) {
            let own = b.at(0, column).cast_const();
            let following = if column + wide < all.ncol { own.add(wide) } else { next };
            // A row may start within a cache line, which has then come with the tile before.
            let ahead = (following as isize - own as isize) / size_of::<f32>() as isize + LINE as isize - 1;
            for (k, strip) in strips(Tile { b: own, c: all.c.add(column), ..all }, ROWS).enumerate() {
                if copies && k == 0 {
                    // The later strips would not find these rows in the cache, so the first leaves them a copy.
                    tile::multiply::<L, true, false>(
                        &strip,
                        Reading { ahead, ..direct },
                        Extras { copy: spare, ..Extras::NONE },
                    );
                    continue;
                }
                let (b, reading) = match copies {
                    true => (spare.cast_const(), Reading { term_stride: panel, ..direct }),
                    false => (own, Reading { ahead: if is_one_strip || k == 1 { ahead } else { 0 }, ..direct }),
                };
                tile::multiply::<L, false, false>(&Tile { b, ..strip }, reading, Extras::NONE);
            }
        }
        if whole < all.ncol {
            // Whole vectors would reach past the end of `b`.
            pack_tightly::<L>(b.part(0, whole, all.terms, all.ncol - whole), spare);
            from_panels::<L>(Tile { ncol: all.ncol - whole, b: spare, c: all.c.add(whole), ..all }, None);
        }
    }
}
