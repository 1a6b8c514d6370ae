//! Each CPU kernel, at each vector level that this CPU has, against plain loops in f64.

mod attention;
mod by_rows;
mod few_rows;
mod loops;
#[cfg(target_arch = "x86_64")]
mod narrow;
mod over_time;
#[cfg(target_arch = "x86_64")]
mod routines;
mod with_sums;

use std::sync::Mutex;

use nerv::device::cpu::{self, VectorLevel};
use nerv::device::*;
use proptest::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::common::seeded;

/// Runs `body` in each precision and at each level, with the same random numbers.
fn each_path(seed: u64, body: impl Fn(&mut Maker)) {
    static LEVEL: Mutex<()> = Mutex::new(());
    let _one_at_a_time = LEVEL.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    cpu::set_threads(3);
    let levels = [VectorLevel::Plain, VectorLevel::Avx2, VectorLevel::Avx512].map(|level| (level, DType::F32));
    for (level, dtype) in levels.into_iter().chain([(VectorLevel::Plain, DType::F64)]) {
        if cpu::set_vector_level(level).is_ok() {
            body(&mut Maker { random: Pcg64::seed_from_u64(seed), dtype, level });
        }
    }
}

struct Maker {
    random: Pcg64,
    dtype: DType,
    level: VectorLevel,
}

impl Maker {
    fn below(&mut self, n: usize) -> usize {
        self.random.random_range(0..n)
    }

    fn dense(&mut self, shape: Shape) -> Matrix {
        let values: Vec<f64> = (0..shape.0 * shape.1).map(|_| self.random.random_range(-1.0..1.0)).collect();
        Matrix::from_f64(&Device::cpu(), self.dtype, shape, &values).unwrap()
    }

    /// Dense, a block of a larger matrix, or a transpose.
    fn view(&mut self, Shape(nrow, ncol): Shape) -> Matrix {
        match self.below(4) {
            0 => self.dense(Shape(nrow + 1, ncol + 3)).rows(1..nrow + 1).columns(2..ncol + 2),
            1 => self.dense(Shape(ncol, nrow)).transposed(),
            _ => self.dense(Shape(nrow, ncol)),
        }
    }

    /// Any view, or a broadcast.
    fn source(&mut self, shape: Shape) -> Matrix {
        let core = [Shape(1, shape.1), Shape(shape.0, 1), Shape(1, 1), shape, shape, shape][self.below(6)];
        self.view(core).broadcast(shape)
    }

    #[track_caller]
    fn expect(&self, got: &Matrix, want: &[f64], scale: f64) {
        let tolerance = scale * if self.dtype == DType::F32 { 2e-6 } else { 1e-13 };
        assert_eq!(got.len(), want.len());
        for (k, (x, y)) in read(got).into_iter().zip(want).enumerate() {
            let close = x == *y || (x - y).abs() <= tolerance * (1.0 + y.abs());
            assert!(close, "{:?} {:?}: element {k} of {} is {x}, not {y}", self.level, self.dtype, got.shape());
        }
    }
}

fn read(matrix: &Matrix) -> Vec<f64> {
    matrix.to_f64().unwrap()
}

fn product(a: &Matrix, b: &Matrix) -> Vec<f64> {
    let (Shape(m, k), n, a, b) = (a.shape(), b.ncol(), read(a), read(&b.transposed()));
    (0..m * n).map(|at| (0..k).map(|t| a[at / n * k + t] * b[at % n * k + t]).sum()).collect()
}

