//! Products with the windows of a convolution, which are read from the images or added to them in place.
//!
//! Written out, the windows of a 5x5 kernel take some twenty times the memory of their images. With few channels,
//! moving them costs more than the product does.

use std::ops::Range;

use ndarray::Zip;

use super::{GRAIN, UNROLLED};
use crate::device::cpu::columns::{self, Runs};
use crate::device::cpu::lanes::{Lanes, Real, Vectorised, dispatch_within, lanes_of};
use crate::device::cpu::memory::{Scratch, scratch};
use crate::device::cpu::view::{Shared, View};
use crate::device::cpu::{map, pool};
use crate::device::{DType, Element, Product, Shape, Windowed, Windows};

/// So many windows are multiplied at a time, in the first-level cache. Both heights of a tile divide it.
const BLOCK: usize = 216;
/// So many frames have their errors added together.
const FRAMES: usize = 12;

/// Whether this is faster than writing the windows out, for a convolution to that many channels.
pub fn favours_windows(dtype: DType, channels: usize) -> bool {
    channels <= 8 * lanes_of(dtype)
}

pub fn run<T: Real>(job: &Product, windowed: &Windowed) {
    let (crew, shared) = (pool::useful_threads(job.multiplications(), GRAIN), Shared::new(job));
    let perform = |windows: &Windows, work: Work, range: Range<usize>| {
        let job = shared.get();
        dispatch_within(T::DTYPE, job.b.ncol(), Task { job, windows, work, range });
    };
    match windowed {
        Windowed::Input(windows) => {
            let windows: &Windows = windows;
            pool::run_ranges(crew, job.out.nrow(), &|rows| perform(windows, Work::Outputs, rows));
        }
        Windowed::Output(windows) => {
            let windows: &Windows = windows;
            let runs = Runs::of(&Vec::from_iter(windows.elements.iter().map(|&k| Some(k as u32))));
            pool::run_ranges(crew, job.out.nrow(), &|frames| perform(windows, Work::Errors(&runs), frames));
        }
        // The result is too small to share, so each task sums its own frames, and the sums are added in order.
        Windowed::TransposedInput(windows) => {
            let (windows, Shape(nrow, ncol), terms): (&Windows, _, _) = (windows, job.out.shape(), job.b.nrow());
            // A gap keeps the sums on different cache lines.
            let stride = nrow * ncol + 32;
            let mut sums = vec![T::zero(); crew * stride];
            let first = sums.as_mut_ptr() as usize;
            pool::run(crew, crew, &|k| {
                perform(windows, Work::Gradient(first + k * stride * size_of::<T>()), pool::share(terms, crew, k));
            });
            // SAFETY: no other thread is running.
            unsafe { add_up(job, &sums, stride) };
        }
    }
}

/// # Safety
/// No other thread may touch the destinations.
unsafe fn add_up<T: Real>(job: &Product, sums: &[T], stride: usize) {
    let (Shape(nrow, ncol), beta) = (job.out.shape(), T::from_f64(job.beta));
    // SAFETY: the caller's promise.
    unsafe {
        Zip::indexed(View::<T>::of(&job.out).array_mut()).for_each(|(i, j), out| {
            let kept = if job.beta == 0.0 { T::zero() } else { beta * *out };
            *out = sums[i * ncol + j..].iter().step_by(stride).fold(kept, |total, &sum| total + sum);
        });
        job.after.iter().for_each(|after| map::region(after, 0..nrow, 0..ncol));
    }
}

#[derive(Clone, Copy)]
enum Work<'a> {
    /// For a range of windows.
    Outputs,
    /// For a range of windows, into the dense matrix at this address.
    Gradient(usize),
    /// For a range of frames.
    Errors(&'a Runs),
}

struct Task<'a> {
    job: &'a Product,
    windows: &'a Windows,
    work: Work<'a>,
    range: Range<usize>,
}

impl Vectorised for Task<'_> {
    #[inline(always)]
    fn run<L: Lanes>(self) {
        let Self { job, windows: Windows { places, elements }, work, range } = self;
        let (out, a, b) = (View::<L::Real>::of(&job.out), View::of(&job.a), View::of(&job.b));
        let (zero, one, beta) = (L::Real::from_f64(0.0), L::Real::from_f64(1.0), L::Real::from_f64(job.beta));
        let mut offsets = Vec::with_capacity(BLOCK);
        // SAFETY: `Windowed::shapes` has checked that the windows lie inside the images, and the tasks have different
        // rows of their destinations.
        unsafe {
            match work {
                Work::Outputs => {
                    let b = padded::<L>(b);
                    for block in pool::blocks_of(range, BLOCK) {
                        starts(&mut offsets, &block, places, a.row_stride);
                        multiply::<L>(
                            a.first,
                            &offsets,
                            elements,
                            b,
                            out.part(block.start, 0, block.len(), b.ncol),
                            beta,
                        );
                        if let Some(after) = &job.after {
                            map::region(after, block, 0..out.ncol);
                        }
                    }
                }
                Work::Gradient(address) => {
                    let sums = View { first: address as *mut L::Real, row_stride: out.ncol, ..out };
                    for block in pool::blocks_of(range, BLOCK) {
                        starts(&mut offsets, &block, places, a.row_stride);
                        let errors = padded::<L>(b.part(block.start, 0, block.len(), b.ncol));
                        multiply::<L>(a.first, elements, &offsets, errors, sums, one);
                    }
                }
                Work::Errors(runs) => {
                    let (b, channels) = (padded::<L>(b), Vec::from_iter(0..a.ncol));
                    let row_stride = b.ncol.next_multiple_of(L::WIDTH);
                    let first = scratch(Scratch::PackedRows, FRAMES * row_stride * size_of::<L::Real>());
                    for frames in pool::blocks_of(range, FRAMES) {
                        let errors = View { first, nrow: frames.len(), ncol: b.ncol, row_stride, col_stride: 1 };
                        offsets.clear();
                        offsets.extend(frames.clone().map(|frame| frame * places.len() * a.row_stride));
                        for (p, &place) in places.iter().enumerate() {
                            multiply::<L>(a.at(p, 0), &offsets, &channels, b, errors, zero);
                            let images = out.part(frames.start, place, frames.len(), out.ncol - place);
                            columns::add_runs(images.transposed(), errors.transposed(), runs, 0..frames.len());
                        }
                    }
                }
            }
        }
    }
}

