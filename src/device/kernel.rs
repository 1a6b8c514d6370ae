//! The kernels, as data. A `Vec` holds jobs that do not touch each other's destinations, so they may run side by side.

use std::cell::Cell;
use std::rc::Rc;

use super::cpu::VectorLevel;
use super::{Convolution, Expr, Func, Matrix, SequenceJob, Shape, Windowed};

#[derive(Clone)]
pub enum Kernel {
    Gemm(Vec<Product>),
    Map(Vec<Mapping>),
    Gather(Vec<Rows>),
    Scatter(Scatter),
    Reduce(Vec<Fold>),
    Scan(Scan),
    Sequences(SequenceJob),
}

/// A kernel and its name in the profile.
#[derive(Clone)]
pub struct Launch {
    pub label: &'static str,
    pub kernel: Kernel,
}

/// out = alpha a b + beta out. A factor of 0 means that its operands are not read.
#[derive(Clone)]
pub struct Product {
    pub out: Matrix,
    pub a: Matrix,
    pub b: Matrix,
    pub alpha: f64,
    pub beta: f64,
    /// Runs after the product, over the same shape, so the CPU can apply it to each tile while that is in cache.
    /// It may read and write `out`, and never writes `a` or `b`.
    pub after: Option<Mapping>,
    pub windowed: Option<Windowed>,
    /// Set if the operands are those of a convolution over time.
    pub convolution: Option<Rc<Convolution>>,
    /// A packed copy of `b` on the CPU. Only a [`super::Recording`] keeps it up to date.
    pub held: Option<Rc<HeldWeight>>,
}

/// A weight, and a copy of it as panels with all terms. `cpu/gemm/held.rs` makes and refreshes it.
pub struct HeldWeight {
    pub(super) weight: Matrix,
    pub(super) panels: Matrix,
    /// The weight's version at the last packing, and the instructions, which decide the width of a panel.
    pub(super) packed_for: Cell<Option<(u64, VectorLevel)>>,
}

impl Product {
    pub fn new(out: Matrix, a: Matrix, b: Matrix) -> Self {
        Self { out, a, b, alpha: 1.0, beta: 0.0, after: None, windowed: None, convolution: None, held: None }
    }

    pub fn multiplications(&self) -> usize {
        match (&self.windowed, &self.convolution) {
            (_, Some(convolution)) => convolution.multiplications(),
            (Some(Windowed::Output(_)), _) => self.a.nrow().saturating_mul(self.b.len()),
            _ => self.out.len().saturating_mul(self.b.nrow()),
        }
    }
}

#[derive(Clone)]
pub enum Source {
    /// Already broadcast to the job's shape.
    Matrix(Matrix),
    Scalar(f64),
}

impl Source {
    pub fn matrix(&self) -> Option<&Matrix> {
        if let Self::Matrix(matrix) = self { Some(matrix) } else { None }
    }
}

impl From<Matrix> for Source {
    fn from(matrix: Matrix) -> Self {
        Self::Matrix(matrix)
    }
}

impl From<&Matrix> for Source {
    fn from(matrix: &Matrix) -> Self {
        Self::Matrix(matrix.clone())
    }
}

impl From<f64> for Source {
    fn from(x: f64) -> Self {
        Self::Scalar(x)
    }
}

/// Evaluates `expr` at each position. All inputs of a position are read before its results are written.
#[derive(Clone)]
pub struct Mapping {
    pub expr: Rc<Expr>,
    pub inputs: Vec<Source>,
    pub outputs: Vec<Matrix>,
}

impl Mapping {
    pub fn new(out: &Matrix, expr: Rc<Expr>, inputs: impl Into<Vec<Source>>) -> Self {
        Self { expr, inputs: inputs.into(), outputs: vec![out.clone()] }
    }

    pub fn fill(out: &Matrix, x: f64) -> Self {
        Self::new(out, Expr::single(Func::Copy), [x.into()])
    }

    pub fn shape(&self) -> Shape {
        self.outputs[0].shape()
    }
}

/// Row i of `dst` becomes row `index[i]` of `src`, or `fill` if `src` has no such row. Any element type will do.
#[derive(Clone)]
pub struct Rows {
    pub dst: Matrix,
    pub src: Matrix,
    /// A column of any element type. Without one, this is a plain copy.
    pub index: Option<Matrix>,
    pub fill: f64,
}

impl Rows {
    pub fn copy(dst: Matrix, src: Matrix) -> Self {
        Self { dst, src, index: None, fill: 0.0 }
    }

    pub fn pick(dst: Matrix, src: Matrix, index: Matrix) -> Self {
        Self { dst, src, index: Some(index), fill: 0.0 }
    }
}

/// For each row r of `src` in order, with k = `index[r]`: `dst[k] = keep dst[k] + alpha src[r]`, if `dst` has a row k.
#[derive(Clone)]
pub struct Scatter {
    pub dst: Matrix,
    pub src: Matrix,
    /// A column of any element type.
    pub index: Matrix,
    /// What [`Scatter::invert`] makes of an index that never changes, as a column of integers. It spares a GPU the
    /// search for the rows that go to each row of `dst`.
    pub inverse: Option<Matrix>,
    pub alpha: f64,
    pub keep: f64,
}

impl Scatter {
    pub fn add(dst: Matrix, src: Matrix, index: Matrix) -> Self {
        Self { dst, src, index, inverse: None, alpha: 1.0, keep: 1.0 }
    }

