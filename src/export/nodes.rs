//! Collects ONNX's nodes and constants. Asking twice for the same one gives the same tensor.

use std::cell::RefCell;

use anyhow::Result;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::device::{DType, Matrix, Shape};
use crate::formats::onnx::{Attribute, DOUBLE, Dimension, FLOAT, Graph, INT64, Node, Tensor, ValueInfo};

/// The axes of a value.
pub const ROWS: i64 = 0;
pub const STEPS: i64 = 1;
pub const WIDTH: i64 = -1;
/// As the end of a slice, this leaves nothing out.
pub const END: i64 = i64::MAX;

/// A tensor of the ONNX graph.
#[derive(Clone, Copy)]
pub struct Id(usize);

/// The model's graph, or the body of a loop, which can also read all that the graphs around it have so far.
#[derive(Default)]
struct Scope {
    graph: Graph,
    /// By the bytes of a node or a constant without its name.
    known: FxHashMap<Vec<u8>, Id>,
}

#[derive(Default)]
struct Collected {
    scopes: Vec<Scope>,
    names: Vec<String>,
    taken: FxHashSet<String>,
    /// The last number that has been put after each name.
    numbers: FxHashMap<String, usize>,
    /// Starts the names of new nodes.
    layer: String,
    params: Vec<(Matrix, Id)>,
}

/// Its methods take `&self`, so that calls can be nested as in a formula.
pub struct Nodes {
    /// The element type of all that is not an index.
    pub real: i32,
    collected: RefCell<Collected>,
}

impl Collected {
    /// `name`, or if that is taken, the same with the next free number after it.
    fn free_name(&mut self, name: String) -> String {
        let mut free = name.clone();
        while self.taken.contains(&free) {
            let number = self.numbers.entry(name.clone()).or_insert(1);
            *number += 1;
            free = format!("{name}_{number}");
        }
        free
    }

    fn name(&mut self, name: String) -> Id {
        let name = self.free_name(name);
        self.taken.insert(name.clone());
        self.names.push(name);
        Id(self.names.len() - 1)
    }

    fn innermost(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the model's graph is always there")
    }

    fn node(&self, kind: &str, inputs: &[Id], attribute: Vec<Attribute>) -> Node {
        let input = inputs.iter().map(|id| self.names[id.0].clone()).collect();
        Node { input, op_type: kind.into(), attribute, ..Node::default() }
    }

    fn push(&mut self, mut node: Node, outputs: &[Id]) {
        node.output = outputs.iter().map(|id| self.names[id.0].clone()).collect();
        node.name = node.output[0].clone();
        self.innermost().graph.node.push(node);
    }

    fn initializer(&mut self, name: String, mut tensor: Tensor) -> Id {
        let id = self.name(name);
        tensor.name = self.names[id.0].clone();
        self.scopes[0].graph.initializer.push(tensor);
        id
    }
}

impl Nodes {
    pub fn new(dtype: DType) -> Self {
        let collected = Collected { scopes: vec![Scope::default()], ..Collected::default() };
        Self { real: if dtype == DType::F64 { DOUBLE } else { FLOAT }, collected: collected.into() }
    }

    pub fn work_on(&self, layer: &str) {
        self.collected.borrow_mut().layer = layer.into();
    }

    /// Starts the body of a loop.
    pub fn open(&self) {
        self.collected.borrow_mut().scopes.push(Scope::default());
    }

    /// Ends the body of a loop, or at last the model's graph.
    pub fn close(&self, name: &str) -> Graph {
        let scope = self.collected.borrow_mut().scopes.pop().expect("a graph is open");
        Graph { name: name.into(), ..scope.graph }
    }

    /// Adds an input of rows x `steps` x `width` to the innermost graph.
    pub fn input(&self, name: &str, kind: i32, steps: Dimension, width: usize) -> Id {
        let mut own = self.collected.borrow_mut();
        let id = own.name(name.into());
        let info = describe(own.names[id.0].clone(), kind, steps, width);
        own.innermost().graph.input.push(info);
        id
    }

    pub fn output(&self, name: &str, x: Id, kind: i32, steps: Dimension, width: usize) {
        let mut own = self.collected.borrow_mut();
        let (id, copy) = (own.name(name.into()), own.node("Identity", &[x], Vec::new()));
        own.push(copy, &[id]);
        let info = describe(own.names[id.0].clone(), kind, steps, width);
        own.innermost().graph.output.push(info);
    }

    pub fn free_name(&self, name: String) -> String {
        self.collected.borrow_mut().free_name(name)
    }

    pub fn op(&self, kind: &str, inputs: &[Id]) -> Id {
        self.op_with(kind, inputs, Vec::new())
    }

    pub fn op_with(&self, kind: &str, inputs: &[Id], attributes: Vec<Attribute>) -> Id {
        let mut own = self.collected.borrow_mut();
        let node = own.node(kind, inputs, attributes);
        let key = node.encode_to_vec();
        if let Some(&id) = own.scopes.iter().find_map(|scope| scope.known.get(&key)) {
            return id;
        }
        let name = format!("{}/{kind}", own.layer);
        let id = own.name(name);
        own.push(node, &[id]);
        own.innermost().known.insert(key, id);
        id
    }

