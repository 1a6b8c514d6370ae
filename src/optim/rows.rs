//! SGD without momentum on an embedding or on the weight of a sampled softmax, which need touch only the rows that a
//! mini-batch used.
//!
//! The ids of all terms are laid end to end. The errors of equal ids are summed at the last place that has that id,
//! and the other places keep zeros. So nothing but the weight itself has a whole row for each id that there is.

use anyhow::Result;

use super::{Term, TermKind};
use crate::device::Func::{Max, Mul, Pow, Select, Sub};
use crate::device::{Expr, Kernel, Launch, Mapping, Matrix, Rows, Scatter, Shape, Source, launch};
use crate::expr;

/// Up to here, f32 holds the number of each place exactly.
const MOST_PLACES: usize = 1 << 24;

/// Nothing else may write these between updates. All but `last_place` have a row for each place, and room for the
/// largest mini-batch so far.
#[derive(Clone)]
pub struct RowState {
    /// These two are the last gradient, which is kept in case the momentum is raised.
    pub ids: Matrix,
    pub summed: Matrix,
    /// What is added to the weight's rows.
    change: Matrix,
    /// 0, 1, 2, ...
    places: Matrix,
    /// For each id of this mini-batch, the last place that has it. The other rows are never read.
    last_place: Matrix,
    /// A working column.
    column: Matrix,
}

/// A term's ids, its errors, and the periods of its ids if they were drawn.
fn rows_of(term: &Term) -> (&Matrix, &Matrix, Option<&Matrix>) {
    let TermKind::Rows { ids, err, periods } = &term.kind else { unreachable!("a row state must suit its terms") };
    (ids, err, periods.as_ref())
}

fn count_ids(terms: &[Term]) -> usize {
    terms.iter().map(|term| rows_of(term).0.nrow()).sum()
}

impl RowState {
    /// Whether the gradient lies in rows that its terms name.
    pub fn suits(terms: &[Term]) -> bool {
        terms.iter().all(|term| matches!(term.kind, TermKind::Rows { .. })) && count_ids(terms) <= MOST_PLACES
    }

    /// `old` if it has room for the ids of `terms`. A new state need not keep the last gradient, which they replace.
    pub fn with_room(old: Option<Self>, value: &Matrix, terms: &[Term]) -> Result<Self> {
        let count = count_ids(terms).max(1);
        // Growing by a quarter at least keeps the number of new states small.
        let room = count.max(old.as_ref().map_or(0, |old| old.ids.nrow() * 5 / 4));
        if let Some(old) = old.filter(|old| old.ids.nrow() >= count) {
            return Ok(old);
        }
        let (column, rows) = (|| value.sibling(Shape(room, 1)), || value.sibling(Shape(room, value.ncol())));
        let (places, last_place) = (column()?, value.sibling(Shape(value.nrow(), 1))?);
        places.write_f64(&Vec::from_iter((0..room).map(|place| place as f64)))?;
        Ok(Self { ids: column()?, summed: rows()?, change: rows()?, places, last_place, column: column()? })
    }

    pub fn matrices(&self) -> Vec<&Matrix> {
        vec![&self.ids, &self.summed, &self.change, &self.places, &self.last_place, &self.column]
    }

    pub fn add_last_gradient(&self, into: &Matrix) -> Result<()> {
        launch(LABEL, Kernel::Scatter(Scatter::add(into.clone(), self.summed.clone(), self.ids.clone())))
    }
}

pub struct RowUpdate<'a> {
    state: &'a RowState,
    terms: &'a [Term],
    /// The parts of the state's matrices that these terms fill.
    ids: Matrix,
    pub summed: Matrix,
}

const LABEL: &str = "embedding update";

fn labelled(kernels: Vec<Kernel>) -> impl Iterator<Item = Launch> {
    kernels.into_iter().map(|kernel| Launch { label: LABEL, kernel })
}

impl<'a> RowUpdate<'a> {
    pub fn new(state: &'a RowState, terms: &'a [Term]) -> Self {
        let [ids, summed] = [&state.ids, &state.summed].map(|all| all.rows(0..count_ids(terms)));
        Self { state, terms, ids, summed }
    }

