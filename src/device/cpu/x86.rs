//! [`Lanes`] for AVX2 and AVX-512. Both evaluate the same formulas, so their pointwise results have the same bits.

use std::arch::asm;
use std::arch::x86_64::*;

use super::lanes::{Algebra, Lanes, Vectorised};
use super::series::{self, Exponent, by_series};

#[target_feature(enable = "avx2,fma")]
pub fn with_avx2(work: impl Vectorised) {
    work.run::<Avx2>();
}

#[target_feature(enable = "avx2,fma,avx512f")]
pub fn with_avx512(work: impl Vectorised) {
    work.run::<Avx512>();
}

#[derive(Clone, Copy)]
pub struct Avx2(__m256);

#[derive(Clone, Copy)]
pub struct Avx512(__m512);

/// Defines methods that are one intrinsic each.
macro_rules! intrinsics {
    ($($name:ident($($arg:ident),*) = $intrinsic:ident;)*) => {$(
        #[inline(always)]
        fn $name(self $(, $arg: Self)*) -> Self {
            // SAFETY: vectors of this type exist only where the CPU has its instructions.
            Self(unsafe { $intrinsic(self.0 $(, $arg.0)*) })
        }
    )*};
}

/// Defines methods from expressions over intrinsics.
macro_rules! methods {
    ($($($unsafe:ident)? [$name:ident($($signature:tt)*) $(-> $result:ty)?] $body:expr;)*) => {$(
        #[inline(always)]
        $($unsafe)? fn $name($($signature)*) $(-> $result)? {
            // SAFETY: as in `intrinsics`. For pointers, the trait states what the caller promises.
            unsafe { $body }
        }
    )*};
}

impl Avx2 {
    methods! {
        [first(count: usize) -> __m256i]
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    }
}

impl Exponent for Avx2 {
    methods! {
        [low_bits_as_exponent(self) -> Self]
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))));
        [exponent_and_mantissa(self) -> (Self, Self)] {
            let bits = _mm256_castps_si256(self.0);
            let exponent = _mm256_srai_epi32::<23>(_mm256_sub_epi32(bits, _mm256_set1_epi32(series::LEAST_MANTISSA)));
            let mantissa = _mm256_sub_epi32(bits, _mm256_slli_epi32::<23>(exponent));
            (Self(_mm256_cvtepi32_ps(exponent)), Self(_mm256_castsi256_ps(mantissa)))
        };
    }
}

impl Algebra for Avx2 {
    type Real = f32;

    methods! {
        [splat(x: f32) -> Self] Self(_mm256_set1_ps(x));
        [if_less(self, other: Self, then: Self, otherwise: Self) -> Self]
            Self(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)));
        [if_equal(self, other: Self, then: Self, otherwise: Self) -> Self]
            Self(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0)));
    }

    intrinsics! {
        add(other) = _mm256_add_ps;
        sub(other) = _mm256_sub_ps;
        mul(other) = _mm256_mul_ps;
        div(other) = _mm256_div_ps;
        mul_add(factor, addend) = _mm256_fmadd_ps;
        max(other) = _mm256_max_ps;
        min(other) = _mm256_min_ps;
        sqrt() = _mm256_sqrt_ps;
    }

    by_series!(exp() tanh() log() normal_tail(bell));
}

impl Lanes for Avx2 {
    const WIDTH: usize = 8;

    methods! {
        [any_equal(self, other: Self) -> bool] _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0)) != 0;
        unsafe [load(from: *const f32) -> Self] Self(_mm256_loadu_ps(from));
        unsafe [load_first(from: *const f32, count: usize) -> Self] Self(_mm256_maskload_ps(from, Self::first(count)));
        unsafe [store(self, to: *mut f32)] _mm256_storeu_ps(to, self.0);
        unsafe [store_first(self, to: *mut f32, count: usize)] _mm256_maskstore_ps(to, Self::first(count), self.0);
    }

    by_series!(sin() cos() pow(exponent));
}

impl Exponent for Avx512 {
    methods! {
        [low_bits_as_exponent(self) -> Self]
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))));
        [exponent_and_mantissa(self) -> (Self, Self)] {
            let bits = _mm512_castps_si512(self.0);
            let exponent = _mm512_srai_epi32::<23>(_mm512_sub_epi32(bits, _mm512_set1_epi32(series::LEAST_MANTISSA)));
            let mantissa = _mm512_sub_epi32(bits, _mm512_slli_epi32::<23>(exponent));
            (Self(_mm512_cvtepi32_ps(exponent)), Self(_mm512_castsi512_ps(mantissa)))
        };
    }
}

impl Algebra for Avx512 {
    type Real = f32;

    methods! {
        [splat(x: f32) -> Self] Self(_mm512_set1_ps(x));
        [if_less(self, other: Self, then: Self, otherwise: Self) -> Self]
            Self(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0), otherwise.0, then.0));
        [if_equal(self, other: Self, then: Self, otherwise: Self) -> Self]
            Self(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0), otherwise.0, then.0));
    }

    intrinsics! {
        add(other) = _mm512_add_ps;
        sub(other) = _mm512_sub_ps;
        mul(other) = _mm512_mul_ps;
        div(other) = _mm512_div_ps;
        mul_add(factor, addend) = _mm512_fmadd_ps;
        max(other) = _mm512_max_ps;
        min(other) = _mm512_min_ps;
        sqrt() = _mm512_sqrt_ps;
    }

    by_series!(exp() tanh() log() normal_tail(bell));
}

