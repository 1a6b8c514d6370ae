//! Runs the five launches of a softmax as three passes over each row, and leaves all that they would leave.
//!
//! In a step of decoding the softmax is most of what is not a product. Here its exponentials are summed while they are
//! in registers, and the next row is fetched meanwhile. Only the order of that sum differs from the single launches.

use std::ops::Range;
use std::time::Instant;

use super::lanes::{FlushDenormals, Lanes, Vectorised, dispatch};
use super::memory::prefetch;
use super::view::{Shared, View};
use super::{map, pool};
use crate::device::{Axis, Element, Fold, FoldOp, Func, Kernel, Mapping, Matrix, Source, Step, profile};

pub const LAUNCHES: usize = 5;
/// The interpreter joins narrower rows into longer loops.
const FEWEST_COLUMNS: usize = 128;
/// The vectors that are under way together, which hides the time that each takes.
const CHAINS: usize = 4;
/// So many elements are summed in their own precision before their sum joins the total.
const PARTIAL_SUM: usize = 4096;
/// The work for each element, in the steps of an `Expr`.
const STEPS: usize = 8;

pub struct Softmax<'a> {
    scores: &'a Matrix,
    exps: &'a Matrix,
    shares: &'a Matrix,
    /// Each row's maximum, its place, the sum of the exponentials, and the inverse of that.
    columns: [&'a Matrix; 4],
}

impl<'a> Softmax<'a> {
    /// Whether the first kernels are those that `Builder::softmax` leads to.
    pub fn of(mut kernels: impl Iterator<Item = &'a Kernel>) -> Option<Self> {
        use Step::{Apply, Const, Input};
        let (scores, [top, place]) = folded(kernels.next()?, FoldOp::Max)? else { return None };
        let ([Input(0), Input(1), Apply(Func::Sub, [0, 1, _]), Apply(Func::Exp, [2, ..])], [x, shift], exps) =
            mapped(kernels.next()?)?
        else {
            return None;
        };
        let (summed, [sum]) = folded(kernels.next()?, FoldOp::Sum { axis: Axis::Across, beta: 0.0 })? else {
            return None;
        };
        let ([Const(1.0), Input(0), Apply(Func::Div, [0, 1, _])], [divisor], scale) = mapped(kernels.next()?)? else {
            return None;
        };
        let ([Input(0), Input(1), Apply(Func::Mul, [0, 1, _])], [scaled, factor], shares) = mapped(kernels.next()?)?
        else {
            return None;
        };

        let (shape, wide) = (scores.shape(), [scores, exps, shares]);
        let fits = |m: &&Matrix| m.shape() == shape && m.strides()[1] == 1;
        let has_shapes = shape.1 >= FEWEST_COLUMNS && wide.iter().all(fits) && scale.shape() == sum.shape();
        let reads = |source: &Source, m: &Matrix| source.matrix().is_some_and(|read| read.same_view(m));
        // Rows stay apart if any two of these are one view, or have nothing in common.
        let all = [scores, exps, shares, top, sum, scale];
        let is_softmax = has_shapes
            && (reads(x, scores) && summed.same_view(exps) && reads(divisor, sum) && reads(scaled, exps))
            && (reads(shift, &top.broadcast(shape)) && reads(factor, &scale.broadcast(shape)))
            && all.iter().all(|a| all.iter().all(|b| a.same_view(b) || !a.overlaps(b)))
            && all.iter().all(|&other| std::ptr::eq(other, top) || !place.overlaps(other));
        is_softmax.then_some(Self { scores, exps, shares, columns: [top, place, sum, scale] })
    }

    /// Returns the time at which it finished.
    pub fn run(&self, started: Instant) -> Instant {
        let (_flush, job) = (FlushDenormals::new(), Shared::new(self));
        let crew = pool::useful_threads(self.scores.len().saturating_mul(STEPS), map::GRAIN).min(self.scores.nrow());
        pool::run_ranges(crew, self.scores.nrow(), &|rows| dispatch(job.get().scores.dtype(), Rows(job.get(), rows)));
        let finished = Instant::now();
        profile::add("softmax by rows", finished - started, 0.0);
        finished
    }
}

/// The input and the outputs of a kernel that only reduces one matrix in that way.
fn folded(kernel: &Kernel, wanted: FoldOp) -> Option<(&Matrix, &[Matrix])> {
    let Kernel::Reduce(jobs) = kernel else { return None };
    let [Fold { op, expr, inputs, outputs, .. }] = &jobs[..] else { return None };
    let [Step::Input(0), Step::Apply(Func::Copy, _)] = expr.steps[..] else { return None };
    inputs[0].matrix().filter(|_| *op == wanted).map(|input| (input, &outputs[..]))
}

/// The steps, the inputs and the output of a single Map whose one result is its last step.
fn mapped(kernel: &Kernel) -> Option<(&[Step], &[Source], &Matrix)> {
    let Kernel::Map(jobs) = kernel else { return None };
    let [Mapping { expr, inputs, outputs }] = &jobs[..] else { return None };
    (expr.results == [expr.steps.len() - 1]).then(|| (&expr.steps[..], &inputs[..], &outputs[0]))
}

