//! Makes the job of an operation on whole sequences, on its operands as they lie.

use anyhow::Result;

use super::storage::Views;
use crate::device::{Convolution, ConvolutionPart, Matrix, Scatter, SequenceJob, Sequences, Taps};
use crate::graph::{Layout, Op, Value};

/// Where an attention of a stream finds its keys and its values, and where this call's join them.
pub struct KeptKeys {
    /// Their lengths count this call's.
    pub operands: [Sequences; 2],
    /// For each sequence, the place of its first query among those keys.
    pub earlier: Matrix,
    /// For each row of this call's keys, its row in the operands or -1, in either layout.
    pub grid_places: Matrix,
    pub packed_places: Matrix,
}

/// The copies that must come before the job of an attention whose keys are kept.
pub fn appends(views: &Views, whole: Value) -> Result<Vec<Scatter>> {
    let Some(kept) = views.indices.kept_keys.get(&whole) else { return Ok(Vec::new()) };
    let append = |(&new, all): (&Value, &Sequences)| {
        let places =
            if views.program.layout[new.0] == Layout::Packed { &kept.packed_places } else { &kept.grid_places };
        Ok(Scatter { keep: 0.0, ..Scatter::add(all.values.clone(), views.of(new, None)?, places.clone()) })
    };
    views.program.graph[whole].args[1..].iter().zip(&kept.operands).map(append).collect()
}

/// `is_read` says whether anything reads a result.
pub fn job(views: &Views, whole: Value, is_read: impl Fn(Value) -> bool) -> Result<SequenceJob> {
    let graph = &views.program.graph;
    let Op::Whole(method, _) = graph[whole].op else { unreachable!("only an `Op::Whole` has such a job") };
    let mut results = graph.results_of(whole);
    while results.len() > method.required_results() && !is_read(results[results.len() - 1]) {
        results.pop();
    }
    let operands = |values: &[Value]| values.iter().map(|&value| sequences(views, value)).collect::<Result<_>>();
    let (args, results) = (operands(&graph[whole].args)?, operands(&results)?);
    let mut job = SequenceJob { method, args, plain: Vec::new(), results, scratch: None };
    if let Some(kept) = views.indices.kept_keys.get(&whole) {
        job.args[1..3].clone_from_slice(&kept.operands);
        job.plain.push(kept.earlier.clone());
    }
    job.scratch = views.storage.scratch(job.scratch_len())?;
    Ok(job)
}

/// One product of a convolution. Its input and its output may each be an error.
pub fn convolution(
    views: &Views,
    taps: Taps,
    part: ConvolutionPart,
    [input, output]: [Value; 2],
) -> Result<Convolution> {
    Ok(Convolution { taps, part, input: sequences(views, input)?, output: sequences(views, output)? })
}

fn sequences(views: &Views, value: Value) -> Result<Sequences> {
    let (clock, extent) = (views.program.clock[value.0], views.extent(value));
    Ok(Sequences {
        values: views.of(value, None)?,
        lengths: views.indices.lengths[&clock].rows(0..extent.rows),
        rows: views.is_compact(value).then(|| views.indices.packed_rows[&clock].rows(0..extent.steps * extent.rows)),
        steps: extent.steps,
    })
}
