//! Attention on the CPU: cuts a job into tasks, each on some frames of one head of one sequence.

mod blocks;
mod head;
mod rows;

use std::ops::Range;

use super::lanes::{Lanes, Real, Vectorised, dispatch};
use super::pool::{self, blocks_of};
use super::view::Shared;
use crate::device::attention::Operands;
use crate::device::{DType, SequenceJob};
use blocks::{BLOCK, SPAN};
use head::Head;

/// The fewest multiplications that pay for another thread.
const GRAIN: usize = 100_000;
/// So few queries would leave the vectors of a block almost empty, and not repay the copying of the keys.
const FEW_QUERIES: usize = 3;

/// Which frames a task writes.
#[derive(Clone)]
enum Part {
    Outputs(Range<usize>),
    AllErrors,
    QueryErrors(Range<usize>),
    KeyErrors(Range<usize>),
}

#[derive(Clone)]
struct Task {
    sequence: usize,
    head: usize,
    part: Part,
}

pub fn run(job: &SequenceJob) {
    let operands = Operands::of(job);
    let (crew, tasks) = if job.dtype() == DType::F32 { plan::<f32>(&operands) } else { plan::<f64>(&operands) };
    let (operands, dtype) = (Shared::new(&operands), job.dtype());
    pool::run(crew, tasks.len(), &|k| dispatch(dtype, (operands.get(), &tasks[k])));
}

/// The number of threads, and the tasks. A head is cut up only if it is too large a share of the work. Its errors then
/// take one pass for q and another for k and v, which both work out the weights, but never write the same frame.
fn plan<T: Real>(job: &Operands) -> (usize, Vec<Task>) {
    let (heads, [key_width, value_width]) = (job.options.heads, job.head_widths());
    let reach = job.options.before.saturating_add(job.options.after).saturating_add(1);
    let lengths =
        (0..job.q.count()).map(|sequence| Head::<T>::new(job, sequence, 0)).map(|head| (head.queries, head.keys));
    let lengths: Vec<(usize, usize)> = lengths.collect();
    // A lone query waits for each key to be loaded, and so costs about as much as a vector of queries.
    let pairs = |&(queries, keys): &(usize, usize)| queries.next_multiple_of(8) * keys.min(reach);
    let all_pairs = lengths.iter().map(pairs).sum::<usize>().saturating_mul(heads);
    let crew = pool::useful_threads(all_pairs.saturating_mul(key_width + value_width), GRAIN);

    let mut tasks = Vec::new();
    for (sequence, lengths @ &(queries, keys)) in lengths.iter().enumerate() {
        let share_of_a_thread = (pairs(lengths) * crew) as f64 / all_pairs.max(1) as f64;
        let cuts = if crew == 1 { 1 } else { (4.0 * share_of_a_thread).ceil().max(1.0) as usize };
        let cut =
            |frames: usize| blocks_of(0..frames, frames.div_ceil(cuts).next_multiple_of(BLOCK).clamp(BLOCK, SPAN));
        let parts: Vec<Part> = match job.errors {
            None => cut(queries).map(Part::Outputs).collect(),
            Some(_) if share_of_a_thread <= 1.4 => vec![Part::AllErrors],
            Some(_) => cut(keys).map(Part::KeyErrors).chain(cut(queries).map(Part::QueryErrors)).collect(),
        };
        for head in 0..heads {
            tasks.extend(parts.iter().map(|part| Task { sequence, head, part: part.clone() }));
        }
    }
    (crew, tasks)
}

impl Vectorised for (&Operands<'_>, &Task) {
    #[inline(always)]
    fn run<L: Lanes>(self) {
        let (job, task) = self;
        let head = Head::<L::Real>::new(job, task.sequence, task.head);
        let by_blocks = !job.options.is_plain && head.queries > FEW_QUERIES;
        // SAFETY: the tasks have different heads or different frames of each destination.
        unsafe {
            let (queries, keys, wanted) = match task.part.clone() {
                Part::Outputs(queries) if by_blocks => return blocks::forward::<L>(&head, queries),
                Part::Outputs(queries) => {
                    for t in queries {
                        rows::forward::<L>(&head, t);
                    }
                    return;
                }
                Part::AllErrors => (0..head.queries, 0..head.keys, [true, true]),
                Part::QueryErrors(queries) => (queries, 0..head.keys, [true, false]),
                Part::KeyErrors(keys) => (0..head.queries, keys, [false, true]),
            };
            // In a block, a NaN also reaches pairs that do not meet, so such errors are worked out again.
            if !(by_blocks && blocks::backward::<L>(&head, queries.clone(), keys.clone(), wanted)) {
                rows::backward::<L>(&head, queries, keys, wanted);
            }
        }
    }
}
