//! Turns the jobs on whole sequences into tasks.

use super::table::Task;
use super::{attention, ctc};
use crate::device::{Method, SequenceJob, Sequences};

/// Each task is launched when the one before it has finished.
pub(super) fn tasks(job: &SequenceJob) -> Vec<Task> {
    match job.method {
        Method::Ctc => ctc::tasks(job),
        Method::Attention(_) | Method::AttentionErrors(_) => attention::tasks(job),
    }
}

pub fn scratch_len(job: &SequenceJob) -> usize {
    match job.method {
        Method::Ctc => ctc::scratch_len(job),
        Method::Attention(_) | Method::AttentionErrors(_) => 0,
    }
}

impl Task {
    /// A `Frames` of sequences.cuh for each operand.
    pub fn frames<'a>(self, operands: impl IntoIterator<Item = &'a Sequences>) -> Self {
        operands.into_iter().fold(self, |task, operand| {
            let task = task.view(&operand.values).view(&operand.lengths);
            let task = match &operand.rows {
                Some(rows) => task.view(rows),
                None => task.word(0).word(0),
            };
            task.pair(operand.count(), operand.width())
        })
    }
}
