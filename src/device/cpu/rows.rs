//! The Gather, Scatter and Scan kernels.

use std::ops::Range;

use ndarray::Zip;

use super::lanes::Real;
use super::tile::copy_row;
use super::view::View;
use super::{columns, map, pool};
use crate::device::{DType, Element, Matrix, Rows, Scan, Scatter};
use crate::with_element;

/// The fewest elements that pay for another thread.
const GRAIN: usize = 16_000;
/// The side of the squares in which a transpose is copied.
const SQUARE: usize = 32;

/// The rows that an index column names, with `None` for those outside `0..limit`.
fn decode(index: &Matrix, limit: usize) -> Vec<Option<u32>> {
    with_element!(index.dtype(), T => {
        // SAFETY: no kernel is writing the index.
        let ids = unsafe { View::<T>::of(index).array() };
        ids.column(0).iter().map(|id| id.to_f64()).map(|id| (id >= 0.0 && id < limit as f64).then_some(id as u32)).collect()
    })
}

pub fn gather(job: &Rows) {
    with_element!(job.dst.dtype(), T => {
        let (dst, src) = (View::<T>::of(&job.dst), View::<T>::of(&job.src));
        let crew = pool::useful_threads(job.dst.len(), GRAIN);
        match &job.index {
            // A port has a copy for each step, and those may be only a few numbers each.
            None if crew == 1 => copy(dst, src, 0..dst.nrow),
            None => pool::run_ranges(crew, dst.nrow, &|rows| copy(dst, src, rows)),
            Some(index) => pick(crew, dst, src, &decode(index, src.nrow), T::from_f64(job.fill)),
        }
    })
}

fn copy<T: Element>(dst: View<T>, src: View<T>, rows: Range<usize>) {
    let row_order = dst.col_stride == 1 && src.col_stride == 1;
    // SAFETY: both views have these rows, they do not overlap, and the tasks have different rows.
    unsafe {
        if row_order && dst.row_stride == dst.ncol && src.row_stride == dst.ncol {
            return copy_row(src.at(rows.start, 0), 1, dst.at(rows.start, 0), 1, rows.len() * dst.ncol);
        }
        let width = if row_order { dst.ncol } else { SQUARE };
        for first in rows.clone().step_by(SQUARE) {
            for j in (0..dst.ncol).step_by(width) {
                for i in first..rows.end.min(first + SQUARE) {
                    copy_row(src.at(i, j), src.col_stride, dst.at(i, j), dst.col_stride, width.min(dst.ncol - j));
                }
            }
        }
    }
}

fn pick<T: Element>(crew: usize, dst: View<T>, src: View<T>, index: &[Option<u32>], fill: T) {
    if columns::suits(dst, src) {
        return columns::pick(crew, dst, src, index, fill);
    }
    if dst.col_stride == 1 {
        return pool::run_ranges(crew, dst.nrow, &|rows| {
            for i in rows {
                let (from, stride) = index[i].map_or((&raw const fill, 0), |k| (src.at(k as usize, 0), src.col_stride));
                // SAFETY: `decode` checked the row, the views do not overlap, and the tasks have different rows.
                unsafe { copy_row(from, stride, dst.at(i, 0), 1, dst.ncol) };
            }
        });
    }
    // The destination is transposed, so its memory runs down its columns.
    pool::run_ranges(crew, dst.ncol, &|columns| {
        for j in columns {
            for (i, k) in index.iter().enumerate() {
                // SAFETY: as above, and the tasks have different columns.
                unsafe { *dst.at(i, j) = k.map_or(fill, |k| *src.at(k as usize, j)) };
            }
        }
    });
}

pub fn scatter(job: &Scatter) {
    match job.dst.dtype() {
        DType::F32 => scatter_as::<f32>(job),
        DType::F64 => scatter_as::<f64>(job),
        DType::I64 => unreachable!("`launch` refuses arithmetic on integers"),
    }
}

/// The threads split the columns, so each element receives its rows in order.
fn scatter_as<T: Real>(job: &Scatter) {
    let (dst, src) = (View::<T>::of(&job.dst), View::<T>::of(&job.src));
    let (alpha, keep, index) = (T::from_f64(job.alpha), T::from_f64(job.keep), decode(&job.index, dst.nrow));
    let crew = pool::useful_threads(job.src.len(), GRAIN);
    if columns::suits(dst, src) && (job.alpha, job.keep) == (1.0, 1.0) {
        return columns::add(crew, dst, src, &index);
    }
    let scaled = |factor: T, x: T| if factor == T::zero() { factor } else { factor * x };
    let add = |to: &mut T, from: &T| *to = scaled(keep, *to) + scaled(alpha, *from);
    let pairs = || index.iter().enumerate().filter_map(|(r, k)| Some((r, (*k)? as usize)));
    map::split_columns(crew, dst.ncol, &|columns| {
        // SAFETY: `decode` checked the rows, the views do not overlap, and the tasks have different columns.
        unsafe {
            if dst.col_stride == 1 && src.col_stride == 1 {
                for (r, k) in pairs() {
                    let to = std::slice::from_raw_parts_mut(dst.at(k, columns.start), columns.len());
                    let from = std::slice::from_raw_parts(src.at(r, columns.start), columns.len());
                    to.iter_mut().zip(from).for_each(|(to, from)| add(to, from));
                }
            } else {
                columns.for_each(|j| pairs().for_each(|(r, k)| add(&mut *dst.at(k, j), &*src.at(r, j))));
            }
        }
    });
}

pub fn scan(job: &Scan) {
    with_element!(job.dst.dtype(), T => {
        // SAFETY: the views do not overlap, and no other thread is running.
        let (mut dst, src) = unsafe { (View::<T>::of(&job.dst).array_mut(), View::<T>::of(&job.src).array()) };
        Zip::from(dst.rows_mut()).and(src.rows()).for_each(|mut to, from| {
            let mut sum = 0.0;
            for (to, from) in to.iter_mut().zip(from) {
                sum += from.to_f64();
                *to = T::from_f64(sum);
            }
        });
    })
}
