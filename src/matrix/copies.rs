//! Methods that move rows and columns.

use anyhow::{Result, ensure};

use super::{Ids, Job, expect_shape};
use crate::device::{Device, Kernel, Matrix, Rows, Scatter, Shape};

fn gather(rows: Rows) -> Kernel {
    Kernel::Gather(vec![rows])
}

/// Rows `first..last` of `src` go to row `at` of `dst`, which may be on another device.
pub fn copy_rows(dst: &Matrix, src: &Matrix, first: usize, last: usize, at: usize) -> Result<Job> {
    let (from, to) = (src.shape(), dst.shape());
    ensure!(first <= last && last <= src.nrow(), "a matrix of {from} has no rows [{first}, {last})");
    let fits = src.ncol() == dst.ncol() && at <= dst.nrow() && last - first <= dst.nrow() - at;
    ensure!(fits, "rows [{first}, {last}) of {from} do not fit at row {at} of {to}");
    let (dst, src) = (dst.rows(at..at + last - first), src.rows(first..last));
    Ok(match dst.device() == src.device() {
        true => Job::Kernel(gather(Rows::copy(dst, src))),
        false => Job::Steps(Box::new(move || dst.copy_from(&src))),
    })
}

/// How an index lies.
#[derive(Clone, Copy, PartialEq)]
pub enum IndexForm {
    Row,
    Column,
}

impl IndexForm {
    /// `count` ids from `offset` on, as a column.
    fn take(self, index: &Matrix, offset: usize, count: usize) -> Result<Matrix> {
        let (column, name) = if self == Self::Row { (index.transposed(), "row") } else { (index.clone(), "column") };
        ensure!(column.ncol() == 1, "the index must be a {name}, not {}", index.shape());
        let fits = offset <= column.nrow() && count <= column.nrow() - offset;
        ensure!(fits, "an index of {} does not have {count} ids from position {offset} on", index.shape());
        Ok(column.rows(offset..offset + count))
    }
}

pub fn pick_rows(dst: &Matrix, src: &Matrix, index: &Matrix, form: IndexForm, offset: usize) -> Result<Job> {
    ensure!(dst.ncol() == src.ncol(), "rows of {} do not fit {}", src.shape(), dst.shape());
    let column = form.take(index, offset, dst.nrow())?;
    let ids = Ids { column: column.clone(), limit: src.nrow() };
    if dst.device() == src.device() {
        return Ok(Job::Indexed(ids, gather(Rows::pick(dst.clone(), src.clone(), column))));
    }
    let (dst, src) = (dst.clone(), src.clone());
    Ok(Job::Steps(Box::new(move || {
        let picked = src.sibling(dst.shape())?;
        Job::Indexed(ids, gather(Rows::pick(picked.clone(), src, column))).run("copy")?;
        dst.copy_from(&picked)
    })))
}

/// For each r in order, with k = `index[r]`: `dst[k] += alpha (err[r] - beta dst[k])`.
pub fn update_rows(dst: &Matrix, err: &Matrix, index: &Matrix, form: IndexForm, alpha: f64, beta: f64) -> Result<Job> {
    ensure!(dst.ncol() == err.ncol(), "rows of {} do not fit {}", err.shape(), dst.shape());
    ensure!(index.len() == err.nrow(), "errors of {} do not go with an index of {}", err.shape(), index.shape());
    let index = form.take(index, 0, err.nrow())?;
    let ids = Ids { column: index.clone(), limit: dst.nrow() };
    let scatter = Scatter { alpha, keep: 1.0 - alpha * beta, ..Scatter::add(dst.clone(), err.clone(), index) };
    Ok(Job::Indexed(ids, Kernel::Scatter(scatter)))
}

/// A column of whole numbers for a Gather or a Scatter.
pub fn index_column(device: &Device, ids: impl IntoIterator<Item = i64>) -> Result<Matrix> {
    let ids: Vec<i64> = ids.into_iter().collect();
    Matrix::from_slice(device, Shape(ids.len(), 1), &ids)
}

/// Row i becomes rows i - context ... i + context of `src` side by side. The edge rows repeat.
pub fn expand_frm(dst: &Matrix, src: &Matrix, context: usize) -> Result<Job> {
    let window = context.saturating_mul(2).saturating_add(1);
    let fits = dst.nrow() == src.nrow() && src.ncol().checked_mul(window) == Some(dst.ncol());
    ensure!(fits, "{} with {context} frames on each side does not fit {}", src.shape(), dst.shape());
    if dst.is_empty() {
        return Ok(Job::Kernel(Kernel::Gather(Vec::new())));
    }
    let source = |k: usize| (k / window + k % window).saturating_sub(context).min(src.nrow() - 1) as i64;
    let index = index_column(dst.device(), (0..src.nrow() * window).map(source))?;
    Ok(Job::Kernel(gather(Rows::pick(dst.reshaped(Shape(index.nrow(), src.ncol())), src.clone(), index))))
}

/// Column j becomes column j / step + (j mod step) (ncol / step) of `src`.
pub fn rearrange_frm(dst: &Matrix, src: &Matrix, step: usize) -> Result<Job> {
    expect_shape(dst, src, dst.shape())?;
    let ncol = dst.ncol();
    ensure!(step > 0 && ncol.is_multiple_of(step), "the step {step} does not divide the columns of {}", dst.shape());
    if dst.is_empty() {
        return Ok(Job::Kernel(Kernel::Gather(Vec::new())));
    }
    let index = index_column(dst.device(), (0..ncol).map(|j| (j / step + j % step * (ncol / step)) as i64))?;
    Ok(Job::Kernel(gather(Rows::pick(dst.transposed(), src.transposed(), index))))
}
