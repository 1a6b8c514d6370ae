//! Divides the jobs of a Gemm between cuBLAS and product.cuh.
//!
//! cuBLAS has the fastest large products. The small ones of a recurrent step are bound by latency instead, and in our
//! own kernel all of them and the Maps that follow them are one launch (`parts.rs`).

use rustc_hash::FxHashMap;

use super::lower::Lowering;
use super::parts::Part;
use super::source::{Program, Routine};
use super::table::{MAX_WORDS, Task};
use crate::device::{DType, Mapping, Matrix, Product, Shape};

/// Our kernel gives a square of outputs to one block, however many terms it has.
const MOST_TERMS: usize = 4096;
/// The multiplications up to which any product is ours, and those up to which one of few rows or columns is.
const TINY: usize = 1 << 21;
const THIN: usize = 1 << 25;
const FEW_LINES: usize = 64;
/// The multiplications up to which all products of a recurrent step are ours, as that also saves the launch of a Map.
const STEP: usize = 1 << 27;
/// The multiplications from which a job of ours gains from tensor cores. A smaller one is bound by latency.
const WORTH_ROUNDING: usize = 1 << 20;
/// Squares of 32 read each operand half as often as those of 16, but a launch needs this many to occupy the GPU.
const ENOUGH_SQUARES: usize = 96;
/// A product with this many outputs fills the GPU without the others of its batch.
const LARGE_OUTPUT: usize = 1 << 20;
/// cuBLAS cannot see the addresses in a batch, and takes them to be aligned for its vector loads.
pub const BATCH_ALIGNMENT: usize = 16;

/// A matrix as BLAS sees it, in column order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    pub transposed: bool,
    pub leading: i32,
}

impl Layout {
    fn of(matrix: &Matrix) -> Option<Self> {
        let leading = |matrix: &Matrix| {
            let (Shape(nrow, ncol), [down, across]) = (matrix.shape(), matrix.strides());
            let leading = if ncol == 1 { nrow } else { across };
            i32::try_from(leading).ok().filter(|_| (nrow == 1 || down == 1) && leading >= nrow)
        };
        let plain = leading(matrix).map(|leading| Self { transposed: false, leading });
        plain.or_else(|| leading(&matrix.transposed()).map(|leading| Self { transposed: true, leading }))
    }
}

/// What the products of one cuBLAS call have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Signature {
    pub dtype: DType,
    /// BLAS's m, n and k.
    pub extents: [i32; 3],
    /// Of a, b and the output, which is never transposed.
    pub layouts: [Layout; 3],
    /// The bits of alpha and beta.
    pub factors: [u64; 2],
}

pub struct Gemm {
    pub signature: Signature,
    /// For each product, the addresses of a, b and the output.
    pub operands: Vec<[usize; 3]>,
}

impl Gemm {
    /// Nothing if BLAS cannot describe the views.
    fn of(job: &Product) -> Option<Self> {
        let by_columns = || [job.a.clone(), job.b.clone(), job.out.clone()];
        let by_rows = [&job.b, &job.a, &job.out].map(Matrix::transposed);
        let [a, b, out] = if Layout::of(&by_rows[2])?.transposed { by_columns() } else { by_rows };
        let signature = Signature {
            dtype: out.dtype(),
            extents: [out.nrow(), out.ncol(), a.ncol()].map(|extent| extent as i32),
            layouts: [Layout::of(&a)?, Layout::of(&b)?, Layout::of(&out)?],
            factors: [job.alpha, job.beta].map(f64::to_bits),
        };
        Some(Self { signature, operands: vec![[a, b, out].map(|matrix| matrix.address())] })
    }

    /// The addresses of each a, then of each b, and then of each output. cuBLAS reads those of a batch on the GPU.
    pub fn table(&self) -> Vec<u64> {
        (0..3).flat_map(|k| self.operands.iter().map(move |addresses| addresses[k] as u64)).collect()
    }
}

fn terms(job: &Product) -> usize {
    if job.alpha == 0.0 { 0 } else { job.a.ncol() }
}

