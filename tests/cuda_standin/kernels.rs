//! Each kernel on the GPU against the same on the CPU, launched by itself and replayed from a recording.

mod attention;
mod over_time;
mod parts;
pub mod tensor;

use std::rc::Rc;

use attention::attention;
use nerv::device::Func::*;
use nerv::device::{
    Axis, DType, Device, Expr, ExprBuilder, Fold, FoldOp, Kernel, Launch, Mapping, Matrix, Product, Repeat, Rows, Scan,
    Scatter, Shape, Source, cuda, launch, record, record_repeats,
};
use over_time::convolutions;
use parts::{joined_parts, random_parts};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use tensor::{tf32_attention, tf32_batches, tf32_convolutions, tf32_products};

pub const CASES: crate::Cases = crate::cases![
    functions,
    maps,
    many_jobs,
    gathers,
    scatters,
    sums,
    maxima,
    scans,
    small_products,
    cublas_products,
    convolutions,
    attention,
    tf32_attention,
    tf32_convolutions,
    tf32_products,
    tf32_batches,
    chains,
    joined_parts,
    random_parts,
    loops,
    loops_of_cublas,
    transfers
];

const REALS: [DType; 2] = [DType::F32, DType::F64];
const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

/// Makes the same matrices on any device, and keeps them whole, so that a write beside a view is seen too.
struct Supply {
    device: Device,
    dtype: DType,
    random: Pcg64,
    made: Vec<Matrix>,
}

#[derive(Clone, Copy)]
enum Lie {
    Dense,
    Transposed,
    /// Inside a larger matrix, at an odd offset.
    Inset,
    RepeatedRow,
    RepeatedColumn,
}
use Lie::*;
const WRITABLE: [Lie; 3] = [Dense, Transposed, Inset];
const READABLE: [Lie; 5] = [Dense, Transposed, Inset, RepeatedRow, RepeatedColumn];

impl Supply {
    fn holding(&mut self, dtype: DType, shape: Shape, values: &[f64]) -> Matrix {
        self.made.push(Matrix::from_f64(&self.device, dtype, shape, values).unwrap());
        self.made.last().unwrap().clone()
    }

    fn filled(&mut self, shape: Shape, x: f64) -> Matrix {
        self.holding(self.dtype, shape, &vec![x; shape.0 * shape.1])
    }

    fn dense(&mut self, nrow: usize, ncol: usize) -> Matrix {
        let scale = if self.dtype == DType::I64 { 1e15 } else { 1.0 };
        let values: Vec<f64> = (0..nrow * ncol).map(|_| scale * self.random.random_range(-1.0..1.0)).collect();
        self.holding(self.dtype, Shape(nrow, ncol), &values)
    }

    fn view(&mut self, lie: Lie, shape: Shape) -> Matrix {
        let Shape(nrow, ncol) = shape;
        match lie {
            Dense => self.dense(nrow, ncol),
            Transposed => self.dense(ncol, nrow).transposed(),
            Inset => self.dense(nrow + 2, ncol + 3).rows(1..nrow + 1).columns(2..ncol + 2),
            RepeatedRow => self.dense(1, ncol).broadcast(shape),
            RepeatedColumn => self.dense(nrow, 1).broadcast(shape),
        }
    }

    /// A strided column, with many repeats of 0 and with ids that name no row.
    fn ids(&mut self, dtype: DType, count: usize, limit: usize) -> Matrix {
        let odd = [-1.0, limit as f64, NAN, 1e18, 4294967296.0, 0.5, -0.5, 0.0, 0.0, 0.0];
        let mut id =
            |_| odd.get(self.random.random_range(0..30)).copied().unwrap_or(self.random.random_range(0..=limit) as f64);
        let ids: Vec<f64> = (0..2 * count).map(&mut id).collect();
        self.holding(dtype, Shape(count, 2), &ids).column(1)
    }
}

/// `slack` is how many roundings of the largest finite element of a matrix the devices may differ by.
fn compare(dtypes: &[DType], slack: f64, build: impl Fn(&mut Supply) -> Kernel) {
    compare_lists(dtypes, slack, |supply| vec![build(supply)]);
}

