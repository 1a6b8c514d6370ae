//! Graphs whose launches run side by side. The stand-in runs each as early as its edges allow.

use super::tensor::log;
use super::*;

/// Kernels on random rows of a few matrices, so that they depend on each other in every way, or in none.
fn tangle(s: &mut Supply, seed: u64, count: usize) -> Vec<Kernel> {
    let (random, all) = (&mut Pcg64::seed_from_u64(seed), [(); 6].map(|()| s.dense(12, 4)));
    let (long, index) = (s.dense(1, 70_000), s.holding(s.dtype, Shape(4, 1), &[2.0, 0.0, 2.0, 3.0]));
    let kernel = |_| {
        let (first, kind) = (random.random_range(0..all.len()), random.random_range(0..5));
        let [out, a, b] = [0, 1, 3].map(|k| {
            let top = 2 * random.random_range(0..5);
            all[(first + k) % all.len()].rows(top..top + 4)
        });
        match kind {
            0 => Kernel::Gemm(vec![Product { alpha: 0.1, beta: 0.5, ..Product::new(out, a, b) }]),
            1 => Kernel::Gather(vec![Rows::pick(out, a, index.clone())]),
            2 => Kernel::Scatter(Scatter { alpha: 0.3, keep: 0.5, ..Scatter::add(out, a, index.clone()) }),
            3 => Kernel::Map(vec![Mapping::new(&out, Expr::single(Tanh), [a.into()])]),
            // Its parts pass through the memory that all long sums share.
            _ => {
                let (sum, terms) =
                    (FoldOp::Sum { axis: Axis::Across, beta: 0.0 }, &long.columns(first..first + 65_536));
                let fold = Fold::of(sum, terms, [out.row(0).column(0)]);
                Kernel::Reduce(vec![Fold { expr: Expr::single(Mul), inputs: vec![terms.into(), 0.01.into()], ..fold }])
            }
        }
    };
    (0..count).map(kernel).collect()
}

fn expect_overtaking() {
    assert!(log().is_none_or(|log| log.0.lines().any(|line| line.starts_with("overtaking") && line != "overtaking 0")));
}

pub fn random_branches() {
    cuda::configure(cuda::Settings { cublas_only: true, ..Default::default() });
    for seed in 0..10 {
        compare_lists(&[DType::F32], 64.0, |s| tangle(s, seed, 24));
    }
    expect_overtaking();
}

/// More launches than are compared with each other.
pub fn many_branches() {
    compare_lists(&[DType::F32], 64.0, |s| tangle(s, 1, 400));
    expect_overtaking();
}
