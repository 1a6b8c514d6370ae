//! One layer's graph, with the parameters and figures that it declares.

use std::rc::Rc;

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;

use super::{Domain, Dropout, Graph, Node, Noise, Op, PortClocks, Sampler, Slot, Value};
use crate::device::Shape;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Weight,
    /// A weight whose rows are looked up or drawn.
    Table,
    /// A square weight of which only the diagonal is used and trained.
    Diagonal,
    Bias,
    /// A row that is never trained.
    Fixed,
}

/// How a new parameter is filled.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Start {
    /// As the recipe's settings say, which by default is uniformly in ±0.1.
    #[default]
    Usual,
    /// Uniformly within `Fragment::suited_bounds`, unless the recipe has a generator.
    Suited,
    /// With this number, whatever the settings say.
    Constant(f64),
}

/// Its id is `<layer id>_<name>`, or with a scope `<layer id>.<scope>_<name>`.
#[derive(Clone, Debug, PartialEq)]
pub struct Param {
    pub scope: Option<String>,
    /// The name, and then its aliases.
    pub names: Vec<String>,
    pub role: Role,
    pub shape: Shape,
    pub start: Start,
    /// Set for a further slot of a weight, in which training sees it through a dropout's mask, or in
    /// which a sampled softmax has what it has drawn.
    pub dropout: Option<usize>,
}

impl Param {
    pub fn has_id_of(&self, other: &Self) -> bool {
        self.scope == other.scope && self.names[0] == other.names[0]
    }
}

/// A column that is summed over its real rows after each forward pass.
#[derive(Clone)]
pub struct Figure {
    pub name: String,
    pub is_loss: bool,
    pub column: Value,
}

/// A column that must hold whole numbers below a limit.
#[derive(Clone)]
pub struct IdColumn {
    pub column: Value,
    least: i32,
    limit: usize,
    /// The operation that takes the ids and its line in the recipe, if equations made it.
    pub origin: Option<Rc<str>>,
}

impl IdColumn {
    pub fn new(column: Value, limit: usize) -> Self {
        Self { column, least: 0, limit, origin: None }
    }

    /// Lets -1 stand for no id.
    pub fn or_none(self) -> Self {
        Self { least: -1, ..self }
    }

    /// Refuses 0, which is the blank of CTC.
    pub fn without_blank(self) -> Self {
        Self { least: 1, ..self }
    }

    /// The same check on a copy of the column.
    pub fn moved_to(&self, column: Value) -> Self {
        Self { column, ..self.clone() }
    }

    /// The nearest whole numbers on either side that are refused.
    pub fn open_range(&self) -> [f64; 2] {
        [f64::from(self.least - 1), self.limit as f64]
    }

    #[inline]
    pub fn admits(&self, id: f64) -> bool {
        id >= self.least.into() && id < self.limit as f64 && id as i64 as f64 == id
    }

    pub fn check(&self, id: f64) -> Result<()> {
        if self.admits(id) {
            return Ok(());
        }
        let origin = self.origin.as_ref().map_or(String::new(), |origin| format!("{origin}: "));
        let reason = if id == 0.0 { ", as 0 is the blank" } else { "" };
        bail!("{origin}the id {id} is not a whole number in [{}, {}){reason}", self.least.max(0), self.limit)
    }
}

/// A layer's graph. Its first nodes are its inputs.
#[derive(Clone, Default)]
pub struct Fragment {
    pub graph: Graph,
    pub inputs: usize,
    pub clocks: PortClocks,
    pub outputs: Vec<Value>,
    pub params: Vec<Param>,
    pub dropouts: Vec<Dropout>,
    pub samplers: Vec<Sampler>,
    pub figures: Vec<Figure>,
    pub ids: Vec<IdColumn>,
    /// For each CTC, the column that marks the sequences whose ids cannot fit their frames.
    pub unfit: Vec<Value>,
    /// The values that a recipe can read by name after a pass, with their errors.
    pub watched: Vec<(String, Value)>,
    /// Columns whose error is 1 in each real row, besides any that reaches them.
    pub minimised: Vec<Value>,
    /// The value of a built-in loss, whose error is 1 unless one is given.
    pub loss: Option<Value>,
    /// Values that the backward pass keeps anyway, and that a recipe may ask for. Each is named by a node that reads
    /// it and by its place among that node's arguments, since the compiler may put an equal value in its place.
    pub kept: Vec<(Value, usize)>,
}

impl Fragment {
    pub fn is_recurrent(&self) -> bool {
        self.graph.nodes.iter().any(|node| matches!(node.op, Op::Delay { .. }))
    }

    /// Whether it cannot run on a chunk that is cut out of its sequences, or on single frames.
    pub fn needs_whole_sequences(&self) -> bool {
        let is_elsewhere = |domain: Domain| domain != Domain::Batch && domain != Domain::FIRST;
        self.graph
            .nodes
            .iter()
            .any(|node| node.op.is_across_time() || node.op == Op::Position || is_elsewhere(node.domain))
    }

