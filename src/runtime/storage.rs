//! The matrices behind a program's values, and the views of them that kernels get.

use std::cell::RefCell;
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::clocks::{Clocks, Extent};
use super::controls::Indices;
use crate::compile::program::{Program, Store};
use crate::device::{DType, Device, Matrix, Shape};
use crate::graph::{Layout, Op, Value};
use crate::matrix::copies::index_column;

/// The steps that a delayed value keeps before and after the chunk.
#[derive(Clone, Copy, Default)]
pub struct Margins {
    pub before: usize,
    pub after: usize,
    /// Whether it holds an activation rather than an error.
    pub activation: bool,
}

/// What the buffers are made for.
pub struct Room {
    pub rows: usize,
    steps: usize,
    /// By clock.
    pub cells: Vec<usize>,
}

impl Room {
    /// For one step of one clock.
    pub fn for_rows(rows: usize) -> Self {
        Self { rows, steps: 1, cells: vec![rows] }
    }

    /// For the present mini-batch.
    pub fn of(clocks: &Clocks) -> Self {
        let steps = clocks.timelines.iter().map(|timeline| timeline.span).max().unwrap_or(0);
        Self { rows: clocks.extents[0].rows, steps, cells: (0..clocks.extents.len()).map(|k| clocks.size(k)).collect() }
    }

    /// More room, if the present mini-batch needs it. What grows gets a little to spare, so that mini-batches which
    /// get larger bit by bit seldom move the buffers.
    pub fn grown_for(&self, clocks: &Clocks) -> Option<Self> {
        let (needed, mut has_grown) = (Self::of(clocks), false);
        let mut grow = |have: usize, need: usize| {
            has_grown |= need > have;
            if need > have { need + need / 8 } else { have }
        };
        let (rows, steps) = (grow(self.rows, needed.rows), grow(self.steps, needed.steps));
        let cells = self.cells.iter().zip(needed.cells).map(|(&have, need)| grow(have, need)).collect();
        has_grown.then_some(Self { rows, steps, cells })
    }
}

/// Buffers are made at first use and then stay where they are, so a network that never trains has none for errors.
pub struct Storage {
    pub device: Device,
    pub dtype: DType,
    pub room: Room,
    /// The rows that each step of a grid has in this mini-batch.
    pub rows: usize,
    pub margins: FxHashMap<Value, Margins>,
    buffers: RefCell<Vec<Option<Matrix>>>,
    tables: RefCell<FxHashMap<Value, Matrix>>,
    scratch: RefCell<Option<Matrix>>,
}

impl Storage {
    pub fn new(program: &Program, device: Device, dtype: DType, room: Room) -> Self {
        let mut margins: FxHashMap<Value, Margins> = FxHashMap::default();
        for &value in &program.order {
            if let Op::Delay { shift, activation, .. } = program.graph[value].op {
                let margins = margins.entry(program.graph[value].args[0]).or_default();
                let shift = reach(shift, activation, room.steps);
                let side = if shift > 0 { &mut margins.before } else { &mut margins.after };
                *side = shift.unsigned_abs().max(*side);
                margins.activation = activation;
            }
        }
        let buffers = RefCell::new(vec![None; program.graph.nodes.len()]);
        Self {
            device,
            dtype,
            rows: room.rows,
            room,
            margins,
            buffers,
            tables: RefCell::default(),
            scratch: RefCell::default(),
        }
    }

    pub fn zeros(&self, shape: Shape) -> Result<Matrix> {
        Matrix::zeros(&self.device, self.dtype, shape)
    }

    /// Makes a matrix from outside the storage of `value`, or with `None` lets go of it.
    pub fn bind(&self, value: Value, matrix: Option<Matrix>) {
        self.buffers.borrow_mut()[value.0] = matrix;
    }

    /// The whole storage of `value`, margins included.
    pub fn buffer(&self, program: &Program, value: Value) -> Result<Matrix> {
        let node = &program.graph[value];
        let margins = self.margins.get(&value).map_or(0, |margins| margins.before + margins.after);
        let rows = match program.store[value.0] {
            _ if node.op.has_one_row() => 1,
            Store::Reused(first) => return self.buffer(program, first),
            Store::Step => self.room.rows * node.parts,
            _ => (self.room.cells[program.clock[value.0]] + margins * self.room.rows) * node.parts,
        };
        let place = &mut self.buffers.borrow_mut()[value.0];
        place.take_if(|buffer| buffer.nrow() < rows);
        match place {
            Some(buffer) => Ok(buffer.clone()),
            None => Ok(place.insert(self.zeros(Shape(rows, node.width))?).clone()),
        }
    }

    /// Steps of a value that has a grid of its own. They may reach into its margins.
    pub fn grid(&self, program: &Program, value: Value, steps: Range<isize>) -> Result<Matrix> {
        let before = self.margins.get(&value).map_or(0, |margins| margins.before);
        let row = |step: isize| before.strict_add_signed(step) * self.rows * program.graph[value].parts;
        Ok(self.buffer(program, value)?.rows(row(steps.start)..row(steps.end)))
    }

