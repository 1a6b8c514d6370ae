//! The products of convolutions over time on the GPU, against the same on the CPU.

use nerv::device::{Convolution, ConvolutionPart, Expr, Func, Kernel, Mapping, Product, Sequences, Shape, Taps};

use super::{REALS, Supply, compare};

fn operand(s: &mut Supply, lengths: &[usize], width: usize, is_packed: bool) -> Sequences {
    let (count, steps) = (lengths.len(), lengths.iter().copied().max().unwrap_or(0));
    let (mut rows, mut frames) = (vec![-1.0; steps * count], 0);
    for cell in (0..steps * count).filter(|cell| cell / count < lengths[cell % count]) {
        (rows[cell], frames) = (frames as f64, frames + 1);
    }
    let lengths: Vec<f64> = lengths.iter().map(|&length| length as f64).collect();
    Sequences {
        values: s.dense(if is_packed { frames } else { steps * count }, width + 2).columns(1..width + 1),
        lengths: s.holding(s.dtype, Shape(count, 1), &lengths),
        rows: is_packed.then(|| s.holding(s.dtype, Shape(rows.len(), 1), &rows)),
        steps,
    }
}

/// All three products, each on operands of its own.
pub(super) fn products(s: &mut Supply, taps: Taps, lengths: &[usize], [from, to]: [usize; 2]) -> Kernel {
    let strided: Vec<usize> = lengths.iter().map(|length| length.div_ceil(taps.stride)).collect();
    let product = |part: ConvolutionPart| {
        let is_packed = taps.causal == (part == ConvolutionPart::Output);
        let (input, output) = (operand(s, lengths, from, is_packed), operand(s, &strided, to, !is_packed));
        let Shape(rows, columns) = taps.weight_shape(from, to);
        let job = Convolution { taps, part, input, output }.product(s.dense(rows, columns));
        let doubled = s.dense(job.out.nrow(), job.out.ncol());
        let after = Some(Mapping::new(&doubled, Expr::single(Func::Add), [(&job.out).into(), (&job.out).into()]));
        Product { beta: if part == ConvolutionPart::Gradient { 0.5 } else { 0.0 }, after, ..job }
    };
    Kernel::Gemm([ConvolutionPart::Output, ConvolutionPart::InputError, ConvolutionPart::Gradient].map(product).into())
}

pub fn convolutions() {
    let centred = Taps { kernel: 3, stride: 2, dilation: 1, causal: false, is_depthwise: false };
    let causal = Taps { kernel: 2, stride: 3, dilation: 2, causal: true, ..centred };
    compare(&REALS, 64.0, |s| products(s, centred, &[9, 0, 4], [131, 34]));
    compare(&REALS, 64.0, |s| products(s, causal, &[200, 77], [3, 2]));
    compare(&REALS, 64.0, |s| products(s, centred, &[0, 0], [2, 2]));
    for taps in [centred, causal] {
        compare(&REALS, 64.0, |s| products(s, Taps { is_depthwise: true, ..taps }, &[41, 0, 6], [130, 130]));
    }
}
