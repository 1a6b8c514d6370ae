//! Cuts a network's forward graph into the two programs of a stream (docs/streams.md).
//!
//! The opening runs once, on the ports that are not streamed. The steps run on each chunk of the streamed clock, and
//! read what the opening has left as values that are given.

mod causal;
mod history;

use anyhow::{Context, Result, ensure};

use super::assemble::{Assembly, assemble};
use super::wiring::Wiring;
use crate::graph::{Domain, Graph, Layout, Op, Value};

/// A program, and the network's ports and layers that it serves.
pub struct Part {
    pub assembly: Assembly,
    pub served: Served,
}

pub struct Served {
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// The layers that are written in Lua.
    pub foreign: Vec<usize>,
    /// Whether it is an opening whose results the steps need.
    pub leaves_context: bool,
}

pub struct Split {
    /// The streamed clock, without a stride.
    pub clock: Domain,
    pub steps: Part,
    pub opening: Option<Part>,
    /// Each value that the opening leaves, and the node that stands for it in the steps.
    pub context: Vec<(Value, Value)>,
}

/// `wiring` must be `forward_only`. Without a name, the streamed clock is the first among the outputs' on which
/// nothing looks ahead. `report` is as for [`assemble`].
pub fn split(wiring: &Wiring, clock: Option<&str>, report: Layout) -> Result<Split> {
    let forward = || assemble(wiring, report).map(history::without_noise);
    let (mut steps, mut opening) = (forward()?, forward()?);
    let wanted = steps.ports.outputs.clone();
    let live = steps.graph.ancestors(wanted.clone());
    let clock = choose_clock(wiring, clock, &steps.graph, &wanted, &live)?;

    let is_streamed = |port: &usize| steps.graph[steps.ports.outputs[*port]].domain.base() == clock;
    let (streamed, once): (Vec<usize>, Vec<usize>) = (0..wanted.len()).partition(is_streamed);
    let cuts = cut_off_context(&mut steps.graph, clock, &live);
    let context: Vec<(Value, Value)> =
        cuts.into_iter().map(|(source, given)| (opening.graph.expose(source, 0.0), given)).collect();
    history::make_explicit(&mut steps.graph, clock, &live, wiring)?;

    let left: Vec<Value> = context.iter().map(|&(source, _)| source).collect();
    let opening = (!once.is_empty() || !left.is_empty()).then(|| part(opening, once, left, None));
    Ok(Split { clock, steps: part(steps, streamed, Vec::new(), Some(clock)), opening, context })
}

/// The clock to stream, on which none of the `live` nodes looks ahead. They are those that the `wanted` outputs need.
pub fn choose_clock(
    wiring: &Wiring,
    name: Option<&str>,
    graph: &Graph,
    wanted: &[Value],
    live: &[bool],
) -> Result<Domain> {
    let names = &wiring.clocks.names;
    ensure!(!names.is_empty(), "it has no input with frames");
    let check = |clock: Domain| causal::check(graph, clock, live, wiring).map(|()| clock);
    if let Some(name) = name {
        let base = names.iter().position(|known| known == name);
        let base = base.with_context(|| format!("it has no clock '{name}' with frames, only '{}'", names.join("', '")));
        return check(Domain::frames(base?));
    }
    let mut clocks = wanted.iter().map(|&output| graph[output].domain.base()).filter(|clock| clock.has_frames());
    // Where no output has frames, the first clock that they are pooled from gives the error.
    let pooled = || graph.values().filter(|value| live[value.0]).map(|value| graph[value].domain.base());
    let first = clocks.next().or_else(|| pooled().find(|clock| clock.has_frames()));
    check(first.context("no output has frames")?)
        .or_else(|error| clocks.find_map(|clock| check(clock).ok()).ok_or(error))
}

/// Makes the streamed nodes read a given value in place of each one that comes from the other ports.
fn cut_off_context(graph: &mut Graph, clock: Domain, live: &[bool]) -> Vec<(Value, Value)> {
    let mut cuts: Vec<(Value, Value)> = Vec::new();
    for reader in graph.values().filter(|value| live[value.0]) {
        for k in 0..graph[reader].args.len() {
            let arg = graph[reader].args[k];
            if graph[reader].domain.base() != clock || graph[arg].domain.base() == clock || !needs_ports(graph, arg) {
                continue;
            }
            graph[reader].args[k] = cuts.iter().find(|cut| cut.0 == arg).map(|cut| cut.1).unwrap_or_else(|| {
                graph.work_beside(arg);
                let given = graph.push_on(graph[arg].domain, Op::Given, &[], graph.width(arg));
                cuts.push((arg, given));
                given
            });
        }
    }
    cuts
}

/// Whether it is computed from a port, or from the lengths of one.
fn needs_ports(graph: &Graph, value: Value) -> bool {
    let is_read = graph.ancestors(vec![value]);
    graph.nodes.iter().zip(is_read).any(|(node, is_read)| is_read && (node.op == Op::Given || node.domain.has_frames()))
}

/// Keeps of an assembly what those output ports and the values `left` need. Only the steps have a `streamed` clock.
fn part(assembly: Assembly, outputs: Vec<usize>, left: Vec<Value>, streamed: Option<Domain>) -> Part {
    let Assembly { graph, mut ports, .. } = assembly;
    ports.outputs = outputs.iter().map(|&port| ports.outputs[port]).collect();
    let mut roots = [&ports.outputs[..], &left].concat();
    let live = graph.ancestors(roots.clone());

    // A clock takes its lengths from a port, even if nothing reads that port's values.
    let domain_of = |port: usize| graph[ports.inputs[port]].domain;
    let is_used = |clock: Domain| match streamed {
        Some(streamed) => clock == streamed,
        None => clock.has_frames() && graph.values().any(|value| live[value.0] && graph[value].domain.base() == clock),
    };
    let mut inputs: Vec<usize> = (0..ports.inputs.len()).filter(|&port| live[ports.inputs[port].0]).collect();
    for port in 0..ports.inputs.len() {
        if is_used(domain_of(port)) && !inputs.iter().any(|&other| domain_of(other) == domain_of(port)) {
            inputs.push(port);
        }
    }
    inputs.sort_unstable();
    ports.inputs = inputs.iter().map(|&port| ports.inputs[port]).collect();

    ports.figures.clear();
    ports.unfit.clear();
    ports.ids.retain(|ids| live[graph[ids.column].args[0].0]);
    ports.foreign.retain(|_, (call, _)| live[call.0]);
    let mut foreign: Vec<usize> = ports.foreign.keys().copied().collect();
    foreign.sort_unstable();
    roots.extend(ports.ids.iter().map(|ids| ids.column));
    roots.extend(foreign.iter().flat_map(|layer| &ports.foreign[layer].1[1]));
    let served = Served { inputs, outputs, foreign, leaves_context: !left.is_empty() };
    Part { assembly: Assembly { graph, ports, roots: [roots, Vec::new()] }, served }
}
