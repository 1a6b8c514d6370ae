//! Records one layer's forward maths.

use std::ops::{Deref, DerefMut};

use anyhow::{Result, ensure};

use super::settle::settle;
use super::{Domain, Figure, Fragment, Graph, IdColumn, Op, Param, PortClocks, Role, Slot, Start, Value};
use crate::device::Shape;

#[derive(Clone, Copy)]
pub struct Weight {
    pub slot: Slot,
    pub shape: Shape,
}

#[derive(Default)]
pub struct Builder {
    pub(super) fragment: Fragment,
    /// Whether states come from the next step instead of the previous one.
    reversed: bool,
    scope: Option<String>,
    start: Start,
    /// How many nodes `check_clocks` has seen.
    checked: usize,
}

impl Deref for Builder {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.fragment.graph
    }
}

impl DerefMut for Builder {
    fn deref_mut(&mut self) -> &mut Graph {
        &mut self.fragment.graph
    }
}

impl Builder {
    pub fn new(widths: &[usize], clocks: PortClocks, reversed: bool) -> (Self, Vec<Value>) {
        let mut builder = Self { reversed, ..Self::default() };
        builder.fragment.inputs = widths.len();
        let inputs = widths.iter().zip(&clocks.domains).map(|(&width, &on)| builder.push_on(on, Op::Given, &[], width));
        let inputs = inputs.collect();
        builder.fragment.clocks = clocks;
        (builder, inputs)
    }

    pub fn finish(mut self, outputs: Vec<Value>) -> Result<Fragment> {
        let is_open = |node: &super::Node| matches!(node.op, Op::Delay { .. }) && node.args.is_empty();
        ensure!(!self.nodes.iter().any(is_open), "a state has no `next`");
        self.fragment.outputs = outputs;
        settle(&mut self.fragment)?;
        self.fragment.find_tables();
        Ok(self.fragment)
    }

    pub fn clocks(&self) -> &PortClocks {
        &self.fragment.clocks
    }

    /// Fails if a node that was added since the last call mixes the frames of two clocks.
    pub fn check_clocks(&mut self) -> Result<()> {
        let first = std::mem::replace(&mut self.checked, self.fragment.graph.nodes.len());
        for node in self.nodes[first..].iter().filter(|node| !node.op.is_across_time()) {
            node.args.iter().try_fold(Domain::Batch, |finest, &arg| self.clocks().join(finest, self[arg].domain))?;
        }
        Ok(())
    }

    /// Runs `body` with its parameters named as those of a sublayer.
    pub fn within<R>(&mut self, scope: &str, body: impl FnOnce(&mut Self) -> R) -> R {
        let outer = self.scope.replace(scope.into());
        let result = body(self);
        self.scope = outer;
        result
    }

    /// Runs `body`, whose new parameters start in that way.
    pub fn starting<R>(&mut self, start: Start, body: impl FnOnce(&mut Self) -> R) -> R {
        let outer = std::mem::replace(&mut self.start, start);
        let result = body(self);
        self.start = outer;
        result
    }

    pub fn params(&self) -> &[Param] {
        &self.fragment.params
    }

    pub fn param(&mut self, names: &[&str], role: Role, shape: Shape) -> Result<Slot> {
        let names = names.iter().map(|&name| name.into()).collect();
        self.declare(Param { scope: self.scope.clone(), names, role, shape, start: self.start, dropout: None })
    }

    /// The same id gives the same slot, so it must come with the same role and shape.
    pub(super) fn declare(&mut self, param: Param) -> Result<Slot> {
        let params = &mut self.fragment.params;
        let Some(slot) = params.iter().position(|other| other.has_id_of(&param)).filter(|_| param.dropout.is_none())
        else {
            params.push(param);
            return Ok(params.len() - 1);
        };
        let (Param { role, shape, .. }, other) = (param, &params[slot]);
        let name = other.scope.iter().chain(&other.names[..1]).map(String::as_str).collect::<Vec<_>>().join("_");
        ensure!(
            (other.role, other.shape) == (role, shape),
            "the parameter {name} is both a {:?} of {} and a {role:?} of {shape}",
            other.role,
            other.shape
        );
        Ok(slot)
    }

    pub fn weight(&mut self, names: &[&str], shape: Shape) -> Result<Weight> {
        Ok(Weight { slot: self.param(names, Role::Weight, shape)?, shape })
    }

    pub fn bias(&mut self, name: &str, width: usize) -> Result<Value> {
        let slot = self.param(&[name], Role::Bias, Shape(1, width))?;
        Ok(self.push(Op::Bias(slot), &[], width))
    }

