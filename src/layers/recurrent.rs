//! LSTM, LSTMP, RNN and GRU, with the parameter ids of docs/layers.md.

use anyhow::{Result, ensure};

use super::activation::activate;
use super::affine::{Feed, Form, affine_map};
use super::{Conf, SOME, required};
use crate::graph::{Builder, Noise, Value};

fn affine(g: &mut Builder, scope: &str, feeds: &[Feed], width: usize) -> Result<Value> {
    g.within(scope, |g| affine_map(g, Form::Affine, feeds, width))
}

fn gate(g: &mut Builder, scope: &str, feeds: &[Feed], width: usize) -> Result<Value> {
    let sum = g.within(scope, |g| affine_map(g, Form::Gate, feeds, width))?;
    Ok(g.sigmoid(sum))
}

/// The previous output as the gates read it, with the dropouts that the conf asks for.
fn recurrence(g: &mut Builder, conf: &Conf, h: Value, number: usize) -> Feed {
    let x = conf.state_dropout.map_or(h, |rate| g.dropout(h, Some(rate), Noise::BySequence));
    Feed { x, number, diagonal: false, dropout: conf.weight_dropout }
}

/// The wiring of an LSTM cell. The two kinds number and name their weights differently.
struct Cell<'a> {
    /// Ends each sublayer's name.
    suffix: &'a str,
    /// What the gates read besides the cell state.
    to_gates: Vec<Feed>,
    to_candidate: Vec<Feed>,
    /// The number of the weight on the cell state, and whether it is diagonal.
    peephole: Option<(usize, bool)>,
}

impl Cell<'_> {
    /// Gives (o tanh(c), c).
    fn step(&self, g: &mut Builder, previous: Value) -> Result<[Value; 2]> {
        let (width, suffix) = (g.width(previous), self.suffix);
        let peeping = |g: &mut Builder, name: &str, x: Value| {
            let peephole = self.peephole.map(|(number, diagonal)| Feed { x, number, diagonal, dropout: None });
            gate(g, &format!("{name}Gate{suffix}"), &[&self.to_gates, peephole.as_slice()].concat(), width)
        };
        let (input, forget) = (peeping(g, "input", previous)?, peeping(g, "forget", previous)?);
        let sum = affine(g, &format!("mainAffine{suffix}"), &self.to_candidate, width)?;
        let candidate = g.tanh(sum);
        let (kept, added) = (g.mul(forget, previous), g.mul(input, candidate));
        let cell = g.add(kept, added);
        let (output, squashed) = (peeping(g, "output", cell)?, g.tanh(cell));
        Ok([g.mul(output, squashed), cell])
    }
}

pub fn lstm(g: &mut Builder, conf: &Conf, inputs: &[Value]) -> Result<Vec<Value>> {
    if conf.dim_out.len() != 2 {
        conf.expect_ports(SOME, 1)?;
        return recurrent_lstm(g, conf, inputs, None);
    }
    conf.expect_ports(3, 2)?;
    ensure!(conf.dim_in[1] == conf.dim_out[0], "input 2 is the previous h, so its width must be {}", conf.dim_out[0]);
    let feeds = [Feed::each(&inputs[..1], 1), vec![recurrence(g, conf, inputs[1], 2)]].concat();
    let peephole = conf.peephole.unwrap_or(true).then_some((3, false));
    Ok(Cell { suffix: "L", to_gates: feeds.clone(), to_candidate: feeds, peephole }.step(g, inputs[2])?.into())
}

pub fn projected_lstm(g: &mut Builder, conf: &Conf, inputs: &[Value]) -> Result<Vec<Value>> {
    conf.expect_ports(SOME, 1)?;
    recurrent_lstm(g, conf, inputs, Some(*required(&conf.cell_dim, "cell_dim")?))
}

/// With `cells`, the output is projected from that many.
fn recurrent_lstm(g: &mut Builder, conf: &Conf, inputs: &[Value], cells: Option<usize>) -> Result<Vec<Value>> {
    let width = conf.dim_out[0];
    let (h, c) = (g.state(width), g.state(cells.unwrap_or(width)));
    let previous = recurrence(g, conf, h, 1);
    let with_h = |first| [Feed::each(inputs, first), vec![previous]].concat();
    let peephole = conf.peephole.unwrap_or(true).then_some((2, true));
    let [mut output, cell] = Cell { suffix: "", to_gates: with_h(3), to_candidate: with_h(2), peephole }.step(g, c)?;
    if cells.is_some() {
        output = g.within("projection", |g| affine_map(g, Form::Projection, &Feed::each(&[output], 1), width))?;
    }
    g.next(c, cell)?;
    Ok(vec![g.next(h, output)?])
}

/// h = act(h' W + Σ xᵢ Uᵢ + b)
pub fn rnn(g: &mut Builder, conf: &Conf, inputs: &[Value]) -> Result<Vec<Value>> {
    conf.expect_ports(SOME, 1)?;
    let h = g.state(conf.dim_out[0]);
    let feeds = [Feed::each(inputs, 2), vec![recurrence(g, conf, h, 1)]].concat();
    let sum = affine(g, "main", &feeds, conf.dim_out[0])?;
    let output = activate(conf.activation.as_deref().unwrap_or("nerv.SigmoidLayer"), g, sum)?;
    Ok(vec![g.next(h, output)?])
}

pub fn gru(g: &mut Builder, conf: &Conf, inputs: &[Value]) -> Result<Vec<Value>> {
    conf.expect_ports(inputs.len().clamp(1, 2), 1)?;
    let (x, width) = (inputs[0], conf.dim_out[0]);
    let h = inputs.get(1).copied().unwrap_or_else(|| g.state(width));
    ensure!(g.width(h) == width, "input 2 is the previous h, so its width must be {width}");
    let (input, previous) = (Feed::each(&[x], 1)[0], recurrence(g, conf, h, 2));
    let step = if conf.pytorch { pytorch_gru_step } else { gru_step };
    let output = step(g, input, previous, h)?;
    Ok(vec![if inputs.len() == 1 { g.next(h, output)? } else { output }])
}

/// h = (1 - z) h' + z tanh(x W + (r h') U + b)
fn gru_step(g: &mut Builder, input: Feed, previous: Feed, h: Value) -> Result<Value> {
    let width = g.width(h);
    let reset = gate(g, "resetGateL", &[input, previous], width)?;
    let update = gate(g, "updateGateL", &[input, previous], width)?;
    let gated = g.mul(reset, previous.x);
    let sum = affine(g, "mainAffineL", &[input, Feed { x: gated, ..previous }], width)?;
    let candidate = g.tanh(sum);
    let change = g.sub(candidate, h);
    let step = g.mul(update, change);
    Ok(g.add(h, step))
}

/// h = z h' + (1 - z) tanh(x W + b + r (h' U + c))
///
/// No parameter has an id that the other form has, so the weights of one cannot be taken for those of the other.
fn pytorch_gru_step(g: &mut Builder, input: Feed, previous: Feed, h: Value) -> Result<Value> {
    let width = g.width(h);
    let reset = gate(g, "resetGate", &[input, previous], width)?;
    let update = gate(g, "updateGate", &[input, previous], width)?;
    let from_input = affine(g, "inputAffine", &[input], width)?;
    let from_state = affine(g, "stateAffine", &[Feed { number: 1, ..previous }], width)?;
    let gated = g.mul(reset, from_state);
    let sum = g.add(from_input, gated);
    let candidate = g.tanh(sum);
    let difference = g.sub(h, candidate);
    let kept = g.mul(update, difference);
    Ok(g.add(candidate, kept))
}
