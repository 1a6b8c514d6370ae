//! Rewrites a differentiated graph so that each operation finds its arguments in the form that its kernel reads.

use rustc_hash::FxHashMap;

use crate::device::{Func, Method};
use crate::graph::{Graph, Layout, Op, Pooling, Value};

/// `default` is what a delayed activation reads at holes.
pub fn prepare(graph: &mut Graph, default: f64, masks_gradients: bool) {
    drop_identities(graph);
    hold_delayed_values(graph, default);
    fill_pooled_holes(graph);
    show_masks_to_statistics(graph);
    if masks_gradients {
        mask_gradients(graph);
    }
    store_operands(graph);
}

/// Without optimisation, attention is worked out as its formula reads.
pub fn choose_plain_kernels(graph: &mut Graph) {
    for node in &mut graph.nodes {
        if let Op::Whole(Method::Attention(options) | Method::AttentionErrors(options), _) = &mut node.op {
            options.is_plain = true;
        }
    }
}

/// They have served the gradient rules, and would now only keep nodes apart.
fn drop_identities(graph: &mut Graph) {
    let mut meaning: Vec<Value> = graph.values().collect();
    for value in graph.values() {
        if graph[value].op.is_identity() {
            meaning[value.0] = meaning[graph[value].args[0].0];
        }
    }
    for reader in graph.values() {
        for k in 0..graph[reader].args.len() {
            let arg = graph[reader].args[k];
            graph[reader].args[k] = meaning[arg.0];
            // An operation across time needs the frames of its argument's clock, which a value with one row has lost.
            if graph[reader].op.is_across_time() {
                graph.layer = graph[reader].layer;
                graph[reader].args[k] = graph.on_clock(meaning[arg.0], graph[arg].domain);
            }
        }
    }
}

/// A delay becomes a shifted view of a stored copy, which has the right value in its holes.
fn hold_delayed_values(graph: &mut Graph, default: f64) {
    let mut held = FxHashMap::default();
    for delay in graph.values() {
        if let (&Op::Delay { activation, .. }, &[source]) = (&graph[delay].op, &graph[delay].args[..]) {
            (graph.layer, graph.domain) = (graph[source].layer, graph[delay].domain);
            let fill = if activation { default } else { 0.0 };
            graph[delay].args[0] =
                *held.entry((source, graph.domain, activation)).or_insert_with(|| graph.expose(source, fill));
        }
    }
}

/// A pool reduces all steps of the grid, so the holes get a value that changes nothing.
fn fill_pooled_holes(graph: &mut Graph) {
    for pool in graph.values() {
        let fill = match graph[pool].op {
            Op::Pool(Pooling::Sum) => 0.0,
            Op::Pool(Pooling::Max) => f64::NEG_INFINITY,
            _ => continue,
        };
        graph.layer = graph[pool].layer;
        graph[pool].args[0] = graph.expose(graph[pool].args[0], fill);
    }
}

/// Statistics leave out the holes themselves, by a last argument. Their one row needs storage of its own.
fn show_masks_to_statistics(graph: &mut Graph) {
    for value in graph.values() {
        if let Op::Statistics(..) = graph[value].op {
            let mask = graph.column_of_clock(Op::Mask, graph[value].domain);
            graph[value].args.push(mask);
            graph.pin(value, Layout::Packed);
        }
    }
}

/// A convolution's gradient reads only real frames, and a statistic is a sum over those already.
fn mask_gradients(graph: &mut Graph) {
    let mut masked = FxHashMap::default();
    for gradient in graph.values() {
        let node = &graph[gradient];
        if matches!(node.op, Op::Gradient(..))
            && !node.op.is_across_time()
            && !matches!(graph[node.args[0]].op, Op::Statistic(_))
        {
            for k in 0..graph[gradient].args.len() {
                let operand = graph[gradient].args[k];
                (graph.layer, graph.domain) = (graph[operand].layer, graph[gradient].domain);
                graph[gradient].args[k] = *masked.entry((operand, graph.domain)).or_insert_with(|| {
                    let frames = graph.reshape(operand, 1);
                    let real = graph.masked(frames, 0.0);
                    graph.reshape(real, graph[operand].parts)
                });
            }
        }
    }
}

/// Only pointwise kernels can read a uniform value, and only a dense matrix can be reshaped.
fn store_operands(graph: &mut Graph) {
    for value in graph.values() {
        for k in 0..graph[value].args.len() {
            let (reader, arg) = (&graph[value].op, graph[value].args[k]);
            let strided = *reader == Op::Reshape && matches!(graph[arg].op, Op::Columns(_));
            if strided || graph[arg].op.is_uniform() && !reader.is_pointwise() {
                graph.work_beside(value);
                graph[value].args[k] = graph.like(Op::Pointwise(Func::Copy), &[arg]);
            }
        }
    }
}
