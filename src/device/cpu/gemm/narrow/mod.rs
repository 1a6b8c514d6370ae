//! Products under `--tf32`, with their factors rounded to 16-bit integers (docs/runtime.md). A CPU multiplies twice as
//! many of those at a time.
//!
//! Each row of the left factor and each column of the right one has its own scale in each block of terms. NaN and
//! infinity reach the same results as in f32. A product is rounded if its right factor has 16,384 elements and no side
//! is below 64; in a recurrent loop any number of rows will do. Attention and convolutions that read their windows in
//! place are not rounded.

mod job;
mod pairs;
mod round;
mod tile;

use super::arithmetic::{Arithmetic, arithmetic, is_rounded};
use super::micro::panel_width;
use super::{GRAIN, Kept, blocked};
use crate::device::Product;
use crate::device::cpu::memory::{Scratch, scratch};
use crate::device::cpu::view::{Shared, View};
use crate::device::cpu::x86::{Avx2, Avx512};
use crate::device::cpu::{map, pool};
use job::{Job, Routines};
use tile::{Fetches, Tile};

/// A block has at most this many terms, which share a unit. The error grows with the square root of this.
const BLOCK_TERMS: usize = 384;
const BLOCK_LINES: usize = 192;

macro_rules! routines {
    ($features:literal, $vector:ty, $vnni:literal) => {{
        // SAFETY (of each): the caller's promise.
        #[target_feature(enable = $features)]
        unsafe fn into_rows(lines: View<f32>, words: usize, to: *mut f32, spare: *mut f32) {
            unsafe { round::into_rows::<$vector>(lines, words, to, spare) }
        }
        #[target_feature(enable = $features)]
        unsafe fn into_panels(lines: View<f32>, words: usize, to: *mut f32, spare: *mut f32) {
            unsafe { round::into_panels::<$vector>(lines, words, to, spare) }
        }
        #[target_feature(enable = $features)]
        unsafe fn multiply(tile: &Tile, fetches: &Fetches) {
            unsafe { tile::multiply::<$vector, $vnni>(tile, fetches) }
        }
        unsafe fn task(job: &Job, k: usize) {
            unsafe { job.task::<$vector>(k) }
        }
        Routines { panel: panel_width::<$vector>(), into_rows, into_panels, multiply, task }
    }};
}

static AVX2: Routines = routines!("avx2,fma", Avx2, false);
static AVX_VNNI: Routines = routines!("avx2,fma,avxvnni", Avx2, true);
static AVX512_VNNI: Routines = routines!("avx2,fma,avx512f,avx512bw,avx512vnni", Avx512, true);

/// Runs the tuned products, in f32 where rounding does not pay. `kept` is empty, or has an entry for each.
pub fn run(products: &[Product], kept: &[Option<Kept>]) {
    let routines = match arithmetic() {
        Arithmetic::F32 => return blocked::run(products, kept),
        Arithmetic::Avx2 => &AVX2,
        Arithmetic::AvxVnni => &AVX_VNNI,
        Arithmetic::Avx512Vnni => &AVX512_VNNI,
    };
    let is_narrow = |k: usize| is_rounded(&products[k], kept.get(k).is_some_and(Option::is_some));
    let mut first = 0;
    while first < products.len() {
        let end = (first..products.len()).find(|&k| is_narrow(k) != is_narrow(first)).unwrap_or(products.len());
        let (products, kept) = (&products[first..end], kept.get(first..end).unwrap_or_default());
        if is_narrow(first) {
            run_narrow(routines, products, kept)
        } else {
            blocked::run(products, kept)
        }
        first = end;
    }
}

fn run_narrow(routines: &'static Routines, products: &[Product], kept: &[Option<Kept>]) {
    let work = products.iter().map(Product::multiplications).fold(0, usize::saturating_add);
    let crew = pool::useful_threads(work, GRAIN);
    let kept = |k: usize| kept.get(k).copied().flatten();
    let is_step = products.iter().enumerate().all(|(k, job)| kept(k).is_some() && map::is_step(job.out.shape(), crew));
    let (mut jobs, mut offsets, mut words) = (Vec::<Job>::with_capacity(products.len()), Vec::new(), 0);
    for (k, product) in products.iter().enumerate() {
        let share = if is_step { 1.0 } else { product.multiplications() as f64 / work as f64 };
        let threads = ((crew as f64 * share).ceil() as usize).max(1);
        let mut job = Job::new(product, kept(k).is_some(), threads, routines);
        if let Some(kept) = kept(k) {
            // Its words are fewer than the elements that the place was made for.
            (job.whole, job.packs) = (scratch::<f32>(Scratch::KeptWeights, 0).wrapping_add(kept.offset), kept.packs);
        } else {
            // Neighbouring jobs with the same operand, such as the gradients of a cell's gates, share its packed copy.
            let is_twin = |&&(other, _): &&(usize, usize)| jobs[other].whole_operand() == job.whole_operand();
            let twin = offsets.iter().rev().take(16).find(is_twin).map(|&(_, offset)| offset);
            offsets.push((k, twin.unwrap_or(words)));
            job.packs = twin.is_none();
            words += if job.packs { job.whole_size() } else { 0 };
        }
        jobs.push(job);
    }
    let space: *mut f32 = scratch(Scratch::PackedRows, words * size_of::<f32>());
    offsets.into_iter().for_each(|(k, offset)| jobs[k].whole = space.wrapping_add(offset));

    let shared = Shared::new(&jobs[..]);
    if jobs.iter().any(|job| job.packs) {
        let packers = || shared.get().iter().filter(|job| job.packs);
        // SAFETY: the spaces were sized for the whole operands, and the tasks pack different shares.
        pool::run(crew, crew, &|k| packers().for_each(|job| unsafe { job.pack_whole(crew, k) }));
    }
    let mut tasks: Vec<_> = (0..jobs.len()).flat_map(|job| (0..jobs[job].tasks()).map(move |k| (job, k))).collect();
    if is_step {
        // Each thread's own share is then its columns of all jobs, as in the Maps around them.
        tasks.sort_by_key(|&(job, k)| k * crew / jobs[job].tasks());
    }
    // SAFETY: the CPU has the chosen instructions, and the tasks have different rectangles of the destinations.
    pool::run(crew, tasks.len(), &|k| unsafe { (routines.task)(&shared.get()[tasks[k].0], tasks[k].1) });
}