/// Smooth functions that keep numbers near [-1, 1], and so do not amplify rounding.
fn random_expr(maker: &mut Maker, inputs: &[Matrix], results: usize) -> (std::rc::Rc<Expr>, Vec<Vec<f64>>) {
    type Plain = fn(f64, f64, f64) -> f64;
    const FUNCS: [(Func, Plain); 10] = [
        (Func::Add, |a, b, _| a + b),
        (Func::Sub, |a, b, _| a - b),
        (Func::Mul, |a, b, _| a * b),
        (Func::MulAdd, |a, b, c| a * b + c),
        (Func::Max, |a, b, _| a.max(b)),
        (Func::Sigmoid, |a, _, _| 1.0 / (1.0 + (-a).exp())),
        (Func::Tanh, |a, _, _| a.tanh()),
        (Func::Relu, |a, _, _| a.max(0.0)),
        (Func::SigmoidGrad, |a, b, _| a * b * (1.0 - b)),
        (Func::TanhGrad, |a, b, _| a * (1.0 - b * b)),
    ];
    let (mut e, Shape(nrow, ncol)) = (ExprBuilder::default(), inputs[0].shape());
    let mut terms: Vec<(StepId, Vec<f64>)> = inputs.iter().map(|input| (e.input(), read(input))).collect();
    let (column, step) = (e.column(), e.constant(1.0 / 4096.0));
    terms.push((e.apply(Func::Mul, &[column, step]), (0..nrow * ncol).map(|k| (k % ncol) as f64 / 4096.0).collect()));
    terms.push((e.constant(0.25), vec![0.25; nrow * ncol]));
    for _ in 0..maker.below(8) {
        let (func, plain) = FUNCS[maker.below(FUNCS.len())];
        let [a, b, c] = std::array::from_fn(|_| &terms[maker.below(terms.len())]);
        let values = (0..nrow * ncol).map(|k| plain(a.1[k], b.1[k], c.1[k])).collect();
        terms.push((e.apply(func, &[a.0, b.0, c.0][..func.arity()]), values));
    }
    let (chosen, values): (Vec<_>, _) =
        (0..results).map(|k| terms[terms.len() - 1 - maker.below(1 + k)].clone()).unzip();
    (e.finish(&chosen), values)
}

fn sizes() -> impl Strategy<Value = usize> {
    prop_oneof![4 => 0..20usize, 3 => 20..80usize, 1 => 80..420usize]
}

