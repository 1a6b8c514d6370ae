//! The tasks of attention.cuh.

use super::source::Routine;
use super::table::Task;
use crate::device::attention::Operands;
use crate::device::{SequenceJob, Sequences};

/// The frames and the columns of a block's tile.
const SIDE: usize = 64;

pub fn tasks(job: &SequenceJob) -> Vec<Task> {
    let operands = Operands::of(job);
    let (options, [key_width, value_width]) = (operands.options, operands.head_widths());
    let task = |function, own: &Sequences, width: usize| {
        let (frame_tiles, column_tiles) = (own.steps.div_ceil(SIDE), width.div_ceil(SIDE));
        let routine = Routine::Sequences { library: include_str!("kernels/attention.cuh"), function };
        let task = Task::new(routine, job.dtype(), job.count() * frame_tiles * options.heads * column_tiles)
            .suiting_tf32(true)
            .pair(options.heads, operands.dropout.is_some().into())
            .pair(frame_tiles, column_tiles)
            .pair(options.before, options.after)
            .scalar(options.scale);
        let task = match operands.earlier {
            Some(column) => task.view(column),
            None => task.word(0).word(0),
        };
        // Without dropout, q stands in for its settings, which are then not read.
        task.frames(operands.dropout.map_or([operands.q; 3], |settings| settings.each_ref()))
            .frames([operands.q, operands.k, operands.v, operands.out, operands.log_sums])
            .frames(operands.errors.iter().flatten())
    };
    match operands.errors {
        None => vec![task("attention", operands.q, value_width)],
        Some(_) => vec![
            task("attention_to_queries", operands.q, key_width),
            task("attention_to_keys", operands.k, key_width.max(value_width)),
        ],
    }
}
