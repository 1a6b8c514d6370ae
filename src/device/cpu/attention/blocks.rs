//! Attention block by block, with a running softmax, so that no matrix of frames x frames is stored.
//!
//! A tile of scores has a row for each key and a lane for each query, so the softmax never sums across a vector. The
//! frames of a head lie far apart, and would fall into the same few sets of the cache, so they are copied together
//! first. The blocks are cut at fixed frames and summed in rising order, and so the tasks' bounds change no result.
//!
//! All `unsafe` functions here need a task that has its frames of the destinations to itself.

use std::ops::Range;

use super::head::{Head, Lines, lowest, overlap};
use crate::device::Element;
use crate::device::cpu::gemm::cached::{multiply, transpose};
use crate::device::cpu::lanes::{Lanes, MAX_LANES, Real};
use crate::device::cpu::memory::{Scratch, prefetch, scratch};
use crate::device::cpu::pool::blocks_of;
use crate::device::cpu::view::View;

/// The queries and the keys of a tile.
pub const BLOCK: usize = 64;
/// The frames of one side that stay in scratch space while the other side passes by.
pub const SPAN: usize = 8 * BLOCK;

/// Dense matrices of these shapes in the thread's scratch space, with each row padded to whole vectors.
fn carve<T, const N: usize>(shapes: [(usize, usize); N]) -> [View<T>; N] {
    let elements: usize = shapes.iter().map(|&(nrow, ncol)| nrow * ncol.next_multiple_of(MAX_LANES)).sum();
    let mut next: *mut T = scratch(Scratch::PackedBlock, elements * size_of::<T>());
    shapes.map(|(nrow, ncol)| {
        let view = View { first: next, nrow, ncol, row_stride: ncol.next_multiple_of(MAX_LANES), col_stride: 1 };
        next = next.wrapping_add(nrow * view.row_stride);
        view
    })
}

/// The rows of `view` for `frames`, if its first row is that of the frame `origin`.
#[inline(always)]
fn rows<T: Real>(view: View<T>, frames: &Range<usize>, origin: usize) -> View<T> {
    view.part(frames.start - origin, 0, frames.len(), view.ncol)
}

#[inline(always)]
fn columns<T: Real>(view: View<T>, frames: &Range<usize>, origin: usize) -> View<T> {
    view.part(0, frames.start - origin, view.nrow, frames.len())
}

/// `view` must come from [`carve`].
#[inline(always)]
unsafe fn clear<T: Real>(view: View<T>) {
    // SAFETY: its rows follow each other.
    unsafe { view.first.write_bytes(0, view.nrow * view.row_stride) }
}

/// Copies `count` elements times `factor`. Returns a vector that is 0 unless one of them is infinite or NaN.
#[inline(always)]
unsafe fn copy<L: Lanes>(from: *const L::Real, to: *mut L::Real, count: usize, factor: L) -> L {
    let (zero, whole) = (L::constant(0.0), count - count % L::WIDTH);
    let mut flaws = zero;
    // SAFETY: the caller gives rows of `count` elements.
    unsafe {
        for j in (0..whole).step_by(L::WIDTH) {
            let x = L::load(from.add(j)).mul(factor);
            x.store(to.add(j));
            flaws = x.mul_add(zero, flaws);
        }
        if whole < count {
            let x = L::load_first(from.add(whole), count - whole).mul(factor);
            x.store_first(to.add(whole), count - whole);
            flaws = x.mul_add(zero, flaws);
        }
    }
    flaws
}

#[inline(always)]
fn is_flawless<L: Lanes>(flaws: L) -> bool {
    let zero = L::constant(0.0);
    !flaws.if_equal(zero, L::constant(1.0), zero).any_equal(zero)
}

/// Copies `frames` to the first rows of `to`. Returns whether all their numbers are finite.
#[inline(always)]
unsafe fn pack<L: Lanes>(from: &Lines<L::Real>, frames: &Range<usize>, to: View<L::Real>) -> bool {
    let mut flaws = L::constant(0.0);
    for (i, t) in frames.clone().enumerate() {
        let upcoming = from.row((t + 8).min(frames.end - 1));
        (0..to.ncol).step_by(MAX_LANES).for_each(|j| prefetch(upcoming.wrapping_add(j)));
        // SAFETY: both rows have the head's width.
        flaws = flaws.add(unsafe { copy(from.row(t), to.at(i, 0), to.ncol, L::constant(1.0)) });
    }
    is_flawless(flaws)
}

