//! Where a parameter's gradient is between a backward pass and the update. Only this file changes that state.
//!
//! A gradient stays deferred, as the terms that the backward pass has left, unless a recipe reads `correction_acc`, the
//! ranks must sum it, or the plan is about to overwrite the terms with another mini-batch.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;

use super::{Backward, Rates, Route, RowState, Rule, Target};
use crate::device::{Kernel, Mapping, Matrix, launch};

pub enum State {
    /// No gradient has come.
    None,
    /// It is not computed yet: it is the terms of these slots of a network's last backward pass.
    Deferred(Rc<Backward>, Vec<usize>),
    /// It is in `sum`.
    Stored,
    /// It has gone into an update, and none has come since.
    Applied,
}

pub struct Gradient {
    pub(super) state: State,
    /// The parameter's values.
    value: Matrix,
    /// Unless it is watched, this is all zeros in every state but `Stored`.
    sum: Option<Matrix>,
    /// Whether a recipe holds `sum` as `correction_acc`. It may then read or write it at any time, in any state.
    is_watched: bool,
    /// Zeros, in which AdamW sums a gradient that must leave `sum` alone.
    scratch: Option<Matrix>,
    /// An embedding's momentum, for as long as it is updated by rows.
    rows: Option<RowState>,
}

pub type SharedGradient = Rc<RefCell<Gradient>>;

/// The gradient that an update applies.
pub enum Input {
    /// All that has come since the last update. `is_lookup` says that each use of the parameter is as a table.
    Pending {
        is_lookup: bool,
    },
    /// The terms of these slots of the update's source, and nothing else.
    Terms(Vec<usize>),
    Given(Matrix),
}

fn is_like(a: &Matrix, b: &Matrix) -> bool {
    (a.shape(), a.dtype(), a.device()) == (b.shape(), b.dtype(), b.device())
}

/// The matrix in `place`, which starts as zeros like `value`.
fn made(place: &mut Option<Matrix>, value: &Matrix) -> Result<Matrix> {
    let matrix = place.take().map_or_else(|| value.sibling(value.shape()), Ok)?;
    Ok(place.insert(matrix).clone())
}

impl Gradient {
    pub fn new(value: Matrix) -> Self {
        Self { state: State::None, value, sum: None, is_watched: false, scratch: None, rows: None }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Follows the parameter's fields `trans` and `correction_acc`, either of which a recipe may replace.
    pub fn bind(&mut self, value: Matrix, watched: Option<Matrix>) {
        if !is_like(&value, &self.value) {
            *self = Self::new(value.clone());
        }
        if watched.is_some() || self.is_watched {
            (self.is_watched, self.sum) = (watched.is_some(), watched);
        }
        self.value = value;
    }

    /// Takes the terms that `source` has for `slots`. Returns the sum that they must be added to now, or `None` if
    /// they are deferred.
    pub(super) fn receive(&mut self, source: &Rc<Backward>, slots: &[usize]) -> Result<Option<Matrix>> {
        if source.can_defer() && !self.is_watched && matches!(self.state, State::None | State::Applied) {
            self.state = State::Deferred(source.clone(), slots.to_vec());
            return Ok(None);
        }
        self.store().map(Some)
    }

    /// The sum of all that has come since the last update. The caller may add to it.
    pub fn store(&mut self) -> Result<Matrix> {
        let (sum, before) = self.start_storing()?;
        if let State::Deferred(source, slots) = before {
            source.add_to(&[(sum.clone(), slots)])?;
        }
        Ok(sum)
    }

    /// Gives the sum, and the state that has ended. If that was `Deferred`, the caller must add its terms.
    pub(super) fn start_storing(&mut self) -> Result<(Matrix, State)> {
        Ok((made(&mut self.sum, &self.value)?, std::mem::replace(&mut self.state, State::Stored)))
    }

    /// Drops all that has come since the last update. Whoever watches the sum clears that.
    pub fn discard(&mut self) -> Result<()> {
        match (std::mem::replace(&mut self.state, State::None), &self.sum) {
            (State::Stored, Some(sum)) if !self.is_watched => {
                launch("fill", Kernel::Map(vec![Mapping::fill(sum, 0.0)]))
            }
            _ => Ok(()),
        }
    }

    /// Marks the gradient as applied, or takes that mark away.
    pub fn set_applied(&mut self, is_applied: bool) {
        if is_applied || matches!(self.state, State::Applied) {
            self.state = if is_applied { State::Applied } else { State::None };
        }
    }

    pub fn forget_rows(&mut self) {
        self.rows = None;
    }

    /// A momentum that others may write: the one that the updates by rows have left, or else zeros.
    pub fn take_correction(&mut self) -> Result<Matrix> {
        let correction = self.value.sibling(self.value.shape())?;
        self.rows.take().map_or(Ok(()), |rows| rows.add_last_gradient(&correction))?;
        Ok(correction)
    }

    /// Decides how the gradient gets into an update that runs with `source`. A `rule` of `None` is SGD on a parameter
    /// that has no `correction` yet.
    pub fn target(
        shared: &SharedGradient,
        (source, clips): (&Rc<Backward>, bool),
        input: Input,
        rule: Option<Rule>,
        rates: Rates,
        diagonal: bool,
    ) -> Result<Target> {
        let own = &mut *shared.borrow_mut();
        let pending = matches!(input, Input::Pending { .. }).then(|| shared.clone());
        // AdamW squares the gradient, and `clip_norm` measures it, so they need it apart from the earlier ones.
        let may_go_straight = !(matches!(rule, Some(Rule::AdamW { .. })) || clips && rates.momentum > 0.0);
        let is_lookup = matches!(input, Input::Pending { is_lookup: true });
        let (route, slots) = match (input, &own.state) {
            (Input::Given(gradient), _) => (Route::Given(gradient), Vec::new()),
            (Input::Terms(slots), _) if may_go_straight => (Route::Momentum, slots),
            (Input::Terms(slots), _) => (Route::Sum(made(&mut own.scratch, &own.value)?), slots),
            (_, State::Deferred(from, slots)) if Rc::ptr_eq(from, source) => match may_go_straight && !own.is_watched {
                true => (Route::Momentum, slots.clone()),
                false => (Route::Sum(made(&mut own.sum, &own.value)?), slots.clone()),
            },
            (_, State::None | State::Applied) if may_go_straight && !own.is_watched => (Route::Momentum, Vec::new()),
            _ => (Route::Sum(own.store()?), Vec::new()),
        };
        let rule = match rule {
            Some(rule) => rule,
            None if is_lookup
                && rates.momentum == 0.0
                && matches!(route, Route::Momentum)
                && RowState::suits(&source.terms(&slots)) =>
            {
                let rows = RowState::with_room(own.rows.take(), &own.value, &source.terms(&slots))?;
                Rule::Rows(Box::new(own.rows.insert(rows).clone()))
            }
            None => Rule::Sgd { correction: own.take_correction()? },
        };
        Ok(Target { value: own.value.clone(), rule, rates, diagonal, route, slots, pending })
    }
}
