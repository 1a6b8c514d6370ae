//! Methods that compute into their receiver, `dst`.

use std::rc::Rc;

use anyhow::{Result, ensure};

use super::{Job, expect_shape};
use crate::device::Func::{self, *};
use crate::device::{DType, Expr, Kernel, Mapping, Matrix, Product, Scan, Shape, Source};
use crate::{expr, random};

/// `log_elem` raises its input to this.
const LOG_FLOOR: f64 = f32::MIN_POSITIVE as f64;

/// An operand with a factor of 0 is not read, so a NaN in it does not spread.
fn weighed(operand: &Matrix, factor: f64) -> Source {
    if factor == 0.0 { Source::Scalar(0.0) } else { operand.into() }
}

pub fn add(dst: &Matrix, a: &Matrix, b: &Matrix, alpha: f64, beta: f64) -> Result<Job> {
    expect_shape(dst, a, dst.shape())?;
    expect_shape(dst, b, dst.shape())?;
    let mapping = if alpha == 1.0 {
        Mapping::new(
            dst,
            expr!(|e, [a, b, beta]| [e.apply(MulAdd, &[b, beta, a])]),
            [a.into(), weighed(b, beta), beta.into()],
        )
    } else {
        let sum = expr!(|e, [a, alpha, b, beta]| {
            let first = e.apply(Mul, &[a, alpha]);
            [e.apply(MulAdd, &[b, beta, first])]
        });
        Mapping::new(dst, sum, [weighed(a, alpha), alpha.into(), weighed(b, beta), beta.into()])
    };
    Ok(mapping.into())
}

/// `a` and `b` are already transposed as asked.
pub fn mul(dst: &Matrix, a: Matrix, b: Matrix, alpha: f64, beta: f64) -> Result<Job> {
    ensure!(a.ncol() == b.nrow(), "cannot multiply {} by {}", a.shape(), b.shape());
    let fits = dst.shape() == Shape(a.nrow(), b.ncol());
    ensure!(fits, "the product of {} and {} does not fit {}", a.shape(), b.shape(), dst.shape());
    Ok(Job::Kernel(Kernel::Gemm(vec![Product { alpha, beta, ..Product::new(dst.clone(), a, b) }])))
}

fn each_row(dst: &Matrix, row: &Matrix) -> Result<Matrix> {
    expect_shape(dst, row, Shape(1, dst.ncol()))?;
    Ok(row.broadcast(dst.shape()))
}

fn each_column(dst: &Matrix, column: &Matrix) -> Result<Matrix> {
    expect_shape(dst, column, Shape(dst.nrow(), 1))?;
    Ok(column.broadcast(dst.shape()))
}

pub fn add_row(dst: &Matrix, row: &Matrix, beta: f64) -> Result<Job> {
    add(dst, dst, &each_row(dst, row)?, 1.0, beta)
}

pub fn scale_rows_by_row(dst: &Matrix, row: &Matrix) -> Result<Job> {
    pointwise(Mul, dst, &[dst, &each_row(dst, row)?])
}

pub fn scale_rows_by_col(dst: &Matrix, column: &Matrix) -> Result<Job> {
    pointwise(Mul, dst, &[dst, &each_column(dst, column)?])
}

pub fn fill(dst: &Matrix, x: f64) -> Job {
    if dst.dtype() == DType::I64 {
        let dst = dst.clone();
        return Job::Steps(Box::new(move || dst.write(&vec![x as i64; dst.len()])));
    }
    Mapping::fill(dst, x).into()
}

pub fn clip(dst: &Matrix, low: f64, high: f64) -> Result<Job> {
    ensure!(low <= high, "the lower limit {low} is not at or below the upper limit {high}");
    Ok(Mapping::new(dst, Expr::single(Clamp), [dst.into(), low.into(), high.into()]).into())
}

fn map(dst: &Matrix, expr: Rc<Expr>, operands: &[&Matrix], scalars: &[f64]) -> Result<Job> {
    operands.iter().try_for_each(|operand| expect_shape(dst, operand, dst.shape()))?;
    let sources = operands.iter().map(|&operand| operand.into()).chain(scalars.iter().map(|&x| x.into()));
    Ok(Mapping::new(dst, expr, sources.collect::<Vec<_>>()).into())
}

/// The methods that are one function of their operands.
pub fn pointwise(func: Func, dst: &Matrix, operands: &[&Matrix]) -> Result<Job> {
    map(dst, Expr::single(func), operands, &[])
}

pub fn relu_grad(dst: &Matrix, err: &Matrix, out: &Matrix) -> Result<Job> {
    let gradient = expr!(|e, [err, out]| {
        let zero = e.constant(0.0);
        let positive = e.apply(Less, &[zero, out]);
        [e.apply(Select, &[positive, err, zero])]
    });
    map(dst, gradient, &[err, out], &[])
}

pub fn log_elem(dst: &Matrix, a: &Matrix) -> Result<Job> {
    let log = expr!(|e, [a]| {
        let floor = e.constant(LOG_FLOOR);
        let raised = e.apply(Max, &[floor, a]);
        [e.apply(Log, &[raised])]
    });
    map(dst, log, &[a], &[])
}

pub fn thres_mask(dst: &Matrix, src: &Matrix, threshold: f64, low: f64, high: f64) -> Result<Job> {
    let mask = expr!(|e, [x, threshold, low, high]| {
        let below = e.apply(Less, &[x, threshold]);
        [e.apply(Select, &[below, low, high])]
    });
    map(dst, mask, &[src], &[threshold, low, high])
}

pub fn set_values_by_mask(dst: &Matrix, mask: &Matrix, x: f64) -> Result<Job> {
    map(dst, Expr::single(Select), &[&each_column(dst, mask)?, dst], &[x])
}

pub fn prefixsum_row(dst: &Matrix, src: &Matrix) -> Result<Job> {
    expect_shape(dst, src, dst.shape())?;
    Ok(Job::Kernel(Kernel::Scan(Scan { dst: dst.clone(), src: src.clone() })))
}

pub fn diagonalize(dst: &Matrix) -> Job {
    let dst = dst.clone();
    Job::Steps(Box::new(move || {
        let kept = dst.diagonal().duplicate()?;
        fill(&dst, 0.0).run("diagonalize")?;
        dst.diagonal().copy_from(&kept)
    }))
}

pub fn rand_uniform(dst: &Matrix) -> Job {
    let noise = expr!(|e, [key, part]| {
        let column = e.column();
        [e.apply(Random, &[key, part, column])]
    });
    // Columns are numbered exactly only up to the limit of a key.
    let (flat, key, most) = (dst.reshaped(Shape(1, dst.len())), random::next_key(), random::KEY_LIMIT as usize);
    let part = |k: usize| {
        let part = flat.columns(k * most..flat.ncol().min((k + 1) * most));
        Mapping::new(&part, noise.clone(), [key.into(), (k as f64).into()])
    };
    Job::Kernel(Kernel::Map((0..flat.ncol().div_ceil(most)).map(part).collect()))
}
