//! What a model of one step carries from call to call. Each state starts as zeros, and has the rows as its first axis.

use super::nodes::{END, Id, Nodes, STEPS};
use super::translator::Translator;
use crate::formats::onnx::Dimension;
use crate::graph::Value;

pub struct State {
    pub name: String,
    pub kind: i32,
    /// `None` for one that grows, and so starts without steps.
    pub steps: Option<usize>,
    pub width: usize,
}

/// They become inputs at once, and outputs after those of the model.
#[derive(Default)]
pub struct States(Vec<(State, Id)>);

impl State {
    fn dimension(&self, prefix: &str) -> Dimension {
        self.steps.map_or_else(|| Dimension::named(&format!("{prefix}{}_steps", self.name)), Dimension::fixed)
    }

    /// Gives the state that comes in.
    pub fn declare(&mut self, out: &Nodes) -> Id {
        // The name may turn out to be taken, and the size needs the final one.
        self.name = out.free_name(format!("state.{}", self.name));
        out.input(&self.name, self.kind, self.dimension(""), self.width)
    }
}

impl States {
    pub fn hand_on(&mut self, state: State, next: Id) {
        self.0.push((state, next));
    }

    pub fn add_outputs(self, out: &Nodes) {
        for (state, next) in self.0 {
            out.output(&format!("next_{}", state.name), next, state.kind, state.dimension("next_"), state.width);
        }
    }
}

/// The frames of a value that come before those of this call.
pub struct Past {
    pub frames: Id,
    /// A state holds its distance from this, so that it can start as zeros.
    fill: f64,
    state: Option<State>,
}

impl Translator<'_> {
    /// The `count` earlier frames of the first argument of `reader`. Before the start of a sequence they are `fill`.
    pub fn past(&self, reader: Value, count: usize, fill: f64) -> Past {
        let (out, width) = (self.out, self.graph.width(self.graph[reader].args[0]));
        if !self.clocks.is_streamed(self.graph[reader].domain) {
            return Past { frames: self.clocks.expand(out.number(fill), out.int(count), width), fill, state: None };
        }
        let mut state = State { name: self.network.layer_of(reader).into(), kind: out.real, steps: Some(count), width };
        let kept = state.declare(out);
        let frames = if fill == 0.0 { kept } else { out.op("Add", &[kept, out.number(fill)]) };
        Past { frames, fill, state: Some(state) }
    }

    /// The frames of `past`, and then those of `x`. The last of them are the next call's past.
    pub fn after(&mut self, past: Past, x: Id) -> Id {
        let out = self.out;
        let joined = out.along("Concat", STEPS, &[past.frames, x]);
        if let Some(state @ State { steps: Some(count), .. }) = past.state {
            let last = out.slice(joined, STEPS, -(count as i64), END);
            let next = if past.fill == 0.0 { last } else { out.op("Sub", &[last, out.number(past.fill)]) };
            self.states.hand_on(state, next);
        }
        joined
    }
}
