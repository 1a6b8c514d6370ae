//! One head of one sequence: where its frames lie, which of them meet, and which weights dropout takes out.

use std::ops::Range;

use crate::device::attention::Operands;
use crate::device::cpu::lanes::Real;
use crate::device::cpu::sequences::Frames;
use crate::device::cpu::view::View;
use crate::device::{Func, Sequences};

/// The frames that are in both. An empty result does not start before `a`.
#[inline(always)]
pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

/// Where the maximum of a query's scores starts. It is finite, so that a masked score less this is not NaN.
pub fn lowest<T: Real>() -> T {
    T::min_value()
}

/// A head's columns of one operand.
pub struct Lines<T> {
    frames: Frames<T>,
    sequence: usize,
    first_column: usize,
    pub width: usize,
}

impl<T: Real> Lines<T> {
    #[inline(always)]
    pub fn row(&self, t: usize) -> *mut T {
        self.frames.frame(self.sequence, t).wrapping_add(self.first_column)
    }

    /// # Safety
    /// Nothing else may touch this head's part of frame `t`.
    #[inline(always)]
    pub unsafe fn clear(&self, t: usize) {
        // SAFETY: the row has that width.
        unsafe { self.row(t).write_bytes(0, self.width) }
    }
}

pub struct Errors<T> {
    pub out: Lines<T>,
    pub q: Lines<T>,
    pub k: Lines<T>,
    pub v: Lines<T>,
}

pub struct Head<T> {
    pub q: Lines<T>,
    pub k: Lines<T>,
    pub v: Lines<T>,
    pub out: Lines<T>,
    pub log_sums: Lines<T>,
    errors: Option<Errors<T>>,
    /// The lengths of the two sides.
    pub queries: usize,
    pub keys: usize,
    pub scale: T,
    /// Query t sees the keys from t + `low` to t + `high`.
    low: i64,
    high: i64,
    /// The number of sequences, by which a query's cell in the grid is found.
    sequences: usize,
    /// Of dropout.
    rate: T,
    gain: T,
    seed: f32,
}

impl<T: Real> Head<T> {
    pub fn new(job: &Operands, sequence: usize, number: usize) -> Self {
        let lines = |operand: &Sequences| {
            let width = operand.width() / job.options.heads;
            Lines { frames: Frames::<T>::of(operand), sequence, first_column: number * width, width }
        };
        let [q, k, v, out, log_sums] = [job.q, job.k, job.v, job.out, job.log_sums].map(lines);
        let errors = job.errors.as_ref().map(|errors| errors.each_ref().map(lines));
        let (queries, keys) = (q.frames.length(sequence), k.frames.length(sequence));
        // SAFETY: both are read only where the sequence has a row, and no kernel writes them.
        let (earlier, [rate, gain, key]) = unsafe {
            let setting = |operand: &Sequences| *Frames::<T>::of(operand).frame(sequence, 0);
            (
                job.earlier.map_or(0, |column| (*View::<T>::of(column).at(sequence, 0)).to_f64() as i64),
                job.dropout
                    .filter(|_| queries > 0)
                    .map_or([0.0, 1.0, 0.0].map(T::from_f64), |all| all.each_ref().map(setting)),
            )
        };
        Self {
            q,
            k,
            v,
            out,
            log_sums,
            errors: errors.map(|[out, q, k, v]| Errors { out, q, k, v }),
            queries,
            keys,
            scale: T::from_f64(job.options.scale),
            low: earlier - job.options.before as i64,
            high: earlier + job.options.after as i64,
            sequences: job.q.count(),
            rate,
            gain,
            seed: Func::random(key.to_f64() as f32, number as f32, 0.0),
        }
    }

    #[inline(always)]
    pub fn errors(&self) -> &Errors<T> {
        self.errors.as_ref().expect("the backward pass has errors")
    }

    /// The keys that any of `queries` sees. There must be at least one query.
    #[inline(always)]
    pub fn keys_seen_by(&self, queries: &Range<usize>) -> Range<usize> {
        let key = |place: i64| place.clamp(0, self.keys as i64) as usize;
        key(queries.start as i64 + self.low)..key(queries.end as i64 + self.high)
    }

    /// The queries that see any of `keys`. There must be at least one key.
    #[inline(always)]
    pub fn queries_seeing(&self, keys: &Range<usize>) -> Range<usize> {
        let query = |place: i64| place.clamp(0, self.queries as i64) as usize;
        query(keys.start as i64 - self.high)..query(keys.end as i64 - self.low)
    }

    #[inline(always)]
    pub fn drops(&self) -> bool {
        self.rate > T::zero()
    }

    /// What dropout multiplies the weight of that pair by. attention.cuh has the same hash.
    #[inline(always)]
    pub fn factor(&self, query: usize, key: usize) -> T {
        let cell = (query as i32).wrapping_mul(self.sequences as i32).wrapping_add(self.q.sequence as i32);
        let noise = Func::random(self.seed, key as f32, cell as f32);
        if T::from_f64(noise.into()) < self.rate { T::zero() } else { self.gain }
    }
}