    /// An operator with `count` results.
    pub fn op_of_many(&self, kind: &str, inputs: &[Id], attributes: Vec<Attribute>, count: usize) -> Vec<Id> {
        let mut own = self.collected.borrow_mut();
        let (node, name) = (own.node(kind, inputs, attributes), format!("{}/{kind}", own.layer));
        let results: Vec<Id> = (0..count).map(|_| own.name(name.clone())).collect();
        own.push(node, &results);
        results
    }

    /// A parameter is stored once, however many layers share it.
    pub fn param(&self, name: &str, matrix: &Matrix) -> Result<Id> {
        let mut own = self.collected.borrow_mut();
        if let Some((_, id)) = own.params.iter().find(|(known, _)| known.same_view(matrix)) {
            return Ok(*id);
        }
        let bytes = match self.real {
            DOUBLE => matrix.to_vec::<f64>()?.into_iter().flat_map(f64::to_le_bytes).collect(),
            _ => matrix.to_vec::<f32>()?.into_iter().flat_map(f32::to_le_bytes).collect(),
        };
        let Shape(rows, columns) = matrix.shape();
        let id =
            own.initializer(format!("params/{name}"), Tensor::new(self.real, &[rows as i64, columns as i64], bytes));
        own.params.push((matrix.clone(), id));
        Ok(id)
    }

    fn constant(&self, tensor: Tensor) -> Id {
        let (mut own, key) = (self.collected.borrow_mut(), tensor.encode_to_vec());
        let id = own.scopes[0].known.get(&key).copied().unwrap_or_else(|| own.initializer("constant".into(), tensor));
        own.scopes[0].known.insert(key, id);
        id
    }

    fn reals_of_shape(&self, dims: &[i64], values: &[f64]) -> Id {
        let bytes = match self.real {
            DOUBLE => values.iter().flat_map(|x| x.to_le_bytes()).collect(),
            _ => values.iter().flat_map(|&x| (x as f32).to_le_bytes()).collect(),
        };
        self.constant(Tensor::new(self.real, dims, bytes))
    }

    pub fn ints_of_shape(&self, dims: &[i64], values: &[i64]) -> Id {
        self.constant(Tensor::new(INT64, dims, values.iter().flat_map(|x| x.to_le_bytes()).collect()))
    }

    pub fn reals(&self, values: &[f64]) -> Id {
        self.reals_of_shape(&[values.len() as i64], values)
    }

    pub fn ints(&self, values: &[i64]) -> Id {
        self.ints_of_shape(&[values.len() as i64], values)
    }

    /// This and `int` give a list of one number, which broadcasts and can be joined into a shape.
    pub fn number(&self, x: f64) -> Id {
        self.reals(&[x])
    }

    pub fn int(&self, x: usize) -> Id {
        self.ints(&[x as i64])
    }

    pub fn size(&self, x: Id, axis: i64) -> Id {
        self.op_with("Shape", &[x], vec![Attribute::of_int("start", axis), Attribute::of_int("end", axis + 1)])
    }

    /// 0, 1, ... up to `count`, which is left out.
    pub fn range(&self, count: Id) -> Id {
        let [start, step] = [0, 1].map(|x| self.ints_of_shape(&[], &[x]));
        self.op("Range", &[start, self.op("Squeeze", &[count, self.int(0)]), step])
    }

    pub fn cast(&self, x: Id, to: i32) -> Id {
        self.op_with("Cast", &[x], vec![Attribute::of_int("to", to.into())])
    }

    /// An operator whose one attribute is an axis.
    pub fn along(&self, kind: &str, axis: i64, inputs: &[Id]) -> Id {
        self.op_with(kind, inputs, vec![Attribute::of_int("axis", axis)])
    }

    /// The axis stays, with a size of 1.
    pub fn largest(&self, x: Id, axis: i64) -> Id {
        self.op_with("ReduceMax", &[x], vec![Attribute::of_ints("axes", &[axis])])
    }

    /// An operator that takes an axis as its second input, such as `ReduceSum` or `Unsqueeze`.
    pub fn at_axis(&self, kind: &str, x: Id, axis: i64) -> Id {
        self.op(kind, &[x, self.ints(&[axis])])
    }

    /// Negative places count from the end.
    pub fn slice(&self, x: Id, axis: i64, start: i64, end: i64) -> Id {
        self.op("Slice", &[x, self.ints(&[start]), self.ints(&[end]), self.ints(&[axis])])
    }

    /// In `shape`, 0 keeps a size and -1 stands for all that is left.
    pub fn reshape(&self, x: Id, shape: &[i64]) -> Id {
        self.op("Reshape", &[x, self.ints(shape)])
    }

    pub fn transpose(&self, x: Id, axes: &[i64]) -> Id {
        self.op_with("Transpose", &[x], vec![Attribute::of_ints("perm", axes)])
    }

    /// Puts so many steps before and after those of `x`.
    pub fn pad_steps(&self, x: Id, before: usize, after: usize, fill: f64) -> Id {
        let pads = self.ints(&[0, before as i64, 0, 0, after as i64, 0]);
        self.op("Pad", &[x, pads, self.reals_of_shape(&[], &[fill])])
    }
}

fn describe(name: String, kind: i32, steps: Dimension, width: usize) -> ValueInfo {
    ValueInfo::new(name, kind, vec![Dimension::named("rows"), steps, Dimension::fixed(width)])
}
