//! The CPU runs neighbouring launches of a recording block by block of rows. Its twin is the same launches one by one.

use nerv::device::Func::*;
use nerv::device::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::each_path;

/// A softmax less its labels, in place, and then a Map that reads the result `shift` rows further down.
fn launches(shape @ Shape(nrow, ncol): Shape, shift: usize, dtype: DType) -> (Vec<Launch>, [Matrix; 3]) {
    let mut random = Pcg64::seed_from_u64(1);
    let mut matrix = |shape: Shape, limit: f64| {
        let numbers = Vec::from_iter((0..shape.0 * shape.1).map(|_| random.random_range(0.0..limit).floor()));
        Matrix::from_f64(&Device::cpu(), dtype, shape, &numbers).unwrap()
    };
    let (x, last, all) = (matrix(shape, 9.0), matrix(shape, 9.0), matrix(Shape(nrow + shift, ncol), 9.0));
    let (top, sum, ids) =
        (matrix(Shape(nrow, 2), 9.0), matrix(Shape(nrow, 1), 9.0), matrix(Shape(nrow, 1), ncol as f64));
    let (y, wide) = (all.rows(0..nrow), |column: &Matrix| Source::from(column.broadcast(shape)));
    let exp = Expr::of(|e, [x, top]| {
        let shifted = e.apply(Sub, &[x, top]);
        [e.apply(Exp, &[shifted])]
    });
    let slope = Expr::of(|e, [exp, sum, id]| {
        let (share, column) = (e.apply(Div, &[exp, sum]), e.column());
        let label = e.apply(Equal, &[column, id]);
        [e.apply(Sub, &[share, label])]
    });
    let kernels = [
        Kernel::Reduce(vec![Fold::of(FoldOp::Max, &x, [top.column(0), top.column(1)])]),
        Kernel::Map(vec![Mapping::new(&y, exp, [(&x).into(), wide(&top.column(0))])]),
        Kernel::Reduce(vec![Fold::of(FoldOp::Sum { axis: Axis::Across, beta: 0.0 }, &y, [sum.clone()])]),
        Kernel::Map(vec![Mapping::new(&y, slope, [(&y).into(), wide(&sum), wide(&ids)])]),
        Kernel::Map(vec![Mapping::new(&last, Expr::single(Add), [all.rows(shift..nrow + shift).into(), x.into()])]),
    ];
    (kernels.map(|kernel| Launch { label: "alone", kernel }).into(), [y, last, ids])
}

#[test]
fn blocks_of_rows_give_the_same_bits_and_stop_where_rows_depend_on_each_other() {
    each_path(0, |maker| {
        for (shape, shift) in [(Shape(37, 5003), 0), (Shape(37, 5003), 1), (Shape(3001, 19), 1), (Shape(17, 30_000), 0)]
        {
            let [(joined, got), (apart, want)] = [(); 2].map(|()| launches(shape, shift, maker.dtype));
            profile::clear();
            record(&Device::cpu(), joined).unwrap().run().unwrap();
            let report = profile::report();
            assert!(report.contains("by blocks of rows") && report.contains("alone") == (shift > 0), "{report}");
            apart.into_iter().for_each(|Launch { label, kernel }| launch(label, kernel).unwrap());
            let [got, want] = [got, want].map(|results| results.map(|m| m.to_f64().unwrap()));
            assert!(got == want, "{shape}, shifted by {shift}");
            for (row, &id) in got[0].chunks(shape.1).zip(&got[2]) {
                assert!(
                    row.iter().enumerate().all(|(j, &slope)| (slope < 0.0) == (j as f64 == id)),
                    "the label of a row"
                );
            }
        }
    });
}

/// The launches of a plain softmax, and all that they write.
fn softmax(x: &Matrix, in_place: bool) -> (Vec<Launch>, [Matrix; 5]) {
    let (shape, new) = (x.shape(), |ncol: usize| x.sibling(Shape(x.nrow(), ncol)).unwrap());
    let [exps, shares] = [(); 2].map(|()| if in_place { x.clone() } else { new(shape.1) });
    let (top, sum, scale, wide) = (new(2), new(1), new(1), |column: &Matrix| Source::from(column.broadcast(shape)));
    let exp = Expr::of(|e, [x, top]| {
        let shifted = e.apply(Sub, &[x, top]);
        [e.apply(Exp, &[shifted])]
    });
    let inverse = Expr::of(|e, []| {
        let (one, sum) = (e.constant(1.0), e.input());
        [e.apply(Div, &[one, sum])]
    });
    let kernels = [
        Kernel::Reduce(vec![Fold::of(FoldOp::Max, x, [top.column(0), top.column(1)])]),
        Kernel::Map(vec![Mapping::new(&exps, exp, [x.into(), wide(&top.column(0))])]),
        Kernel::Reduce(vec![Fold::of(FoldOp::Sum { axis: Axis::Across, beta: 0.0 }, &exps, [sum.clone()])]),
        Kernel::Map(vec![Mapping::new(&scale, inverse, [(&sum).into()])]),
        Kernel::Map(vec![Mapping::new(&shares, Expr::single(Mul), [(&exps).into(), wide(&scale)])]),
    ];
    (kernels.map(|kernel| Launch { label: "alone", kernel }).into(), [top, exps, sum, scale, shares])
}

#[test]
fn a_softmax_in_one_leaves_what_its_launches_leave() {
    each_path(0, |maker| {
        for (shape, in_place) in [(Shape(5, 128), true), (Shape(7, 203), false), (Shape(17, 9001), true)] {
            let mut numbers = maker.dense(shape).to_f64().unwrap();
            // Rows with a NaN, with nothing above -inf, with the maximum last, and with a tie.
            numbers[3] = f64::NAN;
            numbers[shape.1..2 * shape.1].fill(f64::NEG_INFINITY);
            numbers[3 * shape.1 - 1] = 200.0;
            numbers[3 * shape.1 + 70..][..40].fill(30.0);
            let scores = || Matrix::from_f64(&Device::cpu(), maker.dtype, shape, &numbers).unwrap();
            let [(joined, got), (apart, want)] = [(); 2].map(|()| softmax(&scores(), in_place));
            profile::clear();
            record(&Device::cpu(), joined).unwrap().run().unwrap();
            assert!(profile::report().contains("softmax by rows"), "{}", profile::report());
            apart.into_iter().for_each(|Launch { label, kernel }| launch(label, kernel).unwrap());
            for (got, want) in got.iter().zip(&want) {
                for (got, want) in got.to_f64().unwrap().into_iter().zip(want.to_f64().unwrap()) {
                    let is_near = got == want || (got - want).abs() <= 1e-5 * want.abs();
                    assert!(is_near || got.is_nan() && want.is_nan(), "{shape}: {got} and {want}");
                }
            }
        }
    });
}
