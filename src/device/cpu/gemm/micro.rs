//! The innermost product: a tile of up to six rows and one panel, held in registers.

use std::ops::Range;

use super::UNROLLED;
use crate::device::cpu::lanes::Lanes;
use crate::device::cpu::memory::{LINE, prefetch};

/// The most rows in a tile.
pub const ROWS: usize = 6;

/// The columns of a panel: two vectors of AVX2 or four of AVX-512, which with six rows fills the registers.
pub const fn panel_width<L: Lanes>() -> usize {
    L::WIDTH * L::WIDTH / 4
}

/// The rows of strip `k` among `strips`. They are spread evenly, as a strip of one or two would leave the multipliers idle.
#[inline(always)]
pub fn strip_rows(nrow: usize, strips: usize, k: usize) -> Range<usize> {
    let (each, longer) = (nrow / strips, nrow % strips);
    let first = k * each + k.min(longer);
    first..first + each + usize::from(k < longer)
}

/// c = alpha a b + beta c, where a is `nrow` x `terms` and b is a panel of `terms` x `ncol`.
#[derive(Clone, Copy)]
pub struct Tile {
    pub nrow: usize,
    pub ncol: usize,
    pub terms: usize,
    pub a: *const f32,
    pub a_row_stride: usize,
    pub a_term_stride: usize,
    pub b: *const f32,
    pub c: *mut f32,
    pub c_row_stride: usize,
    pub alpha: f32,
    pub beta: f32,
}

/// Memory that is needed soon. Every fourth term fetches a panel's width of it, so that memory works while the
/// multipliers do. Fetching many lines at once would hold up the loads of the product itself.
#[derive(Clone, Copy)]
pub struct Upcoming {
    pub first: *const f32,
    /// In elements, from one fetch to the next.
    pub step: usize,
    pub fetches: usize,
}

impl Upcoming {
    pub const NOTHING: Self = Self { first: std::ptr::null(), step: 0, fetches: 0 };

    /// `length` elements in a row.
    #[inline(always)]
    pub fn run<L: Lanes>(first: *const f32, length: usize) -> Self {
        Self { first, step: panel_width::<L>(), fetches: length.div_ceil(panel_width::<L>()) }
    }
}

/// # Safety
/// The three operands must be valid at those sizes.
#[inline(always)]
pub unsafe fn multiply<L: Lanes<Real = f32>>(tile: &Tile, upcoming: &[Upcoming]) {
    // SAFETY: the caller's promise.
    unsafe { multiply_strided::<L>(tile, panel_width::<L>(), upcoming) }
}

/// As [`multiply`], with the rows of b `b_stride` apart.
#[inline(always)]
pub unsafe fn multiply_strided<L: Lanes<Real = f32>>(tile: &Tile, b_stride: usize, upcoming: &[Upcoming]) {
    macro_rules! with_rows {
        ($vectors:literal) => {
            match tile.nrow {
                6 => sized::<L, 6, $vectors>(tile, b_stride, upcoming),
                5 => sized::<L, 5, $vectors>(tile, b_stride, upcoming),
                4 => sized::<L, 4, $vectors>(tile, b_stride, upcoming),
                3 => sized::<L, 3, $vectors>(tile, b_stride, upcoming),
                2 => sized::<L, 2, $vectors>(tile, b_stride, upcoming),
                _ => sized::<L, 1, $vectors>(tile, b_stride, upcoming),
            }
        };
    }
    // SAFETY: the caller's promise.
    unsafe {
        match tile.ncol.div_ceil(L::WIDTH) {
            4 if L::WIDTH > 8 => with_rows!(4),
            3 if L::WIDTH > 8 => with_rows!(3),
            2 => with_rows!(2),
            _ => with_rows!(1),
        }
    }
}

/// For `R` rows and `V` vectors.
#[inline(always)]
unsafe fn sized<L: Lanes<Real = f32>, const R: usize, const V: usize>(
    tile: &Tile,
    b_stride: usize,
    upcoming: &[Upcoming],
) {
    let (mut sums, mut row_of_b, mut rows) =
        ([[L::splat(0.0); UNROLLED]; UNROLLED], [L::splat(0.0); UNROLLED], [tile.a; UNROLLED]);
    unrolled!(r < R => rows[r] = opaque(tile.a.wrapping_add(r * tile.a_row_stride) as usize) as *const f32);
    let (mut at, mut b) = (0, tile.b);
    // SAFETY: the promise made to `multiply`.
    unsafe {
        macro_rules! term {
            () => {
                unrolled!(v < V => row_of_b[v] = L::load(b.add(v * L::WIDTH)));
                unrolled!(r < R => {
                    let factor = L::splat(*rows[r].add(at));
                    unrolled!(v < V => sums[r][v] = factor.mul_add(row_of_b[v], sums[r][v]));
                });
                at = opaque(at + tile.a_term_stride);
                b = b.wrapping_add(b_stride);
            };
        }
        // One loop serves all that is upcoming. With a loop for each, LLVM keeps the sums on the stack between them.
        let (mut waiting, mut now) = (upcoming.iter(), Upcoming::NOTHING);
        for _ in 0..tile.terms / 4 {
            if now.fetches == 0 {
                now = waiting.next().copied().unwrap_or(Upcoming { first: b, step: 0, fetches: usize::MAX });
            }
            unrolled!(line < panel_width::<L>() / LINE => prefetch(now.first.wrapping_add(line * LINE)));
            (now.first, now.fetches) = (now.first.wrapping_add(now.step), now.fetches.saturating_sub(1));
            term!();
            term!();
            term!();
            term!();
        }
        for _ in 0..tile.terms % 4 {
            term!();
        }

        let (alpha, rest) = (L::splat(tile.alpha), tile.ncol % L::WIDTH);
        unrolled!(r < R => unrolled!(v < V => {
            let c = tile.c.add(r * tile.c_row_stride + v * L::WIDTH);
            store(sums[r][v].mul(alpha), c, if v + 1 == V { rest } else { 0 }, tile.beta);
        }));
    }
}

/// c = product + beta c, for the first `rest` lanes, or for all if that is 0.
#[inline(always)]
pub unsafe fn store<L: Lanes<Real = f32>>(product: L, c: *mut f32, rest: usize, beta: f32) {
    // SAFETY: the promise made to `multiply`.
    unsafe {
        match (rest > 0, beta == 0.0) {
            (false, true) => product.store(c),
            (false, false) => L::load(c).mul_add(L::splat(beta), product).store(c),
            (true, true) => product.store_first(c, rest),
            (true, false) => L::load_first(c, rest).mul_add(L::splat(beta), product).store_first(c, rest),
        }
    }
}

/// Hides where an address came from. Otherwise LLVM walks the rows with one chain of additions, which then takes as
/// long as the multiplications.
#[inline(always)]
pub fn opaque(mut x: usize) -> usize {
    // SAFETY: the assembly is empty.
    unsafe { std::arch::asm!("/* {0} */", inout(reg) x, options(pure, nomem, nostack, preserves_flags)) };
    x
}
