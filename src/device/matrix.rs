//! A matrix is a strided view of a shared buffer. Rows, steps, transposes, diagonals and broadcasts are all views.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::mirror::MirrorCell;
use super::{Allocation, Device};

/// The most rows or columns that a matrix may have.
pub const MAX_EXTENT: usize = i32::MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    F32,
    F64,
    I64,
}

impl DType {
    pub fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }
}

/// A Rust type that a matrix can hold.
pub trait Element: bytemuck::Pod + Send + Sync {
    const DTYPE: DType;
    fn from_f64(x: f64) -> Self;
    fn to_f64(self) -> f64;
}

macro_rules! element {
    ($type:ty, $dtype:ident) => {
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn from_f64(x: f64) -> Self {
                x as Self
            }
            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    };
}
element!(f32, F32);
element!(f64, F64);
element!(i64, I64);

/// Evaluates `$body` with `$T` standing for the Rust type of a [`DType`].
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::device::DType::F32 => {
                type $T = f32;
                $body
            }
            $crate::device::DType::F64 => {
                type $T = f64;
                $body
            }
            $crate::device::DType::I64 => {
                type $T = i64;
                $body
            }
        }
    };
}

/// Rows and columns, shown as `20x300`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape(pub usize, pub usize);

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}x{}", self.0, self.1)
    }
}

thread_local!(static LIVE_BYTES: Cell<usize> = const { Cell::new(0) });

/// The size of all buffers that exist, on every device.
pub fn live_bytes() -> usize {
    LIVE_BYTES.get()
}

struct Buffer {
    memory: Box<dyn Allocation>,
    bytes: usize,
    device: Device,
    /// Set by everything that writes to the buffer, and taken back when `version` has counted it.
    is_written: Cell<bool>,
    version: Cell<u64>,
    mirror: MirrorCell,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        LIVE_BYTES.set(LIVE_BYTES.get() - self.bytes);
    }
}

/// Every element of a view lies inside its buffer. The kernels rely on that, so each method that makes a view
/// asserts its bounds.
#[derive(Clone)]
pub struct Matrix {
    buffer: Rc<Buffer>,
    dtype: DType,
    address: usize,
    shape: Shape,
    /// In elements, from row to row and from column to column. 0 broadcasts.
    strides: [usize; 2],
}

impl Matrix {
    pub fn zeros(device: &Device, dtype: DType, shape: Shape) -> Result<Self> {
        Self::allocate(device, dtype, shape, |bytes| device.backend().alloc(bytes))
    }

    /// A matrix of which a kernel must write every element before anything reads it.
    pub(crate) fn unset(device: &Device, dtype: DType, shape: Shape) -> Result<Self> {
        Self::allocate(device, dtype, shape, |bytes| device.backend().alloc_unset(bytes))
    }

    fn allocate(
        device: &Device,
        dtype: DType,
        shape: Shape,
        alloc: impl FnOnce(usize) -> Result<Box<dyn Allocation>>,
    ) -> Result<Self> {
        let Shape(nrow, ncol) = shape;
        ensure!(nrow.max(ncol) <= MAX_EXTENT, "cannot allocate {shape}: the limit is {MAX_EXTENT} rows or columns");
        let bytes = (nrow * ncol).saturating_mul(dtype.size());
        let memory = alloc(bytes).with_context(|| format!("cannot allocate {shape}"))?;
        LIVE_BYTES.set(LIVE_BYTES.get() + bytes);
        let address = memory.address();
        let (is_written, version, mirror) = Default::default();
        let buffer = Rc::new(Buffer { memory, bytes, device: device.clone(), is_written, version, mirror });
        Ok(Self { buffer, dtype, address, shape, strides: [ncol, 1] })
    }

    /// New zeros of this matrix's type, on its device.
    pub fn sibling(&self, shape: Shape) -> Result<Self> {
        Self::zeros(self.device(), self.dtype, shape)
    }

