//! The vector operations that the kernels are written in, and the choice of instruction set.

use std::f64::consts::FRAC_1_SQRT_2;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use anyhow::{Result, ensure};
use ndarray::NdFloat;

use crate::device::{DType, Element};

/// No vector has more elements.
pub const MAX_LANES: usize = 16;

pub trait Real: Element + NdFloat {}
impl Real for f32 {}
impl Real for f64 {}

/// What formulas are written in. It works on all lanes alike, and never branches on their values.
///
/// Its methods may only run where the CPU has its instructions, which [`dispatch`] ensures. They are inlined into
/// a caller that is compiled for those instructions, so generic code on the way must be `#[inline(always)]`.
pub trait Algebra: Copy {
    type Real: Real;

    fn splat(x: Self::Real) -> Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `self > other ? self : other`
    fn max(self, other: Self) -> Self;
    /// `self < other ? self : other`
    fn min(self, other: Self) -> Self;
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self;
    fn sqrt(self) -> Self;
    fn exp(self) -> Self;
    fn tanh(self) -> Self;
    fn log(self) -> Self;
    /// The chance that a standard normal number is above |self|. `bell` is exp(-self² / 2).
    fn normal_tail(self, bell: Self) -> Self;

    #[inline(always)]
    fn abs(self) -> Self {
        self.max(Self::constant(0.0).sub(self))
    }

    #[inline(always)]
    fn constant(x: f64) -> Self {
        Self::splat(Self::Real::from_f64(x))
    }
}

/// A vector of `WIDTH` numbers.
pub trait Lanes: Algebra {
    const WIDTH: usize;

    /// # Safety
    /// `WIDTH` elements must be readable.
    unsafe fn load(from: *const Self::Real) -> Self;
    /// The other lanes are 0.
    /// # Safety
    /// `count` elements must be readable, and `count < WIDTH`.
    unsafe fn load_first(from: *const Self::Real, count: usize) -> Self;
    /// # Safety
    /// `WIDTH` elements must be writable.
    unsafe fn store(self, to: *mut Self::Real);
    /// # Safety
    /// `count` elements must be writable, and `count < WIDTH`.
    unsafe fn store_first(self, to: *mut Self::Real, count: usize);

    fn any_equal(self, other: Self) -> bool;
    fn sin(self) -> Self;
    fn cos(self) -> Self;
    fn pow(self, exponent: Self) -> Self;

    /// The first `WIDTH` elements are the lanes.
    #[inline(always)]
    fn to_array(self) -> [Self::Real; MAX_LANES] {
        let mut lanes = [Self::Real::from_f64(0.0); MAX_LANES];
        // SAFETY: WIDTH is at most MAX_LANES.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    #[inline(always)]
    fn from_array(lanes: [Self::Real; MAX_LANES]) -> Self {
        // SAFETY: WIDTH is at most MAX_LANES.
        unsafe { Self::load(lanes.as_ptr()) }
    }
}

/// One number at a time, with the C library's functions: f64, CPUs without AVX2, and the twin of the fast paths.
#[derive(Clone, Copy)]
pub struct Plain<T>(T);

// SAFETY: this is the C library's function, which takes any number.
unsafe extern "C" {
    safe fn erfc(x: f64) -> f64;
}

macro_rules! plain {
    ($($name:ident($($arg:ident),*) = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self $(, $arg: Self)*) -> Self {
            let body: fn(T $(, plain!(@real $arg))*) -> T = $body;
            Self(body(self.0 $(, $arg.0)*))
        }
    )*};
    (@real $arg:ident) => { T };
}

impl<T: Real> Algebra for Plain<T> {
    type Real = T;

    #[inline(always)]
    fn splat(x: T) -> Self {
        Self(x)
    }

    plain! {
        add(other) = |a, b| a + b;
        sub(other) = |a, b| a - b;
        mul(other) = |a, b| a * b;
        div(other) = |a, b| a / b;
        mul_add(factor, addend) = |a, b, c| a * b + c;
        max(other) = |a, b| if a > b { a } else { b };
        min(other) = |a, b| if a < b { a } else { b };
        if_less(other, then, otherwise) = |a, b, x, y| if a < b { x } else { y };
        if_equal(other, then, otherwise) = |a, b, x, y| if a == b { x } else { y };
        sqrt() = T::sqrt;
        exp() = T::exp;
        tanh() = T::tanh;
        log() = T::ln;
        normal_tail(bell) = |x, _| T::from_f64(0.5 * erfc(Element::to_f64(x.abs()) * FRAC_1_SQRT_2));
    }
}

