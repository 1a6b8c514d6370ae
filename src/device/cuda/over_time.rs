//! Turns a product of a convolution over time into a task for over_time.cuh.

use super::source::{Routine, THREADS};
use super::table::Task;
use crate::device::{Convolution, ConvolutionPart, Product};

const LIBRARY: &str = concat!(include_str!("kernels/product.cuh"), include_str!("kernels/over_time.cuh"));
/// The side of a block's square of results.
const SQUARE: usize = 32;

/// Without the product's `after`.
pub fn task(job: &Product, convolution: &Convolution) -> Task {
    let Convolution { taps, part, input, output } = convolution;
    let (is_backward, is_gradient) = (*part == ConvolutionPart::InputError, *part == ConvolutionPart::Gradient);
    let (own, read) = if is_backward { (input, output) } else { (output, input) };
    let stride = if is_backward { taps.stride } else { 1 };
    let (phases, cells) = (stride.min(own.steps), own.steps.div_ceil(stride) * own.count());
    let across = own.width().div_ceil(SQUARE);
    let (function, blocks) = match (taps.is_depthwise, is_gradient) {
        (false, false) => ("convolve", phases * cells.div_ceil(SQUARE) * across),
        (false, true) => ("convolution_gradient", taps.kernel * read.width().div_ceil(SQUARE) * across),
        (true, false) => ("convolve_columns", phases * cells.div_ceil(THREADS / 32) * own.width().div_ceil(128)),
        (true, true) => ("columns_gradient", taps.kernel * across),
    };
    let task = Task::new(Routine::Sequences { library: LIBRARY, function }, job.out.dtype(), blocks);
    // A depthwise convolution has no product of matrices.
    let task = task.suiting_tf32(!taps.is_depthwise);
    let task = task.pair(taps.kernel, taps.stride).pair(taps.dilation, taps.before()).pair(is_backward.into(), cells);
    task.scalar(job.beta).view(if is_gradient { &job.out } else { &job.b }).frames([own, read])
}
