//! The innermost product for a `b` that comes straight from memory. Its sums are in the order of `micro`'s.

use super::super::UNROLLED;
use super::super::micro::{Tile, opaque, panel_width, store};
use crate::device::cpu::lanes::Lanes;
use crate::device::cpu::memory::{LINE, prefetch};
use crate::device::cpu::view::View;

/// How a tile finds the elements of `b`. All are distances in elements.
#[derive(Clone, Copy)]
pub struct Reading {
    pub term_stride: usize,
    /// From a panel to the next, in a tile that is wider than one.
    pub panel_stride: usize,
    /// From what is read to what is fetched meanwhile.
    pub ahead: isize,
}

/// What else a tile does.
#[derive(Clone, Copy)]
pub struct Extras {
    /// With `COPIES`, where it leaves `b` as a panel.
    pub copy: *mut f32,
    /// With `SPREADS`, a quarter of a panel that it fetches in place of what is `ahead`.
    pub upcoming: *const f32,
    /// What it adds to the product in place of the old `c`.
    pub addend: Option<View<f32>>,
}

impl Extras {
    pub const NONE: Self = Self { copy: std::ptr::null_mut(), upcoming: std::ptr::null(), addend: None };
}

/// The columns of a tile in a product of `nrow` rows. Each sum waits for its last step, so one or two rows of AVX2
/// need several panels to keep the multipliers busy.
#[inline(always)]
pub const fn width<L: Lanes>(nrow: usize) -> usize {
    match (L::WIDTH, nrow) {
        (8, 1) => 64,
        (8, 2) => 32,
        _ => panel_width::<L>(),
    }
}

/// Multiplies a tile of [`width`] columns. With `COPIES` or `SPREADS`, it has at least three rows.
///
/// # Safety
/// The operands must be valid at those sizes.
#[inline(always)]
pub unsafe fn multiply<L: Lanes<Real = f32>, const COPIES: bool, const SPREADS: bool>(
    tile: &Tile,
    reading: Reading,
    extras: Extras,
) {
    // SAFETY: the caller's promise.
    unsafe {
        match tile.nrow {
            1 if !COPIES && !SPREADS => sized::<L, 1, COPIES, SPREADS>(tile, reading, extras),
            2 if !COPIES && !SPREADS => sized::<L, 2, COPIES, SPREADS>(tile, reading, extras),
            3 => sized::<L, 3, COPIES, SPREADS>(tile, reading, extras),
            4 => sized::<L, 4, COPIES, SPREADS>(tile, reading, extras),
            5 => sized::<L, 5, COPIES, SPREADS>(tile, reading, extras),
            _ => sized::<L, 6, COPIES, SPREADS>(tile, reading, extras),
        }
    }
}

#[inline(always)]
unsafe fn sized<L: Lanes<Real = f32>, const R: usize, const COPIES: bool, const SPREADS: bool>(
    tile: &Tile,
    reading: Reading,
    extras: Extras,
) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

    let (zero, panel) = (L::splat(0.0), panel_width::<L>());
    let (mut sums, mut row_of_b, mut rows) = ([[zero; UNROLLED]; UNROLLED], [zero; UNROLLED], [tile.a; UNROLLED]);
    unrolled!(r < R => rows[r] = opaque(tile.a.wrapping_add(r * tile.a_row_stride) as usize) as *const f32);
    let place = |column: usize| column / panel * reading.panel_stride + column % panel;
    let (mut at, mut b, Extras { copy: to, upcoming, addend }) = (0, tile.b, extras);
    // SAFETY: the promise made to `multiply`. A prefetch takes any address.
    unsafe {
        for term in 0..tile.terms {
            unrolled!(v < width::<L>(R) / L::WIDTH => row_of_b[v] = L::load(b.add(place(v * L::WIDTH))));
            unrolled!(v < COPIES as usize * L::WIDTH / 4 => row_of_b[v].store(to.add(term * panel + v * L::WIDTH)));
            if SPREADS {
                prefetch(upcoming.wrapping_add(term * panel / 4));
            }
            unrolled!(line < !SPREADS as usize * width::<L>(R) / LINE => {
                _mm_prefetch::<_MM_HINT_T0>(b.wrapping_add(place(line * LINE)).wrapping_offset(reading.ahead).cast());
            });
            unrolled!(r < R => {
                let factor = L::splat(*rows[r].add(at));
                unrolled!(v < width::<L>(R) / L::WIDTH => sums[r][v] = factor.mul_add(row_of_b[v], sums[r][v]));
            });
            (at, b) = (opaque(at + tile.a_term_stride), b.wrapping_add(reading.term_stride));
        }
        let alpha = L::splat(tile.alpha);
        unrolled!(r < R => unrolled!(v < width::<L>(R) / L::WIDTH => {
            let (product, c) = (sums[r][v].mul(alpha), tile.c.add(r * tile.c_row_stride + v * L::WIDTH));
            match addend {
                Some(addend) => product.add(L::load(addend.at(r, 0).add(v * L::WIDTH))).store(c),
                None => store(product, c, 0, tile.beta),
            }
        }));
    }
}
