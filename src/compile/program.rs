//! What the compiler makes of a graph.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::device::Expr;
use crate::graph::{Domain, Graph, Layout, Pass, Value};

/// Pointwise nodes that run as one expression.
#[derive(Clone)]
pub struct Fused {
    pub expr: Rc<Expr>,
    pub inputs: Vec<Value>,
    /// For a Map, the nodes that are stored. For a reduction, the reducing nodes.
    pub outputs: Vec<Value>,
    /// The nodes that it computes.
    pub members: Vec<Value>,
}

/// One launch, or one call into Lua.
pub enum Group {
    Maps(Vec<Fused>),
    /// Each product with the Map that finishes it, if one does.
    Products(Vec<(Value, Option<Fused>)>),
    Folds(Vec<Fused>),
    /// Lookups, takes, concatenations, conversions, and copies from other frames.
    Moves(Vec<Value>),
    Put(Value),
    Pool(Value),
    /// An `Op::Whole` or an `Op::Statistics`.
    Whole(Value),
    Call(Value),
}

impl Group {
    /// The nodes that it computes.
    pub fn members(&self) -> Vec<Value> {
        match self {
            Self::Maps(jobs) | Self::Folds(jobs) => jobs.iter().flat_map(|job| job.members.clone()).collect(),
            Self::Products(jobs) => {
                let finishing =
                    jobs.iter().filter_map(|(_, after)| after.as_ref()).flat_map(|after| after.members.clone());
                jobs.iter().map(|(product, _)| *product).chain(finishing).collect()
            }
            Self::Moves(values) => values.clone(),
            Self::Put(value) | Self::Pool(value) | Self::Whole(value) | Self::Call(value) => vec![*value],
        }
    }
}

pub enum Stage {
    /// Runs once, over all frames.
    Batched(Group),
    /// Runs once for each step of a clock.
    Loop { clock: usize, backwards: bool, body: Vec<Group> },
}

impl Stage {
    pub fn groups(&self) -> &[Group] {
        match self {
            Self::Batched(group) => std::slice::from_ref(group),
            Self::Loop { body, .. } => body,
        }
    }
}

/// Where the elements of a value live, unless it is a view.
#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Own,
    /// One step's worth, as nothing outside its loop reads it.
    Step,
    /// In the storage of the value that is computed from it in place.
    Shared(Value),
    /// In the buffer of an earlier value of its size, which nothing reads any more.
    Reused(Value),
}

pub struct Program {
    pub graph: Graph,
    /// The domains that have rows of their own. The runtime calls each a clock, and names it by its place here.
    pub clocks: Vec<Domain>,
    /// The clock of each node. That of a node with one row means nothing.
    pub clock: Vec<usize>,
    pub layout: Vec<Layout>,
    pub store: Vec<Store>,
    /// Forward, and then backward.
    pub stages: [Vec<Stage>; 2],
    /// Each `Op::Gradient`, with the expression that it sums if it is a bias's or a diagonal's.
    pub gradients: Vec<(Value, Option<Fused>)>,
    /// All live nodes, each after its arguments except across a delay.
    pub order: Vec<Value>,
    pub pass: Vec<Option<Pass>>,
    /// The nodes that hold the windows of a convolution, if products can do without them, and its channels.
    pub shortcuts: FxHashMap<Value, usize>,
}

#[derive(Clone, Copy)]
pub struct Options {
    /// Otherwise each operation runs by itself, one step at a time, on the grid.
    pub optimize: bool,
    /// The layout of the values that the runner gives.
    pub given: Layout,
    /// Set where rows that are no frames get computed, and so must be kept out of the gradients.
    pub mask_gradients: bool,
    /// Set where nobody looks at the values inside.
    pub reuses_buffers: bool,
}
