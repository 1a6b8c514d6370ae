//! Cuts a narrow product into tasks, and each task into blocks and tiles.
//!
//! The threads first pack one operand whole: `b` if it is kept for a loop, and otherwise the smaller one. A task owns a
//! rectangle of the result. It packs its lines of the other operand, one block of terms at a time, so the larger one
//! passes through memory once. A line's integers do not depend on this cut, and so neither do the results.

use std::ops::Range;

use super::super::micro::{ROWS, panel_width};
use super::pairs::Pairs;
use super::round::{self, UNROUNDED};
use super::tile::{Ahead, FETCHES, Fetches, Tile};
use super::{BLOCK_LINES, BLOCK_TERMS};
use crate::device::cpu::gemm::ahead::other_input;
use crate::device::cpu::memory::{LINE, Scratch, scratch};
use crate::device::cpu::view::View;
use crate::device::cpu::{map, pool};
use crate::device::{Mapping, Product};

/// With several blocks of terms, a task has at most this many lines of the whole operand, so that its sums stay in
/// cache between the blocks.
const TASK_LINES: usize = 768;
/// A `Mapping` waits until this many elements of the product are finished, as each call has its cost.
const AFTER_BATCH: usize = 2048;
/// A multiple of every panel's width.
const FEW_LINES: usize = 64;
const PACKED_BLOCK: usize = BLOCK_LINES * round::words(BLOCK_TERMS);

/// The parts of a task that are compiled once for each set of instructions.
pub struct Routines {
    pub panel: usize,
    pub into_rows: Packer,
    pub into_panels: Packer,
    pub multiply: unsafe fn(&Tile, &Fetches),
    pub task: unsafe fn(&Job, usize),
}

type Packer = unsafe fn(View<f32>, usize, *mut f32, *mut f32);

pub struct Job<'a> {
    routines: &'static Routines,
    out: View<f32>,
    /// Both operands have a row for each line, so `b` is transposed.
    a: View<f32>,
    b: View<f32>,
    alpha: f32,
    beta: f32,
    after: Option<&'a Mapping>,
    block_terms: usize,
    words: usize,
    b_is_whole: bool,
    /// The operand that is packed whole, one block of terms after another.
    pub whole: *mut f32,
    /// Whether this job has to fill `whole`.
    pub packs: bool,
    row_parts: usize,
    column_parts: usize,
}

impl<'a> Job<'a> {
    pub fn new(product: &'a Product, is_kept: bool, threads: usize, routines: &'static Routines) -> Self {
        let (out, a, b) = (View::of(&product.out), View::of(&product.a), View::of(&product.b).transposed());
        let block_terms = a.ncol.div_ceil(a.ncol.div_ceil(BLOCK_TERMS)).next_multiple_of(LINE);
        let b_is_whole = is_kept || out.nrow > out.ncol;
        let (strips, panels) = (out.nrow.div_ceil(ROWS), out.ncol.div_ceil(routines.panel));
        let parts_of_whole = |lines: usize| if a.ncol > BLOCK_TERMS { lines.div_ceil(TASK_LINES) } else { 1 };
        let (mut row_parts, mut column_parts) = match b_is_whole {
            true => (out.nrow.div_ceil(BLOCK_LINES), parts_of_whole(out.ncol)),
            false => (parts_of_whole(out.nrow), out.ncol.div_ceil(BLOCK_LINES)),
        };
        // Sharing out the lines that the tasks pack saves packing them twice, but a task needs enough of them.
        if panels < threads || b_is_whole && out.nrow > FEW_LINES.max(4 * ROWS * threads) {
            row_parts = row_parts.next_multiple_of(threads).min(strips);
        } else {
            column_parts = column_parts.next_multiple_of(threads).min(panels);
        }
        Self {
            routines,
            out,
            a,
            b,
            alpha: product.alpha as f32,
            beta: product.beta as f32,
            after: product.after.as_ref(),
            block_terms,
            words: round::words(block_terms.min(a.ncol)),
            b_is_whole,
            whole: std::ptr::null_mut(),
            packs: true,
            row_parts,
            column_parts,
        }
    }

    pub fn tasks(&self) -> usize {
        self.row_parts * self.column_parts
    }

    /// The operand that is packed whole, and whether that is into panels.
    pub fn whole_operand(&self) -> (View<f32>, bool) {
        (if self.b_is_whole { self.b } else { self.a }, self.b_is_whole)
    }

