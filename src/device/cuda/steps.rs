//! The tasks of step.cuh, which takes the recurrent steps that have few rows.

use super::parts::{Part, compose};
use super::source::{Lie, Program, Routine};
use super::table::{Task, used_strides};
use crate::device::{ExprBuilder, Func, Mapping, Matrix, Product, Shape, Source};

/// The columns of a block, as in step.cuh.
const STRIP: usize = 8;
/// With more rows, the squares of product.cuh read the factors less often.
const MOST_ROWS: usize = 64;
/// The bytes of shared memory that one launch may take. A kernel has 48 KiB.
const MOST_SHARED: usize = 40 << 10;
/// A block takes more rows while a launch has more blocks than this, which can all start at once.
const MOST_BLOCKS: usize = 256;
/// What a load of four neighbours must be aligned to.
const ALIGNMENT: usize = 16;

/// A task for each part, if all suit the kernel. Each has products. `aligned` is as in `Lowering`.
pub fn tasks(parts: &[&Part], aligned: bool) -> Option<Vec<Task>> {
    let suits = |job: &Product| job.alpha == 1.0 && job.out.nrow() <= MOST_ROWS;
    if !parts.iter().flat_map(|part| &part.products).all(suits) {
        return None;
    }
    let blocks = |part: &Part, rows: usize| {
        let Shape(nrow, ncol) = part.products[0].out.shape();
        nrow.div_ceil(rows) * ncol.div_ceil(STRIP)
    };
    let is_few = |&rows: &usize| parts.iter().map(|part| blocks(part, rows)).sum::<usize>() <= MOST_BLOCKS;
    let rows = [8, 16].into_iter().find(is_few).unwrap_or(32);
    let mut shared = 0;
    let task = |part: &&Part| {
        let (map, products, out) = (map_of_sums(part)?, &part.products, &part.products[0].out);
        let operands = &map.inputs[products.len()..];
        shared += products.len().max(8) * rows * STRIP * out.dtype().size() + 16 * (operands.len() + map.outputs.len());
        let lie = if aligned { lie_of(products) } else { Lie::Any };
        let routine = Routine::Step { program: Program::new(&map.expr, operands), products: products.len(), rows, lie };
        // Tensor cores take 16 rows at once.
        let mut task = Task::new(routine, out.dtype(), blocks(part, rows)).suiting_tf32(rows >= 16);
        task = task.pair(out.nrow(), out.ncol()).word(out.ncol().div_ceil(STRIP) as u64);
        for job in products {
            task = task.word(job.a.ncol() as u64).views([&job.a, &job.b.transposed()]);
        }
        (shared <= MOST_SHARED).then(|| task.sources(operands).views(&map.outputs))
    };
    parts.iter().map(task).collect()
}

/// All that a part does once its products have their sums. Those are the first inputs, whose sources mean nothing.
fn map_of_sums(Part { products, map }: &Part) -> Option<Mapping> {
    let (mut builder, mut inputs) = (ExprBuilder::default(), vec![Source::Scalar(0.0); products.len()]);
    let mut results = Vec::from_iter(products.iter().map(|_| builder.input()));
    for (job, result) in products.iter().zip(&mut results).filter(|(job, _)| job.beta != 0.0) {
        let (old, beta) = (builder.input(), builder.constant(job.beta));
        inputs.push((&job.out).into());
        *result = builder.apply(Func::MulAdd, &[old, beta, *result]);
    }
    let outputs = products.iter().map(|job| job.out.clone()).collect();
    let stores = Mapping { expr: builder.finish(&results), inputs, outputs };
    match map {
        Some(map) => compose(&stores, map),
        None => Some(stores),
    }
}

fn lie_of(products: &[Product]) -> Lie {
    let has_rows_in_fours = |m: &Matrix| {
        let [down, across] = used_strides(m);
        let offsets = [m.address(), down * m.dtype().size()];
        across == 1 && m.ncol().is_multiple_of(4) && offsets.iter().all(|offset| offset.is_multiple_of(ALIGNMENT))
    };
    if !products.iter().all(|job| has_rows_in_fours(&job.a)) {
        Lie::Any
    } else if products.iter().all(|job| has_rows_in_fours(&job.b)) {
        Lie::WeightsByColumns
    } else if products.iter().all(|job| has_rows_in_fours(&job.b.transposed())) {
        Lie::WeightsByTerms
    } else {
        Lie::Any
    }
}
