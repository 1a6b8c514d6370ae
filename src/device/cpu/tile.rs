//! Interprets an `Expr` on tiles that fit the first-level cache, one vector loop for each step.

use std::ops::Range;

use super::functions::formula;
use super::lanes::{Lanes, MAX_LANES};
use super::memory::{LINE, Scratch, prefetch, scratch};
use super::view::View;
use crate::device::{Element, Expr, Func, Matrix, Shape, Source, Step};

/// The elements in a register.
const TILE: usize = 1024;
/// The rows of a tile narrower than this are joined into one, or its vectors would be mostly empty.
const NARROW: usize = 24;
/// At most this many matrices, of at least this many elements, are fetched ahead.
const STREAMS: usize = 4;
const STREAMED: usize = 1 << 16;

/// What an interpreter fetches into the cache while it computes a tile.
#[derive(Clone, Copy)]
pub enum Ahead<'a> {
    /// The next tile of its own large matrices.
    NextTile,
    /// The tile that lies so many rows further down in these dense matrices, which have the job's shape.
    Rows(usize, &'a [&'a Matrix]),
}

/// A rectangle of a job's positions.
#[derive(Clone, Copy)]
pub struct Tile {
    pub row: usize,
    pub column: usize,
    pub nrow: usize,
    pub ncol: usize,
}

/// Where a step's values lie: element (i, j) is at `first + i * row_step + (j & column_mask)`.
/// With a mask of 0, each row has one value, repeated through a whole vector.
#[derive(Clone, Copy)]
pub struct Operand<T> {
    pub first: *mut T,
    pub row_step: usize,
    pub column_mask: usize,
}

impl<T: Copy> Operand<T> {
    #[inline(always)]
    pub fn at(&self, i: usize, j: usize) -> *mut T {
        self.first.wrapping_add(i * self.row_step + (j & self.column_mask))
    }
}

pub struct Interpreter<'a, L: Lanes> {
    expr: &'a Expr,
    inputs: &'a [Source],
    /// One for each step.
    operands: *mut Operand<L::Real>,
    /// For each step, the output that it is computed straight into.
    targets: *mut Option<&'a Matrix>,
    registers: *mut L::Real,
    /// Whether results must survive writes to the inputs.
    snapshot: bool,
    ahead: Ahead<'a>,
    /// The matrices that are fetched ahead.
    streams: [Option<View<L::Real>>; STREAMS],
    columns: Range<usize>,
    /// The largest tile.
    pub nrow: usize,
    pub ncol: usize,
}

impl<'a, L: Lanes> Interpreter<'a, L> {
    /// For tiles within those columns. Only one interpreter may be live in a thread.
    #[inline(always)]
    pub fn new(expr: &'a Expr, inputs: &'a [Source], columns: &Range<usize>, ahead: Ahead<'a>) -> Self {
        let (steps, width) = (expr.steps.len(), columns.len());
        let register_bytes = (expr.registers * TILE + MAX_LANES) * size_of::<L::Real>();
        let bytes = register_bytes + steps * (size_of::<Operand<L::Real>>() + size_of::<Option<&Matrix>>());
        let registers: *mut L::Real = scratch(Scratch::Tile, bytes);
        let operands: *mut Operand<L::Real> = registers.wrapping_byte_add(register_bytes).cast();
        let targets: *mut Option<&Matrix> = operands.wrapping_add(steps).cast();
        // SAFETY: the scratch space has room for `steps` of them, and zero bytes are `None`.
        unsafe { targets.write_bytes(0, steps) };
        let Shape(nrow, ncol) = largest_tile(expr, width);
        let (streams, columns) = ([None; STREAMS], columns.clone());
        let mut interpreter =
            Self { expr, inputs, operands, targets, registers, snapshot: false, ahead, streams, columns, nrow, ncol };
        inputs.iter().filter_map(Source::matrix).for_each(|input| interpreter.stream(input));
        if let Ahead::Rows(_, matrices) = ahead {
            interpreter.streams.iter_mut().zip(matrices).for_each(|(stream, m)| *stream = Some(View::of(m)));
        }
        interpreter
    }

    /// Notes a matrix that is too large for the caches, if each of its tiles is one stretch of memory.
    #[inline(always)]
    fn stream(&mut self, matrix: &Matrix) {
        let is_large = matches!(self.ahead, Ahead::NextTile) && matrix.len() >= STREAMED;
        if is_large && matrix.is_dense() && (self.nrow == 1 || self.columns.len() == matrix.ncol()) {
            let view = View::of(matrix);
            let place = self.streams.iter_mut().find(|known| known.is_none_or(|known| known.first == view.first));
            place.into_iter().for_each(|place| *place = Some(view));
        }
    }

