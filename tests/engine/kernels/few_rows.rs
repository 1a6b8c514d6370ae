//! Products of few rows, which read their weights in place or from a held copy.

use super::*;

fn holding(job: Product) -> Recording {
    let mut repeats = vec![Repeat::once(vec![Launch { label: "test", kernel: Kernel::Gemm(vec![job]) }])];
    repeats[0].hold_weights();
    record_repeats(&Device::cpu(), repeats).unwrap()
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn products(
        m in prop_oneof![3 => 1..8usize, 1 => 8..36usize],
        k in prop_oneof![1..70usize, 250..300usize],
        n in prop_oneof![2 => 1..200usize, 1 => Just(256), 1 => Just(512), 1 => 600..700usize],
        is_held: bool,
        seed: u64,
    ) {
        each_path(seed, |maker| {
            let (a, b, out) = (maker.dense(Shape(m, k)), maker.view(Shape(k, n)), maker.dense(Shape(m, n)));
            let (alpha, beta) = ([1.0, -0.5][maker.below(2)], [0.0, 1.0, 0.3][maker.below(3)]);
            let scaled = product(&a, &b).into_iter().zip(read(&out)).map(|(x, old)| alpha * x + beta * old);
            // The mapping works in place, so it shows any element that it meets twice or never.
            let want: Vec<f64> = scaled.map(|x| x + 2.0).collect();
            let after = Some(Mapping::new(&out, Expr::single(Func::Add), [(&out).into(), 2.0.into()]));
            let job = Product { alpha, beta, after, ..Product::new(out.clone(), a, b) };
            if is_held { holding(job).run() } else { launch("test", Kernel::Gemm(vec![job])) }.unwrap();
            maker.expect(&out, &want, (k as f64).sqrt() + 1.0);
        });
    }

    #[test]
    fn held_products_with_a_sum_behind_them(m in 1..20usize, k in 1..40usize, n in 32..400usize, seed: u64) {
        each_path(seed, |maker| {
            let (a, b, out) = (maker.dense(Shape(m, k)), maker.dense(Shape(k, n)), maker.dense(Shape(m, n)));
            let bias = maker.dense(Shape(1, n)).broadcast(Shape(m, n));
            let (other, beta) = ([bias, maker.view(Shape(m, n))][maker.below(2)].clone(), [0.0, 0.0, 0.5][maker.below(3)]);
            let terms = product(&a, &b).into_iter().zip(read(&out)).zip(read(&other));
            let want: Vec<f64> = terms.map(|((x, old), added)| -0.5 * x + beta * old + added).collect();
            let mut inputs = [(&out).into(), (&other).into()];
            inputs.rotate_left(maker.below(2));
            let after = Some(Mapping::new(&out, Expr::single(Func::Add), inputs));
            holding(Product { alpha: -0.5, beta, after, ..Product::new(out.clone(), a, b) }).run().unwrap();
            maker.expect(&out, &want, (k as f64).sqrt() + 1.0);
        });
    }
}

#[test]
fn a_held_weight_is_packed_once_and_again_after_each_kind_of_write() {
    each_path(1, |maker| {
        let (a, b, out) = (maker.dense(Shape(2, 9)), maker.dense(Shape(9, 70)), maker.dense(Shape(2, 70)));
        let job = || Product::new(out.clone(), a.clone(), b.clone());
        let (recording, bytes) = (holding(job()), live_bytes());
        let twin = holding(job());
        assert_eq!(live_bytes(), bytes, "two recordings share one copy");

        let fill = |row: usize| Kernel::Map(vec![Mapping::fill(&b.row(row), 0.5)]);
        let recorded = record(&Device::cpu(), vec![Launch { label: "test", kernel: fill(1) }]).unwrap();
        let writes: [&dyn Fn(); 5] = [
            &|| launch("test", fill(0)).unwrap(),
            &|| recorded.run().unwrap(),
            &|| b.row(2).write_f64(&[0.25; 70]).unwrap(),
            &|| b.row(3).copy_from(&b.row(4)).unwrap(),
            &|| Stencil::new(vec![fill(5)], &[b.row(5)], [0.0; 2]).unwrap().run(&[b.row(6)], &[[0.0; 2]]),
        ];
        for write in writes {
            recording.run().unwrap();
            let version = b.version();
            twin.run().unwrap();
            assert_eq!(b.version(), version, "a product only reads its weight");
            write();
            recording.run().unwrap();
            maker.expect(&out, &product(&a, &b), 4.0);
        }
    });
}
