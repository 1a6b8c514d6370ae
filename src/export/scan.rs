//! Turns a cycle of the graph into a `Scan`. What is not on the cycle stays outside, and takes all steps at once.

use anyhow::Result;

use super::nodes::{END, Id, STEPS};
use super::translator::{Translated, Translator};
use crate::compile::loops::direction;
use crate::formats::onnx::{self, Attribute, Dimension};
use crate::graph::{Domain, Op, Value};

struct Cycle<'a> {
    /// In the order of the graph, in which only a delay reads a later one.
    members: &'a [Value],
    domain: Domain,
    /// Each delay, with the number of frames that it keeps.
    delays: Vec<(Value, usize)>,
    /// The values from outside that change from step to step. The body reads the others where they are.
    inputs: Vec<Value>,
    /// The members of which all steps are needed afterwards.
    results: Vec<Value>,
}

impl Translator<'_> {
    /// `members` are sorted.
    pub fn scan(&mut self, members: &[Value]) -> Result<()> {
        let (graph, out, network) = (self.graph, self.out, self.network);
        let is_backwards = direction(graph, members, &network.layers)? == Some(true);
        let cycle = self.cycle(members);
        let may_be_empty = self.clocks.may_be_empty(cycle.domain);
        out.work_on(network.layer_of(members[0]));
        for &member in members {
            // The body then finds it transposed, and need not do that in each step.
            if let Op::Product { weight, transposed } = graph[member].op {
                self.weight(weight, transposed)?;
            }
        }

        let default = network.source.wiring.default;
        let pasts = Vec::from_iter(cycle.delays.iter().map(|&(delay, count)| self.past(delay, count, default)));
        // A Scan takes its number of steps from an input, so it needs one.
        let mut scanned = Vec::from_iter(cycle.inputs.iter().map(|&input| (self.full(input), graph.width(input))));
        if scanned.is_empty() {
            scanned.push((self.clocks.expand(out.number(0.0), self.clocks.steps(cycle.domain), 1), 1));
        }
        let mut inputs: Vec<Id> = pasts.iter().map(|past| past.frames).collect();
        for &(x, _) in &scanned {
            // It also needs a step, so a call that may have none gets one more, whose results are dropped.
            inputs.push(out.at_axis("Unsqueeze", if may_be_empty { out.pad_steps(x, 0, 1, 0.0) } else { x }, 2));
        }

        let body = self.body(&cycle)?;
        let mut attributes =
            vec![Attribute::of_graph("body", body), Attribute::of_int("num_scan_inputs", scanned.len() as i64)];
        for (side, count) in [("input", scanned.len()), ("output", cycle.results.len())] {
            attributes.push(Attribute::of_ints(&format!("scan_{side}_axes"), &vec![STEPS; count]));
            attributes.push(Attribute::of_ints(&format!("scan_{side}_directions"), &vec![is_backwards.into(); count]));
        }
        let results = out.op_of_many("Scan", &inputs, attributes, pasts.len() + cycle.results.len());
        for (&value, &stacked) in cycle.results.iter().zip(&results[pasts.len()..]) {
            let all = out.at_axis("Squeeze", stacked, 2);
            let id = if may_be_empty { out.slice(all, STEPS, 0, -1) } else { all };
            self.values[value.0] = Some(Translated { id, is_full: true });
        }
        if self.clocks.is_streamed(cycle.domain) {
            for (&(delay, _), past) in cycle.delays.iter().zip(pasts) {
                self.after(past, self.full(graph[delay].args[0]));
            }
        }
        Ok(())
    }

    fn cycle<'m>(&self, members: &'m [Value]) -> Cycle<'m> {
        let (graph, network, domain) = (self.graph, self.network, self.graph[members[0]].domain);
        let is_member = |value: &Value| members.binary_search(value).is_ok();
        let args_of = |value: Value| graph[value].args.iter().copied();
        let each_once = |mut values: Vec<Value>| {
            values.sort_unstable();
            values.dedup();
            values
        };
        let as_delay = |&member: &Value| match graph[member].op {
            Op::Delay { shift, .. } => Some((member, shift.unsigned_abs())),
            _ => None,
        };
        let delays: Vec<_> = members.iter().filter_map(as_delay).collect();
        let read = members.iter().flat_map(|&member| args_of(member));
        let inputs = read.filter(|arg| !is_member(arg) && self.has_steps_of(*arg, domain)).collect();
        let readers = network.live_values().filter(|value| !is_member(value));
        // In a model of one step, the next state is cut from all steps of what the delays read.
        let carried = delays.iter().map(|&(delay, _)| delay).filter(|_| self.clocks.is_streamed(domain));
        let needed = readers.chain(carried).flat_map(args_of).chain(network.outputs.iter().copied());
        let results = needed.filter(is_member).collect();
        Cycle { members, domain, inputs: each_once(inputs), results: each_once(results), delays }
    }

    /// Each delay is a queue of frames. A step reads the oldest, and appends the delay's argument.
    fn body(&mut self, cycle: &Cycle) -> Result<onnx::Graph> {
        let (graph, out) = (self.graph, self.out);
        let outer: Vec<_> = cycle.inputs.iter().map(|input| self.values[input.0]).collect();
        let input = |steps: usize, width: usize| out.input("loop/in", out.real, Dimension::fixed(steps), width);
        let output = |x: Id, steps: usize, width| out.output("loop/out", x, out.real, Dimension::fixed(steps), width);
        out.open();
        self.is_in_loop = true;
        let queues = Vec::from_iter(cycle.delays.iter().map(|&(delay, count)| input(count, graph.width(delay))));
        for (&(delay, count), &queue) in cycle.delays.iter().zip(&queues) {
            let id = if count == 1 { queue } else { out.slice(queue, STEPS, 0, 1) };
            self.values[delay.0] = Some(Translated { id, is_full: true });
        }
        for &value in &cycle.inputs {
            self.values[value.0] = Some(Translated { id: input(1, graph.width(value)), is_full: true });
        }
        if cycle.inputs.is_empty() {
            input(1, 1);
        }
        for &member in cycle.members.iter().filter(|&&member| !matches!(graph[member].op, Op::Delay { .. })) {
            self.translate(member)?;
        }
        for (&(delay, count), &queue) in cycle.delays.iter().zip(&queues) {
            let newest = self.full_on(graph[delay].args[0], cycle.domain);
            let next = if count == 1 {
                newest
            } else {
                out.along("Concat", STEPS, &[out.slice(queue, STEPS, 1, END), newest])
            };
            output(next, count, graph.width(delay));
        }
        cycle.results.iter().for_each(|&value| output(self.full(value), 1, graph.width(value)));
        self.is_in_loop = false;
        cycle.inputs.iter().zip(outer).for_each(|(input, before)| self.values[input.0] = before);
        Ok(out.close("step"))
    }
}
