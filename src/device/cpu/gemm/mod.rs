//! The Gemm kernel: our own for f32 on AVX2 and AVX-512, and ndarray's for everything else.

/// `unrolled!` counts up to this, and the arrays that it indexes have that length.
const UNROLLED: usize = 9;

/// Repeats `$body` for each `$k` below `$count`. The sums stay in registers only if all their indices are constants,
/// and LLVM cannot be relied on to unroll a loop.
macro_rules! unrolled {
    ($k:ident < $count:expr => $body:expr) => { unrolled!($k < $count => $body; 0 1 2 3 4 5 6 7 8) };
    ($k:ident < $count:expr => $body:expr; $($n:literal)*) => {{$(
        if const { $n < $count } {
            let $k: usize = $n;
            $body;
        }
    )*}};
}

#[cfg(target_arch = "x86_64")]
mod ahead;
pub mod arithmetic;
#[cfg(target_arch = "x86_64")]
mod blocked;
pub mod cached;
#[cfg(target_arch = "x86_64")]
mod few;
mod held;
mod kept;
#[cfg(target_arch = "x86_64")]
mod micro;
#[cfg(target_arch = "x86_64")]
mod narrow;
mod over_time;
#[cfg(target_arch = "x86_64")]
mod pack;
#[cfg(target_arch = "x86_64")]
pub mod stepped;
mod windowed;
#[cfg(target_arch = "x86_64")]
pub mod with_sums;

use ndarray::linalg::general_mat_mul;

use super::lanes::Real;
use super::view::{Shared, View};
use super::{map, pool};
use crate::device::{DType, Product};
pub use kept::{Kept, KeptWeights, keep_packed};
pub use windowed::favours_windows;

/// The fewest multiplications that pay for another thread.
pub const GRAIN: usize = 600_000;

/// `kept` is empty, or has an entry for each job.
pub fn run(jobs: &[Product], kept: &[Option<Kept>]) {
    #[cfg(target_arch = "x86_64")]
    if few::takes(jobs, kept) {
        return few::run(jobs);
    }
    #[cfg(target_arch = "x86_64")]
    narrow::run(jobs, kept);
    for job in jobs.iter().filter(|job| !is_tuned(job)) {
        if let Some(convolution) = &job.convolution {
            over_time::run(job, convolution);
            continue;
        }
        match (&job.windowed, job.out.dtype()) {
            (Some(windowed), DType::F32) => windowed::run::<f32>(job, windowed),
            (Some(windowed), DType::F64) => windowed::run::<f64>(job, windowed),
            (None, DType::F32) => plain::<f32>(job),
            (None, DType::F64) => plain::<f64>(job),
            (_, DType::I64) => unreachable!("`launch` refuses arithmetic on integers"),
        }
    }
}

fn is_tuned(job: &Product) -> bool {
    super::vector_level() > super::VectorLevel::Plain
        && job.out.dtype() == DType::F32
        && job.windowed.is_none()
        && job.convolution.is_none()
        && job.alpha != 0.0
        && job.a.ncol() > 0
        && (job.out.strides()[1] == 1 || job.out.ncol() == 1)
}

fn plain<T: Real>(job: &Product) {
    let (out, a, b) = (View::<T>::of(&job.out), View::<T>::of(&job.a), View::<T>::of(&job.b));
    let (alpha, beta, shared) = (T::from_f64(job.alpha), T::from_f64(job.beta), Shared::new(job));
    // With no terms, the operands are not read.
    let terms = if job.alpha == 0.0 { 0 } else { a.ncol };
    let crew = pool::useful_threads(job.multiplications(), GRAIN);
    pool::run(crew, crew, &|k| {
        let (rows, columns) = match out.nrow > out.ncol {
            true => (pool::share(out.nrow, crew, k), 0..out.ncol),
            false => (0..out.nrow, pool::share(out.ncol, crew, k)),
        };
        if rows.is_empty() || columns.is_empty() {
            return;
        }
        // SAFETY: the tasks have different parts of the destinations, which overlap neither `a` nor `b`.
        unsafe {
            let (a, b) = (a.part(rows.start, 0, rows.len(), terms), b.part(0, columns.start, terms, columns.len()));
            let mut out = out.part(rows.start, columns.start, rows.len(), columns.len()).array_mut();
            general_mat_mul(alpha, &a.array(), &b.array(), beta, &mut out);
            if let Some(after) = &shared.get().after {
                map::region(after, rows, columns);
            }
        }
    });
}
