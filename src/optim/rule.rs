//! One step of SGD or AdamW for one parameter, as a single pointwise pass.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Route, RowState, Target};
use crate::device::Func::*;
use crate::device::{Expr, ExprBuilder, Mapping, Matrix, Source, StepId};

/// An update rule, with what it keeps from one update to the next.
pub enum Rule {
    Sgd {
        correction: Matrix,
    },
    /// For an embedding under SGD with no momentum, whose gradient is not stored.
    Rows(Box<RowState>),
    /// `steps` counts this one.
    AdamW {
        moments: [Matrix; 2],
        steps: f64,
    },
}

impl Rule {
    pub fn matrices(&self) -> Vec<&Matrix> {
        match self {
            Self::Sgd { correction } => vec![correction],
            Self::Rows(state) => state.matrices(),
            Self::AdamW { moments, .. } => moments.iter().collect(),
        }
    }
}

/// The settings of `gconf`. `wcost` is 0 where there is no decay.
#[derive(Clone, Copy, Default)]
pub struct Rates {
    pub lrate: f64,
    pub wcost: f64,
    /// What the gradient is divided by.
    pub divisor: f64,
    pub momentum: f64,
    pub betas: [f64; 2],
    pub epsilon: f64,
}

/// How many numbers a rule may read.
pub const RATES: usize = 7;

impl Rates {
    /// In the order in which `sgd` and `adamw` read them.
    pub fn row(&self, rule: &Rule) -> [f64; RATES] {
        let (keep, [beta1, beta2], n) = (1.0 - self.lrate * self.wcost, self.betas, self.divisor);
        match *rule {
            Rule::Sgd { .. } | Rule::Rows(_) => {
                [keep, -keep * self.lrate * (1.0 - self.momentum) / n, self.momentum, 0.0, 0.0, 0.0, 0.0]
            }
            Rule::AdamW { steps, .. } => {
                // Both bias corrections are folded into the step and epsilon.
                let root = (1.0 - beta2.powf(steps)).sqrt();
                let step = -self.lrate * root / (1.0 - beta1.powf(steps));
                [keep, step, beta1, (1.0 - beta1) / n, beta2, (1.0 - beta2) / (n * n), self.epsilon * root]
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Variant {
    adamw: bool,
    /// Whether the gradient is a matrix of its own, and not already in the momentum.
    separate: bool,
    clears: bool,
    scaled: bool,
    guarded: bool,
}

/// `rates` is the target's row, and `scale` the 1x1 factor of `clip_norm`. The value stays if `alarm` is not 0.
pub fn step(target: &Target, rates: &Matrix, scale: Option<&Matrix>, alarm: Option<&Matrix>) -> Mapping {
    let variant = Variant {
        adamw: matches!(target.rule, Rule::AdamW { .. }),
        separate: !matches!(target.route, Route::Momentum),
        clears: matches!(target.route, Route::Sum(_)),
        scaled: scale.is_some(),
        guarded: alarm.is_some(),
    };
    let (value, gradient) = (target.trained(&target.value), target.trained(target.total().0));
    let state: Vec<Matrix> = target.rule.matrices().into_iter().map(|matrix| target.trained(matrix)).collect();
    let used = if variant.adamw { RATES } else { 2 + usize::from(variant.separate) };
    let numbers = scale.cloned().into_iter().chain((0..used).map(|k| rates.column(k))).chain(alarm.cloned());

    let mut inputs: Vec<Source> = vec![(&gradient).into(), (&value).into()];
    inputs.extend(state.iter().filter(|_| variant.separate).map(Source::from));
    inputs.extend(numbers.map(|number| number.broadcast(value.shape()).into()));
    let mut outputs = vec![value];
    outputs.extend(state.into_iter().filter(|_| variant.separate || variant.scaled));
    outputs.extend(variant.clears.then_some(gradient));

    thread_local!(static EXPRS: RefCell<FxHashMap<Variant, Rc<Expr>>> = RefCell::default());
    let expr = EXPRS.with_borrow_mut(|exprs| exprs.entry(variant).or_insert_with(|| build(variant)).clone());
    Mapping { expr, inputs, outputs }
}

/// Reads and writes in the order of `step`.
fn build(variant: Variant) -> Rc<Expr> {
    let mut e = ExprBuilder::default();
    let (mut gradient, value) = (e.input(), e.input());
    let state: Vec<StepId> =
        (0..usize::from(variant.separate) + usize::from(variant.adamw)).map(|_| e.input()).collect();
    if variant.scaled {
        let scale = e.input();
        gradient = e.apply(Mul, &[gradient, scale]);
    }
    let (keep, step) = (e.input(), e.input());
    let (direction, mut new_state) =
        if variant.adamw { adamw(&mut e, gradient, &state) } else { sgd(&mut e, gradient, &state) };
    if !(variant.separate || variant.scaled) {
        new_state.clear();
    }
    let decayed = e.apply(Mul, &[value, keep]);
    let mut results = vec![e.apply(MulAdd, &[direction, step, decayed])];
    if variant.guarded {
        let alarm = e.input();
        results[0] = e.apply(Select, &[alarm, value, results[0]]);
    }
    results.extend(new_state);
    results.extend(variant.clears.then(|| e.constant(0.0)));
    e.finish(&results)
}

/// Gives the direction of the step, and the new state.
fn sgd(e: &mut ExprBuilder, gradient: StepId, state: &[StepId]) -> (StepId, Vec<StepId>) {
    let correction = state.first().map_or(gradient, |&old| {
        let momentum = e.input();
        e.apply(MulAdd, &[old, momentum, gradient])
    });
    (correction, vec![correction])
}

fn adamw(e: &mut ExprBuilder, gradient: StepId, state: &[StepId]) -> (StepId, Vec<StepId>) {
    let square = e.apply(Mul, &[gradient, gradient]);
    let [first, second] = [(state[0], gradient), (state[1], square)].map(|(old, new)| {
        let (beta, weight) = (e.input(), e.input());
        let fresh = e.apply(Mul, &[new, weight]);
        e.apply(MulAdd, &[old, beta, fresh])
    });
    let (root, epsilon) = (e.apply(Sqrt, &[second]), e.input());
    let denominator = e.apply(Add, &[root, epsilon]);
    (e.apply(Div, &[first, denominator]), vec![first, second])
}