    /// Fetches part `k` of a later tile. Each step fetches a part, so memory works while they compute.
    #[inline(always)]
    fn fetch_ahead(&self, tile: Tile, k: usize) {
        let part = (tile.nrow * tile.ncol).div_ceil(self.expr.applies).next_multiple_of(LINE);
        let beside = Some((tile.row, tile.column + tile.ncol)).filter(|&(_, column)| column < self.columns.end);
        let (row, column) = match self.ahead {
            Ahead::NextTile => beside.unwrap_or((tile.row + tile.nrow, self.columns.start)),
            Ahead::Rows(rows, _) => (tile.row + rows, tile.column),
        };
        for stream in self.streams.iter().flatten() {
            (k * part..(k + 1) * part).step_by(LINE).for_each(|at| prefetch(stream.at(row, column).wrapping_add(at)));
        }
    }

    /// Lets results skip their register where no later step reads the input that they replace.
    #[inline(always)]
    pub fn write_to(&mut self, outputs: &'a [Matrix]) {
        self.snapshot = true;
        for (output, &term) in outputs.iter().zip(&self.expr.results) {
            self.stream(output);
            let read_later = is_read_after(self.expr, self.inputs, output, term);
            // SAFETY: `term` is a step.
            unsafe { *self.targets.add(term) = (!read_later).then_some(output) };
        }
    }

    #[inline(always)]
    pub fn tile(&self, row: usize, column: usize, rows: &Range<usize>, columns: &Range<usize>) -> Tile {
        Tile { row, column, nrow: self.nrow.min(rows.end - row), ncol: self.ncol.min(columns.end - column) }
    }

    /// Result `k` of the tile evaluated last.
    #[inline(always)]
    pub fn result(&self, k: usize) -> Operand<L::Real> {
        // SAFETY: a result is a step.
        unsafe { *self.operands.add(self.expr.results[k]) }
    }

    /// The program for `tile`, which is the simpler one if no row has its label there.
    ///
    /// # Safety
    /// The tile must lie inside the inputs.
    #[inline(always)]
    unsafe fn steps_for(&self, tile: Tile) -> &'a [Step] {
        if let Some(simpler) = &self.expr.off_label
            && let Source::Matrix(labels) = &self.inputs[simpler.input]
            && tile.nrow == 1
            && labels.strides()[1] == 0
        {
            // SAFETY: the caller's promise.
            let label = unsafe { *View::<L::Real>::of(labels).at(tile.row, 0) }.to_f64();
            if !(tile.column as f64..(tile.column + tile.ncol) as f64).contains(&label) {
                return &simpler.steps;
            }
        }
        &self.expr.steps
    }

    /// # Safety
    /// `tile` must come from [`Self::tile`] and lie inside the inputs, and this thread must own it in the outputs.
    #[inline(always)]
    pub unsafe fn evaluate(&self, tile: Tile) {
        let joined = tile.ncol < NARROW && self.ncol < NARROW + MAX_LANES;
        let row_step = if joined { tile.ncol } else { self.ncol };
        let (nrow, ncol) = if joined { (1, tile.nrow * tile.ncol) } else { (tile.nrow, tile.ncol) };
        let mut applied = 0;
        // SAFETY: the caller vouches for the tile.
        for (term, step) in unsafe { self.steps_for(tile) }.iter().enumerate() {
            if self.streams[0].is_some() && matches!(self.expr.steps[term], Step::Apply(..)) {
                self.fetch_ahead(tile, applied);
                applied += 1;
            }
            // SAFETY: each register holds a tile with its rows padded to whole vectors, steps read only the operands
            // of earlier steps, and the caller vouches for the tile.
            unsafe {
                let first = self.registers.add(self.expr.register[term] * TILE);
                let register = Operand { first, row_step, column_mask: usize::MAX };
                *self.operands.add(term) = match *step {
                    Step::Const(x) => repeated::<L>(L::Real::from_f64(x), first),
                    Step::Input(k) => match &self.inputs[k] {
                        Source::Scalar(x) => repeated::<L>(L::Real::from_f64(*x), first),
                        Source::Matrix(input) => load::<L>(part(input, tile), register, joined),
                    },
                    Step::Column => number_columns::<L>(tile, register, joined),
                    Step::Apply(Func::Copy, [arg, ..]) if !self.snapshot => *self.operands.add(arg),
                    Step::Apply(func, args) => {
                        let target = (*self.targets.add(term)).and_then(|out| in_place(part(out, tile), joined));
                        let args =
                            [*self.operands.add(args[0]), *self.operands.add(args[1]), *self.operands.add(args[2])];
                        apply::<L>(func, args, target.unwrap_or(register), target.is_none(), nrow, ncol);
                        target.unwrap_or(register)
                    }
                };
            }
        }
    }

    /// Writes the results that `evaluate` left in registers.
    ///
    /// # Safety
    /// As for [`Self::evaluate`], which must have run on this tile.
    #[inline(always)]
    pub unsafe fn store(&self, tile: Tile, outputs: &[Matrix]) {
        for (k, output) in outputs.iter().enumerate() {
            let (result, output) = (self.result(k), part::<L::Real>(output, tile));
            if result.first == output.first {
                continue;
            }
            for i in 0..tile.nrow {
                // SAFETY: the register holds the tile, and the caller vouches for the output.
                unsafe {
                    copy_row(result.at(i, 0), result.column_mask & 1, output.at(i, 0), output.col_stride, tile.ncol)
                };
            }
        }
    }
}