/// Returns the largest difference, in the units of `slack`.
fn compare_lists(dtypes: &[DType], slack: f64, build: impl Fn(&mut Supply) -> Vec<Kernel>) -> f64 {
    let mut worst = 0.0;
    for (&dtype, recorded) in dtypes.iter().flat_map(|dtype| [(dtype, false), (dtype, true)]) {
        let [want, got] = [Device::cpu(), cuda::open(0).unwrap()].map(|device| {
            let mut supply = Supply { device, dtype, random: Pcg64::seed_from_u64(1), made: Vec::new() };
            let kernels = build(&mut supply).into_iter();
            if recorded {
                let launches = kernels.map(|kernel| Launch { label: "test", kernel });
                let recording = record(&supply.device, launches.collect()).unwrap();
                (0..2).for_each(|_| recording.run().unwrap());
            } else {
                kernels.for_each(|kernel| launch("test", kernel).unwrap());
            }
            supply.made.iter().map(|matrix| (matrix.shape(), matrix.to_f64().unwrap())).collect::<Vec<_>>()
        });
        let rounding = if dtype == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        for (number, ((shape, want), (_, got))) in want.iter().zip(&got).enumerate() {
            let largest = want.iter().filter(|x| x.is_finite()).fold(1.0, |top, x| x.abs().max(top));
            for (k, (want, got)) in want.iter().zip(got).enumerate() {
                let agrees =
                    want == got || want.is_nan() && got.is_nan() || (want - got).abs() <= slack * rounding * largest;
                assert!(
                    agrees,
                    "{dtype:?}, recorded {recorded}: element {k} of matrix {number} ({shape}) is {got}, not {want}"
                );
                worst = ((want - got).abs() / (rounding * largest)).max(worst);
            }
        }
    }
    worst
}

fn functions() {
    let all = [&crate::common::FUNCS_WITH_FORMULAS[..], &[Sin, Cos]].concat();
    let mut e = ExprBuilder::default();
    let [a, b, c, key] = [(); 4].map(|()| e.input());
    let mut results: Vec<_> = all.iter().map(|func| e.apply(*func, &[a, b, c][..func.arity()])).collect();
    let (column, seven) = (e.column(), e.constant(7.0));
    results.extend([a, column, e.apply(Random, &[key, seven, column])]);
    results.extend([0.1, -1e-30, 1e300, -INFINITY, NAN].map(|x| e.constant(x)));
    let expr = e.finish(&results);
    let values = [0.0, 1.0, -1.0, 0.3, -0.7, 2.5, INFINITY, -INFINITY, NAN];
    compare(&REALS, 8.0, |s| {
        let (n, shape) = (values.len(), Shape(values.len(), values.len().pow(2)));
        let mut digit = |place| (0..n * n * n).map(|k| values[k / n.pow(place) % n]).collect::<Vec<_>>();
        let mut inputs: Vec<Source> =
            [0, 1, 2].map(&mut digit).iter().map(|x| s.holding(s.dtype, shape, x).into()).collect();
        inputs.push(12345.0.into());
        let outputs = expr.results.iter().map(|_| s.filled(shape, 5.0)).collect();
        Kernel::Map(vec![Mapping { expr: expr.clone(), inputs, outputs }])
    });
}

/// x y + column, and x - y
fn two_results() -> Rc<Expr> {
    Expr::of(|e, [x, y]| {
        let column = e.column();
        [e.apply(MulAdd, &[x, y, column]), e.apply(Sub, &[x, y])]
    })
}

fn maps() {
    for shapes in [&[Shape(1, 1), Shape(7, 37), Shape(300, 1), Shape(2, 1031)][..], &[Shape(131, 173)]] {
        compare(&REALS, 4.0, |s| {
            let mut jobs = Vec::new();
            for (&shape, lie) in shapes.iter().flat_map(|shape| READABLE.map(|lie| (shape, lie))) {
                for out in WRITABLE {
                    let (x, y) = (s.view(lie, shape), s.view(out, shape));
                    let outputs = vec![y.clone(), s.view(Dense, shape)];
                    jobs.push(Mapping { expr: two_results(), inputs: vec![x.into(), y.into()], outputs });
                }
            }
            let diagonal = s.dense(9, 9).diagonal();
            jobs.push(Mapping::new(&diagonal, Expr::single(Mul), [diagonal.clone().into(), 3.0.into()]));
            jobs.push(Mapping::fill(&s.view(Inset, Shape(4, 5)), -2.0));
            Kernel::Map(jobs)
        });
    }
}

