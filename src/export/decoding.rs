//! Rewrites a forward graph into what it computes outside training.

use crate::device::{Func, Method};
use crate::graph::statistics::{EPSILON, forward};
use crate::graph::{Graph, Op, SETTINGS_A_DROPOUT, Value, dropout_settings};

/// What the cross-entropies and CTCs are given to judge: those behind `outputs`, or if there are none, all.
pub fn scores_of_losses(graph: &Graph, outputs: &[Value]) -> Vec<Value> {
    let is_sampled = |scores: Value| {
        let mut read = graph.nodes.iter().zip(graph.ancestors(vec![scores]));
        read.any(|(node, is_read)| is_read && matches!(node.op, Op::Enter(side) if side.is_sampled))
    };
    let judged = |loss: Value| match graph[loss].op {
        Op::CrossEntropy => Some((loss, graph[loss].args[1])),
        Op::Whole(Method::Ctc, _) => Some((loss, graph[loss].args[0])),
        _ => None,
    };
    let mut losses: Vec<_> = graph.values().filter_map(judged).filter(|&(_, scores)| !is_sampled(scores)).collect();
    let is_live = graph.ancestors(outputs.into());
    if losses.iter().any(|(loss, _)| is_live[loss.0]) {
        losses.retain(|(loss, _)| is_live[loss.0]);
    }
    losses.into_iter().map(|(_, scores)| scores).collect()
}

/// Takes out dropout, sampling, the statistics of the mini-batch, and all that only gradient rules read. Each node
/// keeps its place, its width and its domain.
pub fn leave_training(graph: &mut Graph) {
    for value in graph.values() {
        graph.work_beside(value);
        let args = graph[value].args.clone();
        let number = |k: usize| number_of(graph, args[k]);
        let equal = match graph[value].op {
            Op::Setting(k) => graph.constant(dropout_settings(0.0, 0.0)[k % SETTINGS_A_DROPOUT]),
            // All rows are equally long, so there are no holes.
            Op::Mask => graph.constant(1.0),
            Op::Pointwise(Func::Random) => graph.constant(0.0),
            Op::Leave(side) if side.is_sampled => graph.constant(0.0),
            // These three rules make a dropout of rate 0 vanish.
            Op::Pointwise(Func::Less) if let (Some(a), Some(b)) = (number(0), number(1)) => {
                graph.constant(f64::from(a < b))
            }
            Op::Pointwise(Func::Select) if let Some(test) = number(0) => args[if test == 0.0 { 2 } else { 1 }],
            Op::Pointwise(Func::Mul) if number(1) == Some(1.0) => args[0],
            Op::Statistic(piece) => kept_statistic(graph, value, piece),
            Op::Whole(Method::Attention(_), _) => {
                // After q, k and v come the settings of its dropout.
                graph[value].args.truncate(3);
                continue;
            }
            // ONNX has operators for these two, which need only x.
            Op::Softmax | Op::LogSoftmax => {
                graph[value].args = vec![args[1]];
                continue;
            }
            Op::Enter(_) | Op::Leave(_) => args[0],
            ref op if op.is_identity() => args[0],
            _ => continue,
        };
        (graph[value].op, graph[value].args) = (Op::Pointwise(Func::Copy), vec![equal]);
    }
}

/// The number that all elements of `value` are, if it is a copy of a constant.
fn number_of(graph: &Graph, mut value: Value) -> Option<f64> {
    while graph[value].op == Op::Pointwise(Func::Copy) {
        value = graph[value].args[0];
    }
    if let Op::Const(x) = graph[value].op { Some(x) } else { None }
}

/// A batch normalisation's mean or scale, from its parameters.
fn kept_statistic(graph: &mut Graph, statistic: Value, piece: usize) -> Value {
    let Op::Statistics(_, norm) = graph[graph[statistic].args[0]].op else { unreachable!("it is a piece of those") };
    let width = graph.width(statistic);
    let [mean, variance, gain] =
        [norm.mean, norm.variance, norm.gain].map(|slot| graph.push(Op::Bias(slot), &[], width));
    if piece == forward::MEAN {
        return mean;
    }
    let epsilon = graph.constant(EPSILON);
    let padded = graph.add(variance, epsilon);
    let deviation = graph.power(padded, 0.5);
    graph.div(gain, deviation)
}
