//! Rewrites a stream's operations across time, so that what they need of the past is the history of a delay.

use anyhow::{Result, ensure};

use crate::compile::assemble::Assembly;
use crate::compile::wiring::Wiring;
use crate::device::{Func, Method, Taps};
use crate::graph::{Domain, Graph, MAX_WIDTH, Op, Resampling, Slot, Value};

/// A stream is outside training, where no dropout depends on its noise.
pub fn without_noise(mut assembly: Assembly) -> Assembly {
    let graph = &mut assembly.graph;
    for value in graph.values() {
        if graph[value].op == Op::Pointwise(Func::Random) {
            let zero = graph.constant(0.0);
            (graph[value].op, graph[value].args) = (Op::Pointwise(Func::Copy), vec![zero]);
        } else if let Op::Whole(Method::Attention(_), _) = graph[value].op {
            // After q, k and v come the settings of its dropout.
            graph[value].args.truncate(3);
        }
    }
    assembly
}

/// Rewrites the `live` nodes on `clock`, none of which looks ahead.
pub fn make_explicit(graph: &mut Graph, clock: Domain, live: &[bool], wiring: &Wiring) -> Result<()> {
    for value in (0..live.len()).filter(|&k| live[k]).map(Value) {
        if graph[value].domain.base() != clock {
            continue;
        }
        graph.work_beside(value);
        let within_limit = |layer: usize, frames: usize| {
            let id = &wiring.leaves[layer].id;
            ensure!(frames < MAX_WIDTH, "layer {id} looks back {frames} frames, and a stream keeps under {MAX_WIDTH}");
            Ok(())
        };
        let equal = match graph[value].op {
            Op::Resample(Resampling::Shift(k)) => {
                within_limit(graph.layer, k.unsigned_abs())?;
                earlier(graph, graph[value].args[0], k.unsigned_abs())
            }
            Op::Convolution { weight, taps, .. } => {
                within_limit(graph.layer, taps.reach())?;
                convolution(graph, value, weight, taps)
            }
            _ => continue,
        };
        (graph[value].op, graph[value].args) = (Op::Pointwise(Func::Copy), vec![equal]);
    }
    Ok(())
}

/// A causal convolution, from a delay for each tap.
fn convolution(graph: &mut Graph, value: Value, weight: Slot, taps: Taps) -> Value {
    let (x, width) = (graph[value].args[0], graph.width(value));
    let delayed: Vec<Value> = (0..taps.kernel).rev().map(|back| earlier(graph, x, back * taps.dilation)).collect();
    let strided = |graph: &mut Graph, frames: Value| match taps.stride {
        1 => frames,
        n => graph.like(Op::Resample(Resampling::Subsample(n)), &[frames]),
    };
    if !taps.is_depthwise {
        let windows = graph.concat(&delayed);
        let windows = strided(graph, windows);
        return graph.push(Op::Product { weight, transposed: false }, &[windows], width);
    }
    let term = |(tap, &frames): (usize, &Value)| {
        let (frames, tap) = (strided(graph, frames), graph.constant(tap as f64));
        let factors = graph.push(Op::Lookup(weight), &[tap], width);
        graph.mul(frames, factors)
    };
    let terms: Vec<Value> = delayed.iter().enumerate().map(term).collect();
    graph.sum(&terms)
}

/// `x` that many frames earlier, or 0 before its first.
fn earlier(graph: &mut Graph, x: Value, frames: usize) -> Value {
    match frames {
        0 => x,
        _ => graph.like(Op::Delay { shift: frames as isize, activation: true, edge: "a shift".into() }, &[x]),
    }
}