struct Rows<'a>(&'a Softmax<'a>, Range<usize>);

impl Vectorised for Rows<'_> {
    #[inline(always)]
    fn run<L: Lanes>(self) {
        let Self(job, rows) = self;
        let [scores, exps, shares] = [job.scores, job.exps, job.shares].map(View::<L::Real>::of);
        let (columns, ncol) = (job.columns.map(View::<L::Real>::of), scores.ncol);
        for i in rows.clone() {
            let (x, next, mut sum) = (scores.at(i, 0), scores.at((i + 1).min(rows.end - 1), 0), 0.0);
            // SAFETY: all three have this row, whose elements lie side by side, and the tasks have different rows.
            unsafe {
                let (top, place) = maximum::<L>(x, ncol);
                for j in (0..ncol).step_by(PARTIAL_SUM) {
                    sum += exponentials::<L>(x.add(j), top, exps.at(i, j), PARTIAL_SUM.min(ncol - j), next.add(j));
                }
                let sum = L::Real::from_f64(sum);
                let scale = L::Real::from_f64(1.0) / sum;
                multiply::<L>(exps.at(i, 0), L::splat(scale), shares.at(i, 0), ncol);
                for (column, number) in columns.iter().zip([top, L::Real::from_f64(place as f64), sum, scale]) {
                    *column.at(i, 0) = number;
                }
            }
        }
    }
}

/// The largest number and its first place. As in a Reduce, NaN is passed over.
#[inline(always)]
unsafe fn maximum<L: Lanes>(x: *const L::Real, count: usize) -> (L::Real, usize) {
    let (lowest, whole) = (L::Real::from_f64(f64::NEG_INFINITY), count - count % (CHAINS * L::WIDTH));
    let (mut chains, larger) = ([L::splat(lowest); CHAINS], |top, x| if x > top { x } else { top });
    // SAFETY: `x` has `count` elements.
    unsafe {
        for j in (0..whole).step_by(CHAINS * L::WIDTH) {
            for (k, chain) in chains.iter_mut().enumerate() {
                *chain = L::load(x.add(j + k * L::WIDTH)).max(*chain);
            }
        }
        let lanes = chains[0].max(chains[1]).max(chains[2].max(chains[3])).to_array();
        let top = lanes[..L::WIDTH].iter().copied().chain((whole..count).map(|j| *x.add(j))).fold(lowest, larger);
        let mut from = 0;
        while from < whole && !L::load(x.add(from)).any_equal(L::splat(top)) {
            from += L::WIDTH;
        }
        (top, (from..count).find(|&j| *x.add(j) == top).filter(|_| top > lowest).unwrap_or(0))
    }
}

/// Writes exp(x - top), and returns the sum of that. It fetches as many elements from `next`.
#[inline(always)]
unsafe fn exponentials<L: Lanes>(
    x: *const L::Real,
    top: L::Real,
    to: *mut L::Real,
    count: usize,
    next: *const L::Real,
) -> f64 {
    let (top, mut sums, mut j) = (L::splat(top), L::constant(0.0), 0);
    // SAFETY: `x` and `to` have `count` elements.
    unsafe {
        while j + CHAINS * L::WIDTH <= count {
            let mut exps = [top; CHAINS];
            for (k, exp) in exps.iter_mut().enumerate() {
                *exp = L::load(x.add(j + k * L::WIDTH)).sub(top).exp();
            }
            for (k, exp) in exps.iter().enumerate() {
                prefetch(next.add(j + k * L::WIDTH));
                exp.store(to.add(j + k * L::WIDTH));
            }
            (sums, j) = (sums.add(exps[0].add(exps[1]).add(exps[2].add(exps[3]))), j + CHAINS * L::WIDTH);
        }
        while j + L::WIDTH <= count {
            let exp = L::load(x.add(j)).sub(top).exp();
            exp.store(to.add(j));
            (sums, j) = (sums.add(exp), j + L::WIDTH);
        }
        if j < count {
            L::load_first(x.add(j), count - j).sub(top).exp().store_first(to.add(j), count - j);
            sums = sums.add(L::load_first(to.add(j), count - j));
        }
    }
    sums.to_array()[..L::WIDTH].iter().map(|&lane| Element::to_f64(lane)).sum()
}

#[inline(always)]
unsafe fn multiply<L: Lanes>(from: *const L::Real, factor: L, to: *mut L::Real, count: usize) {
    let (whole, rest) = (count - count % L::WIDTH, count % L::WIDTH);
    // SAFETY: both have `count` elements.
    unsafe {
        for j in (0..whole).step_by(L::WIDTH) {
            L::load(from.add(j)).mul(factor).store(to.add(j));
        }
        if rest > 0 {
            L::load_first(from.add(whole), rest).mul(factor).store_first(to.add(whole), rest);
        }
    }
}
