//! The operations that read other frames: shifts, strides, pooling, convolutions and splicing.

use anyhow::{Result, bail};

use super::nodes::{END, Id, Nodes, STEPS};
use super::translator::Translator;
use crate::device::{Method, Taps};
use crate::formats::onnx::{Attribute, FLOAT};
use crate::graph::{Op, Pooling, Resampling, Slot, Value};
use crate::speech::splice::Splice;

impl Translator<'_> {
    pub fn across_time(&mut self, value: Value) -> Result<Id> {
        let (graph, out) = (self.graph, self.out);
        let node = &graph[value];
        Ok(match node.op {
            Op::Position => {
                let places = out.cast(out.at_axis("Unsqueeze", self.clocks.places(node.domain), 1), out.real);
                self.clocks.expand(places, out.int(1), 1)
            }
            Op::Delay { shift, .. } => self.shifted(value, shift, self.network.source.wiring.default),
            Op::Resample(Resampling::Shift(shift)) => self.shifted(value, shift, 0.0),
            Op::Resample(Resampling::Subsample(stride)) => {
                let sources = self.clocks.sources(graph[node.args[0]].domain, node.domain, stride);
                out.along("Gather", STEPS, &[self.full(node.args[0]), sources])
            }
            Op::Resample(Resampling::Last) => out.slice(self.full(node.args[0]), STEPS, -1, END),
            Op::Pool(Pooling::Sum) => out.at_axis("ReduceSum", self.full(node.args[0]), STEPS),
            Op::Pool(Pooling::Max) => {
                let pair = self.maximum(self.full(node.args[0]), STEPS).map(|x| out.at_axis("Unsqueeze", x, 3));
                out.reshape(out.along("Concat", 3, &pair), &[0, 0, node.width as i64])
            }
            Op::Convolution { weight, taps, transposed: false } => self.convolution(value, weight, taps)?,
            Op::Whole(Method::Attention(options), _) => self.attention(value, options),
            ref op => bail!("ONNX has nothing for the operation {op:?}"),
        })
    }

    fn shifted(&mut self, value: Value, shift: isize, fill: f64) -> Id {
        let (out, x) = (self.out, self.full_on(self.graph[value].args[0], self.graph[value].domain));
        match shift {
            0 => x,
            ..0 => out.slice(out.pad_steps(x, 0, shift.unsigned_abs(), fill), STEPS, -shift as i64, END),
            1.. => {
                let past = self.past(value, shift.unsigned_abs(), fill);
                out.slice(self.after(past, x), STEPS, 0, -shift as i64)
            }
        }
    }

    fn convolution(&mut self, value: Value, weight: Slot, taps: Taps) -> Result<Id> {
        let (graph, out, weight) = (self.graph, self.out, self.weight(weight, false)?);
        let (source, width) = (graph[value].args[0], graph.width(value) as i64);
        let (x, [from, to]) = (self.full(source), [source, value].map(|value| graph[value].domain));
        let (before, after) = (taps.before(), taps.reach() - taps.before());
        // ONNX Runtime's Conv takes only f32, and cannot give a result without steps.
        if out.real == FLOAT && !self.clocks.is_streamed(to) {
            let filters = out.transpose(out.reshape(weight, &[taps.kernel as i64, -1, width]), &[2, 1, 0]);
            let attributes = vec![
                Attribute::of_ints("pads", &[before as i64, after as i64]),
                Attribute::of_ints("strides", &[taps.stride as i64]),
                Attribute::of_ints("dilations", &[taps.dilation as i64]),
                Attribute::of_int("group", if taps.is_depthwise { width } else { 1 }),
            ];
            let sums = out.op_with("Conv", &[out.transpose(x, &[0, 2, 1]), filters], attributes);
            return Ok(out.transpose(sums, &[0, 2, 1]));
        }
        let padded = if self.clocks.is_streamed(to) && before > 0 {
            let past = self.past(value, before, 0.0);
            self.after(past, x)
        } else {
            out.pad_steps(x, before, after, 0.0)
        };
        let offsets = Vec::from_iter((0..taps.kernel).map(|tap| (tap * taps.dilation) as i64));
        let places = around(out, self.clocks.sources(from, to, taps.stride), &offsets);
        // This is rows x steps x taps x width.
        let windows = out.along("Gather", STEPS, &[padded, places]);
        Ok(if taps.is_depthwise {
            out.at_axis("Squeeze", out.at_axis("ReduceSum", out.op("Mul", &[windows, weight]), 2), 2)
        } else {
            out.op("MatMul", &[out.reshape(windows, &[0, 0, (taps.kernel * graph.width(source)) as i64]), weight])
        })
    }
}

/// A row for each of `places`, with each offset added to it.
fn around(out: &Nodes, places: Id, offsets: &[i64]) -> Id {
    out.op("Add", &[out.at_axis("Unsqueeze", places, 1), out.ints(offsets)])
}

/// As [`Splice::apply`], for frames of that width.
pub fn splice(out: &Nodes, x: Id, width: usize, Splice { context, rearrange }: Splice) -> Id {
    let (steps, offsets) = (out.size(x, STEPS), Vec::from_iter(-(context as i64)..=context as i64));
    let from_first = out.op("Max", &[around(out, out.range(steps), &offsets), out.int(0)]);
    let places = out.op("Min", &[from_first, out.op("Sub", &[steps, out.int(1)])]);
    let windows = out.along("Gather", STEPS, &[x, places]);
    let ordered = if rearrange { out.transpose(windows, &[0, 1, 3, 2]) } else { windows };
    out.reshape(ordered, &[0, 0, (offsets.len() * width) as i64])
}
