//! The kernels that `--tf32` puts on tensor cores, against the CPU's f32.

use std::{env, fs};

use nerv::device::{Attention, DType, Expr, Func, Kernel, Mapping, Matrix, Product, Shape, Taps, cuda, launch};

use super::Lie::*;
use super::{INFINITY, NAN, Supply, compare_lists, over_time};
use crate::common::attention::Case;
use crate::machine::{Log, Machine, succeed};

pub const CASES: crate::Cases = crate::cases![a_gpu_before_sm_80_stays_exact];

/// In roundings of f32: what f32 sums may be off by, and four roundings of a factor to TF32.
const EXACT: f64 = 100.0;
const ROUNDED: f64 = 4.0 * 4096.0;
const ALL: usize = Attention::UNLIMITED;

fn ask_for_tf32() {
    cuda::configure(cuda::Settings { tf32: true, ..Default::default() });
}

/// A real GPU keeps none.
fn log() -> Option<Log> {
    Some(Log(fs::read_to_string(env::var_os("STANDIN_LOG")?).unwrap_or_default()))
}

/// The launches so far that have used the stand-in's tensor cores.
fn tensor_launches() -> Option<usize> {
    log().map(|log| log.count(&["mma"]))
}

/// The kernels must use tensor cores in that many launches. The results must show TF32's error if any does.
fn compare(dtype: DType, launches: usize, build: impl Fn(&mut Supply) -> Vec<Kernel>) {
    let launches = if env::var("STANDIN_ARCH").is_ok_and(|number| number == "75") { 0 } else { launches };
    let before = tensor_launches();
    let error = compare_lists(&[dtype], if launches > 0 { ROUNDED } else { EXACT }, build);
    assert_eq!(error > EXACT, launches > 0, "the error is {error} roundings");
    // The kernels run once by themselves and twice in a recording.
    assert_eq!(tensor_launches(), before.map(|before| before + 3 * launches));
}

fn case(heads: usize, [before, after]: [usize; 2], sequences: &[[usize; 3]], widths: [usize; 2]) -> Case {
    let options = Attention { heads, before, after, scale: 0.3, is_plain: false };
    Case { options, sequences: sequences.to_vec(), widths, dropout: 0.0 }
}

pub fn tf32_attention() {
    ask_for_tf32();
    let cases = [
        case(2, [ALL, ALL], &[[70, 130, 0], [0, 5, 0], [3, 0, 0]], [5, 3]),
        Case { dropout: 0.25, ..case(1, [ALL, 0], &[[135, 135, 0], [1, 1, 0]], [9, 2]) },
        case(1, [20, 3], &[[150, 100, 0], [2, 90, 88], [5, 4, 30]], [1, 1]),
        case(2, [ALL, 0], &[[6, 9, 3]], [70, 131]),
    ];
    for case in &cases {
        compare(DType::F32, 3, |s| case.kernels(|shape, values| s.holding(s.dtype, shape, values)));
    }
    compare(DType::F64, 0, |s| cases[3].kernels(|shape, values| s.holding(s.dtype, shape, values)));

    // Each of these spoils only the frames within its window, although their tiles hold many more.
    compare(DType::F32, 3, |s| {
        // The inputs with several columns are the keys beside the values, the queries, and the output's error.
        let mut spoilt =
            [vec![(10, 0, NAN), (30, 7, NAN), (130, 6, INFINITY)], vec![(50, 1, NAN)], vec![(80, 2, NAN)]].into_iter();
        case(1, [5, 0], &[[150, 150, 0]], [4, 4]).kernels(|shape, values| {
            let mut values = values.to_vec();
            for (row, column, x) in (shape.1 > 1).then(|| spoilt.next()).flatten().unwrap_or_default() {
                values[row * shape.1 + column] = x;
            }
            s.holding(s.dtype, shape, &values)
        })
    });

    // A query with one key gets its value, rounded to the nearest and at a tie away from zero.
    let (gpu, step) = (cuda::open(0).unwrap(), 2f64.powi(-10));
    let mut kernels = case(1, [ALL, ALL], &[[1, 1, 0]], [1, 2]).kernels(|shape, values| {
        let key_and_value = [0.0, 1.0 + 0.5 * step, -1.0 - 0.25 * step];
        Matrix::from_f64(&gpu, DType::F32, shape, if shape == Shape(1, 3) { &key_and_value } else { values }).unwrap()
    });
    let Kernel::Sequences(job) = kernels.remove(0) else { unreachable!() };
    let out = job.results[0].values.clone();
    launch("test", Kernel::Sequences(job)).unwrap();
    assert_eq!(out.to_f64().unwrap(), [1.0 + step, -1.0]);
}

