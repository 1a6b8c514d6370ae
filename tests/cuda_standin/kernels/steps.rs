//! The kernel for recurrent steps of few rows, against the CPU.

use super::tensor::{EXACT, ROUNDED, ask_for_tf32, log};
use super::*;

/// Three steps of a cell with one product for each entry of `terms`, and a Map that reads them all, a bias and a number.
/// The first product adds to what it finds. A row of NaN must stay by itself.
fn cell(s: &mut Supply, [rows, width]: [usize; 2], terms: &[usize], weights: Lie) -> Vec<Vec<Kernel>> {
    const STEPS: usize = 3;
    let wide = terms.iter().fold(width, |most, &count| most.max(count));
    let (state, bias) = (s.dense((STEPS + 1) * rows, wide), s.view(RepeatedRow, Shape(rows, width)));
    launch("test", Kernel::Map(vec![Mapping::fill(&state.row(rows / 2), NAN)])).unwrap();
    let gates =
        Vec::from_iter(terms.iter().map(|&count| (s.dense(STEPS * rows, width), s.view(weights, Shape(count, width)))));

    let mut e = ExprBuilder::default();
    let (scale, mut sum) = (e.input(), e.input());
    for _ in terms {
        let gate = e.input();
        sum = e.apply(MulAdd, &[gate, scale, sum]);
    }
    let squashed = e.apply(Tanh, &[sum]);
    let expr = e.finish(&[squashed]);
    let step = |t: usize| {
        let at = |m: &Matrix, t: usize| m.rows(t * rows..(t + 1) * rows);
        let product =
            |(out, b): &(Matrix, Matrix)| Product::new(at(out, t), at(&state, t).columns(0..b.nrow()), b.clone());
        let mut products = Vec::from_iter(gates.iter().map(product));
        products[0].beta = 0.5;
        let inputs = [0.02.into(), (&bias).into()].into_iter().chain(products.iter().map(|job| Source::from(&job.out)));
        let map = Mapping::new(&at(&state, t + 1).columns(0..width), expr.clone(), Vec::from_iter(inputs));
        vec![Kernel::Gemm(products), Kernel::Map(vec![map])]
    };
    (0..STEPS).map(step).collect()
}

/// The stand-in must have loaded a kernel with that routine.
fn expect_routine(ending: &str) {
    let Some(log) = log() else { return };
    let mut sources = log.0.lines().filter_map(|line| std::fs::read_to_string(line.strip_prefix("load ")?).ok());
    assert!(sources.any(|text| text.contains(&format!("step<Program0, {ending}"))), "no kernel has {ending}");
}

pub fn steps() {
    let cases: [(&[DType], _, &[usize], _, _); 6] = [
        (&REALS, [11, 20], &[20, 332], Dense, "2, 8, Lie::WeightsByColumns"),
        (&[DType::F32], [20, 12], &[1100], Transposed, "1, 8, Lie::WeightsByTerms"),
        (&REALS, [3, 13], &[70, 1, 13], Inset, "3, 8, Lie::Any"),
        // There are more products than warps.
        (&[DType::F32], [1, 4], &[4, 68, 8, 4, 4, 4, 4, 4, 72], Dense, "9, 8, Lie::WeightsByColumns"),
        (&[DType::F32], [25, 516], &[12], Dense, "1, 16, Lie::WeightsByColumns"),
        (&[DType::F32], [49, 516], &[4, 8, 4], Transposed, "3, 32, Lie::WeightsByTerms"),
    ];
    for (dtypes, shape, terms, weights, routine) in cases {
        compare_loops(dtypes, EXACT, |s| cell(s, shape, terms, weights));
        expect_routine(routine);
    }
}

pub fn tf32_steps() {
    ask_for_tf32();
    for (rows, terms, weights) in [(25, [132, 8], Dense), (49, [4, 68], Transposed), (25, [7, 70], Inset)] {
        let error = compare_loops(&[DType::F32], ROUNDED, |s| cell(s, [rows, 516], &terms, weights));
        assert!(error > EXACT, "the error is {error} roundings");
    }
    ["2, 16, Lie::WeightsByColumns", "2, 32, Lie::WeightsByTerms", "2, 16, Lie::Any"]
        .into_iter()
        .for_each(expect_routine);
}