/// The opposite of [`pack`], with the same result.
#[inline(always)]
unsafe fn unpack<L: Lanes>(from: View<L::Real>, frames: &Range<usize>, to: &Lines<L::Real>) -> bool {
    let mut flaws = L::constant(0.0);
    for (i, t) in frames.clone().enumerate() {
        // SAFETY: both rows have the head's width.
        flaws = flaws.add(unsafe { copy(from.at(i, 0), to.row(t), from.ncol, L::constant(1.0)) });
    }
    is_flawless(flaws)
}

/// The keys and the queries of one tile. No vector has queries both of the piece and outside it.
struct Piece {
    keys: Range<usize>,
    queries: Range<usize>,
    /// Whether each of the queries sees each of the keys.
    is_whole: bool,
}

/// Covers the pairs that meet in a block of each. At an edge the keys are halved, so that fewer pairs are masked.
fn pieces<T: Real>(head: &Head<T>, keys: Range<usize>, queries: Range<usize>) -> impl Iterator<Item = Piece> {
    let is_whole = |keys: &Range<usize>, queries: &Range<usize>| {
        [queries.start, queries.end - 1].iter().all(|&t| overlap(&head.keys_seen_by(&(t..t + 1)), keys) == *keys)
    };
    let size = if is_whole(&keys, &queries) { BLOCK } else { BLOCK / 2 };
    let seen = overlap(&keys, &head.keys_seen_by(&queries));
    blocks_of(seen, size).map(move |keys| {
        let seeing = overlap(&queries, &head.queries_seeing(&keys));
        let queries = seeing.start / MAX_LANES * MAX_LANES..queries.end.min(seeing.end.next_multiple_of(MAX_LANES));
        Piece { is_whole: is_whole(&keys, &queries), keys, queries }
    })
}

impl Piece {
    /// The corner of a tile's room that this piece fills.
    #[inline(always)]
    fn within<T: Real>(&self, room: View<T>) -> View<T> {
        room.part(0, 0, self.keys.len(), self.queries.len())
    }

    /// Puts `filling` in the place of each pair that does not meet.
    #[inline(always)]
    unsafe fn mask<L: Lanes>(&self, head: &Head<L::Real>, tile: View<L::Real>, filling: f64) {
        let lanes = L::from_array(std::array::from_fn(|lane| L::Real::from_f64(lane as f64)));
        for (i, key) in self.keys.clone().enumerate().filter(|_| !self.is_whole) {
            let seeing = overlap(&self.queries, &head.queries_seeing(&(key..key + 1)));
            let [first, end] = [seeing.start, seeing.end].map(|t| (t - self.queries.start) as i32 as f64);
            let (first, end, filling) = (L::constant(first), L::constant(end), L::constant(filling));
            let mut place = lanes;
            for j in (0..tile.ncol).step_by(L::WIDTH) {
                // SAFETY: the tile's rows are padded to whole vectors.
                unsafe {
                    let so_far = place.if_less(end, L::load(tile.at(i, j)), filling);
                    place.if_less(first, filling, so_far).store(tile.at(i, j));
                }
                place = place.add(L::constant(L::WIDTH as f64));
            }
        }
    }

    /// What dropout multiplies row `i` of the tile by.
    #[inline(always)]
    fn factors<T: Real>(&self, head: &Head<T>, i: usize) -> [T; BLOCK] {
        let mut factors = [T::zero(); BLOCK];
        for (j, factor) in factors.iter_mut().enumerate() {
            *factor = head.factor(self.queries.start + j, self.keys.start + i);
        }
        factors
    }
}

/// Takes a tile of scores into the running maximum and sum of each query, and leaves its weights in their place.
/// `running` has those two rows, and a third that gets the factor by which the earlier weights shrink.
#[inline(always)]
unsafe fn advance_softmax<L: Lanes>(tile: View<L::Real>, running: View<L::Real>) {
    for j in (0..tile.ncol).step_by(L::WIDTH) {
        // SAFETY: the rows of both are padded to whole vectors.
        unsafe {
            let earlier = L::load(running.at(0, j));
            let (mut top, mut total) = (earlier, L::constant(0.0));
            for i in 0..tile.nrow {
                top = L::load(tile.at(i, j)).max(top);
            }
            for i in 0..tile.nrow {
                let weight = L::load(tile.at(i, j)).sub(top).exp();
                weight.store(tile.at(i, j));
                total = total.add(weight);
            }
            let fading = earlier.sub(top).exp();
            top.store(running.at(0, j));
            L::load(running.at(1, j)).mul_add(fading, total).store(running.at(1, j));
            fading.store(running.at(2, j));
        }
    }
}