/// Each size of table, and more jobs than one table holds.
fn many_jobs() {
    for count in [5, 6, 21, 22, 84, 85, 22_000] {
        compare(&[DType::F32], 0.0, |s| {
            let (dst, src) = (s.dense(count, 3), s.dense(count, 3));
            Kernel::Gather((0..count).map(|k| Rows::copy(dst.row(k), src.row(count - 1 - k))).collect())
        });
    }
    // More programs than one kernel holds, in both precisions at once.
    compare(&[DType::F32], 0.0, |s| {
        let constant = |k| Mapping::new(&s.dense(2, 2), Expr::of(|e, []| [e.constant(f64::from(k % 17))]), []);
        let mut jobs: Vec<_> = (0..20).map(constant).collect();
        jobs.push(Mapping::fill(&s.holding(DType::F64, Shape(1, 2), &[1.0, 2.0]), 0.1));
        Kernel::Map(jobs)
    });
}

const ELEMENTS: [DType; 3] = [DType::F32, DType::F64, DType::I64];

fn gathers() {
    compare(&ELEMENTS, 0.0, |s| {
        let mut jobs = Vec::new();
        for (to, from) in WRITABLE.into_iter().flat_map(|to| READABLE.map(|from| (to, from))) {
            jobs.push(Rows::copy(s.view(to, Shape(33, 35)), s.view(from, Shape(33, 35))));
            for (index, src_rows, ncol) in [(DType::F32, 9, 1), (DType::F64, 50, 37), (DType::I64, 3, 300)] {
                let (dst, src) = (s.view(to, Shape(41, ncol)), s.view(from, Shape(src_rows, ncol)));
                jobs.push(Rows { fill: -3.0, ..Rows::pick(dst, src, s.ids(index, 41, src_rows)) });
            }
        }
        jobs.push(Rows { fill: 2.0, ..Rows::pick(s.dense(5, 4), s.dense(0, 4), s.ids(DType::I64, 5, 0)) });
        Kernel::Gather(jobs)
    });
}

fn scatters() {
    let sizes = [(1, 1, 1), (40, 7, 300), (2500, 3, 5), (1100, 700, 2)];
    let factors = [(1.0, 1.0), (-0.5, 0.75), (2.0, 0.0), (0.0, 0.5)];
    for (k, (src_rows, dst_rows, ncol)) in sizes.into_iter().enumerate() {
        for (n, (alpha, keep)) in factors.into_iter().enumerate() {
            compare(&REALS[n % 2..][..1], 16.0, |s| {
                let (to, from) = (Shape(dst_rows, ncol), Shape(src_rows, ncol));
                let dst = if keep == 0.0 { s.filled(to, NAN) } else { s.view(WRITABLE[(k + n) % 3], to) };
                let src = if alpha == 0.0 { s.filled(from, NAN) } else { s.view(READABLE[(k + n) % 5], from) };
                Kernel::Scatter(Scatter {
                    alpha,
                    keep,
                    ..Scatter::add(dst, src, s.ids(ELEMENTS[n % 3], src_rows, dst_rows))
                })
            });
            // The GPU is given a blank index, so it agrees only if it reads nothing but the inverse.
            compare(&REALS[n % 2..][..1], 16.0, |s| {
                let index: Vec<i64> = (0..src_rows).map(|_| s.random.random_range(-1..=dst_rows as i64)).collect();
                let column = |ids: &[i64]| Matrix::from_slice(&s.device, Shape(ids.len(), 1), ids).unwrap();
                let inverse = Some(column(&Scatter::invert(&index, dst_rows)));
                let index = column(&if s.device.is_cpu() { index } else { vec![-1; src_rows] });
                let dst = s.view(WRITABLE[(k + n) % 3], Shape(dst_rows, ncol));
                let src = s.view(READABLE[(k + n) % 5], Shape(src_rows, ncol));
                Kernel::Scatter(Scatter { dst, src, index, inverse, alpha, keep })
            });
        }
    }
}

fn sums() {
    // The last three are summed in parts, along one axis or the other.
    let shapes = [(1, 1), (0, 5), (5, 0), (7, 37), (300, 270), (3, 9000), (1, 70_001), (9001, 10), (70_000, 1)];
    for axis in [Axis::Across, Axis::Down] {
        compare(&REALS, 256.0, |s| {
            let mut jobs = Vec::new();
            for (k, (nrow, ncol)) in shapes.into_iter().enumerate() {
                let (shape, reduced) =
                    (Shape(nrow, ncol), if axis == Axis::Across { Shape(nrow, 1) } else { Shape(1, ncol) });
                jobs.push(Fold::of(FoldOp::Sum { axis, beta: 0.0 }, &s.view(Dense, shape), [s.filled(reduced, NAN)]));
                jobs.push(Fold {
                    op: FoldOp::Sum { axis, beta: 0.5 },
                    shape,
                    expr: two_results(),
                    inputs: vec![s.view(READABLE[k % 5], shape).into(), s.view(WRITABLE[(k + 1) % 3], shape).into()],
                    outputs: vec![s.view(Inset, reduced), s.view(Transposed, reduced)],
                });
            }
            Kernel::Reduce(jobs)
        });
    }
}