impl Lanes for Avx512 {
    const WIDTH: usize = 16;

    methods! {
        [any_equal(self, other: Self) -> bool] _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0) != 0;
        unsafe [load(from: *const f32) -> Self] Self(_mm512_loadu_ps(from));
        unsafe [load_first(from: *const f32, count: usize) -> Self] Self(_mm512_maskz_loadu_ps((1 << count) - 1, from));
        unsafe [store(self, to: *mut f32)] _mm512_storeu_ps(to, self.0);
        unsafe [store_first(self, to: *mut f32, count: usize)] _mm512_mask_storeu_ps(to, (1 << count) - 1, self.0);
    }

    by_series!(sin() cos() pow(exponent));
}

/// Writes the transpose of an 8x8 block.
///
/// # Safety
/// The CPU must have AVX2, and both blocks must be valid.
#[inline(always)]
pub unsafe fn transpose_8x8(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        for half in [0, 4] {
            // Each vector holds four columns of row i and of row i + 4, so the shuffles stay within 128-bit halves.
            let mut rows = [_mm256_setzero_ps(); 4];
            for (i, row) in rows.iter_mut().enumerate() {
                *row = _mm256_loadu2_m128(from.add((i + 4) * from_stride + half), from.add(i * from_stride + half));
            }
            let (low01, high01) = (_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[0], rows[1]));
            let (low23, high23) = (_mm256_unpacklo_ps(rows[2], rows[3]), _mm256_unpackhi_ps(rows[2], rows[3]));
            _mm256_storeu_ps(to.add(half * to_stride), _mm256_shuffle_ps::<0x44>(low01, low23));
            _mm256_storeu_ps(to.add((half + 1) * to_stride), _mm256_shuffle_ps::<0xee>(low01, low23));
            _mm256_storeu_ps(to.add((half + 2) * to_stride), _mm256_shuffle_ps::<0x44>(high01, high23));
            _mm256_storeu_ps(to.add((half + 3) * to_stride), _mm256_shuffle_ps::<0xee>(high01, high23));
        }
    }
}

/// Writes eight elements of each of the `rows`, from `first` on, as eight rows of sixteen.
///
/// # Safety
/// The CPU must have AVX-512, and those elements must be valid on both sides.
#[inline(always)]
pub unsafe fn transpose_16x8(rows: &[*const f32; 16], first: usize, to: *mut f32, to_stride: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        // Eight rows at a time are transposed within each 128-bit quarter, and the quarters are then put in order.
        let mut quarters = [[_mm512_setzero_ps(); 4]; 2];
        for (half, quarters) in quarters.iter_mut().enumerate() {
            let mut pairs = [_mm512_setzero_ps(); 4];
            for (i, pair) in pairs.iter_mut().enumerate() {
                let low = _mm512_castpd256_pd512(_mm256_loadu_pd(rows[8 * half + i].add(first).cast()));
                let high = _mm256_loadu_pd(rows[8 * half + i + 4].add(first).cast());
                *pair = _mm512_castpd_ps(_mm512_insertf64x4::<1>(low, high));
            }
            let (low01, high01) = (_mm512_unpacklo_ps(pairs[0], pairs[1]), _mm512_unpackhi_ps(pairs[0], pairs[1]));
            let (low23, high23) = (_mm512_unpacklo_ps(pairs[2], pairs[3]), _mm512_unpackhi_ps(pairs[2], pairs[3]));
            *quarters = [
                _mm512_shuffle_ps::<0x44>(low01, low23),
                _mm512_shuffle_ps::<0xee>(low01, low23),
                _mm512_shuffle_ps::<0x44>(high01, high23),
                _mm512_shuffle_ps::<0xee>(high01, high23),
            ];
        }
        for (k, (upper, lower)) in quarters[0].into_iter().zip(quarters[1]).enumerate() {
            _mm512_storeu_ps(to.add(k * to_stride), _mm512_shuffle_f32x4::<0x88>(upper, lower));
            _mm512_storeu_ps(to.add((k + 4) * to_stride), _mm512_shuffle_f32x4::<0xdd>(upper, lower));
        }
    }
}

/// The thread's earlier floating-point mode, which comes back on drop.
pub struct ControlWord(u32);

impl ControlWord {
    pub fn flush_denormals() -> Self {
        const FLUSH_RESULTS_AND_OPERANDS: u32 = 0x8040;
        let mut word = 0u32;
        // SAFETY: stores MXCSR into `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        Self::set(word | FLUSH_RESULTS_AND_OPERANDS);
        Self(word)
    }

    fn set(word: u32) {
        // SAFETY: only the treatment of denormal numbers differs from the default, and no kernel depends on it.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

impl Drop for ControlWord {
    fn drop(&mut self) {
        Self::set(self.0);
    }
}