/// The outputs and log-sums of `span`, which starts a block and has at most [`SPAN`] queries.
#[inline(always)]
pub unsafe fn forward<L: Lanes>(head: &Head<L::Real>, span: Range<usize>) {
    let (key_width, value_width, room) = (head.k.width, head.v.width, span.len().next_multiple_of(BLOCK));
    let [turned, sums, running, k, v, scores] = carve::<L::Real, 6>([
        (room / BLOCK * key_width, BLOCK),
        (room, value_width),
        (3, room),
        (BLOCK, key_width),
        (BLOCK, value_width),
        (BLOCK, BLOCK),
    ]);
    let turned =
        |block: &Range<usize>| turned.part((block.start - span.start) / BLOCK * key_width, 0, key_width, BLOCK);
    let (zero, one) = (L::Real::from_f64(0.0), L::Real::from_f64(1.0));
    // SAFETY: the views are this thread's own, and all parts lie inside them.
    unsafe {
        for block in blocks_of(span.clone(), BLOCK) {
            pack::<L>(&head.q, &block, k);
            transpose(rows(k, &block, block.start), turned(&block));
        }
        clear(sums);
        clear(running);
        (0..room).for_each(|j| *running.at(0, j) = lowest());

        let seen = head.keys_seen_by(&span);
        for first in (seen.start / BLOCK * BLOCK..seen.end).step_by(BLOCK) {
            let keys = first..head.keys.min(first + BLOCK);
            pack::<L>(&head.k, &keys, k);
            if !pack::<L>(&head.v, &keys, v) {
                move_flaws_to_keys(rows(v, &keys, first), k);
            }
            for block in blocks_of(span.clone(), BLOCK) {
                for piece in pieces(head, keys.clone(), block.clone()) {
                    let (tile, sums) = (piece.within(scores), rows(sums, &piece.queries, span.start));
                    let (q, running) = (
                        columns(turned(&block), &piece.queries, block.start),
                        columns(running, &piece.queries, span.start),
                    );
                    multiply(tile, head.scale, rows(k, &piece.keys, first), q, zero);
                    piece.mask::<L>(head, tile, f64::NEG_INFINITY);
                    advance_softmax::<L>(tile, running);
                    for i in (0..tile.nrow).filter(|_| head.drops()) {
                        let factors = piece.factors(head, i);
                        for j in (0..tile.ncol).step_by(L::WIDTH) {
                            L::load(tile.at(i, j)).mul(L::load(&factors[j])).store(tile.at(i, j));
                        }
                    }
                    for i in 0..sums.nrow {
                        let fading = L::splat(*running.at(2, i));
                        for j in (0..value_width).step_by(L::WIDTH) {
                            L::load(sums.at(i, j)).mul(fading).store(sums.at(i, j));
                        }
                    }
                    multiply(sums, one, tile.transposed(), rows(v, &piece.keys, first), one);
                }
            }
        }
        for (i, t) in span.clone().enumerate() {
            let (top, total) = (*running.at(0, i), *running.at(1, i));
            *head.log_sums.row(t) = top + L::Real::from_f64(total.to_f64().ln());
            // This also takes in the queries that see no key, whose quotient is 0 / 0.
            if !is_flawless(copy(sums.at(i, 0), head.out.row(t), value_width, L::splat(one / total))) {
                super::rows::forward::<L>(head, t);
            }
        }
    }
}

/// A weight of 0 would not keep a value that is not finite from the queries that do not see it. So it becomes 0, and
/// its key becomes NaN, which a mask does keep out. The queries that see it are then worked out again, one by one.
#[cold]
unsafe fn move_flaws_to_keys<T: Real>(v: View<T>, k: View<T>) {
    for (i, j) in (0..v.nrow).flat_map(|i| (0..v.ncol).map(move |j| (i, j))) {
        // SAFETY: both are scratch space with a row for each key.
        unsafe {
            if !(*v.at(i, j)).is_finite() {
                (*v.at(i, j), *k.at(i, 0)) = (T::zero(), T::nan());
            }
        }
    }
}