fn maxima() {
    compare(&REALS, 0.0, |s| {
        let mut sources: Vec<_> = READABLE.iter().map(|&lie| s.view(lie, Shape(19, 70))).collect();
        sources.extend([s.dense(3, 10_000), s.dense(600, 3), s.dense(2, 0), s.filled(Shape(2, 300), NAN)]);
        sources.push(s.filled(Shape(2, 300), -INFINITY));
        // Equal maxima in different threads, of which the first is not the lowest thread's.
        let ties: Vec<f64> =
            (0..9000).map(|k| [1.0, NAN, 0.0][usize::from(k % 701 != 700) + usize::from(k % 701 % 7 != 0)]).collect();
        sources.push(s.holding(s.dtype, Shape(3, 3000), &ties));
        let job = |src: &Matrix| {
            Fold::of(
                FoldOp::Max,
                src,
                WRITABLE[1..].iter().map(|&lie| s.view(lie, Shape(src.nrow(), 1))).collect::<Vec<_>>(),
            )
        };
        Kernel::Reduce(sources.iter().map(job).collect())
    });
}

fn scans() {
    for (k, shape) in [Shape(1, 1), Shape(5, 37), Shape(3, 256), Shape(2, 1000)].into_iter().enumerate() {
        compare(&REALS, 16.0, |s| {
            Kernel::Scan(Scan { dst: s.view(WRITABLE[k % 3], shape), src: s.view(READABLE[k], shape) })
        });
    }
}

/// Products of those sizes with every lie of their operands, special factors, and Maps after some.
fn products(s: &mut Supply, sizes: &[[usize; 3]]) -> Kernel {
    let mut jobs = Vec::new();
    for &[m, n, k] in sizes {
        for turn in 0..15 {
            let (a, b) = (s.view(READABLE[turn % 5], Shape(m, k)), s.view(READABLE[turn / 3], Shape(k, n)));
            let out = s.view(WRITABLE[turn % 3], Shape(m, n));
            let after = (turn % 4 == 0).then(|| {
                let inputs = vec![out.clone().into(), s.view(RepeatedRow, out.shape()).into()];
                Mapping { expr: two_results(), inputs, outputs: vec![s.dense(m, n), out.clone()] }
            });
            jobs.push(Product { alpha: 0.7, beta: -0.5, after, ..Product::new(out, a, b) });
        }
        // These three can be a batch.
        jobs.extend((0..3).map(|_| Product::new(s.filled(Shape(m, n), NAN), s.dense(m, k), s.dense(k, n))));
        let unread = Product::new(s.dense(m, n), s.filled(Shape(m, k), NAN), s.dense(k, n));
        jobs.push(Product { alpha: 0.0, beta: 2.0, ..unread });
    }
    Kernel::Gemm(jobs)
}

fn small_products() {
    // Recorded, the first have too few squares for the larger side, and the others enough.
    compare(&REALS, 64.0, |s| products(s, &[[1, 1, 1], [3, 2, 0], [17, 9, 300]]));
    compare(&REALS, 64.0, |s| products(s, &[[33, 70, 131], [1, 40, 5]]));
}

fn cublas_products() {
    cuda::configure(cuda::Settings { cublas_only: true, ..Default::default() });
    compare(&REALS, 64.0, |s| products(s, &[[1, 1, 1], [1, 8, 4], [8, 1, 4], [4, 8, 1], [20, 12, 36], [7, 5, 3]]));
}

/// A recording makes these nine kernels five launches.
fn chains() {
    compare_lists(&[DType::F32], 64.0, |s| {
        let [x, y, z, w, v] = [(); 5].map(|()| s.dense(40, 40));
        let map = |out: &Matrix, func, inputs: &[&Matrix]| {
            let inputs: Vec<Source> = inputs.iter().map(|&input| input.into()).collect();
            Kernel::Map(vec![Mapping::new(out, Expr::single(func), inputs)])
        };
        vec![
            map(&y, Tanh, &[&x]),
            // These two overwrite an input and an output of the first.
            map(&x, Mul, &[&y, &z]),
            map(&y, Sub, &[&y, &x]),
            // It reads other positions of y.
            map(&z, Tanh, &[&y.transposed()]),
            // It writes other positions of y than the one before it reads.
            map(&y, Tanh, &[&x]),
            Kernel::Gemm(vec![Product::new(w.clone(), y.clone(), z.clone())]),
            map(&v, Tanh, &[&w]),
            map(&w, Sub, &[&v, &y]),
            // It writes a factor.
            map(&y, Tanh, &[&w]),
        ]
    });
}

