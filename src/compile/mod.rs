//! Turns a graph of layers into a program: groups of operations in the order in which they run (docs/architecture.md).

mod anticipate;
pub mod assemble;
mod flow;
mod fuse;
mod group;
mod layout;
pub mod loops;
mod prepare;
pub mod program;
mod reuse;
mod shuffles;
pub mod stream;
pub mod traits;
mod windows;
pub mod wiring;

use std::collections::BTreeSet;

use anyhow::Result;

use crate::graph::{Domain, Graph, Value};
use flow::Flow;
use program::{Options, Program};

/// Runs the passes over a differentiated graph. `outputs` are the roots that the runner only copies out. `default` is
/// what holes and borders read as, and `names` are the layers' ids, for errors.
pub fn compile(
    mut graph: Graph,
    roots: &[Vec<Value>; 2],
    outputs: &[Value],
    default: f64,
    options: Options,
    names: &[String],
) -> Result<Program> {
    prepare::prepare(&mut graph, default, options.mask_gradients);
    if !options.optimize {
        prepare::choose_plain_kernels(&mut graph);
    }
    let (mut flow, roots) = (Flow::of(&graph, roots), &mut roots.clone());
    let mut loops = loops::find(&graph, &flow, options.optimize, names)?;
    // A GPU and the plain order mask their gradients. Neither keeps rows in a cache, so both would only lose by this.
    let in_place =
        if options.mask_gradients { Vec::new() } else { anticipate::anticipate_errors(&mut graph, &flow, &mut loops) };
    if !in_place.is_empty() {
        roots[0].extend(in_place.iter().map(|pair| pair.first));
        flow = Flow::of(&graph, roots);
    }
    let layout = layout::assign(&mut graph, &flow, &mut loops, options);
    let flow = Flow::of(&graph, roots);
    let (clocks, clock) = number_clocks(&graph);
    let schedule = group::schedule(&graph, &flow, &loops, &layout, &clock, options.optimize);
    let group::Schedule { stages, gradients, mut store } = schedule;
    anticipate::share_storage(&mut store, &in_place);
    let shortcuts = windows::find(&graph, &flow, &loops);
    let Flow { order, pass, .. } = flow;
    let mut program = Program { graph, clocks, clock, layout, store, stages, gradients, order, pass, shortcuts };
    if options.reuses_buffers {
        reuse::share_buffers(&mut program, outputs);
    }
    Ok(program)
}

/// Gives `Program::clocks` and `Program::clock`.
fn number_clocks(graph: &Graph) -> (Vec<Domain>, Vec<usize>) {
    let domains = || graph.nodes.iter().map(|node| node.domain);
    let mut clocks = Vec::from_iter(BTreeSet::from_iter(domains().filter(|&domain| domain != Domain::Batch)));
    if clocks.is_empty() {
        clocks.push(Domain::FIRST);
    }
    let clock = domains().map(|domain| clocks.binary_search(&domain).unwrap_or(0)).collect();
    (clocks, clock)
}
