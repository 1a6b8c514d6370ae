//! The elementary functions on vectors of f32, each as a reduction of the argument and a short polynomial.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2};

use super::lanes::{Algebra, Lanes};

pub const LEAST_MANTISSA: i32 = FRAC_1_SQRT_2.to_bits() as i32;

pub trait Exponent: Algebra<Real = f32> {
    /// Moves the low 9 bits of each lane into its sign and exponent.
    fn low_bits_as_exponent(self) -> Self;
    /// For a positive normal number, gives (n, m) with self = 2ⁿ m and m in [√½, √2).
    fn exponent_and_mantissa(self) -> (Self, Self);
}

/// Defines methods by the functions of the same names below.
macro_rules! by_series {
    ($($name:ident($($arg:ident),*))+) => {$(
        #[inline(always)]
        fn $name(self $(, $arg: Self)*) -> Self {
            series::$name(self $(, $arg)*)
        }
    )+};
}
pub(super) use by_series;

/// The coefficients run from the highest power down.
#[inline(always)]
fn polynomial<L: Exponent, const N: usize>(x: L, coefficients: [f32; N]) -> L {
    let mut sum = L::splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, L::splat(coefficient));
    }
    sum
}

/// The nearest whole number, for |x| < 2²².
#[inline(always)]
fn round<L: Exponent>(x: L) -> L {
    let rounder = L::splat(12_582_912.0);
    x.add(rounder).sub(rounder)
}

/// Whether |x| >= `limit` in any lane.
#[inline(always)]
fn any_reaches<L: Exponent + Lanes>(x: L, limit: f32) -> bool {
    L::splat(limit).min(x.abs()).any_equal(L::splat(limit))
}

/// Leaves rare arguments to the C library. The other lanes must keep their own result, whatever their neighbours are.
#[inline(always)]
fn by_lane<L: Exponent + Lanes>(a: L, b: L, function: fn(f32, f32) -> f32) -> L {
    let (mut a, b) = (a.to_array(), b.to_array());
    (0..L::WIDTH).for_each(|k| a[k] = function(a[k], b[k]));
    L::from_array(a)
}

/// For x in [-88, 88.75], gives (2ⁿ, q) with eˣ = 2ⁿ (1 + q). 2ⁿ is 0 or infinite at the ends of that range.
#[inline(always)]
fn exp_parts<L: Exponent>(x: L) -> (L, L) {
    // Adding 1.5 * 2²³ rounds to a whole number, and leaves it in the low bits with the exponent's bias.
    let rounder = L::splat(12_582_912.0 + 127.0);
    let rounded = x.mul_add(L::splat(std::f32::consts::LOG2_E), rounder);
    let n = rounded.sub(rounder);
    // ln 2 in two parts, of which the first multiplies exactly.
    let r = n.mul_add(L::splat(2.121_944_4e-4), n.mul_add(L::splat(-355.0 / 512.0), x));
    let series = polynomial(r, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5]);
    (rounded.low_bits_as_exponent(), series.mul_add(r.mul(r), r))
}

#[inline(always)]
pub fn exp<L: Exponent>(x: L) -> L {
    let (scale, fraction) = exp_parts(L::splat(88.75).min(L::splat(-88.0).max(x)));
    scale.mul(fraction.add(L::splat(1.0)))
}

/// (e²ˣ - 1) / (e²ˣ + 1), with a numerator that keeps its precision near 0.
#[inline(always)]
pub fn tanh<L: Exponent>(x: L) -> L {
    let x = L::splat(10.0).min(L::splat(-10.0).max(x));
    let (scale, fraction) = exp_parts(x.add(x));
    let less_one = scale.mul_add(fraction, scale.sub(L::splat(1.0)));
    less_one.div(less_one.add(L::splat(2.0)))
}

