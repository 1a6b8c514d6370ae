//! Turns the lengths of a mini-batch into columns on the device: masks, positions, and the indices of each copy
//! between layouts or frames. Since lengths are data, one recording serves all mini-batches of one extent.
//!
//! `Spread` and `Resample` are gathers through such a column, which can lead from either layout to either. A kernel on
//! whole sequences finds their frames through a column of lengths, and for a packed value through one that gives each
//! cell's row.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::clocks::Clocks;
use super::stack::Stack;
use super::storage::{Room, Storage};
use super::whole::KeptKeys;
use crate::compile::program::Program;
use crate::device::{Matrix, Shape};
use crate::graph::{Layout, Op, Resampling, Value};

/// A clock, and a layout of its frames.
type Place = (usize, Layout);

/// A column with a row for each cell of a clock's grid, or for `Lengths` with one for each sequence.
#[derive(PartialEq)]
enum Control {
    Mask(usize),
    Position(usize),
    Sequence(usize),
    Lengths(usize),
    /// For each row at `to`, the row at `from` that it copies, or -1.
    Index {
        from: Place,
        to: Place,
        by: Op,
    },
}

impl Control {
    fn of(program: &Program, value: Value) -> Option<Self> {
        let (node, clock) = (&program.graph[value], program.clock[value.0]);
        let place = |value: Value| (program.clock[value.0], program.layout[value.0]);
        match node.op {
            Op::Mask => Some(Self::Mask(clock)),
            Op::Sequence => Some(Self::Sequence(clock)),
            Op::Position => Some(Self::Position(clock)),
            Op::Convert(_) | Op::Spread | Op::Resample(_) => {
                Some(Self::Index { from: place(node.args[0]), to: place(value), by: node.op.clone() })
            }
            _ => None,
        }
    }

    /// For each cell of the grid, its row in a packed value.
    fn packed_rows(clock: usize) -> Self {
        Self::Index { from: (clock, Layout::Packed), to: (clock, Layout::Grid), by: Op::Convert(Layout::Grid) }
    }

    fn height(&self, clocks: &Clocks) -> usize {
        if let Self::Lengths(clock) = *self { clocks.extents[clock].rows } else { clocks.size(self.clock()) }
    }

    fn room(&self, room: &Room) -> usize {
        if let Self::Lengths(_) = self { room.rows } else { room.cells[self.clock()] }
    }

    fn clock(&self) -> usize {
        match *self {
            Self::Mask(clock)
            | Self::Position(clock)
            | Self::Sequence(clock)
            | Self::Lengths(clock)
            | Self::Index { to: (clock, _), .. } => clock,
        }
    }

    /// Appends the column.
    fn write(&self, clocks: &Clocks, numbers: &mut Vec<f64>) {
        let (start, clock) = (numbers.len(), self.clock());
        numbers.resize(start + self.height(clocks), if let Self::Index { .. } = self { -1.0 } else { 0.0 });
        let (column, cells, extent) = (&mut numbers[start..], &clocks.timelines[clock].cells, clocks.extents[clock]);
        match *self {
            Self::Mask(_) => cells.iter().for_each(|&cell| column[cell] = 1.0),
            Self::Position(_) => {
                let before = &clocks.timelines[clock].before;
                cells.iter().for_each(|&cell| column[cell] = (before[cell % extent.rows] + cell / extent.rows) as f64)
            }
            Self::Sequence(_) => cells.iter().for_each(|&cell| column[cell] = (cell % extent.rows) as f64),
            Self::Lengths(_) => {
                column.iter_mut().zip(&clocks.timelines[clock].lengths).for_each(|(x, &n)| *x = n as f64)
            }
            Self::Index { by: Op::Convert(_), .. } if extent.dense => {}
            Self::Index { by: Op::Convert(Layout::Grid), .. } => {
                cells.iter().enumerate().for_each(|(frame, &cell)| column[cell] = frame as f64)
            }
            Self::Index { by: Op::Convert(Layout::Packed), .. } => {
                cells.iter().enumerate().for_each(|(frame, &cell)| column[frame] = cell as f64)
            }
            Self::Index { from, to, by: Op::Resample(resampling) } => route(clocks, from, to, Some(resampling), column),
            Self::Index { from, to, .. } => route(clocks, from, to, None, column),
        }
    }
}