/// For rows of `width` elements. The columns are padded to whole vectors.
#[inline(always)]
fn largest_tile(expr: &Expr, width: usize) -> Shape {
    let budget = if expr.registers > 6 { TILE / 2 } else { TILE };
    let ncol = width.div_ceil(width.div_ceil(budget).max(1)).next_multiple_of(MAX_LANES).max(MAX_LANES);
    // Joined rows are filled by whole vectors, so the last needs room to overrun.
    Shape(if width < NARROW { (budget - MAX_LANES) / width.max(1) } else { budget / ncol }, ncol)
}

/// Whether a step after `term` reads an input that `output` replaces.
#[inline(always)]
fn is_read_after(expr: &Expr, inputs: &[Source], output: &Matrix, term: usize) -> bool {
    inputs.iter().zip(&expr.inputs).any(|(input, &step)| {
        expr.last_reader[step] > term && input.matrix().is_some_and(|m| m.address() == output.address())
    })
}

/// The columns of a tile may run on into the next rows, where a Map takes its matrices as one long row.
#[inline(always)]
fn part<T: Element>(matrix: &Matrix, tile: Tile) -> View<T> {
    let whole = View::of(matrix);
    View { first: whole.at(tile.row, tile.column), nrow: tile.nrow, ncol: tile.ncol, ..whole }
}

/// The view itself as an operand, if the vector loops can walk it.
#[inline(always)]
fn in_place<T>(view: View<T>, joined: bool) -> Option<Operand<T>> {
    let walkable =
        (view.col_stride == 1 || view.ncol == 1) && (!joined || view.nrow == 1 || view.row_stride == view.ncol);
    walkable.then_some(Operand { first: view.first, row_step: view.row_stride, column_mask: usize::MAX })
}

/// # Safety
/// `count` elements at those strides must be valid on both sides, and apart.
#[inline(always)]
pub unsafe fn copy_row<T: Copy>(from: *const T, from_stride: usize, to: *mut T, to_stride: usize, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if from_stride == 1 && to_stride == 1 && count > 4 {
            from.copy_to_nonoverlapping(to, count);
        } else if from_stride == 0 && to_stride == 1 && count > 4 {
            std::slice::from_raw_parts_mut(to, count).fill(*from);
        } else {
            (0..count).for_each(|j| *to.add(j * to_stride) = *from.add(j * from_stride));
        }
    }
}

#[inline(always)]
unsafe fn repeated<L: Lanes>(x: L::Real, register: *mut L::Real) -> Operand<L::Real> {
    // SAFETY: a register holds at least a vector.
    unsafe { L::splat(x).store(register) };
    Operand { first: register, row_step: 0, column_mask: 0 }
}

#[inline(always)]
unsafe fn load<L: Lanes>(view: View<L::Real>, register: Operand<L::Real>, joined: bool) -> Operand<L::Real> {
    // SAFETY: the view is a tile of an input, and the register has room for it.
    unsafe {
        if (view.col_stride == 0 || view.ncol == 1) && view.row_stride == 0 {
            repeated::<L>(*view.first, register.first)
        } else if let Some(operand) = in_place(view, joined) {
            operand
        } else if view.col_stride == 0 && !joined {
            for i in 0..view.nrow {
                L::splat(*view.at(i, 0)).store(register.first.add(i * L::WIDTH));
            }
            Operand { first: register.first, row_step: L::WIDTH, column_mask: 0 }
        } else if view.col_stride == 0 {
            // Each of the joined rows overwrites what the one before has overrun.
            for i in 0..view.nrow {
                let value = L::splat(*view.at(i, 0));
                value.store(register.at(i, 0));
                for j in (L::WIDTH..view.ncol).step_by(L::WIDTH) {
                    value.store(register.at(i, j));
                }
            }
            register
        } else if view.row_stride == 0 && joined {
            // A narrow bias. Doubling what is there takes a few long copies in place of many short ones.
            let (mut filled, all) = (view.ncol, view.nrow * view.ncol);
            copy_row(view.first, view.col_stride, register.first, 1, filled);
            while filled < all {
                register.first.copy_to_nonoverlapping(register.first.add(filled), filled.min(all - filled));
                filled *= 2;
            }
            register
        } else {
            for i in 0..view.nrow {
                copy_row(view.at(i, 0), view.col_stride, register.at(i, 0), 1, view.ncol);
            }
            register
        }
    }
}