fn shapes() -> impl Strategy<Value = Shape> {
    prop_oneof![6 => (sizes(), sizes()), 1 => (1..4usize, 1000..3000usize), 1 => (1000..3000usize, 1..4usize)]
        .prop_map(|(nrow, ncol)| Shape(nrow, ncol))
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn products(Shape(m, n) in shapes(), k in prop_oneof![5 => sizes(), 1 => 640..700usize], seed: u64) {
        each_path(seed, |maker| {
            let (a, b, out) = (maker.source(Shape(m, k)), maker.view(Shape(k, n)), maker.view(Shape(m, n)));
            let (alpha, beta, shift) = ([1.0, -0.5][maker.below(2)], [0.0, 1.0, 0.3][maker.below(3)], maker.source(Shape(m, n)));
            let want: Vec<f64> = product(&a, &b).into_iter().zip(read(&out)).map(|(x, old)| alpha * x + beta * old).collect();
            let (sum, mut total) = (maker.view(Shape(m, n)), read(&shift));
            let after = Some(Mapping::new(&sum, Expr::single(Func::Add), [(&out).into(), shift.into()]));
            launch("test", Kernel::Gemm(vec![Product { alpha, beta, after, ..Product::new(out.clone(), a, b) }])).unwrap();
            total.iter_mut().zip(&want).for_each(|(total, x)| *total += x);
            maker.expect(&out, &want, (k as f64).sqrt() + 1.0);
            maker.expect(&sum, &total, (k as f64).sqrt() + 1.0);
        });
    }

    /// The twin is the product with the windows written out.
    #[test]
    fn products_of_windows(frames in 0..30usize, places in 1..40usize, size in 1..60usize, n in 1..70usize, seed: u64) {
        each_path(seed, |maker| {
            let (starts, gap) = (Vec::from_iter((0..places).map(|_| maker.below(20))), 1 + maker.below(9));
            let elements = (0..size).map(|k| k + k / gap).collect();
            let (windows, width) = (std::rc::Rc::new(Windows::new(starts, elements)), 20 + 2 * size);
            let table: Vec<i64> = windows.table().collect();
            let (images, beta) = (maker.dense(Shape(frames, width + 1)).columns(1..width + 1), [0.0, 0.5][maker.below(2)]);
            let (spread, weight) = (windows.written_out(&images).unwrap(), maker.view(Shape(size, n)));
            let err = maker.dense(Shape(frames * places, n));
            let forward = (Windowed::Input(windows.clone()), spread.clone(), weight.clone());
            for (windowed, a, b) in [forward, (Windowed::TransposedInput(windows.clone()), spread.transposed(), err.clone())] {
                let (out, twice) = (maker.dense(Shape(a.nrow(), n + 1)).columns(0..n), maker.view(Shape(a.nrow(), n)));
                let want: Vec<f64> = product(&a, &b).into_iter().zip(read(&out)).map(|(x, old)| x + beta * old).collect();
                let after = Some(Mapping::new(&twice, Expr::single(Func::Add), [(&out).into(), (&out).into()]));
                let job = Product { beta, after, windowed: Some(windowed), ..Product::new(out.clone(), images.clone(), b) };
                launch("test", Kernel::Gemm(vec![job])).unwrap();
                maker.expect(&out, &want, (a.ncol() as f64).sqrt() + 1.0);
                maker.expect(&twice, &Vec::from_iter(read(&out).iter().map(|x| 2.0 * x)), 0.0);
            }

            let mut want = read(&images);
            for (k, x) in product(&err, &weight.transposed()).into_iter().enumerate() {
                want[k / table.len() * width + table[k % table.len()] as usize] += x;
            }
            let job = Product::new(images.clone(), err, weight.transposed());
            launch("test", Kernel::Gemm(vec![Product { beta: 1.0, windowed: Some(Windowed::Output(windows)), ..job }])).unwrap();
            maker.expect(&images, &want, ((n * places) as f64).sqrt() + 1.0);
        });
    }

    #[test]
    fn recorded_steps_follow_their_weights(m in 1..40usize, k in sizes(), n in sizes(), seed: u64) {
        each_path(seed, |maker| {
            let weights = [maker.view(Shape(k, n)), maker.view(Shape(k, n / 2))];
            let mut step = || {
                let a = maker.view(Shape(m, k));
                weights.clone().map(|b| Product::new(maker.dense(Shape(m, b.ncol())), a.clone(), b))
            };
            let steps = [step(), step(), step()];
            let launches = steps.iter().map(|jobs| Launch { label: "test", kernel: Kernel::Gemm(jobs.to_vec()) });
            let recording = record(&Device::cpu(), launches.collect()).unwrap();
            for _ in 0..2 {
                recording.run().unwrap();
                steps.iter().flatten().for_each(|job| maker.expect(&job.out, &product(&job.a, &job.b), (k as f64).sqrt() + 1.0));
                weights.iter().for_each(|weight| weight.copy_from(&maker.dense(weight.shape())).unwrap());
            }
        });
    }

    #[test]
    fn maps_with_an_output_in_place(shape in shapes(), seed: u64) {
        each_path(seed, |maker| {
            let inputs = [maker.view(shape), maker.source(shape), maker.source(shape)];
            let mut outputs = vec![maker.view(shape), maker.view(shape)];
            outputs.insert(maker.below(3), inputs[0].clone());
            let (expr, want) = random_expr(maker, &inputs, 3);
            let mapping = Mapping { expr, inputs: inputs.map(Source::from).into(), outputs: outputs.clone() };
            launch("test", Kernel::Map(vec![mapping])).unwrap();
            outputs.iter().zip(want).for_each(|(output, want)| maker.expect(output, &want, 8.0));
        });
    }

    #[test]
    fn sums(shape in shapes(), down: bool, seed: u64) {
        each_path(seed, |maker| {
            let (inputs, beta) = ([maker.view(shape), maker.source(shape)], [0.0, 0.5][maker.below(2)]);
            let (expr, values) = random_expr(maker, &inputs, 2);
            let (axis, reduced) = if down { (Axis::Down, Shape(1, shape.1)) } else { (Axis::Across, Shape(shape.0, 1)) };
            let outputs = vec![maker.view(reduced), maker.view(reduced)];
            let mut want: Vec<Vec<f64>> = outputs.iter().map(|old| read(old).iter().map(|x| beta * x).collect()).collect();
            for (want, values) in want.iter_mut().zip(values) {
                values.iter().enumerate().for_each(|(k, x)| want[if down { k % shape.1 } else { k / shape.1 }] += x);
            }
            let fold = Fold { op: FoldOp::Sum { axis, beta }, shape, expr, inputs: inputs.map(Source::from).into(), outputs };
            launch("test", Kernel::Reduce(vec![fold.clone()])).unwrap();
            fold.outputs.iter().zip(want).for_each(|(output, want)| maker.expect(output, &want, 30.0));
        });
    }

    #[test]
    fn maxima_are_the_first(shape in shapes().prop_filter("a row", |shape| shape.1 > 0), seed: u64) {
        each_path(seed, |maker| {
            let (src, outputs) = (maker.view(shape), [maker.view(Shape(shape.0, 1)), maker.view(Shape(shape.0, 1))]);
            let values: Vec<f64> = read(&src).iter().map(|x| (x * 200.0).round()).collect();
            src.write_f64(&values).unwrap();
            launch("test", Kernel::Reduce(vec![Fold::of(FoldOp::Max, &src, outputs.clone())])).unwrap();
            let tops: Vec<f64> = values.chunks(shape.1).map(|row| row.iter().copied().fold(f64::MIN, f64::max)).collect();
            let places = values.chunks(shape.1).zip(&tops).map(|(row, top)| row.iter().position(|x| x == top).unwrap() as f64);
            maker.expect(&outputs[0], &tops, 0.0);
            maker.expect(&outputs[1], &places.collect::<Vec<_>>(), 0.0);
        });
    }

    #[test]
    fn gather_and_scatter(Shape(rows, width) in shapes(), table_rows in sizes(), seed: u64) {
        each_path(seed, |maker| {
            let (table, picked) = (maker.view(Shape(table_rows, width)), maker.view(Shape(rows, width)));
            let ids: Vec<i64> = (0..rows).map(|_| maker.below(table_rows + 2) as i64 - 1).collect();
            let (index, mut sums) = (Matrix::from_slice(&Device::cpu(), Shape(rows, 1), &ids).unwrap(), read(&table));
            let place = |k: usize| usize::try_from(ids[k / width]).ok().filter(|&id| id < table_rows).map(|id| id * width + k % width);
            let want: Vec<f64> = (0..rows * width).map(|k| place(k).map_or(7.0, |at| sums[at])).collect();
            launch("test", Kernel::Gather(vec![Rows { fill: 7.0, ..Rows::pick(picked.clone(), table.clone(), index.clone()) }])).unwrap();
            maker.expect(&picked, &want, 0.0);

            (0..rows * width).for_each(|k| place(k).into_iter().for_each(|at| sums[at] = 0.5 * sums[at] - 0.25 * want[k]));
            launch("test", Kernel::Scatter(Scatter { alpha: -0.25, keep: 0.5, ..Scatter::add(table.clone(), picked, index) })).unwrap();
            maker.expect(&table, &sums, 1.0);
        });
    }

    /// The twin is the same job on views that are not transposed, and the bits must agree.
    #[test]
    fn columns_move_in_runs(frames in 0..23usize, width in 1..300usize, runs in sizes(), longest in 1..20usize, seed: u64) {
        each_path(seed, |maker| {
            let mut run = |_| {
                let first = maker.below(width + 2) as i64 - 2;
                first..first + 1 + maker.below(longest) as i64
            };
            let ids: Vec<i64> = (0..runs).flat_map(&mut run).collect();
            let index = Matrix::from_slice(&Device::cpu(), Shape(ids.len(), 1), &ids).unwrap();
            let images = maker.dense(Shape(frames, width + 1)).columns(1..width + 1).transposed();
            let fast = [images.clone(), maker.dense(Shape(frames, ids.len())).transposed()];
            let plain = [images.duplicate().unwrap(), maker.dense(Shape(ids.len(), frames))];
            for [table, picked] in [fast.clone(), plain.clone()] {
                launch("test", Kernel::Gather(vec![Rows { fill: 7.0, ..Rows::pick(picked.clone(), table.clone(), index.clone()) }])).unwrap();
                launch("test", Kernel::Scatter(Scatter::add(table, picked, index.clone()))).unwrap();
            }
            fast.iter().zip(&plain).for_each(|(got, want)| maker.expect(got, &read(want), 0.0));
        });
    }
}