    pub fn device(&self) -> &Device {
        &self.buffer.device
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Of element (0, 0), in the device's address space.
    pub fn address(&self) -> usize {
        self.address
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn nrow(&self) -> usize {
        self.shape.0
    }

    pub fn ncol(&self) -> usize {
        self.shape.1
    }

    pub fn strides(&self) -> [usize; 2] {
        self.strides
    }

    pub fn len(&self) -> usize {
        self.nrow() * self.ncol()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the elements lie one after another in row order.
    pub fn is_dense(&self) -> bool {
        (self.ncol() <= 1 || self.strides[1] == 1) && (self.nrow() <= 1 || self.strides[0] == self.ncol())
    }

    /// How many views share the buffer.
    pub fn owners(&self) -> usize {
        Rc::strong_count(&self.buffer)
    }

    /// Whatever writes elements must call this, or a stream's packed copy and a GPU's mirror would keep the old ones.
    pub fn note_write(&self) {
        self.buffer.is_written.set(true);
    }

    /// Storing true here is [`Self::note_write`], for compiled Lua. It is valid while the buffer lives.
    pub fn write_flag(&self) -> *mut bool {
        self.buffer.is_written.as_ptr()
    }

    /// A number that stays the same until something writes to the buffer, through any view.
    pub fn version(&self) -> u64 {
        let Buffer { is_written, version, .. } = &*self.buffer;
        version.set(version.get() + u64::from(is_written.take()));
        version.get()
    }

    pub(super) fn mirror(&self) -> &MirrorCell {
        &self.buffer.mirror
    }

    /// All elements of the buffer, as one row.
    pub(super) fn whole_buffer(&self) -> Self {
        let len = self.buffer.bytes / self.dtype.size();
        Self { address: self.buffer.memory.address(), shape: Shape(1, len), strides: [len, 1], ..self.clone() }
    }

    /// Cuts the buffer into pages of that many bytes, and gives those that this view touches as one row.
    pub(super) fn pages(&self, bytes: usize) -> Self {
        let (all, size) = (self.whole_buffer(), self.dtype.size());
        let (start, end) = (self.address - all.address, self.span().end - all.address);
        all.columns(start / bytes * bytes / size..all.len().min(end.next_multiple_of(bytes) / size))
    }

    fn view(&self, offset: usize, shape: Shape, strides: [usize; 2]) -> Self {
        let address = self.address + offset * self.dtype.size();
        Self { buffer: self.buffer.clone(), dtype: self.dtype, address, shape, strides }
    }

    pub fn rows(&self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.nrow(), "rows {rows:?} of {}", self.shape);
        self.view(rows.start * self.strides[0], Shape(rows.len(), self.ncol()), self.strides)
    }

    pub fn row(&self, i: usize) -> Self {
        self.rows(i..i + 1)
    }

    pub fn columns(&self, columns: Range<usize>) -> Self {
        assert!(columns.start <= columns.end && columns.end <= self.ncol(), "columns {columns:?} of {}", self.shape);
        self.view(columns.start * self.strides[1], Shape(self.nrow(), columns.len()), self.strides)
    }

    pub fn column(&self, j: usize) -> Self {
        self.columns(j..j + 1)
    }

    pub fn transposed(&self) -> Self {
        self.view(0, Shape(self.ncol(), self.nrow()), [self.strides[1], self.strides[0]])
    }

    /// The main diagonal, as a row.
    pub fn diagonal(&self) -> Self {
        self.view(0, Shape(1, self.nrow().min(self.ncol())), [0, self.strides[0] + self.strides[1]])
    }

    /// Repeats a single row, a single column or both up to `shape`.
    pub fn broadcast(&self, shape: Shape) -> Self {
        let stride = |have: usize, want: usize, stride: usize| {
            assert!(have == want || have == 1, "cannot broadcast {} to {shape}", self.shape);
            if have == want { stride } else { 0 }
        };
        let strides = [stride(self.nrow(), shape.0, self.strides[0]), stride(self.ncol(), shape.1, self.strides[1])];
        self.view(0, shape, strides)
    }

    pub fn reshaped(&self, shape: Shape) -> Self {
        assert!(self.is_dense() && shape.0 * shape.1 == self.len(), "cannot reshape {} to {shape}", self.shape);
        self.view(0, shape, [shape.1, 1])
    }

    /// All elements from the first of this to the last of `last`, a later view of the same buffer, as one row.
    pub(super) fn through(&self, last: &Self) -> Self {
        assert!(self.shares_buffer(last) && self.address <= last.address, "the views must follow one another");
        let len = (last.span().end - self.address) / self.dtype.size();
        self.view(0, Shape(1, len), [len, 1])
    }

    /// Makes this the same kind of view of `home`, starting `offset` bytes into it.
    pub(super) fn move_into(&mut self, home: &Self, offset: usize) {
        let fits = offset + self.span().len() <= home.span().len() && offset.is_multiple_of(self.dtype.size());
        assert!(fits && self.dtype == home.dtype, "a view of {} does not fit {}", self.shape, home.shape);
        if !self.shares_buffer(home) {
            self.buffer = home.buffer.clone();
        }
        self.address = home.address + offset;
    }

    /// Moves the view along its buffer. Only a [`super::Repeat`] knows how far that may go.
    #[inline(always)]
    pub(super) fn slide(&mut self, bytes: isize) {
        self.address = self.address.wrapping_add_signed(bytes);
    }

    /// No other buffer has this number while this one lives.
    pub(super) fn buffer_id(&self) -> usize {
        Rc::as_ptr(&self.buffer) as usize
    }

    /// The addresses from the first element to just past the last.
    pub fn span(&self) -> Range<usize> {
        if self.is_empty() {
            return self.address..self.address;
        }
        let last = (self.nrow() - 1) * self.strides[0] + (self.ncol() - 1) * self.strides[1];
        self.address..self.address + (last + 1) * self.dtype.size()
    }

    pub fn shares_buffer(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.buffer, &other.buffer)
    }

    /// Whether the two may have an element in common. Interleaved views count as overlapping.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.shares_buffer(other) && {
            let (a, b) = (self.span(), other.span());
            a.start < b.end && b.start < a.end
        }
    }

    /// Whether each position of the two names the same element.
    pub fn same_view(&self, other: &Self) -> bool {
        self.address == other.address
            && self.shares_buffer(other)
            && self.shape == other.shape
            && (self.nrow() <= 1 || self.strides[0] == other.strides[0])
            && (self.ncol() <= 1 || self.strides[1] == other.strides[1])
    }
}
