//! Cuts f32 products into tasks for the threads, and each task into blocks for the caches.
//!
//! A task owns a rectangle of the result for all terms. It packs a block of `b` into the second-level cache, and
//! passes strips of up to six rows of `a` over the block's panels.

use std::ops::Range;

use super::ahead::{Bands, Rows, other_input};
use super::micro::{self, ROWS, Tile, Upcoming, panel_width};
use super::{GRAIN, Kept, is_tuned, pack};
use crate::device::cpu::lanes::Lanes;
use crate::device::cpu::memory::{LINE, Scratch, scratch};
use crate::device::cpu::view::{Shared, View};
use crate::device::cpu::x86::{Avx2, Avx512};
use crate::device::cpu::{VectorLevel, map, pool, vector_level};
use crate::device::{Mapping, Matrix, Product};

/// A block of `b` has at most this many columns.
const BLOCK_COLUMNS: usize = 192;
/// With several blocks of terms, a task has at most this many strips, so that its sums stay in cache between them.
const BLOCK_STRIPS: usize = 96;
/// A transposed `a` is packed only for a product with more columns than this, whose blocks each read all of it.
const WIDE: usize = 512;
/// Packing a block of `b` takes about as long as multiplying this many rows by it.
const PACKING_COST: usize = 8;
/// Operands with fewer elements than this, together, are taken to be in cache already.
const CACHED: usize = 64 << 10;
/// A `Mapping` waits until this many elements of the product are finished, as each call has its cost.
const AFTER_BATCH: usize = 2048;

/// The most terms in a block of `b`. CPUs with AVX-512 have larger second-level caches.
const fn most_terms<L: Lanes>() -> usize {
    if L::WIDTH > 8 { 424 } else { 320 }
}

/// Asks for `row = the column sums of b + beta row` beside a product whose `b` is not kept.
#[derive(Clone, Copy)]
pub struct ColumnSums {
    row: View<f32>,
    beta: f64,
}

impl ColumnSums {
    pub fn new(row: &Matrix, beta: f64) -> Self {
        Self { row: View::of(row), beta }
    }

    /// # Safety
    /// Those columns of the row must be this thread's own.
    unsafe fn finish(&self, columns: Range<usize>, totals: &[f64]) {
        for (column, total) in columns.zip(totals) {
            let sum = self.row.at(0, column);
            // SAFETY: the caller's promise.
            unsafe { *sum = if self.beta == 0.0 { *total } else { total + self.beta * f64::from(*sum) } as f32 };
        }
    }
}

/// A product and how it is cut.
struct Job<'a> {
    out: View<f32>,
    a: View<f32>,
    b: View<f32>,
    alpha: f32,
    beta: f32,
    after: Option<&'a Mapping>,
    sums: Option<ColumnSums>,
    /// `a` as strips, if its rows do not run along memory. Otherwise null.
    packed_a: *mut f32,
    /// `b` as panels with all terms, if it is kept for a whole loop. Otherwise null.
    packed_b: *mut f32,
    packs_a: bool,
    packs_b: bool,
    strips: usize,
    /// The columns are shared out in units of this many.
    unit: usize,
    row_parts: usize,
    column_parts: usize,
    first_task: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Task k of n packs that share of each operand that several tasks read.
    Pack(usize),
    Multiply,
}

pub fn run(products: &[Product], kept: &[Option<Kept>]) {
    run_with_sums(products, kept, &[]);
}

/// `kept` and `sums` are each empty, or have an entry for each product.
pub fn run_with_sums(products: &[Product], kept: &[Option<Kept>], sums: &[Option<ColumnSums>]) {
    match vector_level() {
        VectorLevel::Plain => {}
        VectorLevel::Avx2 => run_with::<Avx2>(products, kept, sums, task_avx2),
        VectorLevel::Avx512 => run_with::<Avx512>(products, kept, sums, task_avx512),
    }
}

#[target_feature(enable = "avx2,fma")]
unsafe fn task_avx2(jobs: &[Job], phase: Phase, k: usize) {
    // SAFETY: the caller's promise.
    unsafe { task::<Avx2>(jobs, phase, k) }
}

#[target_feature(enable = "avx2,fma,avx512f")]
unsafe fn task_avx512(jobs: &[Job], phase: Phase, k: usize) {
    // SAFETY: the caller's promise.
    unsafe { task::<Avx512>(jobs, phase, k) }
}

