//! Makes the kernels of an `Op::Statistics` (graph/statistics.rs).

use std::rc::Rc;

use anyhow::Result;

use super::lower::Sink;
use super::storage::Views;
use crate::device::{Axis, Expr, ExprBuilder, Fold, FoldOp, Func, Kernel, Launch, Mapping, Matrix, Shape, StepId};
use crate::graph::statistics::{EPSILON, Norm, backward, forward};
use crate::graph::{Layout, Op, Pass, Slot, Value};

/// The share of a mini-batch's statistics in the kept ones.
const MOMENTUM: f64 = 0.1;

/// What the batch normalisations of a pass do. By default they use the kept statistics.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Normalising {
    /// The `Norm::mean` of those that use the statistics of the mini-batch.
    pub by_batch: Vec<Slot>,
    /// Whether the kept statistics then move towards those.
    pub tracks: bool,
    /// Whether the mini-batch has the rows of all ranks.
    pub is_shared: bool,
}

struct Statistics<'a> {
    sink: &'a mut dyn Sink,
    mode: Normalising,
    params: &'a [Matrix],
    norm: Norm,
    x: Matrix,
    mask: Matrix,
    /// Whether `x` has rows that are no frames.
    has_holes: bool,
}

/// The arguments are x, in the backward pass also its result's error and the forward statistics, and the mask.
pub fn lower(views: &Views, value: Value, sink: &mut dyn Sink) -> Result<()> {
    let node = &views.program.graph[value];
    let Op::Statistics(pass, norm) = node.op else { unreachable!("only an `Op::Statistics` is lowered here") };
    let argument = |k: usize| views.of(node.args[k], None);
    let is_exactly_packed = views.program.layout[value.0] == Layout::Packed && views.storage.device.is_cpu();
    let mut own = Statistics {
        mode: sink.normalising(),
        sink,
        params: views.params,
        norm,
        x: argument(0)?,
        mask: argument(node.args.len() - 1)?,
        has_holes: !(views.extent(value).dense || is_exactly_packed),
    };
    let row = views.of(value, None)?;
    match pass {
        Pass::Forward if own.is_by_batch() => own.measure(&row),
        Pass::Forward => own.recall(&row),
        Pass::Backward => own.differentiate(&row, &argument(1)?, &argument(2)?),
    }
}

/// 1 / √(variance + ε), and that times the gain.
fn scales(e: &mut ExprBuilder, variance: StepId, gain: StepId) -> [StepId; 2] {
    let (epsilon, one) = (e.constant(EPSILON), e.constant(1.0));
    let padded = e.apply(Func::Add, &[variance, epsilon]);
    let deviation = e.apply(Func::Sqrt, &[padded]);
    let inverse = e.apply(Func::Div, &[one, deviation]);
    [inverse, e.apply(Func::Mul, &[inverse, gain])]
}

/// Without rows, that is 0.
fn average(e: &mut ExprBuilder, sum: StepId, count: StepId) -> StepId {
    let one = e.constant(1.0);
    let divisor = e.apply(Func::Max, &[count, one]);
    e.apply(Func::Div, &[sum, divisor])
}

