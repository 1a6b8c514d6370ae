//! A Map of a recurrent step, as a list of vector loops that is worked out once for all steps.
//!
//! A step has few elements, so finding each operand's place anew would take as long as the arithmetic. The loops are
//! the interpreter's own, and so are the bits of the results.

use crate::device::cpu::lanes::{Lanes, MAX_LANES, Vectorised, dispatch};
use crate::device::cpu::memory::{Scratch, scratch};
use crate::device::cpu::tile::{self, NARROW, Operand, TILE};
use crate::device::{Func, Mapping, Matrix, Shape, Source, Step};

pub struct Pointwise {
    actions: Vec<Action>,
    /// The largest tile.
    tile: Shape,
}

enum Action {
    Constant {
        value: f64,
        to: Place,
    },
    /// Repeats each element of a column through a vector.
    Spread {
        from: Place,
        to: Place,
    },
    /// If it `is_flat`, the rows of a tile follow one another in every operand, and one loop takes them all.
    Apply {
        func: Func,
        args: [Place; 3],
        to: Place,
        is_flat: bool,
    },
}

/// An [`Operand`] in any step and any tile.
#[derive(Clone, Copy)]
struct Place {
    home: Home,
    row_step: usize,
    column_mask: usize,
}

#[derive(Clone, Copy)]
enum Home {
    Register(usize),
    Input(usize),
    Output(usize),
}

impl Pointwise {
    /// Returns nothing for a job that is left to the interpreter, as it has narrow rows, numbers its columns, or has an
    /// operand that a vector loop cannot walk.
    pub fn new(job: &Mapping) -> Option<Self> {
        let (Mapping { expr, inputs, outputs }, width) = (job, job.shape().1);
        if width < NARROW || outputs.iter().any(|output| output.strides()[1] != 1) {
            return None;
        }
        let tile = tile::largest_tile(expr, width);
        let in_rows = |home, row_step| Place { home, row_step, column_mask: usize::MAX };
        let output = |k: usize| in_rows(Home::Output(k), outputs[k].strides()[0]);
        let apply = |func, args: [Place; 3], to| {
            let runs_on = |place: &Place| place.row_step == width & place.column_mask;
            Action::Apply { func, args, to, is_flat: width <= tile.1 && args.iter().chain([&to]).all(runs_on) }
        };
        let (mut actions, mut last_copies, mut places) = (Vec::new(), Vec::new(), Vec::<Place>::new());
        for (term, step) in expr.steps.iter().enumerate() {
            let register = Home::Register(expr.register[term]);
            let repeated = |row_step| Place { home: register, row_step, column_mask: 0 };
            let constant = |value| (repeated(0), Some(Action::Constant { value, to: repeated(0) }));
            let (place, action) = match *step {
                Step::Column => return None,
                Step::Const(value) => constant(value),
                Step::Input(k) => match &inputs[k] {
                    Source::Scalar(value) => constant(*value),
                    Source::Matrix(input) => match input.strides() {
                        [row_step, 1] => (in_rows(Home::Input(k), row_step), None),
                        [row_step, 0] => {
                            let from = Place { home: Home::Input(k), row_step, column_mask: 0 };
                            let to = repeated(if row_step == 0 { 0 } else { MAX_LANES });
                            (to, Some(Action::Spread { from, to }))
                        }
                        _ => return None,
                    },
                },
                Step::Apply(func, args) => {
                    let mut to = in_rows(register, tile.1);
                    match expr.results.iter().position(|&result| result == term) {
                        Some(k) if tile::is_read_after(expr, inputs, &outputs[k], term) => {
                            last_copies.push(apply(Func::Copy, [to; 3], output(k)))
                        }
                        Some(k) => to = output(k),
                        None => {}
                    }
                    (to, Some(apply(func, args.map(|arg| places[arg]), to)))
                }
            };
            places.push(place);
            actions.extend(action);
        }
        actions.append(&mut last_copies);
        Some(Self { actions, tile })
    }

    /// # Safety
    /// `job` must be the one that this was made from, in any step, and no other thread may touch its outputs.
    pub unsafe fn run(&self, job: &Mapping) {
        dispatch(job.outputs[0].dtype(), Running { prepared: self, job });
    }
}

impl Place {
    /// For the tile that starts at that row and column.
    #[inline(always)]
    fn operand<T: Copy>(self, job: &Mapping, registers: *mut T, (row, column): (usize, usize)) -> Operand<T> {
        let Self { home, row_step, column_mask } = self;
        let within = |address: usize| (address as *mut T).wrapping_add(row * row_step + (column & column_mask));
        let first = match home {
            Home::Register(k) => registers.wrapping_add(k * TILE),
            Home::Input(k) => within(job.inputs[k].matrix().map_or(0, Matrix::address)),
            Home::Output(k) => within(job.outputs[k].address()),
        };
        Operand { first, row_step, column_mask }
    }
}

struct Running<'a> {
    prepared: &'a Pointwise,
    job: &'a Mapping,
}

impl Vectorised for Running<'_> {
    #[inline(always)]
    fn run<L: Lanes>(self) {
        let Self { prepared: Pointwise { actions, tile }, job } = self;
        let registers: *mut L::Real = scratch(Scratch::Tile, job.expr.registers * TILE * size_of::<L::Real>());
        let (Shape(height, width), mut corner) = (job.shape(), (0, 0));
        while corner.0 < height {
            let (nrow, ncol) = (tile.0.min(height - corner.0), tile.1.min(width - corner.1));
            macro_rules! find {
                ($place:expr) => {
                    $place.operand(job, registers, corner)
                };
            }
            for action in actions {
                // SAFETY: the tile lies inside the job's matrices, and a register holds a tile or a vector for each of
                // its rows. The outputs are this thread's own, as was promised to `run`.
                unsafe {
                    match action {
                        Action::Constant { value, to } => L::constant(*value).store(find!(to).first),
                        Action::Spread { from, to } => {
                            let (from, to) = (find!(from), find!(to));
                            for i in 0..nrow {
                                L::splat(*from.at(i, 0)).store(to.at(i, 0));
                            }
                        }
                        Action::Apply { func, args: [a, b, c], to, is_flat } => {
                            let (nrow, ncol) = if *is_flat { (1, nrow * ncol) } else { (nrow, ncol) };
                            let is_padded = matches!(to.home, Home::Register(_));
                            tile::apply::<L>(*func, [find!(a), find!(b), find!(c)], find!(to), is_padded, nrow, ncol);
                        }
                    }
                }
            }
            corner = if corner.1 + ncol < width { (corner.0, corner.1 + ncol) } else { (corner.0 + nrow, 0) };
        }
    }
}