#[test]
fn exponentials_are_within_a_few_roundings() {
    type Exact = fn(f64) -> f64;
    let ordinary =
        (-8700..8800).map(|k| k as f64 / 100.0).chain((0..30).flat_map(|k| [0.1f64.powi(k), -0.1f64.powi(k)]));
    let xs: Vec<f64> = ordinary.chain([-1e30, -200.0, 200.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN]).collect();
    each_path(0, |maker| {
        let x = Matrix::from_f64(&Device::cpu(), maker.dtype, Shape(1, xs.len()), &xs).unwrap();
        let y = x.duplicate().unwrap();
        let functions: [(Func, Exact); 7] = [
            (Func::Exp, f64::exp),
            (Func::Tanh, f64::tanh),
            (Func::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
            (Func::Log, f64::ln),
            (Func::Sin, f64::sin),
            (Func::Cos, f64::cos),
            (Func::Softplus, |x| if x > 20.0 { x } else { x.exp().ln_1p() }),
        ];
        for (func, exact) in functions {
            launch("test", Kernel::Map(vec![Mapping::new(&y, Expr::single(func), [(&x).into()])])).unwrap();
            for (x, y) in read(&x).into_iter().zip(read(&y)) {
                let (y, want) = (y as f32, exact(x) as f32);
                let close = y == want
                    || (y - want).abs() <= 4e-7 * want.abs() + f32::MIN_POSITIVE
                    || y.is_nan() && want.is_nan();
                assert!(close, "{:?}: {func:?}({x}) is {y}, not {want}", maker.level);
            }
        }
    });
}
