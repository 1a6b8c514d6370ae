//! Translates networks into ONNX (docs/onnx.md).
//!
//! It works on the graph of operations, so built-in layers, graphs of them and defined cells all take one way. A model
//! of one step differs only in where the frames before a call come from: a state, in place of padding.

mod attention;
mod clocks;
mod decoding;
mod functions;
mod nodes;
mod scan;
mod state;
mod time;
mod translator;

use anyhow::{Context, Result, bail, ensure};

use crate::compile::assemble::forward_graph;
use crate::compile::stream::choose_clock;
use crate::compile::wiring::Wiring;
use crate::device::{DType, Matrix, Method};
use crate::formats::onnx::{self, Dimension, INT64};
use crate::graph::{Domain, Graph, Op, Value};
use crate::speech::splice::Splice;
use clocks::Clocks;
use nodes::{Id, Nodes, ROWS, STEPS};
use state::{State, States};
use translator::{Translated, Translator};

/// One of a series of networks. Each takes the first output of the one before as its first input.
pub struct Network {
    /// What is done to the first input before the network gets it.
    pub splice: Option<Splice>,
    pub wiring: Wiring,
    /// By slot, with their ids.
    pub params: Vec<(String, Matrix)>,
    /// Whether the scores that its losses judge take the place of its outputs.
    pub gives_scores: bool,
}

#[derive(Clone, Copy)]
pub enum Extent<'a> {
    Whole,
    /// With the name of the last network's streamed clock, unless that is to be chosen as for a stream.
    Step(Option<&'a str>),
}

/// A network's graph outside training, which is known to be fit for export.
struct Prepared<'a> {
    source: &'a Network,
    graph: Graph,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    /// For each node, whether an output needs it.
    live: Vec<bool>,
    /// The ids of the leaves, and then a name for the network's own nodes.
    layers: Vec<String>,
    streamed: Option<Domain>,
}

/// A tensor that enters or leaves a network.
#[derive(Clone)]
struct Port {
    id: Id,
    steps: Dimension,
    width: usize,
    may_be_empty: bool,
}

pub fn translate(networks: &[Network], dtype: DType, mut extent: Extent) -> Result<onnx::Graph> {
    let mut series = Vec::new();
    for network in networks.iter().rev() {
        let prepared = Prepared::new(network, extent)?;
        let streams_first = prepared.streamed == Some(prepared.graph[prepared.inputs[0]].domain);
        ensure!(
            !streams_first || network.splice.is_none(),
            "its splicing reads later frames, so it cannot be one step; --no-splice leaves out that of the input"
        );
        extent = if streams_first { Extent::Step(None) } else { Extent::Whole };
        series.push(prepared);
    }
    let (out, mut states, mut ports) = (Nodes::new(dtype), States::default(), Vec::new());
    for network in series.iter().rev() {
        ports = network.translate(&out, &mut states, ports.into_iter().next())?;
    }
    for (k, Port { id, steps, width, .. }) in ports.into_iter().enumerate() {
        out.output(&format!("output{}", k + 1), id, out.real, steps, width);
    }
    states.add_outputs(&out);
    let mut graph = out.close("nerv");
    graph.input.sort_by_key(|input| input.name.starts_with("state."));
    Ok(graph)
}

impl<'a> Prepared<'a> {
    fn new(source: &'a Network, extent: Extent) -> Result<Self> {
        let wiring = &source.wiring;
        let (mut graph, [inputs, mut outputs]) = forward_graph(wiring)?;
        ensure!(!inputs.is_empty(), "it has no input to take the rows and the steps from");
        if source.gives_scores {
            outputs = decoding::scores_of_losses(&graph, &outputs);
        }
        ensure!(
            !outputs.is_empty(),
            "it has no output that is computed without labels, and no cross-entropy or CTC whose scores could be one; \
             return one, or name an inner one such as 'scores[1]'"
        );
        decoding::leave_training(&mut graph);
        let live = graph.ancestors(outputs.clone());
        let layers = Vec::from_iter(wiring.leaves.iter().map(|leaf| leaf.id.clone()).chain(["output".into()]));
        for node in graph.values().filter(|value| live[value.0]).map(|value| &graph[value]) {
            let id = &layers[node.layer];
            match node.op {
                Op::Call { .. } => bail!(
                    "layer {id} is written with matrix methods, which cannot be exported; write it with nerv.define"
                ),
                Op::Whole(Method::Ctc, _) => bail!("layer {id} gives a CTC loss, which ONNX lacks; export its scores"),
                _ => {}
            }
        }
        let streamed = match extent {
            Extent::Whole => None,
            Extent::Step(clock) => Some(choose_clock(wiring, clock, &graph, &outputs, &live)?),
        };
        Ok(Self { source, graph, inputs, outputs, live, layers, streamed })
    }

    fn layer_of(&self, value: Value) -> &str {
        &self.layers[self.graph[value].layer]
    }

