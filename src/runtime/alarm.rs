//! Looks on the device for a loss that is not finite and for a bad id, so that an update can be queued before the host
//! has read the report. The update leaves the weights alone if the alarm is not 0.
//!
//! It must never go off for a mini-batch that the host then accepts, as that would lose an update without a word.

use anyhow::Result;

use super::plan::Compiled;
use crate::device::Func::{Abs, Add, Equal, Less, Max, Mul, Sub};
use crate::device::{Axis, DType, Fold, FoldOp, Kernel, Matrix, Shape, launch};
use crate::expr;

const SUM: FoldOp = FoldOp::Sum { axis: Axis::Down, beta: 0.0 };

pub struct Alarm {
    /// The faulty cells of all columns, and then those of each.
    counts: Matrix,
}

impl Alarm {
    pub fn new(compiled: &Compiled) -> Result<Self> {
        let Compiled { ports, storage, .. } = compiled;
        Ok(Self { counts: storage.zeros(Shape(1 + ports.figures.len() + ports.ids.len(), 1))? })
    }

    pub fn total(&self) -> Matrix {
        self.counts.row(0)
    }

    /// Follows a forward pass in the optimised order, where the real frames come first. `is_loss` is by figure.
    pub fn check(&self, compiled: &Compiled, is_loss: &[bool]) -> Result<()> {
        let Compiled { program, ports, clocks, report, storage, .. } = compiled;
        // From `whole` on, all numbers of the type are whole, so adding it rounds the smaller ones. With 0, all pass.
        let is_faulty = expr!(|e, [x, below, above, whole]| {
            let (size, one) = (e.apply(Abs, &[x]), e.constant(1.0));
            let shifted = e.apply(Add, &[size, whole]);
            let rounded = e.apply(Sub, &[shifted, whole]);
            let ways = [e.apply(Equal, &[rounded, size]), e.apply(Less, &[whole, size])];
            let sides = [e.apply(Less, &[below, x]), e.apply(Less, &[x, above])];
            let tests = [e.apply(Max, &ways), e.apply(Mul, &sides)];
            let passes = e.apply(Mul, &tests);
            [e.apply(Sub, &[one, passes])]
        });
        let whole = 1.0 / if storage.dtype == DType::F32 { f64::from(f32::EPSILON) } else { f64::EPSILON };
        let finite = [f64::NEG_INFINITY, f64::INFINITY, 0.0];
        let figures = ports.figures.iter().enumerate().map(|(k, &value)| is_loss[k].then_some((value, finite)));
        let ids = ports.ids.iter().map(|ids| {
            let [below, above] = ids.open_range();
            Some((ids.column, [below, above, whole]))
        });
        let mut jobs = Vec::new();
        for (check, column) in figures.chain(ids).zip(&report.columns[ports.unfit.len()..]) {
            let Some((value, [below, above, whole])) = check else { continue };
            let real = column.rows(0..clocks.timelines[program.clock[value.0]].cells.len());
            let inputs = vec![(&real).into(), below.into(), above.into(), whole.into()];
            let fold = Fold::of(SUM, &real, [self.counts.row(1 + jobs.len())]);
            jobs.push(Fold { expr: is_faulty.clone(), inputs, ..fold });
        }
        let total = Fold::of(SUM, &self.counts.rows(1..1 + jobs.len()), [self.total()]);
        [jobs, vec![total]].into_iter().try_for_each(|jobs| launch("alarm", Kernel::Reduce(jobs)))
    }
}