    /// Entries k and k + 1 of the result give the range of its later entries that list, in order, the rows for row k.
    pub fn invert(index: &[i64], dst_rows: usize) -> Vec<i64> {
        let mut sources: Vec<usize> = (0..index.len()).filter(|&r| (0..dst_rows as i64).contains(&index[r])).collect();
        sources.sort_by_key(|&r| index[r]);
        let starts = (0..=dst_rows).map(|k| dst_rows + 1 + sources.partition_point(|&r| index[r] < k as i64));
        starts.chain(sources.iter().copied()).map(|entry| entry as i64).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    /// Along each row, into a column.
    Across,
    /// Down each column, into a row.
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FoldOp {
    /// One output for each result: out = sum + beta out. With a beta of 0, out is not read.
    Sum { axis: Axis, beta: f64 },
    /// Along each row of the one result. Two outputs: the maximum, and the first column that holds it. NaNs are
    /// passed over, and a row with nothing else gives -inf and 0.
    Max,
}

/// Reduces the results of `expr` over `shape`, which may be empty.
#[derive(Clone)]
pub struct Fold {
    pub op: FoldOp,
    pub shape: Shape,
    pub expr: Rc<Expr>,
    pub inputs: Vec<Source>,
    pub outputs: Vec<Matrix>,
}

impl Fold {
    /// Reduces the elements of `src` themselves.
    pub fn of(op: FoldOp, src: &Matrix, outputs: impl Into<Vec<Matrix>>) -> Self {
        Self {
            op,
            shape: src.shape(),
            expr: Expr::single(Func::Copy),
            inputs: vec![src.into()],
            outputs: outputs.into(),
        }
    }

    pub fn axis(&self) -> Axis {
        if let FoldOp::Sum { axis, .. } = self.op { axis } else { Axis::Across }
    }
}

/// The inclusive running sum along each row.
#[derive(Clone)]
pub struct Scan {
    pub dst: Matrix,
    pub src: Matrix,
}

impl Kernel {
    /// Calls `visit` with each matrix, and whether the kernel writes it.
    pub fn for_each_operand<'a>(&'a self, visit: &mut impl FnMut(&'a Matrix, bool)) {
        fn pointwise<'a>(inputs: &'a [Source], outputs: &'a [Matrix], visit: &mut impl FnMut(&'a Matrix, bool)) {
            inputs.iter().filter_map(Source::matrix).for_each(|input| visit(input, false));
            outputs.iter().for_each(|output| visit(output, true));
        }
        match self {
            Self::Gemm(jobs) => jobs.iter().for_each(|job| {
                visit(&job.a, false);
                visit(&job.b, false);
                visit(&job.out, true);
                job.after.iter().for_each(|after| pointwise(&after.inputs, &after.outputs, visit));
            }),
            Self::Map(jobs) => jobs.iter().for_each(|job| pointwise(&job.inputs, &job.outputs, visit)),
            Self::Reduce(jobs) => jobs.iter().for_each(|job| pointwise(&job.inputs, &job.outputs, visit)),
            Self::Gather(jobs) => jobs.iter().for_each(|job| {
                job.index.iter().chain([&job.src]).for_each(|source| visit(source, false));
                visit(&job.dst, true);
            }),
            Self::Scatter(job) => {
                job.inverse.iter().chain([&job.index, &job.src]).for_each(|source| visit(source, false));
                visit(&job.dst, true);
            }
            Self::Scan(job) => {
                visit(&job.src, false);
                visit(&job.dst, true);
            }
            Self::Sequences(job) => job.for_each_operand(visit),
        }
    }

    /// Visits the same matrices in the same order, to change them.
    pub(super) fn for_each_operand_mut(&mut self, visit: &mut impl FnMut(&mut Matrix)) {
        fn pointwise(inputs: &mut [Source], outputs: &mut [Matrix], visit: &mut impl FnMut(&mut Matrix)) {
            for input in inputs {
                if let Source::Matrix(input) = input {
                    visit(input);
                }
            }
            outputs.iter_mut().for_each(visit);
        }
        match self {
            Self::Gemm(jobs) => jobs.iter_mut().for_each(|job| {
                [&mut job.a, &mut job.b, &mut job.out].into_iter().for_each(&mut *visit);
                job.after.iter_mut().for_each(|after| pointwise(&mut after.inputs, &mut after.outputs, visit));
            }),
            Self::Map(jobs) => jobs.iter_mut().for_each(|job| pointwise(&mut job.inputs, &mut job.outputs, visit)),
            Self::Reduce(jobs) => jobs.iter_mut().for_each(|job| pointwise(&mut job.inputs, &mut job.outputs, visit)),
            Self::Gather(jobs) => {
                jobs.iter_mut().flat_map(|job| job.index.iter_mut().chain([&mut job.src, &mut job.dst])).for_each(visit)
            }
            Self::Scatter(job) => {
                job.inverse.iter_mut().chain([&mut job.index, &mut job.src, &mut job.dst]).for_each(visit)
            }
            Self::Scan(job) => [&mut job.src, &mut job.dst].into_iter().for_each(visit),
            Self::Sequences(job) => job.operands_mut().for_each(visit),
        }
    }

    /// Moves the jobs of `other` into this kernel if it is of the same kind, and otherwise gives it back.
    pub fn absorb(&mut self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Gemm(jobs), Self::Gemm(more)) => jobs.extend(more),
            (Self::Map(jobs), Self::Map(more)) => jobs.extend(more),
            (Self::Gather(jobs), Self::Gather(more)) => jobs.extend(more),
            (Self::Reduce(jobs), Self::Reduce(more)) => jobs.extend(more),
            (_, other) => return Some(other),
        }
        None
    }

    /// The floating-point operations of the products. The other kernels are bound by memory, and count as 0.
    pub fn flops(&self) -> f64 {
        let Self::Gemm(jobs) = self else { return 0.0 };
        jobs.iter().map(|job| 2.0 * job.multiplications() as f64).sum()
    }
}