#[inline(always)]
unsafe fn number_columns<L: Lanes>(tile: Tile, register: Operand<L::Real>, joined: bool) -> Operand<L::Real> {
    // SAFETY: the register has room for the tile and for the overrun of its last vector.
    unsafe {
        let lanes = L::from_array(std::array::from_fn(|j| L::Real::from_f64(j as f64)));
        let first = lanes.add(L::constant(tile.column as f64));
        for i in 0..if joined { tile.nrow } else { 1 } {
            let (mut numbers, mut j) = (first, 0);
            while j < tile.ncol {
                numbers.store(register.at(i, j));
                (numbers, j) = (numbers.add(L::constant(L::WIDTH as f64)), j + L::WIDTH);
            }
        }
        if joined { register } else { Operand { row_step: 0, ..register } }
    }
}

/// `padded` says that whole vectors may be stored past the end of a row.
///
/// # Safety
/// Every operand must hold `nrow` rows of `ncol` elements, and this thread must own `out`.
#[inline(always)]
unsafe fn apply<L: Lanes>(
    func: Func,
    args: [Operand<L::Real>; 3],
    out: Operand<L::Real>,
    padded: bool,
    nrow: usize,
    ncol: usize,
) {
    let (whole, rest) = (ncol - ncol % L::WIDTH, ncol % L::WIDTH);
    macro_rules! each {
        (|$($x:ident: $k:literal),*| $body:expr) => { each!(false, |$($x: $k),*| $body) };
        ($unrolled:literal, |$($x:ident: $k:literal),*| $body:expr) => {
            for i in 0..nrow {
                // SAFETY: every operand holds `nrow` rows of `ncol` elements.
                unsafe {
                    let to = out.at(i, 0);
                    let rows = [args[0].at(i, 0), args[1].at(i, 0), args[2].at(i, 0)];
                    let mut j = 0;
                    // The simplest functions take no longer than the loop around them.
                    while $unrolled && j + 4 * L::WIDTH <= whole {
                        let from = [0, 1, 2].map(|k| rows[k].wrapping_add(j & args[k].column_mask));
                        for n in 0..4 {
                            $(let $x = L::load(from[$k].add(n * (L::WIDTH & args[$k].column_mask)));)*
                            $body.store(to.add(j + n * L::WIDTH));
                        }
                        j += 4 * L::WIDTH;
                    }
                    while j < whole {
                        $(let $x = L::load(rows[$k].add(j & args[$k].column_mask));)*
                        $body.store(to.add(j));
                        j += L::WIDTH;
                    }
                    if rest > 0 {
                        $(let $x = L::load_first(args[$k].at(i, whole), rest);)*
                        let last = $body;
                        if padded { last.store(to.add(whole)) } else { last.store_first(to.add(whole), rest) }
                    }
                }
            }
        };
    }
    // Each function gets a loop of its own, in which `formula` has no choice left to make.
    macro_rules! loops {
        ($($simple:ident)*; $($other:ident)*) => {
            match func {
                $(Func::$simple => loops!(true, $simple),)*
                $(Func::$other => loops!(false, $other),)*
                Func::Sin => each!(|a: 0| a.sin()),
                Func::Cos => each!(|a: 0| a.cos()),
                Func::Pow => each!(|a: 0, b: 1| a.pow(b)),
                Func::Random => each!(|a: 0, b: 1, c: 2| random(a, b, c)),
            }
        };
        ($unrolled:literal, $name:ident) => {
            each!($unrolled, |a: 0, b: 1, c: 2| formula(Func::$name, [a, b, c]).expect("it has a formula"))
        };
    }
    loops! {
        Add Sub Mul MulAdd Clamp Equal Select;
        Copy Div Max Exp Log Sqrt Sigmoid Tanh Relu Abs Softplus Silu Gelu GeluTanh SiluGrad GeluGrad GeluTanhGrad
        SigmoidGrad TanhGrad Less
    }
}

#[inline(always)]
fn random<L: Lanes>(a: L, b: L, c: L) -> L {
    let (mut a, b, c) = (a.to_array(), b.to_array(), c.to_array());
    for k in 0..L::WIDTH {
        a[k] = L::Real::from_f64(Func::random(a[k].to_f64() as f32, b[k].to_f64() as f32, c[k].to_f64() as f32).into());
    }
    L::from_array(a)
}
