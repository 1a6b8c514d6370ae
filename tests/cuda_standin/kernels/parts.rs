//! Maps that join the products before them, against the CPU's single launches.

use super::*;

/// A recording makes these seven kernels four launches.
pub fn joined_parts() {
    compare_lists(&REALS, 512.0, |s| {
        let (wide, other, state) = (s.view(Inset, Shape(19, 60)), s.dense(19, 20), s.dense(19, 20));
        let (long, short) = (s.dense(19, 600), s.dense(19, 5));
        let third = |k: usize| wide.columns(20 * k..20 * (k + 1));
        let map = |out: &Matrix, func, inputs: &[&Matrix]| {
            Mapping::new(out, Expr::single(func), Vec::from_iter(inputs.iter().map(|&input| Source::from(input))))
        };
        let bias = s.view(RepeatedRow, wide.shape());
        let (first, second) = (s.dense(600, 60), s.view(Transposed, Shape(5, 20)));
        let biased =
            Product { after: Some(map(&wide, Add, &[&wide, &bias])), ..Product::new(wide.clone(), long, first) };
        let added = Product { beta: 0.5, ..Product::new(other.clone(), short, second) };
        let (pair, square) = (s.dense(19, 40), s.dense(20, 20));
        vec![
            Kernel::Gemm(vec![biased, added]),
            // The wide product is cut for these.
            Kernel::Map(vec![map(&state, MulAdd, &[&third(0), &third(1), &other]), map(&third(2), Tanh, &[&third(2)])]),
            // This one is cut for the parts.
            Kernel::Map(vec![map(&pair, Sigmoid, &[&wide.columns(20..60)])]),
            // It writes other rows of a result than it reads.
            Kernel::Map(vec![map(&other.rows(1..19), Tanh, &[&state.rows(0..18)])]),
            Kernel::Gemm(vec![Product::new(third(0), pair.columns(0..20), square)]),
            // It writes columns beside a factor, and the next writes the factor itself.
            Kernel::Map(vec![map(&pair.columns(20..40), Tanh, &[&third(0)])]),
            Kernel::Map(vec![map(&pair.columns(0..20), Tanh, &[&third(0)])]),
        ]
    });
}

/// Products and Maps on random ranges of the columns and rows of three matrices, which meet in every way.
pub fn random_parts() {
    for seed in 0..12 {
        compare_lists(&[DType::F32], 64.0, |s| {
            let (random, all) = (&mut Pcg64::seed_from_u64(seed), [(); 3].map(|()| s.dense(6, 12)));
            let mut view = |k: usize, width: usize| {
                let (top, left) =
                    (usize::from(random.random_range(0..12) == 0), 2 * random.random_range(0..=6 - width / 2));
                all[k % 3].rows(top..top + 5).columns(left..left + width)
            };
            let mut kernels = vec![Kernel::Gemm(vec![Product::new(view(0, 8), view(1, 4), s.dense(4, 8))])];
            for (k, width) in [4, 6, 2, 8].into_iter().cycle().skip(seed as usize).take(3).enumerate() {
                let inputs = [view(2 * k, width).into(), view(2 * k + 1, width).into()];
                kernels.push(Kernel::Map(vec![Mapping::new(&view(2 * k + 2, width), Expr::single(Sub), inputs)]));
            }
            kernels
        });
    }
}
