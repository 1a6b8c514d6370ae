//! Sums gradients and applies them: SGD, AdamW and `clip_norm` as kernels (docs/layers.md).

mod backward;
mod gradient;
mod rows;
mod rule;
mod terms;

use anyhow::Result;

use crate::device::Func::{Div, Max, Mul, Sqrt};
use crate::device::{Axis, Expr, Fold, FoldOp, Kernel, Launch, Mapping, Matrix, Shape, Source, launch};
use crate::expr;
pub use backward::{Backward, Updater};
pub use gradient::{Gradient, Input, SharedGradient, State};
use rows::{RowState, RowUpdate};
pub use rule::{Rates, Rule};
pub use terms::{Sum, Term, TermKind, add_up};

/// One parameter's part of an update, which [`Gradient::target`] makes.
pub struct Target {
    value: Matrix,
    pub rule: Rule,
    rates: Rates,
    /// Whether only the diagonal is trained.
    diagonal: bool,
    route: Route,
    /// The slots of the update's source whose terms are still to be added.
    slots: Vec<usize>,
    /// The gradient that the update uses up.
    pending: Option<SharedGradient>,
}

/// What the source's terms are added to.
enum Route {
    /// They go straight into the momentum, and the gradient itself is never stored.
    Momentum,
    /// A sum, which the update clears.
    Sum(Matrix),
    /// A matrix that is only read. There are no terms.
    Given(Matrix),
}

impl Target {
    fn trained(&self, matrix: &Matrix) -> Matrix {
        if self.diagonal { matrix.diagonal() } else { matrix.clone() }
    }

    /// Where the whole gradient lies once the terms are added, and the factor on what was there.
    fn total(&self) -> (&Matrix, f64) {
        match (&self.route, &self.rule) {
            (Route::Sum(sum) | Route::Given(sum), _) => (sum, 1.0),
            (Route::Momentum, Rule::Sgd { correction }) => (correction, self.rates.momentum),
            (Route::Momentum, Rule::Rows(rows)) => (&rows.summed, self.rates.momentum),
            (Route::Momentum, Rule::AdamW { .. }) => unreachable!("AdamW needs the gradient by itself"),
        }
    }

    /// The most rows that `clip_norm` has to measure.
    fn rows(&self) -> usize {
        if let Rule::Rows(rows) = &self.rule { rows.ids.nrow() } else { self.value.nrow() }
    }

    fn sign(&self, signature: &mut Vec<usize>) {
        let (total, factor) = self.total();
        let flags = [matches!(self.route, Route::Sum(_)), self.diagonal, self.rates.wcost == 0.0];
        let kind = flags.into_iter().fold(0, |bits, flag| 2 * bits + usize::from(flag));
        signature.extend([self.value.address(), total.address(), factor.to_bits() as usize, kind, self.slots.len()]);
        signature.extend(self.rule.matrices().into_iter().map(Matrix::address).chain(self.slots.iter().copied()));
    }
}

/// Runs the launches in order, without recording them.
pub fn run_once(launches: Vec<Launch>) -> Result<()> {
    launches.into_iter().try_for_each(|Launch { label, kernel }| launch(label, kernel))
}

/// `rates` has a row for each target, and then one with the largest norm. `work` is given for `clip_norm`, whose
/// factor goes into its first row.
fn update(
    source: &Backward,
    targets: &[Target],
    rates: &Matrix,
    work: Option<Matrix>,
    alarm: Option<&Matrix>,
) -> Vec<Launch> {
    let scale = work.as_ref().map(|work| work.row(0));
    let (mut sums, mut squares, mut launches, mut last) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (k, target) in targets.iter().enumerate() {
        let (terms, rates) = (source.terms(&target.slots), rates.row(k));
        if let Rule::Rows(state) = &target.rule {
            let rows = RowUpdate::new(state, &terms);
            launches.extend(rows.gather());
            last.extend(rows.step(&target.value, &rates, target.rates.wcost != 0.0, scale.as_ref(), alarm));
            squares.push([rows.summed.clone(), rows.summed]);
        } else {
            let ((into, keep), then) = (target.total(), Some(rule::step(target, &rates, scale.as_ref(), alarm)));
            squares.push([target.trained(into), target.trained(into)]);
            sums.push(Sum { into: into.clone(), keep, diagonal: target.diagonal, terms, then });
        }
    }
    // With clipping, no parameter can move before the norm of all gradients is known.
    let steps = sums.iter_mut().filter_map(|sum| sum.then.take_if(|_| work.is_some())).collect();
    launches.extend(add_up(sums));
    if let Some(work) = work {
        launches.extend(find_scale(&squares, rates.row(targets.len()).column(0).into(), &work));
        launches.push(Launch { label: "update", kernel: Kernel::Map(steps) });
    }
    launches.extend(last);
    launches
}

/// Sets the first row of the column `work` to the factor, at most 1, that brings the 2-norm of all gradients down to
/// `most_norm`. The square of that norm is the sum of the products of each pair's elements.
fn find_scale(pairs: &[[Matrix; 2]], most_norm: Source, work: &Matrix) -> [Launch; 3] {
    let (scale, squares) = (&work.row(0), work.rows(1..1 + pairs.iter().map(|[a, _]| a.nrow()).sum::<usize>()));
    let mut end = 0;
    let by_row = pairs.iter().map(|[a, b]| {
        end += a.nrow();
        let rows = Fold::of(FoldOp::Sum { axis: Axis::Across, beta: 0.0 }, a, [squares.rows(end - a.nrow()..end)]);
        Fold { expr: Expr::single(Mul), inputs: vec![a.into(), b.into()], ..rows }
    });
    let factor = expr!(|e, [sum, limit]| {
        let norm = e.apply(Sqrt, &[sum]);
        let larger = e.apply(Max, &[limit, norm]);
        [e.apply(Div, &[limit, larger])]
    });
    let kernels = [
        Kernel::Reduce(by_row.collect()),
        Kernel::Reduce(vec![Fold::of(FoldOp::Sum { axis: Axis::Down, beta: 0.0 }, &squares, [scale.clone()])]),
        Kernel::Map(vec![Mapping::new(scale, factor, [scale.into(), most_norm])]),
    ];
    kernels.map(|kernel| Launch { label: "clip_norm", kernel })
}

/// Scales pending sums together, for parameters that something else will update.
pub fn clip(gradients: &[Matrix], most_norm: f64) -> Result<()> {
    let Some(first) = gradients.first() else { return Ok(()) };
    let work = first.sibling(Shape(1 + gradients.iter().map(Matrix::nrow).sum::<usize>(), 1))?;
    let pairs: Vec<_> = gradients.iter().map(|gradient| [gradient.clone(), gradient.clone()]).collect();
    run_once(find_scale(&pairs, most_norm.into(), &work).into())?;
    let scaled = |g: &Matrix| Mapping::new(g, Expr::single(Mul), [g.into(), work.row(0).broadcast(g.shape()).into()]);
    launch("clip_norm", Kernel::Map(gradients.iter().map(scaled).collect()))
}
