//! Moves elements between matrices, devices and Rust vectors.

use anyhow::{Result, ensure};

use super::{DType, Device, Element, Kernel, Matrix, Rows, Shape, cpu, launch};
use crate::with_element;

impl Matrix {
    pub fn from_slice<T: Element>(device: &Device, shape: Shape, values: &[T]) -> Result<Self> {
        let matrix = Self::zeros(device, T::DTYPE, shape)?;
        matrix.write(values)?;
        Ok(matrix)
    }

    /// Converts `values` to `dtype`.
    pub fn from_f64(device: &Device, dtype: DType, shape: Shape, values: &[f64]) -> Result<Self> {
        let matrix = Self::zeros(device, dtype, shape)?;
        matrix.write_f64(values)?;
        Ok(matrix)
    }

    /// Sets all elements, in row order.
    pub fn write<T: Element>(&self, values: &[T]) -> Result<()> {
        assert!(T::DTYPE == self.dtype() && values.len() == self.len(), "the values must fit {}", self.shape());
        if self.is_empty() {
            Ok(())
        } else if self.is_dense() {
            self.upload(bytemuck::cast_slice(values))
        } else {
            self.copy_from(&Self::from_slice(self.device(), self.shape(), values)?)
        }
    }

    pub fn write_f64(&self, values: &[f64]) -> Result<()> {
        with_element!(self.dtype(), T => self.write(&values.iter().map(|&x| T::from_f64(x)).collect::<Vec<T>>()))
    }

    /// All elements, in row order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        assert!(T::DTYPE == self.dtype(), "the element type must be {:?}", self.dtype());
        let mut values = vec![T::zeroed(); self.len()];
        if !self.is_empty() {
            self.dense()?.download(bytemuck::cast_slice_mut(&mut values))?;
        }
        Ok(values)
    }

    pub fn to_f64(&self) -> Result<Vec<f64>> {
        with_element!(self.dtype(), T => Ok(self.to_vec::<T>()?.into_iter().map(T::to_f64).collect()))
    }

    /// Copies a matrix of the same type and shape from any device.
    pub fn copy_from(&self, src: &Self) -> Result<()> {
        ensure!(self.shape() == src.shape(), "cannot copy {} to {}", src.shape(), self.shape());
        ensure!(self.dtype() == src.dtype(), "cannot copy {:?} to {:?}", src.dtype(), self.dtype());
        if self.device() == src.device() {
            launch("copy", Kernel::Gather(vec![Rows::copy(self.clone(), src.clone())]))
        } else if self.is_empty() {
            Ok(())
        } else if !self.is_dense() {
            self.copy_from(&src.to_device(self.device())?)
        } else if src.device().is_cpu() {
            cpu::upload_to(self, &src.dense()?)
        } else if self.device().is_cpu() {
            cpu::download_from(self, &src.dense()?)
        } else {
            self.copy_from(&src.to_device(&Device::cpu())?)
        }
    }

    /// Always a new, dense matrix.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let copy = Self::zeros(device, self.dtype(), self.shape())?;
        copy.copy_from(self)?;
        Ok(copy)
    }

    pub fn duplicate(&self) -> Result<Self> {
        self.to_device(self.device())
    }

    /// This matrix on that device with that element type: itself if it already is, else a copy.
    pub fn converted(&self, device: &Device, dtype: DType) -> Result<Self> {
        if dtype != self.dtype() {
            Self::from_f64(device, dtype, self.shape(), &self.to_f64()?)
        } else if device != self.device() {
            self.to_device(device)
        } else {
            Ok(self.clone())
        }
    }

    fn dense(&self) -> Result<Self> {
        if self.is_dense() { Ok(self.clone()) } else { self.duplicate() }
    }
}