impl<T: Real> Lanes for Plain<T> {
    const WIDTH: usize = 1;

    #[inline(always)]
    unsafe fn load(from: *const T) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { *from })
    }

    unsafe fn load_first(_: *const T, _: usize) -> Self {
        Self(T::zero())
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T) {
        // SAFETY: the caller's promise.
        unsafe { *to = self.0 }
    }

    unsafe fn store_first(self, _: *mut T, _: usize) {}

    #[inline(always)]
    fn any_equal(self, other: Self) -> bool {
        self.0 == other.0
    }

    plain! {
        sin() = T::sin;
        cos() = T::cos;
        pow(exponent) = T::powf;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, clap::ValueEnum)]
pub enum VectorLevel {
    /// Runs on any CPU
    Plain = 1,
    /// AVX2 with FMA
    Avx2,
    /// AVX-512F
    Avx512,
}

impl VectorLevel {
    /// The highest level that this CPU has.
    pub fn detected() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            return if is_x86_feature_detected!("avx512f") { Self::Avx512 } else { Self::Avx2 };
        }
        Self::Plain
    }

    pub fn name(self) -> &'static str {
        ["plain", "AVX2", "AVX-512"][self as usize - 1]
    }
}

/// 0 until a level is forced.
static FORCED: AtomicU8 = AtomicU8::new(0);

pub fn set_vector_level(level: VectorLevel) -> Result<()> {
    ensure!(level <= VectorLevel::detected(), "this CPU has no {}", level.name());
    FORCED.store(level as u8, Relaxed);
    Ok(())
}

pub fn vector_level() -> VectorLevel {
    match FORCED.load(Relaxed) {
        0 => VectorLevel::detected(),
        1 => VectorLevel::Plain,
        2 => VectorLevel::Avx2,
        _ => VectorLevel::Avx512,
    }
}

/// Work that is generic over the vector type. `run` must be `#[inline(always)]`.
pub trait Vectorised {
    fn run<L: Lanes>(self);
}

/// Runs `work` with the widest vectors of `dtype`, which is a real type.
pub fn dispatch(dtype: DType, work: impl Vectorised) {
    match (dtype, vector_level()) {
        // SAFETY: the level is never above the detected one.
        #[cfg(target_arch = "x86_64")]
        (DType::F32, VectorLevel::Avx2) => unsafe { super::x86::with_avx2(work) },
        // SAFETY: likewise.
        #[cfg(target_arch = "x86_64")]
        (DType::F32, VectorLevel::Avx512) => unsafe { super::x86::with_avx512(work) },
        (DType::F32, _) => work.run::<Plain<f32>>(),
        (DType::F64, _) => work.run::<Plain<f64>>(),
        (DType::I64, _) => unreachable!("`launch` refuses arithmetic on integers"),
    }
}

/// As [`dispatch`], but for rows of `ncol` elements, which AVX-512 would leave half empty if they are short.
pub fn dispatch_within(dtype: DType, ncol: usize, work: impl Vectorised) {
    #[cfg(target_arch = "x86_64")]
    if lanes_of(dtype) == 16 && ncol <= 8 {
        // SAFETY: the level of AVX-512 includes AVX2.
        return unsafe { super::x86::with_avx2(work) };
    }
    let _ = ncol;
    dispatch(dtype, work);
}

/// The width of the vectors that [`dispatch`] takes.
pub fn lanes_of(dtype: DType) -> usize {
    match (dtype, vector_level()) {
        (DType::F32, VectorLevel::Avx2) => 8,
        (DType::F32, VectorLevel::Avx512) => 16,
        (DType::F32, VectorLevel::Plain) | (DType::F64 | DType::I64, _) => 1,
    }
}

/// While this lives, the thread's arithmetic treats denormal numbers as 0. Decaying momentum and saturated gates
/// produce them all the time, and some CPUs take a hundred times as long over each.
pub struct FlushDenormals {
    #[cfg(target_arch = "x86_64")]
    _restore: super::x86::ControlWord,
}

impl FlushDenormals {
    pub fn new() -> Self {
        Self {
            #[cfg(target_arch = "x86_64")]
            _restore: super::x86::ControlWord::flush_denormals(),
        }
    }
}