/// Where each of those windows starts, from the start of the first image.
fn starts(offsets: &mut Vec<usize>, windows: &Range<usize>, places: &[usize], image_stride: usize) {
    offsets.clear();
    while offsets.len() < windows.len() {
        let (next, left) = (windows.start + offsets.len(), windows.len() - offsets.len());
        let image = next / places.len() * image_stride;
        offsets.extend(places[next % places.len()..].iter().take(left).map(|place| image + place));
    }
}

/// `b` with rows that can be read in whole vectors: itself, or a copy that lasts until the thread's next call.
#[inline(always)]
unsafe fn padded<L: Lanes>(b: View<L::Real>) -> View<L::Real> {
    let (whole, row_stride) = (b.ncol - b.ncol % L::WIDTH, b.ncol.next_multiple_of(L::WIDTH));
    if b.col_stride == 1 && whole == b.ncol {
        return b;
    }
    let first = scratch(Scratch::PackedBlock, b.nrow * row_stride * size_of::<L::Real>());
    let copy: View<L::Real> = View { first, row_stride, col_stride: 1, ..b };
    // SAFETY: the scratch space has room for the padded rows.
    unsafe {
        for i in 0..b.nrow {
            L::constant(0.0).store(copy.at(i, row_stride - L::WIDTH));
            if b.col_stride == 1 {
                for j in (0..whole).step_by(L::WIDTH) {
                    L::load(b.at(i, j)).store(copy.at(i, j));
                }
                L::load_first(b.at(i, whole), b.ncol - whole).store(copy.at(i, whole));
            } else {
                (0..b.ncol).for_each(|j| *copy.at(i, j) = *b.at(i, j));
            }
        }
    }
    copy
}

/// c = a b + beta c, where element (i, k) of a lies at `a + rows[i] + terms[k]`, and `b` is padded.
#[inline(always)]
unsafe fn multiply<L: Lanes>(
    a: *const L::Real,
    rows: &[usize],
    terms: &[usize],
    b: View<L::Real>,
    c: View<L::Real>,
    beta: L::Real,
) {
    for j in (0..c.ncol).step_by(2 * L::WIDTH) {
        let ncol = (c.ncol - j).min(2 * L::WIDTH);
        let (b, c) = (b.part(0, j, b.nrow, ncol), c.part(0, j, c.nrow, ncol));
        // SAFETY: the caller's promise. Both shapes have enough sums to hide the latency of a multiplication.
        unsafe {
            if ncol > L::WIDTH {
                tiles::<L, 6, 2>(a, rows, terms, b, c, beta);
            } else {
                tiles::<L, 9, 1>(a, rows, terms, b, c, beta);
            }
        }
    }
}

/// For `V` vectors of columns, `R` rows at a time. The last tile repeats its last row, and stores it once.
#[inline(always)]
unsafe fn tiles<L: Lanes, const R: usize, const V: usize>(
    a: *const L::Real,
    rows: &[usize],
    terms: &[usize],
    b: View<L::Real>,
    c: View<L::Real>,
    beta: L::Real,
) {
    let (keeps, rest) = (beta.to_f64() != 0.0, c.ncol % L::WIDTH);
    for (strip, rows) in rows.chunks(R).enumerate() {
        let starts: [_; UNROLLED] = std::array::from_fn(|r| a.wrapping_add(rows[r.min(rows.len() - 1)]));
        let (mut sums, mut factors) = ([[L::constant(0.0); UNROLLED]; UNROLLED], [L::constant(0.0); UNROLLED]);
        // SAFETY: the promise made to `multiply`.
        unsafe {
            for (k, &term) in terms.iter().enumerate() {
                unrolled!(v < V => factors[v] = L::load(b.first.add(k * b.row_stride + v * L::WIDTH)));
                unrolled!(r < R => {
                    let x = L::splat(*starts[r].add(term));
                    unrolled!(v < V => sums[r][v] = x.mul_add(factors[v], sums[r][v]));
                });
            }
            unrolled!(r < R => if r < rows.len() {
                unrolled!(v < V => {
                    let (to, sum) = (c.first.add((strip * R + r) * c.row_stride + v * L::WIDTH), sums[r][v]);
                    match (v + 1 == V && rest > 0, keeps) {
                        (false, false) => sum.store(to),
                        (false, true) => L::load(to).mul_add(L::splat(beta), sum).store(to),
                        (true, false) => sum.store_first(to, rest),
                        (true, true) => L::load_first(to, rest).mul_add(L::splat(beta), sum).store_first(to, rest),
                    }
                });
            });
        }
    }
}