/// A loop that is recorded once, on either device, against its steps launched one by one on the CPU.
fn loops() {
    // With 3 rows, every second step is not aligned for a batch. The copies have a table that is too long for an argument.
    for (rows, backwards, steps) in [(4, false, 5), (3, true, 6), (4, true, 2)] {
        let runs = [(Device::cpu(), false), (Device::cpu(), true), (cuda::open(0).unwrap(), true)];
        let [want, on_cpu, on_gpu] = runs.map(|(device, repeated)| {
            let mut s = Supply { device, dtype: DType::F32, random: Pcg64::seed_from_u64(1), made: Vec::new() };
            let [state, gate, sum, copies] = [(); 4].map(|()| s.dense((steps + 2) * rows, 90));
            let (weights, passing) = ([s.dense(90, 90), s.dense(90, 90)], s.dense(rows, 90));
            let body = |k: usize| {
                let (now, before) = if backwards { (steps - k, steps - k + 1) } else { (k + 1, k) };
                let at = |m: &Matrix, t: usize| m.rows(t * rows..(t + 1) * rows);
                let map = |out: Matrix, func, inputs: Vec<Source>| {
                    Kernel::Map(vec![Mapping::new(&out, Expr::single(func), inputs)])
                };
                let product =
                    |(out, weight): (&&Matrix, &Matrix)| Product::new(at(out, now), passing.clone(), weight.clone());
                let copy = |j| Rows::copy(at(&copies, now).column(j), at(&gate, now).column(89 - j));
                let kernels = [
                    map(passing.clone(), Mul, vec![at(&state, before).into(), 0.05.into()]),
                    Kernel::Gemm([&gate, &sum].iter().zip(&weights).map(product).collect()),
                    Kernel::Gather((0..90).map(copy).collect()),
                    map(at(&state, now), Sub, vec![at(&copies, now).into(), at(&sum, now).into()]),
                ];
                kernels.map(|kernel| Launch { label: "test", kernel }).to_vec()
            };
            let repeat = Repeat::between(body(0), &body(steps - 1), steps).unwrap();
            let recording = record_repeats(&s.device, vec![repeat]).unwrap();
            for _ in 0..3 {
                match repeated {
                    true => recording.run().unwrap(),
                    false => (0..steps).flat_map(body).for_each(|step| launch("test", step.kernel).unwrap()),
                }
                // A weight that was packed for one run must be packed again for the next.
                launch("test", Kernel::Map(vec![Mapping::fill(&weights[0].row(0), 0.5)])).unwrap();
            }
            s.made.iter().flat_map(|matrix| matrix.to_f64().unwrap()).collect::<Vec<_>>()
        });
        for got in [on_cpu, on_gpu] {
            assert!(want.iter().zip(got).all(|(want, got)| (want - got).abs() < 1e-5), "{rows} rows, {steps} steps");
        }
    }
}

fn loops_of_cublas() {
    cuda::configure(cuda::Settings { cublas_only: true, ..Default::default() });
    loops();
}

/// More uploads without a wait than the staging ring holds, and copies larger than it.
fn transfers() {
    let gpu = cuda::open(0).unwrap();
    let numbers = |seed: usize, count: usize| (0..count).map(|k| (seed << 32 | k) as i64).collect::<Vec<_>>();
    let counts = [[70_001; 60].as_slice(), &[3_000_000, 1, 262_144, 5]].concat();
    let upload = |(seed, &count)| Matrix::from_slice(&gpu, Shape(1, count), &numbers(seed, count)).unwrap();
    let matrices: Vec<_> = counts.iter().enumerate().map(upload).collect();
    for (seed, matrix) in matrices.iter().enumerate() {
        assert!(matrix.to_vec::<i64>().unwrap() == numbers(seed, matrix.len()), "matrix {seed} has changed");
    }
    assert_eq!(Matrix::zeros(&gpu, DType::F32, Shape(2, 3)).unwrap().to_f64().unwrap(), [0.0; 6]);
}