    /// Replaces the last gradient by this one.
    pub fn gather(&self) -> impl Iterator<Item = Launch> {
        let (RowState { summed, places, last_place, column, .. }, count) = (self.state, self.ids.nrow());
        let (mut copies, mut sums, mut first) = (Vec::new(), Vec::new(), 0);
        for (ids, err, _) in self.terms.iter().map(rows_of) {
            let own = first..first + ids.nrow();
            first = own.end;
            copies.push(Rows::copy(self.ids.rows(own.clone()), ids.clone()));
            sums.push(Kernel::Scatter(Scatter::add(self.summed.clone(), err.clone(), column.rows(own))));
        }
        let mut kernels = vec![
            Kernel::Map(vec![Mapping::fill(summed, 0.0)]),
            Kernel::Gather(copies),
            Kernel::Scatter(Scatter {
                keep: 0.0,
                ..Scatter::add(last_place.clone(), places.rows(0..count), self.ids.clone())
            }),
            Kernel::Gather(vec![Rows {
                fill: -1.0,
                ..Rows::pick(column.rows(0..count), last_place.clone(), self.ids.clone())
            }]),
        ];
        kernels.extend(sums);
        labelled(kernels)
    }

    /// Multiplies all rows by `keep`. Where rows were drawn, only those decay, each as much as it would in all updates
    /// of its period. On average that is the same.
    fn decay(&self, value: &Matrix, keep: &Matrix) -> Vec<Kernel> {
        let Some((ids, _, Some(periods))) = self.terms.iter().map(rows_of).find(|rows| rows.2.is_some()) else {
            let inputs = [value.into(), keep.broadcast(value.shape()).into()];
            return vec![Kernel::Map(vec![Mapping::new(value, Expr::single(Mul), inputs)])];
        };
        let share = expr!(|e, [keep, period]| {
            let (zero, one) = (e.constant(0.0), e.constant(1.0));
            let keep = e.apply(Max, &[keep, zero]);
            let kept = e.apply(Pow, &[keep, period]);
            [e.apply(Sub, &[kept, one])]
        });
        let [shares, change] = [&self.state.column, &self.state.change].map(|all| all.rows(0..ids.nrow()));
        let by_share = [(&change).into(), shares.broadcast(change.shape()).into()];
        vec![
            Kernel::Map(vec![Mapping::new(&shares, share, [keep.broadcast(shares.shape()).into(), periods.into()])]),
            Kernel::Gather(vec![Rows::pick(change.clone(), value.clone(), ids.clone())]),
            Kernel::Map(vec![Mapping::new(&change, Expr::single(Mul), by_share)]),
            Kernel::Scatter(Scatter::add(value.clone(), change, ids.clone())),
        ]
    }

    /// `rates` starts with the factors on the weight and on the gradient, and `scale` is that of `clip_norm`. The
    /// weight stays if `alarm` is not 0.
    pub fn step(
        &self,
        value: &Matrix,
        rates: &Matrix,
        decays: bool,
        scale: Option<&Matrix>,
        alarm: Option<&Matrix>,
    ) -> impl Iterator<Item = Launch> {
        let (shape, change) = (self.summed.shape(), self.state.change.rows(0..self.ids.nrow()));
        let factor = scale.map_or(Source::Scalar(1.0), |scale| scale.broadcast(shape).into());
        let expr = expr!(|e, [summed, scale, step]| {
            let scaled = e.apply(Mul, &[summed, scale]);
            [e.apply(Mul, &[scaled, step]), scaled]
        });
        let inputs = vec![(&self.summed).into(), factor, rates.column(1).broadcast(shape).into()];
        let guard = |m: &Matrix, neutral: f64| {
            let inputs = [alarm?.broadcast(m.shape()).into(), neutral.into(), m.into()];
            Some(Kernel::Map(vec![Mapping::new(m, Expr::single(Select), inputs)]))
        };
        let (keep, mut kernels) = (rates.column(0), Vec::new());
        if decays {
            kernels.extend(guard(&keep, 1.0).into_iter().chain(self.decay(value, &keep)));
        }
        kernels.push(Kernel::Map(vec![Mapping { expr, inputs, outputs: vec![change.clone(), self.summed.clone()] }]));
        kernels.extend(guard(&change, 0.0));
        kernels.push(Kernel::Scatter(Scatter::add(value.clone(), change, self.ids.clone())));
        labelled(kernels)
    }
}