    /// In words.
    pub fn whole_size(&self) -> usize {
        self.whole_offset(self.a.ncol.div_ceil(self.block_terms), 0)
    }

    /// Among panels, `line` must be the first of one.
    fn whole_offset(&self, block: usize, line: usize) -> usize {
        (block * self.whole_operand().0.nrow.next_multiple_of(self.routines.panel) + line) * self.words
    }

    /// That block of terms of some lines. Past the last block, it is empty.
    fn block(&self, operand: View<f32>, lines: &Range<usize>, block: usize) -> View<f32> {
        let first = operand.ncol.min(block * self.block_terms);
        let terms = self.block_terms.min(operand.ncol - first);
        operand.part(lines.start, first, if terms == 0 { 0 } else { lines.len() }, terms)
    }

    /// The rows and columns of task `k`.
    fn rectangle(&self, k: usize) -> (Range<usize>, Range<usize>) {
        let cut = |count: usize, size: usize, parts: usize, k: usize| {
            let share = pool::share(count.div_ceil(size), parts, k);
            share.start * size..count.min(share.end * size)
        };
        let rows = cut(self.out.nrow, ROWS, self.row_parts, k / self.column_parts);
        (rows, cut(self.out.ncol, self.routines.panel, self.column_parts, k % self.column_parts))
    }

    /// Packs share `k` of the whole operand.
    ///
    /// # Safety
    /// `whole` must have room for `whole_size`, and no other thread may pack the same share.
    pub unsafe fn pack_whole(&self, parts: usize, k: usize) {
        let (operand, spare) = (self.whole_operand().0, spaces().1);
        let pack = if self.b_is_whole { self.routines.into_panels } else { self.routines.into_rows };
        let size = if operand.nrow >= 2 * parts * BLOCK_LINES { BLOCK_LINES } else { FEW_LINES };
        let blocks = operand.ncol.div_ceil(self.block_terms);
        for piece in pool::share(blocks * operand.nrow.div_ceil(size), parts, k) {
            let (block, line) = (piece % blocks, piece / blocks * size);
            let lines = self.block(operand, &(line..operand.nrow.min(line + size)), block);
            // SAFETY: the caller's promise.
            unsafe { pack(lines, self.words, self.whole.add(self.whole_offset(block, line)), spare) };
        }
    }

    /// # Safety
    /// The whole operand must be packed, and no other thread may run the same task.
    #[inline(always)]
    pub unsafe fn task<P: Pairs>(&self, k: usize) {
        let ((rows, columns), (own, spare)) = (self.rectangle(k), spaces());
        let (next_rows, next_columns) = self.rectangle((k + 1) % self.tasks());
        let (operand, lines, next_lines, pack) = match self.b_is_whole {
            true => (self.a, &rows, &next_rows, self.routines.into_rows),
            false => (self.b, &columns, &next_columns, self.routines.into_panels),
        };
        // The rows pass over this many columns of `b` at a time, which stay in cache meanwhile.
        let width = if self.b_is_whole && rows.len() <= FEW_LINES { FEW_LINES } else { BLOCK_LINES };
        let tiles = rows.len().div_ceil(ROWS) * columns.len().div_ceil(panel_width::<P>());
        let blocks = self.a.ncol.div_ceil(self.block_terms);
        for block in 0..blocks {
            let next = match block + 1 < blocks {
                true => self.block(operand, lines, block + 1),
                false => self.block(operand, next_lines, 0),
            };
            let mut next_own = Ahead::new::<P>(next, tiles);
            let whole = |block, line| self.whole.wrapping_add(self.whole_offset(block, line));
            // SAFETY: a task has at most a block of the lines that it packs, and the rectangle is its own.
            unsafe {
                pack(self.block(operand, lines, block), self.words, own, spare);
                for first in columns.clone().step_by(width) {
                    let end = columns.end.min(first + width);
                    let (a, b) =
                        if self.b_is_whole { (own, whole(block, first)) } else { (whole(block, rows.start), own) };
                    let next_b = if end < columns.end { whole(block, end) } else { whole(block + 1, columns.start) };
                    let piece = Piece { job: self, block, rows: rows.clone(), columns: first..end, a, b };
                    piece.multiply::<P>(next_b, &mut next_own);
                }
            }
        }
    }
}

