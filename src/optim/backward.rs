//! What a backward pass leaves for the parameters, and how a plan keeps it safe until it is used.

use std::cell::RefCell;
use std::hash::Hash;
use std::rc::{Rc, Weak};

use anyhow::Result;

use super::{Gradient, SharedGradient, State, Sum, Target, Term, add_up, rule, run_once, update};
use crate::device::{Device, Launch, Matrix, Recording, RecordingCache, Shape, record};

/// The terms of each slot's gradient. They are views of the pass's own matrices, so the next pass overwrites them.
#[derive(Default)]
pub struct Backward {
    terms: Vec<Vec<Term>>,
    /// Names its recordings. A direct call has none, as it will not come again with the same matrices.
    key: Option<usize>,
    kept: Rc<RefCell<Kept>>,
    deferred: RefCell<Vec<Weak<RefCell<Gradient>>>>,
}

/// What the passes of one plan share, whatever their sizes.
#[derive(Default)]
struct Kept {
    sums: RecordingCache<usize, Recording>,
    updates: RecordingCache<usize, Recording>,
    /// A column for the rates, and the working values of `clip_norm`. The rates are data, so neither a new learning
    /// rate nor a new divisor needs a new recording.
    numbers: Option<Matrix>,
}

impl Backward {
    pub fn of_call(terms: Vec<Vec<Term>>) -> Rc<Self> {
        Rc::new(Self { terms, ..Self::default() })
    }

    /// Only a plan promises to store the deferred gradients before it overwrites their terms.
    pub(super) fn can_defer(&self) -> bool {
        self.key.is_some()
    }

    pub fn terms(&self, slots: &[usize]) -> Vec<Term> {
        slots.iter().filter_map(|&slot| self.terms.get(slot)).flatten().cloned().collect()
    }

    /// Gives each gradient the terms of its slots.
    pub fn hand_out(self: &Rc<Self>, uses: Vec<(SharedGradient, Vec<usize>)>) -> Result<()> {
        let mut sums = Vec::new();
        for (gradient, slots) in uses {
            match gradient.borrow_mut().receive(self, &slots)? {
                Some(sum) => sums.push((sum, slots)),
                None => self.deferred.borrow_mut().push(Rc::downgrade(&gradient)),
            }
        }
        self.add_to(&sums)
    }

    /// Adds the terms of each list of slots to its matrix.
    pub fn add_to(&self, sums: &[(Matrix, Vec<usize>)]) -> Result<()> {
        let Some((first, _)) = sums.first() else { return Ok(()) };
        let parts =
            sums.iter().flat_map(|(into, slots)| [into.address(), slots.len()].into_iter().chain(slots.clone()));
        let sum = |(into, slots): &(Matrix, Vec<usize>)| Sum::onto(into.clone(), self.terms(slots));
        self.run(&mut self.kept.borrow_mut().sums, parts.collect(), first, || add_up(sums.iter().map(sum).collect()))
    }

    /// `most_norm` limits the 2-norm of all gradients together. The targets share a type and a device. If the
    /// element `alarm` is not 0 when the device gets here, the weights stay, but the rules' state is spoilt.
    pub fn apply(&self, targets: &[Target], most_norm: Option<f64>, alarm: Option<&Matrix>) -> Result<()> {
        let Some(Target { value: first, .. }) = targets.first() else { return Ok(()) };
        let rows = targets.iter().flat_map(|target| target.rates.row(&target.rule));
        let rates: Vec<f64> = rows.chain([most_norm.unwrap_or(0.0); rule::RATES]).collect();
        let room = rates.len() + most_norm.map_or(0, |_| 1 + targets.iter().map(Target::rows).sum::<usize>());
        let Kept { updates, numbers, .. } = &mut *self.kept.borrow_mut();
        let fits = |m: &Matrix| m.nrow() >= room && (m.dtype(), m.device()) == (first.dtype(), first.device());
        let column = numbers.take().filter(fits).map_or_else(|| first.sibling(Shape(room, 1)), Ok)?;
        let column = numbers.insert(column);
        let table = column.rows(0..rates.len()).reshaped(Shape(targets.len() + 1, rule::RATES));
        table.write_f64(&rates)?;

        let mut signature = vec![column.address(), most_norm.is_some().into(), alarm.map_or(0, Matrix::address)];
        targets.iter().for_each(|target| target.sign(&mut signature));
        let work = || most_norm.map(|_| column.rows(rates.len()..room));
        self.run(updates, signature, first, || update(self, targets, &table, work(), alarm))?;
        targets.iter().flat_map(|target| &target.pending).for_each(|gradient| gradient.borrow_mut().set_applied(true));
        Ok(())
    }

    fn run(
        &self,
        cache: &mut RecordingCache<usize, Recording>,
        signature: Vec<usize>,
        place: &Matrix,
        launches: impl FnOnce() -> Vec<Launch>,
    ) -> Result<()> {
        let Some(key) = self.key else { return run_once(launches()) };
        let make = || {
            let recording = record(place.device(), launches())?;
            let launches = recording.launches;
            Ok((recording, launches))
        };
        cache.sign(signature);
        cache.get(place.device(), key, make)?.run()
    }
}

/// A plan's backward passes, under a key that stands for the size of the mini-batch.
pub struct Updater<K> {
    passes: RecordingCache<K, Backward>,
    latest: Rc<Backward>,
    kept: Rc<RefCell<Kept>>,
    count: usize,
}

impl<K> Default for Updater<K> {
    fn default() -> Self {
        Self { passes: RecordingCache::default(), latest: Rc::default(), kept: Rc::default(), count: 0 }
    }
}

impl<K: Eq + Hash> Updater<K> {
    pub fn latest(&self) -> Rc<Backward> {
        self.latest.clone()
    }

    /// After a backward pass. `terms` gives those of each slot, and is asked once for each key.
    pub fn finish_pass(
        &mut self,
        device: &Device,
        key: K,
        terms: impl FnOnce() -> Result<Vec<Vec<Term>>>,
    ) -> Result<()> {
        self.latest = self.passes.get(device, key, || {
            self.count += 1;
            let pass = Backward {
                terms: terms()?,
                key: Some(self.count),
                kept: self.kept.clone(),
                deferred: RefCell::default(),
            };
            // The cache counts launches, and an update has about so many.
            Ok((pass, 8))
        })?;
        Ok(())
    }

    /// Stores the gradients that are still deferred, as the plan is about to overwrite their terms.
    pub fn store_deferred(&self) -> Result<()> {
        let mut sums = Vec::new();
        for gradient in self.latest.deferred.take().iter().filter_map(Weak::upgrade) {
            let mut gradient = gradient.borrow_mut();
            if matches!(&gradient.state, State::Deferred(from, _) if Rc::ptr_eq(from, &self.latest))
                && let (sum, State::Deferred(_, slots)) = gradient.start_storing()?
            {
                sums.push((sum, slots));
            }
        }
        self.latest.add_to(&sums)
    }

    /// For when the matrices that the terms are views of have been replaced.
    pub fn forget(&mut self) {
        *self = Self { latest: self.latest(), ..Self::default() };
    }
}