    /// At least `len` words of eight bytes, which all kernels on whole sequences share. Older recordings keep the
    /// matrices that were too small, so each is at least half as large again as the one before.
    pub fn scratch(&self, len: usize) -> Result<Option<Matrix>> {
        const WIDTH: usize = 512;
        let mut scratch = self.scratch.borrow_mut();
        let have = scratch.as_ref().map_or(0, Matrix::len);
        if have < len {
            let shape = Shape(len.max(have + have / 2).div_ceil(WIDTH), WIDTH);
            *scratch = Some(Matrix::zeros(&self.device, DType::F64, shape)?);
        }
        Ok(scratch.clone().filter(|_| len > 0))
    }

    /// The table of a node that rearranges columns, as a column.
    pub fn table(&self, value: Value, table: impl Iterator<Item = i64>) -> Result<Matrix> {
        self.constant(value, || index_column(&self.device, table))
    }

    fn fixed_row(&self, value: Value, numbers: &[f64]) -> Result<Matrix> {
        self.constant(value, || Matrix::from_f64(&self.device, self.dtype, Shape(1, numbers.len()), numbers))
    }

    fn constant(&self, value: Value, make: impl FnOnce() -> Result<Matrix>) -> Result<Matrix> {
        if let Some(made) = self.tables.borrow().get(&value) {
            return Ok(made.clone());
        }
        let made = make()?;
        self.tables.borrow_mut().insert(value, made.clone());
        Ok(made)
    }
}

/// Only an activation is carried from earlier chunks. For the rest, all beyond the most steps reads alike.
fn reach(shift: isize, activation: bool, steps: usize) -> isize {
    if activation && shift > 0 { shift } else { shift.clamp(-(steps as isize), steps as isize) }
}

/// All that is needed to find a value in one mini-batch.
#[derive(Clone, Copy)]
pub struct Views<'a> {
    pub program: &'a Program,
    pub storage: &'a Storage,
    pub params: &'a [Matrix],
    /// A column.
    pub settings: Option<&'a Matrix>,
    /// By clock.
    pub extents: &'a [Extent],
    pub indices: &'a Indices,
    /// As `Sampled::idle_nodes`.
    pub idle: &'a [bool],
}

impl Views<'_> {
    /// Whether `value` is left out, as it lies on the side of a sampled softmax that is not taken.
    pub fn is_idle(&self, value: Value) -> bool {
        self.idle.get(value.0) == Some(&true)
    }

    pub fn extent(&self, value: Value) -> Extent {
        self.extents[self.program.clock[value.0]]
    }

    /// Of `value` at one step, or at all. A packed value with holes has only the view of all steps.
    pub fn shape(&self, value: Value, step: Option<usize>) -> Shape {
        let (node, extent) = (&self.program.graph[value], self.extent(value));
        let frames = match step {
            _ if matches!(node.op, Op::Statistic(_)) => 1,
            _ if self.is_compact(value) => extent.frames,
            Some(_) => extent.rows,
            None => extent.steps * extent.rows,
        };
        Shape(frames * node.parts, node.width)
    }

    /// Whether it is packed, and that differs from the grid in this mini-batch.
    pub fn is_compact(&self, value: Value) -> bool {
        self.program.layout[value.0] == Layout::Packed && !self.extent(value).dense
    }

    /// `value` at one step, or at all. A uniform value comes as one row.
    pub fn of(&self, value: Value, step: Option<usize>) -> Result<Matrix> {
        let (program, storage) = (self.program, self.storage);
        let (node, shape, extent) = (&program.graph[value], self.shape(value, step), self.extent(value));
        let steps = step.map_or(0..extent.steps, |step| step..step + 1);
        let shifted = |shift: isize| steps.start as isize - shift..steps.end as isize - shift;
        Ok(match (&node.op, program.store[value.0]) {
            (Op::Bias(slot), _) => self.params[*slot].clone(),
            (Op::Diagonal(_) | Op::Statistics(..), _) => storage.buffer(program, value)?,
            (Op::Statistic(k), _) => self.of(node.args[0], step)?.columns(k * node.width..(k + 1) * node.width),
            (Op::Numbers(numbers), _) => storage.fixed_row(value, numbers)?,
            (Op::Setting(k), _) => self.settings.expect("the runner gives settings").row(*k),
            (Op::Columns(first), _) => self.of(node.args[0], step)?.columns(*first..first + node.width),
            (Op::Reshape, _) => self.of(node.args[0], step)?.reshaped(shape),
            (Op::Convert(_), _) if extent.dense => self.of(node.args[0], step)?,
            (&Op::Delay { shift, activation, .. }, _) => {
                storage.grid(program, node.args[0], shifted(reach(shift, activation, storage.room.steps)))?
            }
            (_, Store::Shared(result)) => self.of(result, step)?,
            (_, store) if store == Store::Step || self.is_compact(value) => {
                storage.buffer(program, value)?.rows(0..shape.0)
            }
            _ => storage.grid(program, value, shifted(0))?,
        })
    }
}
