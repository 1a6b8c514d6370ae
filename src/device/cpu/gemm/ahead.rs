//! Deals out what the next tiles need among the present ones, each of which fetches a little while it multiplies.

use std::ops::Range;

use super::micro::{ROWS, Upcoming, panel_width};
use crate::device::cpu::lanes::Lanes;
use crate::device::cpu::memory::LINE;
use crate::device::cpu::view::View;
use crate::device::{Mapping, Source};

/// The first full matrix that `after` reads besides the product `out`, such as the weight that it updates.
pub fn other_input(after: &Mapping, out: View<f32>) -> Option<View<f32>> {
    let mut inputs = after.inputs.iter().filter_map(Source::matrix).map(View::of);
    inputs.find(|input| input.first != out.first && input.row_stride > 1 && input.col_stride == 1)
}

/// Hands out a view for fetching, a few stretches of memory for each tile.
pub struct Rows {
    rest: View<f32>,
    each: usize,
}

impl Rows {
    /// A tile has no time to fetch more stretches than this.
    pub const MOST: usize = ROWS;

    /// Spreads `view` over that many tiles.
    #[inline(always)]
    pub fn of(view: View<f32>, tiles: usize) -> Self {
        let rest = if view.col_stride == 1 { view } else { view.transposed() };
        Self { rest, each: rest.nrow.div_ceil(tiles).min(Self::MOST) }
    }

    #[inline(always)]
    pub fn take<L: Lanes>(&mut self, add: &mut impl FnMut(Upcoming)) {
        let (rest, count) = (self.rest, self.each.min(self.rest.nrow));
        (0..count).for_each(|i| add(Upcoming::run::<L>(rest.at(i, 0), rest.ncol + LINE - 1)));
        self.rest = rest.part(count, 0, rest.nrow - count, rest.ncol);
    }
}

/// A transposed `a` that is read in place. One fetch brings a term of a whole band of rows, as many as a panel is wide,
/// so the tiles of each band share out the terms of the next.
pub struct Bands {
    pub a: View<f32>,
    /// The task's rows, and the terms of its present block.
    pub rows: Range<usize>,
    pub terms: Range<usize>,
    /// The tiles in a strip.
    pub panels: usize,
}

impl Bands {
    /// The share of tile `n` in the strip that has those rows.
    #[inline(always)]
    pub fn share<L: Lanes>(&self, strip: Range<usize>, n: usize) -> Upcoming {
        let band = panel_width::<L>();
        let (within, next_band) = (strip.start % band, (strip.start / band + 1) * band);
        let [from, to] =
            [n, n + 1].map(|n| self.terms.len() * (within * self.panels + n * strip.len()) / (band * self.panels));
        // The band's first cache line has come with the one before.
        let first = match next_band < self.rows.end {
            true => self.a.at(next_band + LINE - 1, self.terms.start + from),
            false => self.a.at(self.rows.start, self.terms.end + from),
        };
        Upcoming { first, step: self.a.col_stride, fetches: to - from + 1 }
    }
}