fn run_with<L: Lanes>(
    products: &[Product],
    kept: &[Option<Kept>],
    sums: &[Option<ColumnSums>],
    task: unsafe fn(&[Job], Phase, usize),
) {
    let tuned = || products.iter().enumerate().filter(|(_, product)| is_tuned(product));
    let work = tuned().map(|(_, product)| product.multiplications()).fold(0, usize::saturating_add);
    let crew = pool::useful_threads(work, GRAIN);
    let all_kept = kept.len() == products.len() && kept.iter().all(Option::is_some);
    let by_columns = all_kept && products.iter().all(|product| map::is_step(product.out.shape(), crew));
    let (mut jobs, mut tasks) = (Vec::with_capacity(products.len()), 0);
    for (k, product) in tuned() {
        let threads = if by_columns {
            crew
        } else {
            (crew as f64 * product.multiplications() as f64 / work as f64).ceil() as usize
        };
        let job = Job::new::<L>(product, kept.get(k).copied().flatten(), threads, tasks);
        tasks += job.row_parts * job.column_parts;
        jobs.push(Job { sums: sums.get(k).copied().flatten(), ..job });
    }
    place_packed_rows(&mut jobs);
    let (shared, count) = (Shared::new(&jobs[..]), jobs.len());
    if jobs.iter().any(|job| job.packs_a || job.packs_b) {
        // SAFETY: the CPU has the instructions, and the tasks pack different strips and panels.
        pool::run(crew, crew, &|k| unsafe { task(shared.get(), Phase::Pack(crew), k) });
    }
    // In a step, each thread's own share is then its columns of all jobs.
    let place = |k| if by_columns && tasks == crew * count { k % count * crew + k / count } else { k };
    // SAFETY: likewise, and the tasks have different rectangles of the destinations.
    pool::run(crew, tasks, &|k| unsafe { task(shared.get(), Phase::Multiply, place(k)) });
}

/// Neighbouring jobs with the same `a`, such as the gradients of a cell's gates, share its packed copy.
fn place_packed_rows(jobs: &mut [Job]) {
    let mut offsets = Vec::new();
    let mut elements = 0;
    for k in 0..jobs.len() {
        if !jobs[k].packs_a {
            continue;
        }
        let twin = offsets.iter().rev().take(16).find(|&&(other, _): &&(usize, usize)| jobs[other].a == jobs[k].a);
        let offset = twin.map_or(elements, |&(_, offset)| offset);
        jobs[k].packs_a = twin.is_none();
        elements += if twin.is_none() { jobs[k].strips * pack::strip_size(jobs[k].a.ncol) } else { 0 };
        offsets.push((k, offset));
    }
    if elements > 0 {
        let space: *mut f32 = scratch(Scratch::PackedRows, elements * size_of::<f32>());
        offsets.into_iter().for_each(|(k, offset)| jobs[k].packed_a = space.wrapping_add(offset));
    }
}

impl<'a> Job<'a> {
    fn new<L: Lanes>(product: &'a Product, kept: Option<Kept>, threads: usize, first_task: usize) -> Self {
        let panel = panel_width::<L>();
        let (out, a, b) = (View::of(&product.out), View::of(&product.a), View::of(&product.b));
        let (strips, panels) = (out.nrow.div_ceil(ROWS), out.ncol.div_ceil(panel));
        let blocks = if kept.is_some() { 1 } else { panels.div_ceil(BLOCK_COLUMNS / panel) };
        let row_blocks = if a.ncol > most_terms::<L>() { strips.div_ceil(BLOCK_STRIPS) } else { 1 };
        // A few wide panels would fall unevenly to the threads. Half a panel of AVX2 is too narrow to be fast.
        let unit = if kept.is_none() && panel > 2 * L::WIDTH && panels < 8 * threads { L::WIDTH } else { panel };
        // Tasks with the same columns each pack them, and tasks with the same rows each read them. The packing costs
        // less than the wait for a thread that has a unit more than the others, if there are enough rows.
        let units = out.ncol.div_ceil(unit);
        let idle_units = units.next_multiple_of(threads) - units;
        let is_uneven = kept.is_none() && idle_units * out.nrow > PACKING_COST * (threads - 1) * units;
        let (row_parts, column_parts) = if out.nrow > 2 * out.ncol || panels < threads || is_uneven {
            (row_blocks.next_multiple_of(threads).min(strips), blocks)
        } else {
            (row_blocks, blocks.next_multiple_of(threads).min(panels))
        };
        let packed_b = |kept: Kept| scratch::<f32>(Scratch::KeptWeights, 0).wrapping_add(kept.offset);
        Self {
            out,
            a,
            b,
            alpha: product.alpha as f32,
            beta: product.beta as f32,
            after: product.after.as_ref(),
            sums: None,
            packed_a: std::ptr::null_mut(),
            packed_b: kept.map_or(std::ptr::null_mut(), packed_b),
            packs_a: a.col_stride != 1 && out.ncol > if a.row_stride == 1 { WIDE } else { panel },
            packs_b: kept.is_some_and(|kept| kept.packs),
            strips,
            unit,
            row_parts,
            column_parts,
            first_task,
        }
    }

