//! Convolutions over time (docs/sequences.md).

use anyhow::{Result, ensure};

use super::across_time::{expect_stride, frames};
use crate::device::{Shape, Taps};
use crate::graph::{Builder, MAX_WIDTH, Op, Start, Value};

const MAX_KERNEL: usize = 1 << 16;

/// Without a `width`, the convolution is depthwise, as `taps` must then say.
pub fn convolution(
    g: &mut Builder,
    name: &str,
    x: Value,
    width: Option<usize>,
    taps: Taps,
    bias: bool,
) -> Result<Value> {
    let (operation, Taps { kernel, stride, .. }) = (if taps.is_depthwise { "depthwise" } else { "conv" }, taps);
    let what = format!("{operation} {name}");
    ensure!(kernel <= MAX_KERNEL, "{what} has a kernel of {kernel}, over the limit of {MAX_KERNEL}");
    ensure!(
        taps.causal || kernel % 2 == 1,
        "{what} has an even kernel of {kernel}, which cannot be padded alike on both sides; make it odd, or causal"
    );
    let reach = taps.reach();
    ensure!(reach <= MAX_WIDTH, "{what} reaches over {reach} frames, which is over the limit of {MAX_WIDTH}");
    let x = frames(g, &what, x)?;
    expect_stride(g, &what, x, stride)?;
    let shape @ Shape(rows, width) = taps.weight_shape(g.width(x), width.unwrap_or(g.width(x)));
    ensure!(rows <= MAX_WIDTH, "{what} has windows of {rows} elements, over the limit of {MAX_WIDTH}");
    g.within(name, |g| {
        g.starting(Start::Suited, |g| {
            let weight = g.weight(&["ltp"], shape)?.slot;
            let sums = g.push(Op::Convolution { weight, taps, transposed: false }, &[x], width);
            if !bias {
                return Ok(sums);
            }
            let bias = g.bias("bp", width)?;
            Ok(g.add(sums, bias))
        })
    })
}
