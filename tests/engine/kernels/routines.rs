//! A Map's machine code against the interpreter, which runs the same Map until that has taken enough elements.

use nerv::device::cpu::VectorLevel;
use nerv::device::*;
use proptest::prelude::*;

use super::{Maker, each_path, read};
use crate::common::{FUNCS_WITH_FORMULAS as FUNCS, seeded};

const ODD: [f64; 9] = [0.0, -0.0, 1.0, 1e-40, -95.0, 3e38, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

/// A block with a border around it, which no kernel may touch. Returns the whole too.
fn block(maker: &mut Maker, Shape(nrow, ncol): Shape) -> (Matrix, Matrix) {
    let border = maker.below(2) * 3;
    let whole = maker.dense(Shape(nrow + 2, ncol + 2 * border));
    let odd_or = |x: f64| if maker.below(40) == 0 { ODD[maker.below(ODD.len())] } else { 3.0 * x };
    whole.write_f64(&Vec::from_iter(read(&whole).into_iter().map(odd_or))).unwrap();
    (whole.rows(1..nrow + 1).columns(border..border + ncol), whole)
}

/// With many results, more values are live than there are registers. An input may be a result too.
fn any_expr(maker: &mut Maker, inputs: usize, results: usize) -> std::rc::Rc<Expr> {
    let mut e = ExprBuilder::default();
    let mut terms = Vec::from_iter((0..inputs).map(|_| e.input()));
    terms.extend([e.constant(0.0), e.constant(7.0)]);
    terms.extend((maker.below(3) == 0).then(|| e.column()));
    for _ in 0..maker.below(3 * results + 2) {
        let (func, args) = (FUNCS[maker.below(FUNCS.len())], [0; 3].map(|_| terms[maker.below(terms.len())]));
        terms.push(e.apply(func, &args[..func.arity()]));
    }
    let chosen = Vec::from_iter((0..results).map(|k| terms[terms.len() - 1 - maker.below(terms.len().min(2 * k + 2))]));
    e.finish(&chosen)
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn give_the_bits_of_the_interpreter(
        nrow in 1..12usize, ncol in 16..200usize, inputs in 1..20usize, results in prop_oneof![1..4usize, 4..40usize], seed: u64,
    ) {
        each_path(seed, |maker| {
            if maker.level == VectorLevel::Plain {
                return;
            }
            let shape = Shape(nrow, ncol);
            let (outputs, wholes): (Vec<_>, Vec<_>) = (0..results).map(|_| block(maker, shape)).unzip();
            let source = |k: usize| match maker.below(7) {
                0 => Source::Scalar(k as f64 / 3.0),
                1 => outputs[k % results].clone().into(),
                kind => {
                    let core = [Shape(1, ncol), Shape(nrow, 1), Shape(1, 1), shape, shape][kind - 2];
                    block(maker, core).0.broadcast(shape).into()
                }
            };
            let job = Mapping { inputs: (0..inputs).map(source).collect(), expr: any_expr(maker, inputs, results), outputs };
            let before = Vec::from_iter(wholes.iter().map(|whole| whole.duplicate().unwrap()));
            let run = || launch("test", Kernel::Map(vec![job.clone()])).unwrap();
            let bits = || {
                wholes.iter().zip(&before).for_each(|(whole, old)| whole.copy_from(old).unwrap());
                run();
                Vec::from_iter(wholes.iter().flat_map(read).map(|x| (!x.is_nan()).then(|| x.to_bits())))
            };

            let interpreted = bits();
            assert_eq!(job.expr.routines.count(), 0);
            assert!((0..2000).any(|_| { run(); job.expr.routines.count() > 0 }), "no routine was made");
            assert!(bits() == interpreted, "{:?}: {:?}", maker.level, job.expr.steps);
        });
    }
}