    /// Each place outside the graph that names one of its nodes.
    pub(super) fn results_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let values = self.outputs.iter_mut().chain(&mut self.minimised).chain(&mut self.loss);
        values
            .chain(self.figures.iter_mut().map(|figure| &mut figure.column))
            .chain(self.ids.iter_mut().map(|ids| &mut ids.column))
            .chain(&mut self.unfit)
            .chain(self.watched.iter_mut().map(|(_, value)| value))
            .chain(self.kept.iter_mut().map(|(reader, _)| reader))
    }

    /// Whether that input carries ids or labels, and so gets no error.
    pub fn takes_labels(&self, port: usize) -> bool {
        self.loss.is_some() && port == 1 || self.ids.iter().any(|ids| ids.column == Value(port))
    }

    pub fn input_width(&self, port: usize) -> usize {
        self.graph.width(Value(port))
    }

    /// The operations that read a slot's parameter.
    fn readers(&self, slot: Slot) -> impl Iterator<Item = &Op> {
        let reads = move |op: &&Op| {
            let mut reads = false;
            renumber(
                &mut Op::clone(op),
                |own| {
                    reads |= own == slot;
                    own
                },
                0,
            );
            reads
        };
        self.graph.nodes.iter().map(|node| &node.op).filter(reads)
    }

    /// A weight that only lookups read may be updated row by row, and so may that of a sampled softmax. The gradient of
    /// a weight with a dropout has all rows.
    pub(super) fn find_tables(&mut self) {
        let table_of = |node: &Node| if let Op::Lookup(slot) = node.op { Some(slot) } else { None };
        let looked_up: FxHashSet<Slot> = self.graph.nodes.iter().filter_map(table_of).collect();
        for slot in 0..self.params.len() {
            let (param, is_lookup) = (&self.params[slot], |op: &Op| matches!(op, Op::Lookup(_)));
            let is_masked = param.dropout.is_some_and(|k| self.dropouts[k].noise != Noise::OnClasses);
            let is_drawn = self.samplers.iter().any(|sampler| self.params[sampler.rows].has_id_of(param));
            let is_looked_up = looked_up.contains(&slot) && self.readers(slot).all(is_lookup);
            if param.role == Role::Weight && !is_masked && (is_drawn || is_looked_up) {
                self.params[slot].role = Role::Table;
            }
        }
    }

    /// For each slot, the bound of a uniform start that suits its width. A product's weight gets 1 / √inputs, as in
    /// PyTorch. The rows of an embedding have a length of about 1, so that it also suits a tied output.
    pub fn suited_bounds(&self) -> Vec<f64> {
        let (mut looked_up, mut transposed) = (Vec::new(), Vec::new());
        for node in &self.graph.nodes {
            match node.op {
                Op::Lookup(slot) => looked_up.push(&self.params[slot]),
                Op::Product { weight, transposed: true } => transposed.push(&self.params[weight]),
                _ => {}
            }
        }
        let bound = |param: &Param| {
            let (Shape(rows, columns), is_among) =
                (param.shape, |found: &[&Param]| found.iter().any(|other| other.has_id_of(param)));
            match param.role {
                Role::Bias | Role::Diagonal | Role::Fixed => 0.0,
                _ if is_among(&looked_up) => (3.0 / columns as f64).sqrt(),
                _ => (if is_among(&transposed) { columns } else { rows } as f64).sqrt().recip(),
            }
        };
        self.params.iter().map(bound).collect()
    }

    /// Adds this layer to `graph`, and returns where each of its nodes went.
    ///
    /// Its slots and settings are numbered from those offsets on. `fed` has the graph's domain for each of its clocks.
    pub fn splice(
        &self,
        graph: &mut Graph,
        inputs: &[Value],
        fed: &[Domain],
        slots: usize,
        settings: usize,
    ) -> Vec<Value> {
        let outside = |value: Value| match &self.graph[value].op {
            Op::Given => Some(graph.spread(inputs[value.0], self.graph[value].domain.placed(fed))),
            op if op.is_given() => Some(graph.column_of_clock(op.clone(), self.graph[value].domain.placed(fed))),
            _ => None,
        };
        let outside: Vec<Option<Value>> = self.graph.values().map(outside).collect();
        let first = graph.nodes.len();
        let place = |value: Value| outside[value.0].unwrap_or(Value(first + value.0));
        for node in &self.graph.nodes {
            let mut node = node.clone();
            (node.layer, node.domain) = (graph.layer, node.domain.placed(fed));
            node.args.iter_mut().for_each(|arg| *arg = place(*arg));
            renumber(&mut node.op, |slot| slot + slots, settings);
            graph.nodes.push(node);
        }
        self.graph.values().map(place).collect()
    }
}

/// Gives an operation the slots and settings that it has in a larger graph.
pub(super) fn renumber(op: &mut Op, mut new_slot: impl FnMut(Slot) -> Slot, first_setting: usize) {
    match op {
        Op::Bias(slot) | Op::Diagonal(slot) | Op::Lookup(slot) | Op::Product { weight: slot, .. } => {
            *slot = new_slot(*slot)
        }
        Op::Convolution { weight, .. } => *weight = new_slot(*weight),
        Op::Statistics(_, norm) | Op::BatchNorm(norm) => {
            for slot in [&mut norm.gain, &mut norm.bias, &mut norm.mean, &mut norm.variance] {
                *slot = new_slot(*slot);
            }
        }
        Op::Setting(k) => *k += first_setting,
        Op::Enter(side) | Op::Leave(side) => side.setting += first_setting,
        _ => {}
    }
}
