//! The f32 products of a recurrent step that one thread runs by itself, on weights that are packed already.
//!
//! Nothing is planned or shared out, so a small step costs little more than its multiplications. While they run, the
//! memory that the rest of the step reads and writes is fetched.

use std::ops::Range;

use super::Kept;
use super::micro::{self, ROWS, Tile, Upcoming, panel_width};
use crate::device::Product;
use crate::device::cpu::lanes::Lanes;
use crate::device::cpu::memory::{Scratch, scratch};
use crate::device::cpu::view::View;
use crate::device::cpu::x86::{Avx2, Avx512};
use crate::device::cpu::{VectorLevel, map, vector_level};

/// Weights with fewer elements than this stay in the second-level cache from one step to the next.
const CACHED: usize = 16 << 10;

/// One launch of a step.
pub struct Step<'a> {
    pub jobs: &'a [Product],
    /// For each job, where its `b` lies packed.
    pub kept: &'a [Option<Kept>],
    /// The other rows are holes. Their products are left as they were, and only their finishers run.
    pub real_rows: Option<Range<usize>>,
    /// The addresses that are needed next.
    pub ahead: &'a [Range<usize>],
    /// Whether the panels are taken from the last to the first. Weights that overfill a cache push each other out just
    /// before their next use, unless each step starts with those that the step before ended with.
    pub is_reversed: bool,
}

/// # Safety
/// The weights must lie packed as f32 panels, and no other thread may touch their destinations.
pub unsafe fn run(step: &Step) {
    // SAFETY: the caller's promise, and the level is never above the detected one.
    unsafe { if vector_level() == VectorLevel::Avx512 { with_avx512(step) } else { with_avx2(step) } }
}

#[target_feature(enable = "avx2,fma")]
unsafe fn with_avx2(step: &Step) {
    // SAFETY: the promise made to `run`.
    unsafe { multiply::<Avx2>(step) }
}

#[target_feature(enable = "avx2,fma,avx512f")]
unsafe fn with_avx512(step: &Step) {
    // SAFETY: the promise made to `run`.
    unsafe { multiply::<Avx512>(step) }
}

/// Each panel is fetched once, and meets all strips of rows in turn.
#[inline(always)]
unsafe fn multiply<L: Lanes<Real = f32>>(step: &Step) {
    let panel = panel_width::<L>();
    let rows_of = |job: &Product| step.real_rows.clone().unwrap_or(0..job.out.nrow());
    let tiles = |job: &Product| rows_of(job).len().div_ceil(ROWS) * job.out.ncol().div_ceil(panel);
    let mut ahead = Ahead::new::<L>(step.ahead, || step.jobs.iter().map(tiles).sum());
    let weights: *const f32 = scratch(Scratch::KeptWeights, 0);
    let in_turn = |count: usize| (0..count).map(move |k| if step.is_reversed { count - 1 - k } else { k });
    for k in in_turn(step.jobs.len()) {
        let (job, kept) = (&step.jobs[k], step.kept[k]);
        let panels = weights.wrapping_add(kept.expect("the weights of a strand are kept").offset);
        let (out, a, rows) = (View::<f32>::of(&job.out), View::<f32>::of(&job.a), rows_of(job));
        let (terms, strips) = (a.ncol, rows.len().div_ceil(ROWS));
        let quarter = if job.b.len() < CACHED { 0 } else { terms * panel / 4 };
        for column in in_turn(out.ncol.div_ceil(panel)).map(|n| n * panel) {
            let b = panels.wrapping_add(column * terms);
            let next = if step.is_reversed { b.wrapping_sub(terms * panel) } else { b.wrapping_add(terms * panel) };
            for strip in 0..strips {
                let own = micro::strip_rows(rows.len(), strips, strip);
                let row = rows.start + own.start;
                let tile = Tile {
                    nrow: own.len(),
                    ncol: panel.min(out.ncol - column),
                    terms,
                    a: a.at(row, 0),
                    a_row_stride: a.row_stride,
                    a_term_stride: a.col_stride,
                    b,
                    c: out.at(row, column),
                    c_row_stride: out.row_stride,
                    alpha: job.alpha as f32,
                    beta: job.beta as f32,
                };
                let next_panel = Upcoming::run::<L>(next.wrapping_add(strip.min(3) * quarter), quarter);
                // SAFETY: the tile lies inside the operands.
                unsafe { micro::multiply::<L>(&tile, &[ahead.take::<L>(), next_panel]) };
            }
        }
        if let Some(after) = &job.after {
            // SAFETY: the promise made to `run`.
            unsafe { map::whole(after) };
        }
    }
}

/// Hands out stretches of memory for fetching, a piece for each tile.
struct Ahead<'a> {
    later: std::slice::Iter<'a, Range<usize>>,
    present: Range<usize>,
    /// In bytes.
    piece: usize,
}

impl<'a> Ahead<'a> {
    #[inline(always)]
    fn new<L: Lanes>(stretches: &'a [Range<usize>], tiles: impl FnOnce() -> usize) -> Self {
        let mut piece = 0;
        if !stretches.is_empty() {
            // The end of each stretch takes a tile of its own.
            let tiles = tiles().saturating_sub(stretches.len()).max(1);
            let bytes: usize = stretches.iter().map(Range::len).sum();
            piece = bytes.div_ceil(tiles).next_multiple_of(panel_width::<L>() * size_of::<f32>());
        }
        Self { later: stretches.iter(), present: 0..0, piece }
    }

    #[inline(always)]
    fn take<L: Lanes>(&mut self) -> Upcoming {
        if self.present.is_empty() {
            let Some(next) = self.later.next() else { return Upcoming::NOTHING };
            self.present = next.clone();
        }
        let (first, bytes) = (self.present.start, self.piece.min(self.present.len()));
        self.present.start += bytes;
        Upcoming::run::<L>(first as *const f32, bytes / size_of::<f32>())
    }
}
