//! The pointwise functions, on vectors of any kind. `cuda/kernels/common.cuh` has the same formulas.

use super::lanes::Algebra;
use crate::device::Func;

/// The normal density at 0, which is 1 / √(2π).
const PEAK: f64 = 0.398_942_280_401_432_7;
/// The GELU with tanh is x σ(LINEAR x + CUBIC x³), since (1 + tanh u) / 2 = σ(2u).
const LINEAR: f64 = 4.0 * PEAK;
const CUBIC: f64 = 0.044715 * LINEAR;

/// Gives nothing for the functions that must look at single lanes.
#[inline(always)]
pub fn formula<L: Algebra>(func: Func, [a, b, c]: [L; 3]) -> Option<L> {
    let (zero, one) = (L::constant(0.0), L::constant(1.0));
    Some(match func {
        Func::Copy => a,
        Func::Add => a.add(b),
        Func::Sub => a.sub(b),
        Func::Mul => a.mul(b),
        Func::Div => a.div(b),
        Func::MulAdd => a.mul_add(b, c),
        Func::Max => a.if_equal(a, a.max(b), a),
        Func::Clamp => c.min(b.max(a)),
        Func::Exp => a.exp(),
        Func::Log => a.log(),
        Func::Sqrt => a.sqrt(),
        Func::Sigmoid => sigmoid(a),
        Func::Tanh => a.tanh(),
        Func::Relu => zero.max(a),
        Func::Abs => a.abs(),
        Func::Softplus => softplus(a),
        Func::Silu => a.mul(sigmoid(a)),
        Func::Gelu => gelu(a),
        Func::GeluTanh => gelu_tanh(a),
        Func::SiluGrad => a.mul(silu_slope(b)),
        Func::GeluGrad => a.mul(gelu_slope(b)),
        Func::GeluTanhGrad => a.mul(gelu_tanh_slope(b)),
        Func::SigmoidGrad => a.mul(b).mul(one.sub(b)),
        Func::TanhGrad => a.mul(one.sub(b.mul(b))),
        Func::Less => a.if_less(b, one, zero),
        Func::Equal => a.if_equal(b, one, zero),
        Func::Select => a.if_equal(zero, c, b),
        Func::Sin | Func::Cos | Func::Pow | Func::Random => return None,
    })
}

#[inline(always)]
fn sigmoid<L: Algebra>(x: L) -> L {
    let one = L::constant(1.0);
    one.div(one.add(L::constant(0.0).sub(x).exp()))
}

#[inline(always)]
fn softplus<L: Algebra>(x: L) -> L {
    let (one, exp) = (L::constant(1.0), x.exp());
    // The sum has lost the low bits of a small exponential, and the ratio makes up for that.
    let sum = one.add(exp);
    let log = sum.if_equal(one, exp, sum.log().mul(exp.div(sum.sub(one))));
    L::constant(Func::SOFTPLUS_LIMIT).if_less(x, x, log)
}

#[inline(always)]
fn silu_slope<L: Algebra>(x: L) -> L {
    let (one, gate) = (L::constant(1.0), sigmoid(x));
    gate.mul(x.mul_add(one.sub(gate), one))
}

/// Gives Φ(x) and exp(-x² / 2), from one exponential.
#[inline(always)]
fn normal<L: Algebra>(x: L) -> (L, L) {
    let bell = x.mul(L::constant(-0.5)).mul(x).exp();
    let tail = x.normal_tail(bell);
    (x.if_less(L::constant(0.0), tail, L::constant(1.0).sub(tail)), bell)
}

#[inline(always)]
fn gelu<L: Algebra>(x: L) -> L {
    x.mul(normal(x).0)
}

#[inline(always)]
fn gelu_slope<L: Algebra>(x: L) -> L {
    let (below, bell) = normal(x);
    x.mul(L::constant(PEAK)).mul_add(bell, below)
}

#[inline(always)]
fn tanh_gate<L: Algebra>(x: L) -> L {
    sigmoid(x.mul(x.mul(x).mul_add(L::constant(CUBIC), L::constant(LINEAR))))
}

#[inline(always)]
fn gelu_tanh<L: Algebra>(x: L) -> L {
    x.mul(tanh_gate(x))
}

#[inline(always)]
fn gelu_tanh_slope<L: Algebra>(x: L) -> L {
    // The gate has long been 0 or 1 at this limit, which keeps the cube finite.
    let x = L::constant(100.0).min(L::constant(-100.0).max(x));
    let (gate, steepness) = (tanh_gate(x), x.mul(x).mul_add(L::constant(3.0 * CUBIC), L::constant(LINEAR)));
    gate.mul(L::constant(1.0).sub(gate)).mul_add(x.mul(steepness), gate)
}
