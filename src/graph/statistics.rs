//! Batch normalisation, and its gradient rule.
//!
//! An `Op::Statistics` sums over the real rows of the mini-batch, and works out a few rows of numbers from the sums.
//! All else is pointwise on those rows, and so fuses with the operations around it.

use anyhow::Result;

use super::{Builder, GradientKind, Graph, Op, Pass, Role, Slot, Start, Value};
use crate::device::Shape;

/// The parameters of one batch normalisation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    pub gain: Slot,
    pub bias: Slot,
    pub mean: Slot,
    pub variance: Slot,
}

/// It is added to the variance.
pub const EPSILON: f64 = 1e-5;

/// An `Op::Statistics` has one row, of so many pieces that are each as wide as what it normalises.
const PIECES: usize = 6;

/// The pieces of the forward pass. Ranks add up the first two together, and then the third.
pub mod forward {
    pub const SUM: usize = 0;
    /// Only its first element is used.
    pub const COUNT: usize = 1;
    /// The sum of (x - mean)².
    pub const SQUARES: usize = 2;
    pub const MEAN: usize = 3;
    /// 1 / √(variance + ε)
    pub const INVERSE_DEVIATION: usize = 4;
    /// That times the gain.
    pub const SCALE: usize = 5;
}

/// The pieces of the backward pass. Ranks add up the first two together.
pub mod backward {
    pub const SUM: usize = 0;
    /// The sum of error (x - mean).
    pub const PRODUCTS: usize = 1;
    /// Of this rank's rows alone, as the update adds up the gradients of the ranks.
    pub const BIAS_GRADIENT: usize = 2;
    pub const GAIN_GRADIENT: usize = 3;
    /// The error of x is scale error + slope (x - mean) + offset.
    pub const SLOPE: usize = 4;
    pub const OFFSET: usize = 5;
}

impl Builder {
    pub fn batch_norm(&mut self, x: Value) -> Result<Value> {
        let width = self.width(x);
        let mut row = |name: &str, role: Role, start: f64| {
            self.starting(Start::Constant(start), |g| g.param(&[name], role, Shape(1, width)))
        };
        let norm = Norm {
            gain: row("gain", Role::Bias, 1.0)?,
            bias: row("bp", Role::Bias, 0.0)?,
            mean: row("mean", Role::Fixed, 0.0)?,
            variance: row("variance", Role::Fixed, 1.0)?,
        };
        let statistics = self.push(Op::Statistics(Pass::Forward, norm), &[x], PIECES * width);
        let [mean, scale] = [forward::MEAN, forward::SCALE].map(|piece| self.statistic(statistics, piece));
        let (centred, bias) = (self.sub(x, mean), self.push(Op::Bias(norm.bias), &[], width));
        let scaled = self.mul(centred, scale);
        let result = self.add(scaled, bias);
        Ok(self.like(Op::BatchNorm(norm), &[result, x, statistics]))
    }
}

impl Graph {
    fn statistic(&mut self, statistics: Value, piece: usize) -> Value {
        self.push(Op::Statistic(piece), &[statistics], self.width(statistics) / PIECES)
    }

    /// From the error of an `Op::BatchNorm`, gives that of its x, and the `Op::Gradient` nodes of its parameters.
    pub(super) fn batch_norm_errors(&mut self, result: Value, norm: Norm, error: Value) -> (Value, [Value; 2]) {
        let (x, statistics, domain) = (self[result].args[1], self[result].args[2], self[result].domain);
        let error = self.on_clock(error, domain);
        let sums = self.push(Op::Statistics(Pass::Backward, norm), &[x, error, statistics], self.width(statistics));
        let gradients = [(norm.gain, backward::GAIN_GRADIENT), (norm.bias, backward::BIAS_GRADIENT)];
        let gradients = gradients.map(|(slot, piece)| {
            let row = self.statistic(sums, piece);
            self.push(Op::Gradient(slot, GradientKind::Bias), &[row], 0)
        });
        let [mean, scale] = [forward::MEAN, forward::SCALE].map(|piece| self.statistic(statistics, piece));
        let [slope, offset] = [backward::SLOPE, backward::OFFSET].map(|piece| self.statistic(sums, piece));
        let centred = self.sub(x, mean);
        let (through_variance, direct) = (self.mul(centred, slope), self.mul(error, scale));
        (self.sum(&[offset, through_variance, direct]), gradients)
    }
}