    fn live_values(&self) -> impl Iterator<Item = Value> {
        self.graph.values().filter(|value| self.live[value.0])
    }

    /// The ports whose values are read, and for any other clock in use one that tells its steps.
    fn needed_ports(&self) -> Vec<usize> {
        let domain_of = |port: usize| self.graph[self.inputs[port]].domain;
        let mut ports: Vec<usize> = (0..self.inputs.len()).filter(|&port| self.live[self.inputs[port].0]).collect();
        for port in (0..self.inputs.len()).filter(|&port| domain_of(port).has_frames()) {
            let is_in_use = self.live_values().any(|value| self.graph[value].domain.base() == domain_of(port));
            if is_in_use && ports.iter().all(|&other| domain_of(other) != domain_of(port)) {
                ports.push(port);
            }
        }
        ports.extend(ports.is_empty().then_some(0));
        ports.sort_unstable();
        ports
    }

    /// What a port gets: an input of the model or what is `fed` to the first, after any splicing.
    fn enter(&self, out: &Nodes, port: usize, fed: Option<&Port>) -> Result<Port> {
        let (node, clocks) = (&self.graph[self.inputs[port]], &self.source.wiring.clocks);
        let splice = self.source.splice.filter(|_| port == 0);
        let frames = splice.map_or(1, |splice| 2 * splice.context + 1);
        let width = node.width / frames;
        ensure!(width * frames == node.width, "it takes {} columns, which are not {frames} spliced frames", node.width);
        let mut given = fed.filter(|_| port == 0).cloned().unwrap_or_else(|| {
            let steps = match node.domain {
                Domain::Frames(_) if clocks.names.len() == 1 => Dimension::named("steps"),
                Domain::Frames(_) => Dimension::named(&format!("{}_steps", clocks.name(node.domain))),
                Domain::Sequences | Domain::Batch => Dimension::fixed(1),
            };
            let id = out.input(&format!("input{}", port + 1), out.real, steps.clone(), width);
            Port { id, steps, width, may_be_empty: false }
        });
        ensure!(given.width == width, "the transform gives {} columns, but the network takes {width}", given.width);
        if let Some(splice) = splice {
            (given.id, given.width) = (time::splice(out, given.id, width, splice), node.width);
        }
        Ok(given)
    }

    /// Adds a state with the number of steps so far, if anything depends on that, and gives the number.
    fn count_steps(&self, out: &Nodes, states: &mut States, lengths: &[Option<Id>]) -> Option<Id> {
        let Some(streamed @ Domain::Frames(clock)) = self.streamed else { return None };
        let mut nodes =
            self.live_values().map(|value| &self.graph[value]).filter(|node| node.domain.base() == streamed);
        nodes.find(|node| node.domain != streamed || matches!(node.op, Op::Position | Op::Whole(..)))?;
        let length = lengths[clock.base]?;
        let mut state = State { name: "position".into(), kind: INT64, steps: Some(1), width: 1 };
        let counts = state.declare(out);
        states.hand_on(state, out.op("Add", &[counts, length]));
        Some(out.reshape(out.largest(counts, ROWS), &[1]))
    }

    fn translate(&self, out: &Nodes, states: &mut States, fed: Option<Port>) -> Result<Vec<Port>> {
        let (graph, mut values) = (&self.graph, vec![None; self.graph.nodes.len()]);
        let (mut by_clock, mut rows) = (vec![None; self.source.wiring.clocks.names.len()], None);
        out.work_on("input");
        for port in self.needed_ports() {
            let (input, given) = (self.inputs[port], self.enter(out, port, fed.as_ref())?);
            values[input.0] = Some(Translated { id: given.id, is_full: true });
            rows.get_or_insert_with(|| out.size(given.id, ROWS));
            if let Domain::Frames(clock) = graph[input].domain {
                by_clock[clock.base].get_or_insert(given);
            }
        }
        let lengths = Vec::from_iter(by_clock.iter().map(|port| port.as_ref().map(|port| out.size(port.id, STEPS))));
        let (count, rows) = (self.count_steps(out, states, &lengths), rows.context("it has no input")?);
        let may_get_nothing = fed.is_some_and(|port| port.may_be_empty);
        let clocks = Clocks { out, rows, lengths, streamed: self.streamed, count, may_get_nothing };
        let mut translator = Translator { out, network: self, graph, clocks, states, values, is_in_loop: false };
        translator.run()?;
        let leave = |&output: &Value| {
            let (domain, width) = (graph[output].domain, graph.width(output));
            let steps = match domain {
                Domain::Frames(clock) if let Some(port) = &by_clock[clock.base] => port.steps.strided(clock.stride),
                _ => Dimension::fixed(1),
            };
            Port { id: translator.full(output), steps, width, may_be_empty: translator.clocks.may_be_empty(domain) }
        };
        Ok(self.outputs.iter().map(leave).collect())
    }
}
