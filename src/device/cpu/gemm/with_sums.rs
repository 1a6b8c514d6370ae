//! Runs a Reduce and the Gemm behind it as one, where the Reduce sums the columns of a product's `b`.
//!
//! The gradients of a bias and of its weight both read the layer's error. The product packs that error block by block,
//! and the columns are summed from those blocks, so it comes from memory once. The order of the sums depends on the
//! shapes and the vector instructions, but not on the threads.

use std::time::Instant;

use super::arithmetic::{Arithmetic, arithmetic};
use super::{blocked, few, is_tuned};
use crate::device::cpu::fold;
use crate::device::cpu::lanes::FlushDenormals;
use crate::device::{Axis, Fold, FoldOp, Func, Kernel, Launch, Matrix, Product, Source, Step, profile};

/// A smaller `b` is still in the cache when the product needs it.
const FEWEST_ELEMENTS: usize = 1 << 16;

/// The matrix whose columns `job` sums, if it is large and the job does nothing else.
fn summed(job: &Fold) -> Option<&Matrix> {
    let ([Source::Matrix(input)], [_], Axis::Down) = (&job.inputs[..], &job.outputs[..], job.axis()) else {
        return None;
    };
    let is_plain = job.expr.steps.iter().all(|step| matches!(step, Step::Input(_) | Step::Apply(Func::Copy, _)));
    (is_plain && input.len() >= FEWEST_ELEMENTS).then_some(input)
}

/// The first product whose `b` is what `job` sums.
fn carrier(job: &Fold, products: &[Product]) -> Option<usize> {
    let input = summed(job)?;
    products.iter().position(|product| product.b.same_view(input))
}

/// Whether these two launches are best given to [`run`].
pub fn suits(first: &Launch, second: &Launch) -> bool {
    let (Kernel::Reduce(folds), Kernel::Gemm(products)) = (&first.kernel, &second.kernel) else { return false };
    let mut carried = folds.iter().filter(|job| carrier(job, products).is_some()).peekable();
    carried.peek().is_some()
        && carried.all(|job| {
            let mut is_apart = true;
            second.kernel.for_each_operand(&mut |operand, writes| {
                let changes_input = writes && summed(job).is_some_and(|input| input.overlaps(operand));
                is_apart &= !changes_input && !job.outputs[0].overlaps(operand);
            });
            is_apart
        })
}

/// Returns the time at which both launches finished.
pub fn run(first: &Launch, second: &Launch, started: Instant) -> Instant {
    let (Kernel::Reduce(folds), Kernel::Gemm(products)) = (&first.kernel, &second.kernel) else {
        unreachable!("`suits` takes no other kernels")
    };
    let _flush = FlushDenormals::new();
    let packs_blocks = arithmetic() == Arithmetic::F32 && products.iter().all(is_tuned) && !few::takes(products, &[]);
    let mut sums = vec![None; products.len()];
    for job in folds {
        match (carrier(job, products).filter(|&k| packs_blocks && sums[k].is_none()), job.op) {
            (Some(k), FoldOp::Sum { beta, .. }) => sums[k] = Some(blocked::ColumnSums::new(&job.outputs[0], beta)),
            _ => fold::run(job),
        }
    }
    let between = Instant::now();
    profile::add(first.label, between - started, 0.0);
    if packs_blocks {
        blocked::run_with_sums(products, &[], &sums)
    } else {
        super::run(products, &[])
    }
    let finished = Instant::now();
    profile::add(second.label, finished - between, second.kernel.flops());
    finished
}
