//! Lets a value take over the buffer of one that nothing reads any more.
//!
//! What the backward pass reads of the forward pass keeps its buffer, as the backward pass may be repeated. So does
//! what a gradient is made from, as the update reads that later.
//!
//! A Map works in place on a value that it is the last to read, so a softmax keeps to one buffer. The Map that fills
//! the holes of an output then has nothing to do for the real frames.

use std::iter::successors;

use rustc_hash::FxHashMap;

use super::program::{Group, Program, Stage, Store};
use crate::graph::{Graph, Op, Value};

const FOREVER: usize = usize::MAX;

struct Buffer {
    first_owner: Value,
    latest_owner: Value,
    /// The last time at which its latest owner is read.
    busy_until: usize,
}

/// Time is counted in stages, so all values that one launch or one loop touches have different buffers, except in place.
/// Neighbouring loops count as one stage, so that a shared buffer never keeps them from running side by side.
/// The runner reads `outputs` after the pass, and leaves their storage to us.
pub fn share_buffers(program: &mut Program, outputs: &[Value]) {
    let Program { graph, stages: [forward, backward], gradients, shortcuts, store, clock, order, .. } = program;
    let is_loop = |stage: &Stage| matches!(stage, Stage::Loop { .. });
    let runs = [&*forward, &*backward].map(|pass| Vec::from_iter(pass.chunk_by(|a, b| is_loop(a) && is_loop(b))));
    let stages =
        || runs.iter().flatten().enumerate().flat_map(|(time, run)| run.iter().map(move |stage| (time, stage)));
    let backward_start = runs[0].len();
    let mut last_read = vec![0; graph.nodes.len()];
    for (time, stage) in stages() {
        for member in stage.groups().iter().flat_map(Group::members) {
            graph[member].args.iter().chain([&member]).for_each(|value| last_read[value.0] = time);
        }
    }
    for (gradient, summed) in gradients.iter() {
        for &member in summed.iter().flat_map(|fused| &fused.members).chain([gradient]) {
            graph[member].args.iter().chain([&member]).for_each(|value| last_read[value.0] = FOREVER);
        }
    }
    // To read a view is to read its argument, and a product that is skipped is computed by its reader.
    for &value in order.iter().rev() {
        if is_view(graph, value) || shortcuts.contains_key(&value) {
            graph[value].args.iter().for_each(|arg| last_read[arg.0] = last_read[arg.0].max(last_read[value.0]));
        }
    }

    outputs.iter().for_each(|output| last_read[output.0] = FOREVER);

    let mut by_size: FxHashMap<_, Vec<Buffer>> = FxHashMap::default();
    for (time, stage) in stages() {
        for value in written(graph, stage) {
            if store[value.0] != Store::Own || graph[value].pinned.is_some() && !outputs.contains(&value) {
                continue;
            }
            // A kernel with several results may write one that nothing reads.
            let last = last_read[value.0].max(time);
            let busy_until = if time < backward_start && last >= backward_start { FOREVER } else { last };
            let alike = by_size.entry((clock[value.0], graph[value].width, graph[value].parts)).or_default();
            let ends_here = |input| alike.iter().position(|own| own.latest_owner == input && own.busy_until == time);
            let in_place = overwritable(graph, stage).into_iter().find_map(ends_here);
            match in_place.or_else(|| alike.iter().position(|buffer| buffer.busy_until < time)) {
                Some(k) => {
                    store[value.0] = Store::Reused(alike[k].first_owner);
                    (alike[k].latest_owner, alike[k].busy_until) = (value, busy_until);
                }
                None => alike.push(Buffer { first_owner: value, latest_owner: value, busy_until }),
            }
        }
    }
}

/// Conversions and windows are views in some mini-batches, or on some devices.
fn is_view(graph: &Graph, value: Value) -> bool {
    graph[value].op.is_free() || matches!(graph[value].op, Op::Convert(_) | Op::Windows(_))
}

/// The values that a stage may write over as it reads them, if it is a single Map with one result.
fn overwritable(graph: &Graph, stage: &Stage) -> Vec<Value> {
    let Stage::Batched(Group::Maps(jobs)) = stage else { return Vec::new() };
    let [job] = &jobs[..] else { return Vec::new() };
    // A conversion is a view of its argument if there are no holes, and otherwise a copy that is finished.
    let stored = |&input: &Value| if let Op::Convert(_) = graph[input].op { graph[input].args[0] } else { input };
    let inputs = Vec::from_iter(job.inputs.iter().map(stored));
    // A Map must not read other views of what it writes.
    let behind = |&value: &Value| graph[value].args.first().copied().filter(|_| is_view(graph, value));
    let is_also_viewed =
        |input: Value| inputs.iter().flat_map(|other| successors(behind(other), behind)).any(|viewed| viewed == input);
    inputs.iter().copied().filter(|&input| job.outputs.len() == 1 && !is_also_viewed(input)).collect()
}

/// The values that a stage stores.
fn written(graph: &Graph, stage: &Stage) -> Vec<Value> {
    let of_group = |group: &Group| match group {
        Group::Maps(jobs) | Group::Folds(jobs) => jobs.iter().flat_map(|job| job.outputs.clone()).collect(),
        Group::Products(jobs) => {
            let finished = jobs.iter().flat_map(|(_, after)| after).flat_map(|after| after.outputs.clone());
            jobs.iter().map(|&(product, _)| product).chain(finished).collect()
        }
        Group::Moves(values) => values.clone(),
        Group::Put(value) | Group::Pool(value) => vec![*value],
        Group::Whole(value) => graph.results_of(*value),
        Group::Call(_) => Vec::new(),
    };
    stage.groups().iter().flat_map(of_group).collect()
}