/// The errors that `all_queries` and `all_keys` give each other: those of q, and those of k and v, if `wanted` says so.
/// Both ranges start a block. Returns whether all that was written is finite.
#[inline(always)]
pub unsafe fn backward<L: Lanes>(
    head: &Head<L::Real>,
    all_queries: Range<usize>,
    all_keys: Range<usize>,
    [of_queries, of_keys]: [bool; 2],
) -> bool {
    let errors = head.errors();
    let (key_width, value_width, room) = (head.k.width, head.v.width, SPAN.min(all_keys.len()));
    let [k, v, k_error, v_error, q, q_error, error, out, turned_q, turned_error, facts, shares, slopes] =
        carve::<L::Real, 13>([
            (room, key_width),
            (room, value_width),
            (room, key_width),
            (room, value_width),
            (BLOCK, key_width),
            (BLOCK, key_width),
            (BLOCK, value_width),
            (BLOCK, value_width),
            (key_width, BLOCK),
            (value_width, BLOCK),
            (2, BLOCK),
            (BLOCK, BLOCK),
            (BLOCK, BLOCK),
        ]);
    let (zero, one, mut is_finite) = (L::Real::from_f64(0.0), L::Real::from_f64(1.0), true);
    // SAFETY: the views are this thread's own, and all parts lie inside them.
    unsafe {
        for block in blocks_of(all_queries.clone(), BLOCK).filter(|_| of_queries) {
            if head.keys_seen_by(&block).is_empty() {
                block.for_each(|t| errors.q.clear(t));
            }
        }
        for span in blocks_of(all_keys, SPAN) {
            let seeing = overlap(&all_queries, &head.queries_seeing(&span));
            pack::<L>(&head.k, &span, k);
            pack::<L>(&head.v, &span, v);
            clear(k_error);
            clear(v_error);
            for first in (seeing.start / BLOCK * BLOCK..seeing.end).step_by(BLOCK).filter(|_| !seeing.is_empty()) {
                let block = first..head.queries.min(first + BLOCK);
                pack::<L>(&head.q, &block, q);
                pack::<L>(&errors.out, &block, error);
                pack::<L>(&head.out, &block, out);
                transpose(rows(q, &block, first), turned_q);
                transpose(rows(error, &block, first), turned_error);
                for (i, t) in block.clone().enumerate() {
                    *facts.at(0, i) = *head.log_sums.row(t);
                    *facts.at(1, i) = super::rows::dot::<L>(out.at(i, 0), error.at(i, 0), value_width);
                }
                let seen = head.keys_seen_by(&block);
                if of_queries && seen.start < span.start {
                    pack::<L>(&errors.q, &block, q_error);
                } else {
                    clear(q_error);
                }
                for keys in blocks_of(span.clone(), BLOCK).filter(|keys| !overlap(keys, &seen).is_empty()) {
                    for piece in pieces(head, keys, block.clone()) {
                        let (shares, slopes) = (piece.within(shares), piece.within(slopes));
                        let [k, v, k_error, v_error] =
                            [k, v, k_error, v_error].map(|m| rows(m, &piece.keys, span.start));
                        let [q, q_error, error] = [q, q_error, error].map(|m| rows(m, &piece.queries, first));
                        multiply(shares, head.scale, k, columns(turned_q, &piece.queries, first), zero);
                        multiply(slopes, one, v, columns(turned_error, &piece.queries, first), zero);
                        piece.mask::<L>(head, shares, f64::NEG_INFINITY);
                        differentiate::<L>(head, &piece, shares, slopes, columns(facts, &piece.queries, first));
                        if of_keys {
                            multiply(v_error, one, shares, error, one);
                            multiply(k_error, head.scale, slopes, q, one);
                        }
                        if of_queries {
                            multiply(q_error, head.scale, slopes.transposed(), k, one);
                        }
                    }
                }
                is_finite &= !of_queries || unpack::<L>(q_error, &block, &errors.q);
            }
            is_finite &= !of_keys || unpack::<L>(k_error, &span, &errors.k) & unpack::<L>(v_error, &span, &errors.v);
        }
    }
    is_finite
}

/// Turns the scores into the weights that the values had, and the errors of those weights into the errors of the
/// scores. `facts` has each query's log-sum, and then the product of its output with that output's error.
#[inline(always)]
unsafe fn differentiate<L: Lanes>(
    head: &Head<L::Real>,
    piece: &Piece,
    shares: View<L::Real>,
    slopes: View<L::Real>,
    facts: View<L::Real>,
) {
    let mut factors = [L::Real::from_f64(1.0); BLOCK];
    for i in 0..shares.nrow {
        if head.drops() {
            factors = piece.factors(head, i);
        }
        for j in (0..shares.ncol).step_by(L::WIDTH) {
            // SAFETY: all rows are padded to whole vectors.
            unsafe {
                let (share, kept) = (L::load(shares.at(i, j)).sub(L::load(facts.at(0, j))).exp(), L::load(&factors[j]));
                share.mul(kept).store(shares.at(i, j));
                share.mul(L::load(slopes.at(i, j)).mul(kept).sub(L::load(facts.at(1, j)))).store(slopes.at(i, j));
            }
        }
    }
}
