//! Translates one network, operation by operation. This file has those that work on each frame by itself.
//!
//! A value is a tensor of rows x steps x width. One with several parts to a frame has those in place of each step.

use anyhow::{Result, bail};

use super::clocks::Clocks;
use super::nodes::{Id, Nodes, WIDTH};
use super::state::States;
use super::{Prepared, functions};
use crate::device::Windows;
use crate::formats::onnx::INT64;
use crate::graph::{Domain, Graph, Node, Op, Slot, Value};

#[derive(Clone, Copy)]
pub struct Translated {
    pub id: Id,
    /// Whether it has all rows and all steps of its domain. If not, it is the same in each step, and is broadcast.
    pub is_full: bool,
}

pub struct Translator<'a> {
    pub out: &'a Nodes,
    pub network: &'a Prepared<'a>,
    pub graph: &'a Graph,
    pub clocks: Clocks<'a>,
    pub states: &'a mut States,
    pub values: Vec<Option<Translated>>,
    /// Whether nodes go into the body of a loop, where each value has one step.
    pub is_in_loop: bool,
}

impl Translator<'_> {
    /// Translates all that the outputs need. The inputs must be there.
    pub fn run(&mut self) -> Result<()> {
        let (graph, network) = (self.graph, self.network);
        for mut members in graph.components(network.live_values()) {
            members.sort_unstable();
            match members[..] {
                [value] if !network.live[value.0] || graph[value].op == Op::Given => {}
                [value] => self.translate(value)?,
                _ => self.scan(&members)?,
            }
        }
        Ok(())
    }

    pub fn get(&self, value: Value) -> Translated {
        self.values[value.0].expect("arguments are translated before their readers")
    }

    pub fn has_steps_of(&self, value: Value, domain: Domain) -> bool {
        self.get(value).is_full && self.graph[value].domain == domain
    }

    /// `value` with all rows, and all steps of `domain`.
    pub fn full_on(&self, value: Value, domain: Domain) -> Id {
        if self.has_steps_of(value, domain) {
            return self.get(value).id;
        }
        let steps = if self.is_in_loop { self.out.int(1) } else { self.clocks.steps(domain) };
        self.clocks.expand(self.get(value).id, steps, self.graph.width(value))
    }

    pub fn full(&self, value: Value) -> Id {
        self.full_on(value, self.graph[value].domain)
    }

    pub fn weight(&self, slot: Slot, transposed: bool) -> Result<Id> {
        let (name, matrix) = &self.network.source.params[slot];
        let weight = self.out.param(name, matrix)?;
        Ok(if transposed { self.out.transpose(weight, &[1, 0]) } else { weight })
    }

    pub fn translate(&mut self, value: Value) -> Result<()> {
        let (graph, out) = (self.graph, self.out);
        let node = &graph[value];
        out.work_on(self.network.layer_of(value));
        let (id, is_full) = match node.op {
            Op::Spread => (self.get(node.args[0]).id, false),
            Op::Position | Op::Delay { .. } => (self.across_time(value)?, true),
            _ if node.op.is_across_time() => (self.across_time(value)?, true),
            Op::Concat | Op::Reshape | Op::Take(_) | Op::Windows(_) => (self.rearranged(node), true),
            _ => (self.by_frame(node)?, node.args.iter().any(|&arg| self.has_steps_of(arg, node.domain))),
        };
        self.values[value.0] = Some(Translated { id, is_full });
        Ok(())
    }

    /// The operations whose arguments may be broadcast.
    fn by_frame(&self, node: &Node) -> Result<Id> {
        let (out, args) = (self.out, Vec::from_iter(node.args.iter().map(|&arg| self.get(arg).id)));
        Ok(match node.op {
            Op::Const(x) => out.number(x),
            Op::Numbers(ref row) => out.reals(row),
            Op::Column => out.cast(out.range(out.int(node.width)), out.real),
            Op::Bias(slot) => self.weight(slot, false)?,
            Op::Diagonal(slot) => {
                let (name, matrix) = &self.network.source.params[slot];
                out.reshape(out.param(name, &matrix.diagonal())?, &[-1])
            }
            Op::Pointwise(func) => {
                let result = functions::apply(out, func, &args);
                let is_as_wide = node.args.iter().any(|&arg| self.graph.width(arg) == node.width);
                if is_as_wide { result } else { out.op("Expand", &[result, out.int(node.width)]) }
            }
            Op::Product { weight, transposed } => out.op("MatMul", &[args[0], self.weight(weight, transposed)?]),
            Op::Lookup(slot) => {
                // Gather would round an id, and count a negative one from the end. An id past the end is an error.
                let is_id = out.op("Equal", &[out.op("Abs", &[out.op("Floor", &args)]), args[0]]);
                let past_end = out.int(self.network.source.params[slot].1.nrow());
                let ids = out.op("Where", &[is_id, out.cast(args[0], INT64), past_end]);
                out.op("Gather", &[self.weight(slot, false)?, out.at_axis("Squeeze", ids, WIDTH)])
            }
            Op::RowSum => out.at_axis("ReduceSum", args[0], WIDTH),
            Op::RowMax => out.along("Concat", WIDTH, &self.maximum(args[0], WIDTH)),
            Op::Columns(first) => out.slice(args[0], WIDTH, first as i64, (first + node.width) as i64),
            Op::Softmax => out.along("Softmax", WIDTH, &args),
            Op::LogSoftmax => out.along("LogSoftmax", WIDTH, &args),
            ref op => bail!("ONNX has nothing for the operation {op:?}"),
        })
    }

    /// The maximum along an axis, and where it is first found.
    pub fn maximum(&self, x: Id, axis: i64) -> [Id; 2] {
        [self.out.largest(x, axis), self.out.cast(self.out.along("ArgMax", axis, &[x]), self.out.real)]
    }

    /// The operations that move columns, for which they need all rows and steps.
    fn rearranged(&self, node: &Node) -> Id {
        let (out, args) = (self.out, Vec::from_iter(node.args.iter().map(|&arg| self.full_on(arg, node.domain))));
        let in_parts = |x: Id| out.reshape(x, &[0, -1, node.width as i64]);
        match &node.op {
            Op::Concat => out.along("Concat", WIDTH, &args),
            Op::Take(table) if table.iter().all(|&column| column >= 0) => {
                out.along("Gather", WIDTH, &[args[0], out.ints(table)])
            }
            Op::Take(table) => {
                // The column -1 is the last, which is the one of zeros.
                let padded = out.op("Pad", &[args[0], out.ints(&[0, 0, 0, 0, 0, 1])]);
                let table = Vec::from_iter(table.iter().map(|&column| column.max(-1)));
                out.along("Gather", WIDTH, &[padded, out.ints(&table)])
            }
            Op::Windows(windows) => in_parts(out.along("Gather", WIDTH, &[args[0], columns_of(out, windows)])),
            _ => in_parts(args[0]),
        }
    }
}

/// A row of columns for each window. The file holds only the first row and each window's distance from it.
fn columns_of(out: &Nodes, windows: &Windows) -> Id {
    let size = windows.size().1;
    let first: Vec<i64> = windows.table().take(size).collect();
    let distances: Vec<i64> = windows.table().step_by(size).map(|column| column - first[0]).collect();
    out.op("Add", &[out.ints_of_shape(&[distances.len() as i64, 1], &distances), out.ints(&first)])
}