impl Statistics<'_> {
    fn is_by_batch(&self) -> bool {
        self.mode.by_batch.contains(&self.norm.mean)
    }

    fn piece(&self, row: &Matrix, k: usize) -> Matrix {
        row.columns(k * self.x.ncol()..(k + 1) * self.x.ncol())
    }

    fn count(&self, forward_row: &Matrix) -> Matrix {
        self.piece(forward_row, forward::COUNT).column(0)
    }

    fn launch(&mut self, kernel: Kernel) -> Result<()> {
        self.sink.launch(Launch { label: "batch statistics", kernel })
    }

    /// On single rows.
    fn map(&mut self, expr: Rc<Expr>, inputs: &[&Matrix], outputs: &[&Matrix]) -> Result<()> {
        let inputs = inputs.iter().map(|input| input.broadcast(Shape(1, self.x.ncol())).into()).collect();
        self.launch(Kernel::Map(vec![Mapping { expr, inputs, outputs: outputs.iter().copied().cloned().collect() }]))
    }

    /// Sums the results of `body` over the real rows.
    fn sums<const N: usize, const R: usize>(
        &self,
        inputs: [&Matrix; N],
        outputs: [&Matrix; R],
        body: impl FnOnce(&mut ExprBuilder, [StepId; N]) -> [StepId; R],
    ) -> Fold {
        let (mut e, shape) = (ExprBuilder::default(), self.x.shape());
        let steps = inputs.map(|_| e.input());
        let mut results = body(&mut e, steps);
        if self.has_holes {
            let (mask, zero) = (e.input(), e.constant(0.0));
            results = results.map(|result| e.apply(Func::Select, &[mask, result, zero]));
        }
        let inputs = inputs.into_iter().chain(self.has_holes.then_some(&self.mask));
        Fold {
            op: FoldOp::Sum { axis: Axis::Down, beta: 0.0 },
            shape,
            expr: e.finish(&results),
            inputs: inputs.map(|input| input.broadcast(shape).into()).collect(),
            outputs: outputs.map(Matrix::clone).into(),
        }
    }

    fn share(&mut self, sums: Matrix) -> Result<()> {
        if self.mode.is_shared { self.sink.sum_across_ranks(sums) } else { Ok(()) }
    }

    /// The variance takes a second pass, around the mean, so a large mean costs it no precision.
    fn measure(&mut self, row: &Matrix) -> Result<()> {
        use forward::*;
        let [sum, squares, mean, inverse, scale] =
            [SUM, SQUARES, MEAN, INVERSE_DEVIATION, SCALE].map(|k| self.piece(row, k));
        let (count, params, norm) = (self.count(row), self.params, self.norm);
        let of_x = self.sums([&self.x], [&sum], |_, [x]| [x]);
        let of_mask = Fold::of(of_x.op, &self.mask, [count.clone()]);
        self.launch(Kernel::Reduce(vec![of_x, of_mask]))?;
        self.share(row.columns(0..sum.ncol() + 1))?;
        self.map(Expr::of(|e, [sum, count]| [average(e, sum, count)]), &[&sum, &count], &[&mean])?;

        let around_mean = self.sums([&self.x, &mean], [&squares], |e, [x, mean]| {
            let centred = e.apply(Func::Sub, &[x, mean]);
            [e.apply(Func::Mul, &[centred, centred])]
        });
        self.launch(Kernel::Reduce(vec![around_mean]))?;
        self.share(squares.clone())?;
        let scaling = Expr::of(|e, [squares, count, gain]| {
            let variance = average(e, squares, count);
            scales(e, variance, gain)
        });
        self.map(scaling, &[&squares, &count, &params[norm.gain]], &[&inverse, &scale])?;
        if self.mode.tracks { self.track(&mean, &squares, &count) } else { Ok(()) }
    }

    /// Fewer than two rows have no variance, and a column that is not finite would spoil the model for good.
    fn track(&mut self, mean: &Matrix, squares: &Matrix, count: &Matrix) -> Result<()> {
        let moving = Expr::of(|e, [mean, squares, count, kept_mean, kept_variance]| {
            let [one, infinity, momentum] = [1.0, f64::INFINITY, MOMENTUM].map(|x| e.constant(x));
            let (has_two, is_finite) = (e.apply(Func::Less, &[one, count]), e.apply(Func::Less, &[squares, infinity]));
            let (counts, freedom) = (e.apply(Func::Mul, &[has_two, is_finite]), e.apply(Func::Sub, &[count, one]));
            [(mean, kept_mean), (average(e, squares, freedom), kept_variance)].map(|(new, kept)| {
                let change = e.apply(Func::Sub, &[new, kept]);
                let moved = e.apply(Func::MulAdd, &[momentum, change, kept]);
                e.apply(Func::Select, &[counts, moved, kept])
            })
        });
        let kept = [&self.params[self.norm.mean], &self.params[self.norm.variance]];
        self.map(moving, &[mean, squares, count, kept[0], kept[1]], &kept)
    }

    fn recall(&mut self, row: &Matrix) -> Result<()> {
        let results = [forward::MEAN, forward::INVERSE_DEVIATION, forward::SCALE].map(|k| self.piece(row, k));
        let (params, Norm { mean, variance, gain, .. }) = (self.params, self.norm);
        let scaling = Expr::of(|e, [mean, variance, gain]| {
            let [inverse, scale] = scales(e, variance, gain);
            [mean, inverse, scale]
        });
        self.map(scaling, &[mean, variance, gain].map(|slot| &params[slot]), &results.each_ref())
    }

    fn differentiate(&mut self, row: &Matrix, error: &Matrix, forward_row: &Matrix) -> Result<()> {
        use backward::*;
        let [sum, products, of_bias, of_gain, slope, offset] =
            [SUM, PRODUCTS, BIAS_GRADIENT, GAIN_GRADIENT, SLOPE, OFFSET].map(|k| self.piece(row, k));
        let [mean, inverse, scale] =
            [forward::MEAN, forward::INVERSE_DEVIATION, forward::SCALE].map(|k| self.piece(forward_row, k));
        let sums = self.sums([error, &self.x, &mean], [&sum, &products], |e, [error, x, mean]| {
            let centred = e.apply(Func::Sub, &[x, mean]);
            [error, e.apply(Func::Mul, &[error, centred])]
        });
        self.launch(Kernel::Reduce(vec![sums]))?;
        let gradients = Expr::of(|e, [sum, products, inverse]| [sum, e.apply(Func::Mul, &[products, inverse])]);
        self.map(gradients, &[&sum, &products, &inverse], &[&of_bias, &of_gain])?;
        if !self.is_by_batch() {
            return self.launch(Kernel::Map(vec![Mapping::fill(&slope, 0.0), Mapping::fill(&offset, 0.0)]));
        }

        self.share(row.columns(0..2 * sum.ncol()))?;
        let coefficients = Expr::of(|e, [sum, products, count, inverse, scale]| {
            let (zero, share) = (e.constant(0.0), average(e, scale, count));
            let (factor, of_normalised) =
                (e.apply(Func::Sub, &[zero, share]), e.apply(Func::Mul, &[products, inverse]));
            let over_variance = e.apply(Func::Mul, &[of_normalised, inverse]);
            [over_variance, sum].map(|total| e.apply(Func::Mul, &[factor, total]))
        });
        self.map(coefficients, &[&sum, &products, &self.count(forward_row), &inverse, &scale], &[&slope, &offset])
    }
}