    #[inline(always)]
    fn first_row(&self, strip: usize) -> usize {
        micro::strip_rows(self.out.nrow, self.strips, strip).start
    }

    /// The strips and columns of the job's task `k`.
    #[inline(always)]
    fn rectangle(&self, k: usize) -> (Range<usize>, Range<usize>) {
        let units = pool::share(self.out.ncol.div_ceil(self.unit), self.column_parts, k % self.column_parts);
        let columns = units.start * self.unit..self.out.ncol.min(units.end * self.unit);
        (pool::share(self.strips, self.row_parts, k / self.column_parts), columns)
    }

    /// Those terms of the strip of `a` after this one, if there is one, in `ROWS` pieces.
    #[inline(always)]
    fn next_strip(&self, strip: usize, terms: &Range<usize>) -> View<f32> {
        let row = self.first_row(strip + 1);
        let rows = self.a.part(row, terms.start, ROWS.min(self.a.nrow - row), terms.len());
        if self.packed_a.is_null() {
            return rows;
        }
        let first = self.packed_a.wrapping_add((strip + 1) * pack::strip_size(self.a.ncol) + terms.start * ROWS);
        View { first, row_stride: terms.len(), col_stride: 1, ..rows }
    }

    /// A tile of one strip, without its columns.
    #[inline(always)]
    fn strip_tile(&self, strip: usize, terms: &Range<usize>) -> Tile {
        let row = self.first_row(strip);
        let (a, a_row_stride, a_term_stride) = match self.packed_a.is_null() {
            true => (self.a.at(row, terms.start), self.a.row_stride, self.a.col_stride),
            false => (self.packed_a.wrapping_add(strip * pack::strip_size(self.a.ncol) + terms.start * ROWS), 1, ROWS),
        };
        Tile {
            nrow: self.first_row(strip + 1) - row,
            ncol: 0,
            terms: terms.len(),
            a,
            a_row_stride,
            a_term_stride,
            b: std::ptr::null(),
            c: self.out.at(row, 0),
            c_row_stride: self.out.row_stride,
            alpha: self.alpha,
            beta: if terms.start == 0 { self.beta } else { 1.0 },
        }
    }
}

/// # Safety
/// The CPU must have the instructions of `L`, and no other thread may run the same task.
#[inline(always)]
unsafe fn task<L: Lanes<Real = f32>>(jobs: &[Job], phase: Phase, k: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if let Phase::Pack(parts) = phase {
            for job in jobs {
                pack_share::<L>(job, parts, k);
            }
            return;
        }
        let job = &jobs[jobs.partition_point(|job| job.first_task <= k) - 1];
        if job.packed_b.is_null() {
            multiply_blocks::<L>(job, k - job.first_task);
        } else {
            multiply_kept::<L>(job, k - job.first_task);
        }
    }
}

#[inline(always)]
unsafe fn pack_share<L: Lanes<Real = f32>>(job: &Job, parts: usize, k: usize) {
    let (panel, terms) = (panel_width::<L>(), job.a.ncol);
    // SAFETY: the scratch spaces were sized for all strips and panels.
    unsafe {
        if job.packs_a {
            // A few terms at a time, so that the cache lines which neighbouring strips share are read once.
            for first in (0..terms).step_by(8) {
                for strip in pool::share(job.strips, parts, k) {
                    let row = job.first_row(strip);
                    let rows = job.a.part(row, 0, job.first_row(strip + 1) - row, terms);
                    let to = job.packed_a.add(strip * pack::strip_size(terms));
                    pack::strip(rows, job.a.nrow - row, first..terms.min(first + 8), to);
                }
            }
        }
        let panels = pool::share(job.out.ncol.div_ceil(panel), parts, k);
        if job.packs_b && !panels.is_empty() {
            let (first, end) = (panels.start * panel, job.b.ncol.min(panels.end * panel));
            pack::columns::<L>(job.b.part(0, first, terms, end - first), job.packed_b.add(first * terms));
        }
    }
}

/// A recurrent step has few rows, so each panel is fetched once and meets all strips in turn.
#[inline(always)]
unsafe fn multiply_kept<L: Lanes<Real = f32>>(job: &Job, k: usize) {
    let (panel, terms) = (panel_width::<L>(), job.a.ncol);
    let (strips, columns) = job.rectangle(k);
    // SAFETY: the tiles lie inside the operands, and the rectangle is this task's own.
    unsafe {
        for column in columns.clone().step_by(panel) {
            let (b, ncol) = (job.packed_b.add(column * terms), panel.min(columns.end - column));
            for (n, strip) in strips.clone().enumerate() {
                let tile = job.strip_tile(strip, &(0..terms));
                let quarter = terms * panel / 4;
                let next_panel = Upcoming::run::<L>(b.wrapping_add((4 + n.min(3)) * quarter), quarter);
                micro::multiply::<L>(&Tile { ncol, b, c: tile.c.add(column), ..tile }, &[next_panel]);
            }
        }
        if let Some(after) = job.after {
            map::region(after, job.first_row(strips.start)..job.first_row(strips.end), columns);
        }
    }
}

