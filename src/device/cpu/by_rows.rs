//! Runs neighbouring Maps and row reductions block by block of rows.
//!
//! A softmax or a layer normalisation is several launches over the same rows. Here each thread takes a few rows
//! through all of them, so only the first finds those rows outside its cache, and the threads meet once. Each
//! element is computed exactly as if the launches ran one after another. A plain softmax goes to `softmax.rs`.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Instant;

use super::lanes::FlushDenormals;
use super::softmax::{self, Softmax};
use super::tile::Ahead;
use super::view::Shared;
use super::{fold, map, pool};
use crate::device::{Axis, Fold, Kernel, Launch, Mapping, Matrix, Shape, profile};

/// The bytes of all matrices in a block. It shares the second-level cache with the block that is being fetched.
const BLOCK_BYTES: usize = 256 << 10;
/// This bounds the work of comparing operands.
const MOST_JOBS: usize = 24;
/// Fewer rows are better shared out by columns.
const FEWEST_ROWS: usize = 16;

#[derive(Clone, Copy)]
enum Job<'a> {
    Map(&'a Mapping),
    Fold(&'a Fold),
}

impl Job<'_> {
    /// Those of a kernel in which a row of each result depends only on that row of each input.
    fn all_of(kernel: &Kernel) -> Option<Vec<Job<'_>>> {
        match kernel {
            // A Map that may skip rows is left to do so.
            Kernel::Map(jobs) => {
                jobs.iter().map(|job| map::keeping_tests(job).is_none().then_some(Job::Map(job))).collect()
            }
            Kernel::Reduce(jobs) => {
                jobs.iter().map(|job| (job.axis() == Axis::Across).then_some(Job::Fold(job))).collect()
            }
            _ => None,
        }
    }

    fn shape(self) -> Shape {
        match self {
            Self::Map(job) => job.shape(),
            Self::Fold(job) => job.shape,
        }
    }

    fn work(self) -> usize {
        let (Self::Map(Mapping { expr, .. }) | Self::Fold(Fold { expr, .. })) = self;
        map::work(expr, self.shape())
    }
}

/// The stretches of `launches` that are best given to [`run`], in order.
pub fn find(launches: &[Launch]) -> Vec<Range<usize>> {
    let (mut chains, mut first) = (Vec::new(), 0);
    while first < launches.len() {
        let count = count(&launches[first..]);
        chains.extend((count > 0).then_some(first..first + count));
        first += count.max(1);
    }
    chains
}

/// How many of the first `launches` run together, or 0 if the first runs alone.
fn count(launches: &[Launch]) -> usize {
    let starts_softmax = |k: usize| Softmax::of(launches[k..].iter().map(|launch| &launch.kernel)).is_some();
    if starts_softmax(0) {
        return softmax::LAUNCHES;
    }
    let (mut jobs, mut operands) = (Vec::<Job>::new(), Vec::<(&Matrix, bool)>::new());
    let (mut large, mut count) = (0, 0);
    for (k, Launch { kernel, .. }) in launches.iter().enumerate() {
        let Some(more) = Job::all_of(kernel).filter(|_| !starts_softmax(k)) else { break };
        let is_large = more.iter().any(|job| job.work() >= 2 * map::GRAIN);
        jobs.extend(more);
        let fits = |job: &Job| job.shape().0 == jobs[0].shape().0 && job.shape().0 >= FEWEST_ROWS.max(pool::threads());
        // A small launch joins only between large ones, since it is cheaper whole than in blocks.
        if !(is_large || k > 0) || jobs.len() > MOST_JOBS || !jobs.iter().all(fits) {
            break;
        }
        let (earlier, mut is_safe) = (operands.len(), true);
        kernel.for_each_operand(&mut |own, writes| {
            let is_apart = |&(other, written): &(&Matrix, bool)| !(writes || written) || meet_only_by_rows(own, other);
            is_safe &= operands[..earlier].iter().all(is_apart);
            operands.push((own, writes));
        });
        if !is_safe {
            break;
        }
        large += usize::from(is_large);
        count = if is_large && large > 1 { k + 1 } else { count };
    }
    count
}

/// Whether a row of one view can share elements only with the same row of the other.
fn meet_only_by_rows(a: &Matrix, b: &Matrix) -> bool {
    !a.overlaps(b) || {
        let (first, second, stride) = (a.row(0).span(), b.row(0).span(), a.strides()[0]);
        let both = first.end.max(second.end) - first.start.min(second.start);
        stride == b.strides()[0] && both <= stride * a.dtype().size()
    }
}

/// Runs launches that [`find`] has chosen, and returns the time at which they finished.
pub fn run<'a>(launches: impl Iterator<Item = &'a Launch> + Clone, started: Instant) -> Instant {
    if let Some(softmax) = Softmax::of(launches.clone().map(|launch| &launch.kernel)) {
        return softmax.run(started);
    }
    let _flush = FlushDenormals::new();
    let (mut jobs, mut matrices) = (Vec::new(), Vec::<&Matrix>::new());
    for Launch { kernel, .. } in launches {
        jobs.extend(Job::all_of(kernel).expect("`count` takes no other kernel"));
        kernel.for_each_operand(&mut |m, _| {
            if m.ncol() > 1 && m.is_dense() && matrices.iter().all(|other| other.address() != m.address()) {
                matrices.push(m);
            }
        });
    }
    let row_bytes: usize = matrices.iter().map(|m| m.ncol() * m.dtype().size()).sum();
    let (nrow, block) = (jobs[0].shape().0, BLOCK_BYTES / row_bytes.max(1));
    let fetched = share_out(&jobs, &matrices);
    let crew = pool::useful_threads(jobs.iter().map(|job| job.work()).sum(), map::GRAIN);
    let (jobs, fetched) = (Shared::new(&jobs), Shared::new(&fetched));
    pool::run_ranges(crew, nrow, &|own| {
        for first in own.clone().step_by(block.max(1)) {
            let rows = first..own.end.min(first + block.max(1));
            for (job, fetched) in jobs.get().iter().zip(fetched.get()) {
                // A row that is too long for the cache would be gone again before it was used.
                let ahead = if block == 0 { Ahead::NextTile } else { Ahead::Rows(block, fetched) };
                // SAFETY: the tasks have different rows, and `count` has checked that those do not meet.
                unsafe {
                    match *job {
                        Job::Map(job) => map::region_fetching(job, rows.clone(), 0..job.shape().1, ahead),
                        Job::Fold(job) => fold::rows(job, rows.clone(), ahead),
                    }
                }
            }
        }
    });
    let finished = Instant::now();
    profile::add("by blocks of rows", finished - started, 0.0);
    finished
}

/// For each job, the matrices whose next block it fetches. They are dealt out to the jobs that compute the longest,
/// so that memory is busy all the time.
fn share_out<'a>(jobs: &[Job], matrices: &[&'a Matrix]) -> Vec<Vec<&'a Matrix>> {
    let mut fetched = vec![Vec::new(); jobs.len()];
    for matrix in matrices {
        let alike = (0..jobs.len()).filter(|&k| jobs[k].shape() == matrix.shape());
        let key = |&k: &usize| (fetched[k].len(), matches!(jobs[k], Job::Fold(_)), Reverse(jobs[k].work()));
        if let Some(k) = alike.min_by_key(key) {
            fetched[k].push(*matrix);
        }
    }
    fetched
}