/// Without a resampling, each frame copies the one row of its sequence.
fn route(clocks: &Clocks, from: Place, to: Place, resampling: Option<Resampling>, column: &mut [f64]) {
    let (sources, targets, rows) = (&clocks.timelines[from.0], &clocks.timelines[to.0], clocks.extents[to.0].rows);
    let mut row_of_cell: Vec<usize> = (0..clocks.size(from.0)).collect();
    if from.1 == Layout::Packed {
        sources.cells.iter().enumerate().for_each(|(frame, &cell)| row_of_cell[cell] = frame);
    }
    for (frame, &cell) in targets.cells.iter().enumerate() {
        let (step, row) = (cell / rows, cell % rows);
        // A stream counts from the start of the sequence, so that a stride keeps its phase.
        let [had, has] = [sources, targets].map(|timeline| timeline.before[row] + timeline.lengths[row]);
        let in_sequence = |by: Resampling| by.source(targets.before[row] + step, had, has);
        let source = resampling.map_or(Some(0), |by| in_sequence(by).map(|source| source - sources.before[row]));
        if let Some(source) = source {
            column[if to.1 == Layout::Packed { frame } else { cell }] = row_of_cell[source * rows + row] as f64;
        }
    }
}

/// The columns by which kernels find rows.
#[derive(Default)]
pub struct Indices {
    /// For each node that copies rows by an index: the source row of each row, or -1.
    pub copies: FxHashMap<Value, Matrix>,
    /// For each clock that a kernel on whole sequences works on: the lengths, and each cell's row in a packed value.
    pub lengths: FxHashMap<usize, Matrix>,
    pub packed_rows: FxHashMap<usize, Matrix>,
    /// For each attention of a stream.
    pub kept_keys: FxHashMap<Value, KeptKeys>,
}

pub struct Controls {
    controls: Vec<Control>,
    /// A column for each control, and a last one for chunks.
    stack: Stack,
    pub indices: Indices,
}

impl Controls {
    /// Also gives the masks, positions and frame numbers their storage. `for_chunks` is the height of the last column.
    pub fn new(program: &Program, storage: &Storage, for_chunks: usize) -> Result<Self> {
        let (mut controls, mut readers, mut whole_clocks) = (Vec::new(), Vec::new(), Vec::new());
        let mut place_of = |control: Control| {
            controls.iter().position(|other| *other == control).unwrap_or_else(|| {
                controls.push(control);
                controls.len() - 1
            })
        };
        for &value in &program.order {
            if let Some(control) = Control::of(program, value) {
                readers.push((value, place_of(control)));
            } else if let Op::Whole(..) | Op::Convolution { .. } = program.graph[value].op {
                for operand in program.graph[value].args.iter().chain(&program.graph.results_of(value)) {
                    let clock = program.clock[operand.0];
                    whole_clocks.push((
                        clock,
                        place_of(Control::Lengths(clock)),
                        place_of(Control::packed_rows(clock)),
                    ));
                }
            } else if program.graph[value].op == Op::Frame {
                let numbers: Vec<f64> =
                    (0..storage.room.cells[program.clock[value.0]]).map(|cell| cell as f64).collect();
                let column = Matrix::from_f64(&storage.device, storage.dtype, Shape(numbers.len(), 1), &numbers)?;
                storage.bind(value, Some(column));
            }
        }
        let heights = controls.iter().map(|control| control.room(&storage.room)).chain([for_chunks]);
        let (stack, mut indices) = (Stack::new(storage, &Vec::from_iter(heights))?, Indices::default());
        for (value, k) in readers {
            match controls[k] {
                Control::Index { .. } => _ = indices.copies.insert(value, stack.columns[k].clone()),
                _ => storage.bind(value, Some(stack.columns[k].clone())),
            }
        }
        for (clock, lengths, packed_rows) in whole_clocks {
            indices.lengths.insert(clock, stack.columns[lengths].clone());
            indices.packed_rows.insert(clock, stack.columns[packed_rows].clone());
        }
        Ok(Self { controls, stack, indices })
    }

    pub fn for_chunks(&self) -> &Matrix {
        &self.stack.columns[self.controls.len()]
    }

    pub fn upload(&self, clocks: &Clocks, for_chunks: &[f64]) -> Result<()> {
        let sizes = self.controls.iter().map(|control| control.height(clocks));
        let heights: Vec<usize> = sizes.chain([for_chunks.len()]).collect();
        let mut numbers = Vec::with_capacity(heights.iter().sum());
        self.controls.iter().for_each(|control| control.write(clocks, &mut numbers));
        numbers.extend(for_chunks);
        self.stack.write(&numbers, &heights)
    }
}

/// 1 for each real cell of a clock, and 0 for each hole.
pub fn mask(clocks: &Clocks, clock: usize) -> Vec<f64> {
    let mut numbers = Vec::new();
    Control::Mask(clock).write(clocks, &mut numbers);
    numbers
}
