//! The column sums that a recording takes from the blocks of the next product, against plain loops.

use super::*;

fn sums_then_products(folds: Vec<Fold>, products: Vec<Product>) -> Recording {
    let launches = [Kernel::Reduce(folds), Kernel::Gemm(products)].map(|kernel| Launch { label: "test", kernel });
    record(&Device::cpu(), launches.into()).unwrap()
}

fn column_sums(b: &Matrix) -> Vec<f64> {
    let elements = read(b);
    (0..b.ncol()).map(|j| elements.iter().skip(j).step_by(b.ncol()).sum()).collect()
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn a_bias_and_its_weight_share_their_error(m in 1..150usize, k in 100..900usize, extra in 1..90usize, seed: u64) {
        let n = (1 << 16) / k + extra;
        each_path(seed, |maker| {
            let (a, b, out) = (maker.dense(Shape(k, m)).transposed(), maker.view(Shape(k, n)), maker.dense(Shape(m, n)));
            let (rows, betas) = ([maker.view(Shape(1, n)), maker.view(Shape(1, n))], [[0.0, 0.5][maker.below(2)], 1.0]);
            let (sums, old) = (column_sums(&b), rows.each_ref().map(read));
            let folds = rows.iter().zip(betas).map(|(row, beta)| Fold::of(FoldOp::Sum { axis: Axis::Down, beta }, &b, [row.clone()]));
            sums_then_products(folds.collect(), vec![Product::new(out.clone(), a.clone(), b.clone())]).run().unwrap();

            maker.expect(&out, &product(&a, &b), (k as f64).sqrt());
            for ((row, old), beta) in rows.iter().zip(old).zip(betas) {
                let want = Vec::from_iter(sums.iter().zip(old).map(|(sum, old)| sum + beta * old));
                maker.expect(row, &want, 2.0 * (k as f64).sqrt());
            }
        });
    }
}

#[test]
fn a_product_that_reads_the_sums_finds_them_finished() {
    each_path(1, |maker| {
        let (k, n) = (300, 256);
        let (a, b, out) = (maker.dense(Shape(40, k)), maker.dense(Shape(k, n)), maker.dense(Shape(40, n)));
        let row = maker.dense(Shape(1, n));
        let after = Mapping::new(&out, Expr::single(Func::Add), [(&out).into(), row.broadcast(out.shape()).into()]);
        let fold = Fold::of(FoldOp::Sum { axis: Axis::Down, beta: 0.0 }, &b, [row]);
        let job = Product { after: Some(after), ..Product::new(out.clone(), a.clone(), b.clone()) };
        sums_then_products(vec![fold], vec![job]).run().unwrap();

        let sums = column_sums(&b);
        let want = Vec::from_iter(product(&a, &b).iter().zip(sums.iter().cycle()).map(|(x, sum)| x + sum));
        maker.expect(&out, &want, 3.0 * (k as f64).sqrt());
    });
}
