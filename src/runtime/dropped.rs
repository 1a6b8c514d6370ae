//! Dropout on weights. In training, the slot of a dropped weight holds a masked copy, and its gradient is masked alike.

use anyhow::Result;

use crate::device::Func::{Less, Mul, Random, Select};
use crate::device::{Expr, Kernel, Mapping, Matrix, Shape, Source, launch};
use crate::expr;
use crate::graph::{DroppedSlot, SETTINGS_A_DROPOUT, Slot};
use crate::optim::{Sum, Term, TermKind, add_up, run_once};

struct Masked {
    place: DroppedSlot,
    weight: Matrix,
    /// 0, or the scale of what is kept.
    mask: Matrix,
    copy: Matrix,
    gradient: Matrix,
    /// A column of 0, 1, 2, ...
    rows: Matrix,
}

/// The weights whose dropouts are on.
#[derive(Default)]
pub struct Dropped(Vec<Masked>);

impl Dropped {
    /// Makes `params` hold a copy in each of `slots` whose rate is above 0, and the weight itself in the others.
    /// Returns whether that has changed any of them.
    pub fn choose(&mut self, slots: &[DroppedSlot], settings: &[f64], params: &mut [Matrix]) -> Result<bool> {
        let wanted = || slots.iter().filter(|place| settings[place.setting] > 0.0);
        if wanted().map(|place| place.slot).eq(self.0.iter().map(|masked| masked.place.slot)) {
            return Ok(false);
        }
        let original = |slot: Slot| {
            self.0.iter().find(|masked| masked.place.slot == slot).map_or(&params[slot], |masked| &masked.weight)
        };
        let make = |&place: &DroppedSlot| {
            let weight = original(place.slot).clone();
            let [mask, copy, gradient] = [(); 3].map(|()| weight.sibling(weight.shape()));
            let rows = weight.sibling(Shape(weight.nrow(), 1))?;
            rows.write_f64(&Vec::from_iter((0..weight.nrow()).map(|row| row as f64)))?;
            Ok(Masked { place, weight, mask: mask?, copy: copy?, gradient: gradient?, rows })
        };
        let made = wanted().map(make).collect::<Result<_>>()?;
        std::mem::replace(&mut self.0, made).into_iter().for_each(|old| params[old.place.slot] = old.weight);
        self.0.iter().for_each(|masked| params[masked.place.slot] = masked.copy.clone());
        Ok(true)
    }

    /// Takes new weights from `params`, and puts the copies in their place.
    pub fn rebind(&mut self, params: &mut [Matrix]) {
        for masked in &mut self.0 {
            masked.weight = std::mem::replace(&mut params[masked.place.slot], masked.copy.clone());
        }
    }

    /// Draws the masks and fills the copies, before a pass.
    pub fn fill(&self, settings: &[f64]) -> Result<()> {
        let expr = expr!(|e, [weight, row, by_row, rate, scale, key]| {
            let (zero, column) = (e.constant(0.0), e.column());
            let column = e.apply(Select, &[by_row, zero, column]);
            let noise = e.apply(Random, &[key, row, column]);
            let dropped = e.apply(Less, &[noise, rate]);
            let mask = e.apply(Select, &[dropped, zero, scale]);
            [mask, e.apply(Mul, &[weight, mask])]
        });
        let job = |Masked { place, weight, mask, copy, rows, .. }: &Masked| {
            let mut inputs = vec![weight.into(), rows.broadcast(weight.shape()).into(), f64::from(place.by_row).into()];
            inputs.extend(settings[place.setting..][..SETTINGS_A_DROPOUT].iter().map(|&x| Source::Scalar(x)));
            Mapping { expr: expr.clone(), inputs, outputs: vec![mask.clone(), copy.clone()] }
        };
        if self.0.is_empty() { Ok(()) } else { launch("weight dropout", Kernel::Map(self.0.iter().map(job).collect())) }
    }

    /// After a backward pass, sums and masks the gradient of each copy. `terms` gives those of a slot.
    pub fn mask_gradients(&self, terms: impl Fn(Slot) -> Result<Vec<Term>>) -> Result<()> {
        let sum = |Masked { place, mask, gradient, .. }: &Masked| {
            let then = Mapping::new(gradient, Expr::single(Mul), [gradient.into(), mask.into()]);
            Ok(Sum { keep: 0.0, then: Some(then), ..Sum::onto(gradient.clone(), terms(place.slot)?) })
        };
        if self.0.is_empty() {
            return Ok(());
        }
        run_once(add_up(self.0.iter().map(sum).collect::<Result<_>>()?))
    }

    /// What takes the place of a slot's own terms, if it holds a copy.
    pub fn terms(&self, slot: Slot) -> Option<Vec<Term>> {
        let Masked { gradient, rows, .. } = self.0.iter().find(|masked| masked.place.slot == slot)?;
        let kind = TermKind::Rows { ids: rows.clone(), err: gradient.clone(), periods: None };
        Some(vec![Term { kind, diagonal: false }])
    }
}