fn is_small(job: &Product) -> bool {
    let most = if job.out.nrow().min(job.out.ncol()) <= FEW_LINES { THIN } else { TINY };
    terms(job) <= MOST_TERMS && job.out.len() * terms(job) <= most
}

/// Whether our kernel takes all products of these parts.
pub fn are_tiled(parts: &[Part], is_step: bool) -> bool {
    let jobs = || parts.iter().flat_map(|part| &part.products);
    let is_small_step = is_step
        && jobs().all(|job| terms(job) <= MOST_TERMS)
        && jobs().map(Product::multiplications).fold(0, usize::saturating_add) <= STEP;
    jobs().all(|job| job.convolution.is_none() && (is_small_step || is_small(job)))
}

/// Who does what of a launch's parts. Convolutions are left out, apart from their Maps.
#[derive(Default)]
pub struct Division<'a> {
    pub calls: Vec<Gemm>,
    /// For our kernel.
    pub own: Vec<Task>,
    /// The Maps that depend on no product.
    pub beside: Vec<&'a Mapping>,
    /// Those that must wait for all of the above.
    pub afters: Vec<&'a Mapping>,
}

/// `tiled` is what [`are_tiled`] has said.
pub fn divide(parts: &[Part], tiled: bool, lowering: Lowering) -> Division<'_> {
    let (mut division, mut own, mut batches) = (Division::default(), Vec::new(), FxHashMap::default());
    let call_for = |job: &Product| {
        let for_cublas = !tiled && terms(job) > 0 && (lowering.cublas_only || !is_small(job));
        for_cublas.then(|| Gemm::of(job)).flatten()
    };
    for Part { products, map } in parts {
        if products.is_empty() {
            division.beside.extend(map);
            continue;
        }
        if products.iter().all(|job| job.convolution.is_none() && call_for(job).is_none()) {
            own.push((&products[..], map.as_ref()));
            continue;
        }
        division.afters.extend(map);
        for job in products.iter().filter(|job| job.convolution.is_none()) {
            let Some(call) = call_for(job) else {
                own.push((std::slice::from_ref(job), None));
                continue;
            };
            // A batch does not split the terms between blocks, as cuBLAS does for a lone product that has very many.
            let aligned = call.operands[0].iter().all(|address| address.is_multiple_of(BATCH_ALIGNMENT));
            let calls = &mut division.calls;
            if aligned && lowering.aligned && job.out.len() < LARGE_OUTPUT && terms(job) <= MOST_TERMS {
                let place = batches.entry(call.signature).or_insert(calls.len());
                if let Some(batch) = calls.get_mut(*place).filter(|batch| 3 * (batch.operands.len() + 1) <= MAX_WORDS) {
                    batch.operands.extend(call.operands);
                    continue;
                }
                *place = calls.len();
            }
            calls.push(call);
        }
    }
    let large_squares: usize = own.iter().map(|(products, _)| squares(&products[0].out, 32)).sum();
    let side = if lowering.recorded && large_squares >= ENOUGH_SQUARES { 32 } else { 16 };
    division.own = own.into_iter().map(|(products, map)| task(products, map, side)).collect();
    division
}

fn squares(out: &Matrix, side: usize) -> usize {
    out.nrow().div_ceil(side) * out.ncol().div_ceil(side)
}

fn task(products: &[Product], map: Option<&Mapping>, side: usize) -> Task {
    let (out, after) = (&products[0].out, map.map(|map| Program::new(&map.expr, &map.inputs)));
    let mut task = Task::new(Routine::Product { after, side }, out.dtype(), squares(out, side));
    task = task.suiting_tf32(out.len().saturating_mul(products.iter().map(terms).sum()) >= WORTH_ROUNDING);
    task = task.pair(out.nrow(), out.ncol()).pair(products.len(), out.ncol().div_ceil(side));
    for job in products {
        let alpha = if terms(job) == 0 { 0.0 } else { job.alpha };
        task =
            task.word(terms(job) as u64).scalar(alpha).scalar(job.beta).views([&job.a, &job.b.transposed(), &job.out]);
    }
    map.iter().fold(task, |task, map| task.sources(&map.inputs).views(&map.outputs))
}