#[inline(always)]
unsafe fn multiply_blocks<L: Lanes<Real = f32>>(job: &Job, k: usize) {
    let (panel, all_terms) = (panel_width::<L>(), job.a.ncol);
    let (strips, columns) = job.rectangle(k);
    let panels = columns.len().div_ceil(panel);
    // The panels are equally full, as a tile of one vector would wait for its own sums.
    let width = columns.len().div_ceil(panels).next_multiple_of(L::WIDTH);
    let block_terms = all_terms.div_ceil(all_terms.div_ceil(most_terms::<L>())).next_multiple_of(8);
    let packed: *mut f32 = scratch(Scratch::PackedBlock, block_terms * panels * panel * size_of::<f32>());
    let block = |first: usize, columns: &Range<usize>| {
        job.b.part(first, columns.start, block_terms.min(all_terms - first), columns.len())
    };
    let is_large = all_terms * (job.out.nrow + job.out.ncol) + job.out.nrow * job.out.ncol > CACHED;
    let mut upcoming = [Upcoming::NOTHING; 2 + 2 * Rows::MOST];
    let own_rows = job.first_row(strips.start)..job.first_row(strips.end);
    let reads_bands = job.packed_a.is_null() && job.a.col_stride != 1 && job.a.row_stride == 1;
    // Of the tasks that have these columns, the topmost sums them.
    let sums = job.sums.filter(|_| k < job.column_parts);
    let mut totals = vec![0.0; if sums.is_some() { columns.len() } else { 0 }];
    for first in (0..all_terms).step_by(block_terms) {
        let terms = first..all_terms.min(first + block_terms);
        let bands = Bands { a: job.a, rows: own_rows.clone(), terms: terms.clone(), panels };
        let after = job.after.filter(|_| terms.end == all_terms);
        let next_block = match terms.end < all_terms {
            true => block(terms.end, &columns),
            false => block(0, &job.rectangle((k + 1) % job.column_parts).1),
        };
        let mut next_b = Rows::of(next_block, strips.len() * panels);
        let (input, mut finished) = (after.and_then(|after| other_input(after, job.out)), own_rows.start);
        // SAFETY: the scratch space holds a block, the tiles lie inside the operands, and the rectangle is this
        // task's own.
        unsafe {
            let at_once = if width == panel { columns.len() } else { width };
            for (n, column) in columns.clone().step_by(at_once).enumerate() {
                let part = block(first, &(column..columns.end.min(column + at_once)));
                pack::columns::<L>(part, packed.add(n * terms.len() * panel));
            }
            for (n, totals) in totals.chunks_mut(width).enumerate() {
                pack::add_columns::<L>(packed.add(n * terms.len() * panel), terms.len(), totals);
            }
            for strip in strips.clone() {
                let (tile, row) = (job.strip_tile(strip, &terms), job.first_row(strip));
                let mut next_a = Rows::of(job.next_strip(strip, &terms), panels);
                for (n, column) in columns.clone().step_by(width).enumerate() {
                    let (b, ncol) = (packed.add(n * terms.len() * panel), width.min(columns.end - column));
                    let down = |m: View<f32>| Upcoming {
                        first: m.at(row, column + LINE - 1),
                        step: m.row_stride,
                        fetches: tile.nrow,
                    };
                    let mut count = 0;
                    if is_large {
                        let mut add = |next| (upcoming[count], count) = (next, count + 1);
                        add(down(job.out));
                        input.into_iter().map(down).for_each(&mut add);
                        if reads_bands {
                            add(bands.share::<L>(row..row + tile.nrow, n));
                        } else {
                            next_a.take::<L>(&mut add);
                        }
                        next_b.take::<L>(&mut add);
                    }
                    let tile = Tile { ncol, b, c: tile.c.add(column), ..tile };
                    micro::multiply::<L>(&tile, &upcoming[..count]);
                }
                let rows = finished..row + tile.nrow;
                if let Some(after) =
                    after.filter(|_| rows.len() * columns.len() >= AFTER_BATCH || strip + 1 == strips.end)
                {
                    finished = rows.end;
                    map::region(after, rows, columns.clone());
                }
            }
        }
    }
    // SAFETY: one task sums each column.
    sums.inspect(|sums| unsafe { sums.finish(columns, &totals) });
}