/// This thread's room for a packed block, and the spare room that packing needs.
fn spaces() -> (*mut f32, *mut f32) {
    let first: *mut f32 = scratch(Scratch::PackedBlock, 2 * PACKED_BLOCK * size_of::<f32>());
    (first, first.wrapping_add(PACKED_BLOCK))
}

/// One block of terms of a rectangle, with its packed operands.
struct Piece<'a> {
    job: &'a Job<'a>,
    block: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    a: *mut f32,
    b: *mut f32,
}

impl Piece<'_> {
    /// If `b` is packed whole, `next_b` is where the next piece has it.
    #[inline(always)]
    unsafe fn multiply<P: Pairs>(&self, next_b: *mut f32, next_own: &mut Ahead) {
        let Self { job, block, ref rows, ref columns, a, b } = *self;
        let (panel, words, terms) = (panel_width::<P>(), job.words, job.block(job.a, rows, block).ncol);
        let (strips, panels, pairs) = (rows.len().div_ceil(ROWS), columns.len().div_ceil(panel), terms.div_ceil(2));
        let after = job.after.filter(|_| block * job.block_terms + terms == job.a.ncol);
        let input = after.and_then(|after| other_input(after, job.out));
        let packed = |first, nrow, each: usize| View {
            first,
            nrow,
            ncol: (pairs + 1) * each,
            row_stride: words * each,
            col_stride: 1,
        };
        let mut next_whole = Ahead::new::<P>(packed(next_b, panels, panel), strips * panels);
        let (mut fetches, mut finished) = ([std::ptr::null(); FETCHES], rows.start);
        let beta = if block == 0 { job.beta } else { 1.0 };
        // SAFETY: the tiles lie inside the operands, and the caller vouches for the rectangle.
        unsafe {
            let is_plain_column = |j: usize| *b.add(round::place::<P>(j, words) + pairs * panel) == UNROUNDED;
            let has_plain_column = (0..columns.len()).any(is_plain_column);
            for strip in 0..strips {
                // The rows are spread evenly, as a strip of one or two would leave the multipliers idle.
                let strip = pool::share(rows.len(), strips, strip);
                let (row, a) = (rows.start + strip.start, a.add(strip.start * words));
                if !job.b_is_whole {
                    next_whole = Ahead::new::<P>(packed(a.wrapping_add(strip.len() * words), ROWS, 1), panels);
                }
                for j in (0..columns.len()).step_by(panel) {
                    let c = job.out.part(row, columns.start + j, strip.len(), panel.min(columns.len() - j));
                    let mut count = 0;
                    for m in std::iter::once(&job.out).chain(&input) {
                        let first = m.at(row, columns.start + j + LINE - 1);
                        unrolled!(i < ROWS => fetches[count + i] = first.wrapping_add(i * m.row_stride).cast_const());
                        count += c.nrow;
                    }
                    count += next_whole.feed::<P>(&mut fetches[count..]);
                    count += next_own.feed::<P>(&mut fetches[count..]);
                    let tile = Tile { c, a, words, b: b.add(j * words), pairs, alpha: job.alpha, beta };
                    (job.routines.multiply)(&tile, &fetches[..count]);
                }
                for i in 0..strip.len() {
                    let is_plain_row = *a.add(i * words + pairs) == UNROUNDED;
                    if is_plain_row || has_plain_column {
                        let plain = (0..columns.len()).filter(|&j| is_plain_row || is_plain_column(j));
                        plain.for_each(|j| self.add_in_f32(row + i, columns.start + j));
                    }
                }
                let done = finished..row + strip.len();
                let is_due = done.len() * columns.len() >= AFTER_BATCH || done.end == rows.end;
                if let Some(after) = after.filter(|_| is_due) {
                    finished = done.end;
                    map::region(after, done, columns.clone());
                }
            }
        }
    }

    /// Adds this block's terms to one result, for which the tile had nothing.
    #[cold]
    unsafe fn add_in_f32(&self, i: usize, j: usize) {
        let Self { job, block, .. } = *self;
        let (a, b) = (job.block(job.a, &(i..i + 1), block), job.block(job.b, &(j..j + 1), block));
        // SAFETY: the positions lie inside the operands, and the result is this task's own.
        unsafe { *job.out.at(i, j) += job.alpha * (0..a.ncol).map(|k| *a.at(0, k) * *b.at(0, k)).sum::<f32>() };
    }
}