/// n ln 2 + ln m, where ln m = 2 (s + s³/3 + s⁵/5 + ...) for s = (m - 1) / (m + 1).
#[inline(always)]
pub fn log<L: Exponent>(x: L) -> L {
    let ((n, m), zero, one) = (x.exponent_and_mantissa(), L::splat(0.0), L::splat(1.0));
    let less_one = m.sub(one);
    let s = less_one.div(m.add(one));
    let square = s.mul(s);
    let rest = polynomial(square, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0]);
    // As 2 s = (m - 1) - s (m - 1), the largest term is exact.
    let log = n.mul_add(L::splat(LN_2), s.mul_add(square.mul(rest).sub(less_one), less_one));
    let not_positive = x.if_equal(zero, L::splat(f32::NEG_INFINITY), L::splat(f32::NAN));
    zero.if_less(x, x.if_less(L::splat(f32::INFINITY), log, x), not_positive)
}

/// Up to here, three parts of π/2 reduce an angle exactly enough.
const WIDEST_ANGLE: f32 = 1e6;

/// sin(x + quarters π/2)
#[inline(always)]
fn turned_sine<L: Exponent + Lanes>(x: L, quarters: f32, plain: fn(f32, f32) -> f32) -> L {
    let n = round(x.mul(L::splat(FRAC_2_PI)));
    let mut r = x;
    for part in [FRAC_PI_2, -4.371_139e-8, -1.715_124_5e-15] {
        r = n.mul_add(L::splat(-part), r);
    }
    let square = r.mul(r);
    let sine = polynomial(square, [1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0]).mul_add(square.mul(r), r);
    let cosine = polynomial(square, [-1.0 / 3_628_800.0, 1.0 / 40_320.0, -1.0 / 720.0, 1.0 / 24.0, -0.5, 1.0]);
    // The quadrant is from -1 to 2, and gives -cosine, sine, cosine and -sine.
    let turns = n.add(L::splat(quarters));
    let quadrant = round(turns.mul_add(L::splat(0.25), L::splat(-0.125))).mul_add(L::splat(-4.0), turns);
    let size = quadrant.abs().if_equal(L::splat(1.0), cosine, sine);
    let result = quadrant.sub(L::splat(0.5)).abs().if_less(L::splat(1.0), size, L::splat(0.0).sub(size));
    if !any_reaches(x, WIDEST_ANGLE) {
        return result;
    }
    x.abs().if_less(L::splat(WIDEST_ANGLE), result, by_lane(x, x, plain))
}

#[inline(always)]
pub fn sin<L: Exponent + Lanes>(x: L) -> L {
    turned_sine(x, 0.0, |x, _| x.sin())
}

#[inline(always)]
pub fn cos<L: Exponent + Lanes>(x: L) -> L {
    turned_sine(x, 1.0, |x, _| x.cos())
}

/// exp(p ln x), for a p other than 0. Only a negative x is left to the C library.
#[inline(always)]
pub fn pow<L: Exponent + Lanes>(x: L, p: L) -> L {
    let (zero, one, power) = (L::splat(0.0), L::splat(1.0), exp(p.mul(log(x))));
    if !x.if_less(zero, one, zero).any_equal(one) {
        return power;
    }
    x.if_less(zero, by_lane(x, p, f32::powf), power)
}

/// `bell` times a polynomial in t = 1 / (1 + 0.30625 |x|). That was fitted for the least largest relative error on
/// |x| < 13.5, which is 1.1e-7. Beyond that range `bell` is 0.
#[inline(always)]
pub fn normal_tail<L: Exponent>(x: L, bell: L) -> L {
    const FITTED: [f32; 8] = [
        0.036_497_387,
        -0.150_132_5,
        0.177_826_4,
        -0.031_836_376,
        0.118_054_24,
        0.104_595_69,
        0.122_850_12,
        0.122_145_08,
    ];
    let one = L::splat(1.0);
    let t = one.div(x.abs().mul_add(L::splat(0.30625), one));
    polynomial(t, FITTED).mul(t).mul(bell)
}