    pub fn fixed_row(&mut self, name: &str, width: usize) -> Result<Value> {
        let slot = self.param(&[name], Role::Fixed, Shape(1, width))?;
        let row = self.push(Op::Bias(slot), &[], width);
        Ok(self.detach(row))
    }

    pub fn diagonal(&mut self, names: &[&str], width: usize) -> Result<Value> {
        let slot = self.param(names, Role::Diagonal, Shape(width, width))?;
        Ok(self.push(Op::Diagonal(slot), &[], width))
    }

    pub fn matmul(&mut self, x: Value, weight: Weight, transposed: bool) -> Result<Value> {
        let shape = if transposed { Shape(weight.shape.1, weight.shape.0) } else { weight.shape };
        ensure!(self.width(x) == shape.0, "cannot multiply a value of width {} by {shape}", self.width(x));
        Ok(self.push(Op::Product { weight: weight.slot, transposed }, &[x], shape.1))
    }

    pub fn lookup(&mut self, table: Weight, ids: Value) -> Result<Value> {
        ensure!(self.width(ids) == 1, "a lookup takes one column of ids, not {}", self.width(ids));
        self.expect_ids(IdColumn::new(ids, table.shape.0));
        Ok(self.push(Op::Lookup(table.slot), &[ids], table.shape.1))
    }

    pub fn expect_ids(&mut self, ids: IdColumn) {
        self.fragment.ids.push(ids);
    }

    /// Says where the ids come from that have been expected since the last call.
    pub fn name_ids(&mut self, origin: &str) {
        self.fragment.ids.iter_mut().for_each(|ids| _ = ids.origin.get_or_insert_with(|| origin.into()));
    }

    pub fn report_unfit(&mut self, column: Value) {
        self.fragment.unfit.push(column);
    }

    pub(super) fn is_watching(&self, name: &str) -> bool {
        self.fragment.watched.iter().any(|(other, _)| other == name)
    }

    /// The error that is shown is all that reaches `x`, whether or not its readers take the result.
    pub fn watch(&mut self, name: &str, x: Value) -> Result<Value> {
        ensure!(!self.is_watching(name), "{name} is watched twice");
        // A parameter has one row, and only a copy of it has an error in each frame.
        let width = self.width(x);
        let x = if self[x].op.is_uniform() { self.copy(x, width) } else { x };
        self.fragment.watched.push((name.into(), x));
        Ok(x)
    }

    pub fn figures(&self) -> &[Figure] {
        &self.fragment.figures
    }

    pub fn figure(&mut self, name: &str, is_loss: bool, column: Value) {
        self.fragment.figures.push(Figure { name: name.into(), is_loss, column });
    }

    pub fn minimise(&mut self, column: Value) {
        self.fragment.minimised.push(column);
    }

    pub fn loss(&mut self, column: Value) {
        self.fragment.loss = Some(column);
    }

    pub fn keep_argument(&mut self, reader: Value, argument: usize) {
        self.fragment.kept.push((reader, argument));
    }

    pub fn detach(&mut self, x: Value) -> Value {
        self.like(Op::Detach, &[x])
    }

    /// Each row's maximum, and where it is.
    pub fn row_max(&mut self, x: Value) -> [Value; 2] {
        let both = self.push(Op::RowMax, &[x], 2);
        [0, 1].map(|k| self.columns(both, k, 1))
    }

    pub fn softmax(&mut self, x: Value) -> Value {
        let [top, _] = self.row_max(x);
        let shifted = self.sub(x, top);
        let exp = self.exp(shifted);
        let (sum, one) = (self.row_sum(exp), self.constant(1.0));
        // A division for each row is faster than one for each element.
        let scale = self.div(one, sum);
        let shares = self.mul(exp, scale);
        self.like(Op::Softmax, &[shares, x])
    }

    /// What [`Self::next`] is given at the previous step. To a network's `clip` it is one more input.
    pub fn state(&mut self, width: usize) -> Value {
        let shift = if self.reversed { -1 } else { 1 };
        let delay = self.open_delay(shift, true, "its own state".into(), width);
        self.like(Op::ClipError(None), &[delay])
    }

    pub fn next(&mut self, state: Value, value: Value) -> Result<Value> {
        ensure!(self[state].op == Op::ClipError(None), "the first argument of `next` must be a state");
        let (delay, widths) = (self[state].args[0], (self.width(state), self.width(value)));
        ensure!(self[delay].args.is_empty(), "this state already has a `next`");
        ensure!(widths.0 == widths.1, "a state of width {} cannot take a value of width {}", widths.0, widths.1);
        self[delay].args.push(value);
        ensure!(
            self.across_time_in_loop().is_none(),
            "an operation across time is inside the recurrent loop of this state, where later frames are not known yet"
        );
        Ok(value)
    }
}