pub fn tf32_convolutions() {
    ask_for_tf32();
    let centred = Taps { kernel: 3, stride: 2, dilation: 1, causal: false, is_depthwise: false };
    let causal = Taps { kernel: 2, stride: 3, dilation: 2, causal: true, ..centred };
    // One part at a time, so that each has to show the error.
    for part in 0..3 {
        for (taps, lengths, widths) in [(centred, &[9, 0, 4][..], [131, 34]), (causal, &[400, 77], [3, 2])] {
            compare(DType::F32, 1, |s| {
                let Kernel::Gemm(mut jobs) = over_time::products(s, taps, lengths, widths) else { unreachable!() };
                vec![Kernel::Gemm(vec![jobs.remove(part)])]
            });
        }
    }
    compare(DType::F64, 0, |s| vec![over_time::products(s, centred, &[9, 0, 4], [131, 34])]);
}

pub fn tf32_products() {
    ask_for_tf32();
    let product = |s: &mut Supply, [m, n, k]: [usize; 3], [a, b]: [super::Lie; 2]| {
        let (out, a, b) = (s.view(Inset, Shape(m, n)), s.view(a, Shape(m, k)), s.view(b, Shape(k, n)));
        vec![Kernel::Gemm(vec![Product { alpha: 0.7, beta: -0.5, ..Product::new(out, a, b) }])]
    };
    // The projection of an LSTMP, and then one with enough squares for the larger side.
    compare(DType::F32, 1, |s| product(s, [32, 512, 1024], [Dense, Dense]));
    compare(DType::F32, 1, |s| product(s, [33, 1510, 43], [Transposed, Inset]));
    compare(DType::F32, 0, |s| product(s, [33, 70, 131], [Dense, Dense]));
    compare(DType::F64, 0, |s| product(s, [33, 130, 261], [Dense, Dense]));

    // Two gates and the Map that reads both. The NaN must stay in its row.
    compare(DType::F32, 1, |s| {
        let (state, mut gates) = (s.dense(33, 261), Vec::new());
        gates.resize_with(2, || Product::new(s.dense(33, 130), state.clone(), s.view(Transposed, Shape(261, 130))));
        let sources = [(&gates[0].out).into(), (&gates[1].out).into()];
        let sum = Mapping::new(&s.dense(33, 130), Expr::single(Func::Add), sources);
        let spoil = Mapping::fill(&state.row(0).columns(0..1), NAN);
        vec![Kernel::Map(vec![spoil]), Kernel::Gemm(gates), Kernel::Map(vec![sum])]
    });
}

/// Only a batch of cuBLAS runs here, so the error is its own.
pub fn tf32_batches() {
    cuda::configure(cuda::Settings { tf32: true, cublas_only: true, ..Default::default() });
    let error = compare_lists(&[DType::F32], ROUNDED, |s| {
        vec![Kernel::Gemm((0..3).map(|_| Product::new(s.dense(64, 64), s.dense(64, 64), s.dense(64, 64))).collect())]
    });
    assert!(error > EXACT, "the error is {error} roundings");
    assert!(log().is_none_or(|log| log.0.contains("gemm 64 64 64 3")));
}

fn a_gpu_before_sm_80_stays_exact() {
    succeed(Machine::new().child("tf32_convolutions").env("STANDIN_ARCH", "75"));
}
