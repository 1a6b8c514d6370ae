//! The Map kernel.

use std::ops::Range;

use super::lanes::{Lanes, MAX_LANES, Vectorised, dispatch};
use super::pool;
use super::tile::{Ahead, Interpreter};
use super::view::{Shared, View};
use crate::device::{Expr, Func, Mapping, Matrix, Shape, Source, Step};
use crate::with_element;

/// The least work, in elements times steps, that pays for another thread.
pub const GRAIN: usize = 24_000;

pub fn work(expr: &Expr, shape: Shape) -> usize {
    (shape.0 * shape.1).saturating_mul(expr.steps.len())
}

pub fn run(jobs: &[Mapping]) {
    let cost = |job: &Mapping| work(&job.expr, job.shape());
    // Small jobs go to the threads whole, and each large one is cut up.
    let is_small = |job: &Mapping| cost(job) < 2 * GRAIN;
    let shared = Shared::new(jobs);
    let small_work: usize = jobs.iter().filter(|job| is_small(job)).map(|job| cost(job) + 500).sum();
    if small_work > 0 {
        pool::run_ranges(pool::useful_threads(small_work, GRAIN), jobs.len(), &|range| {
            for job in shared.get()[range].iter().filter(|job| is_small(job)) {
                // SAFETY: the jobs of a kernel do not touch each other's destinations.
                unsafe {
                    match changing_rows(job) {
                        Some(rows) => run_rows(job, &rows),
                        None => whole(job),
                    }
                }
            }
        });
    }
    for job in jobs.iter().filter(|job| !is_small(job)) {
        let (crew, Shape(nrow, ncol), job) = (pool::useful_threads(cost(job), GRAIN), job.shape(), Shared::new(job));
        if let Some(rows) = changing_rows(job.get()) {
            // SAFETY: the tasks have different rows.
            pool::run_ranges(crew.min(rows.len()).max(1), rows.len(), &|own| unsafe {
                run_rows(job.get(), &rows[own])
            });
        } else if nrow >= 4 * crew && !is_step(Shape(nrow, ncol), crew) {
            // SAFETY: the tasks have different rows.
            pool::run_ranges(crew, nrow, &|rows| unsafe { region(job.get(), rows, 0..ncol) });
        } else {
            // SAFETY: the tasks have different columns.
            split_columns(crew, ncol, &|columns| unsafe { region(job.get(), 0..nrow, columns) });
        }
    }
}

/// If each result keeps the old values of its output wherever some column is not 0, gives those columns.
pub fn keeping_tests(job: &Mapping) -> Option<Vec<&Matrix>> {
    let input = |step: usize| if let Step::Input(k) = job.expr.steps[step] { job.inputs[k].matrix() } else { None };
    let test_of = |(&result, output): (&usize, &Matrix)| {
        let Step::Apply(Func::Select, [test, kept, _]) = job.expr.steps[result] else { return None };
        input(kept).filter(|kept| kept.same_view(output))?;
        input(test).filter(|test| test.strides()[1] == 0)
    };
    job.expr.results.iter().zip(&job.outputs).map(test_of).collect()
}

/// The rows that such a job has to compute.
fn changing_rows(job: &Mapping) -> Option<Vec<usize>> {
    let tests = keeping_tests(job)?;
    with_element!(job.outputs[0].dtype(), T => {
        // SAFETY: each test has the job's rows, and no kernel is writing it.
        let changes = |&row: &usize| tests.iter().any(|test| unsafe { *View::<T>::of(test).at(row, 0) } == 0 as T);
        Some((0..job.shape().0).filter(changes).collect())
    })
}

/// # Safety
/// As for [`region`].
unsafe fn run_rows(job: &Mapping, rows: &[usize]) {
    for run in rows.chunk_by(|above, below| above + 1 == *below) {
        // SAFETY: the caller's promise.
        unsafe { region(job, run[0]..run[0] + run.len(), 0..job.shape().1) };
    }
}

/// Whether a job is as low and wide as a recurrent step. Its products and Maps are all split by columns alike, so
/// that each thread finds its operands in its own cache.
pub fn is_step(Shape(nrow, ncol): Shape, crew: usize) -> bool {
    nrow <= 64 && ncol >= 64 * crew
}

/// Cuts `0..ncol` at whole vectors, into a part for each thread.
pub fn split_columns(crew: usize, ncol: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
    let vectors = ncol.div_ceil(MAX_LANES);
    let parts = crew.min(vectors);
    pool::run(parts, parts, &|k| {
        let part = pool::share(vectors, parts, k);
        task(part.start * MAX_LANES..ncol.min(part.end * MAX_LANES));
    });
}

/// Runs a job on this thread.
///
/// # Safety
/// No other thread may touch its outputs.
pub unsafe fn whole(job: &Mapping) {
    // SAFETY: the caller's promise.
    unsafe { region(job, 0..job.shape().0, 0..job.shape().1) }
}

/// # Safety
/// The region must lie inside the job, and no other thread may touch it in the outputs.
pub unsafe fn region(job: &Mapping, rows: Range<usize>, columns: Range<usize>) {
    // SAFETY: the caller's promise.
    unsafe { region_fetching(job, rows, columns, Ahead::NextTile) }
}

/// # Safety
/// As for [`region`].
pub unsafe fn region_fetching(job: &Mapping, mut rows: Range<usize>, mut columns: Range<usize>, ahead: Ahead) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's promise.
    if unsafe { super::machine::run(job, &rows, &columns, ahead) } {
        return;
    }
    let ncol = job.shape().1;
    if rows.len() > 1 && columns.len() == ncol && matches!(ahead, Ahead::NextTile) && is_flat(job) {
        (rows, columns) = (0..1, rows.start * ncol..rows.end * ncol);
    }
    dispatch(job.outputs[0].dtype(), Region { job, rows, columns, ahead });
}

/// Whether the job can take its rows as one, which makes the vector loops longer and leaves them only one ragged end.
fn is_flat(job: &Mapping) -> bool {
    let mut matrices = job.outputs.iter().chain(job.inputs.iter().filter_map(Source::matrix));
    job.shape().1 > 1 && matrices.all(|m| m.is_dense() || m.strides() == [0, 0]) && !job.expr.numbers_columns
}

struct Region<'a> {
    job: &'a Mapping,
    rows: Range<usize>,
    columns: Range<usize>,
    ahead: Ahead<'a>,
}

impl Vectorised for Region<'_> {
    #[inline(always)]
    fn run<L: Lanes>(self) {
        let Self { job, rows, columns, ahead } = self;
        let mut interpreter = Interpreter::<L>::new(&job.expr, &job.inputs, &columns, ahead);
        interpreter.write_to(&job.outputs);
        for row in rows.clone().step_by(interpreter.nrow) {
            for column in columns.clone().step_by(interpreter.ncol) {
                let tile = interpreter.tile(row, column, &rows, &columns);
                // SAFETY: the promise made to `region`.
                unsafe {
                    interpreter.evaluate(tile);
                    interpreter.store(tile, &job.outputs);
                }
            }
        }
    }
}
