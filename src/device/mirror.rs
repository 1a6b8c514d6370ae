//! The host's copy of a part of a GPU's buffer, which answers small reads without a wait.
//!
//! Recipes read a GPU step by step or element by element, and each transfer waits for all queued work. So a small read
//! brings its neighbours along, and the copy serves until the buffer's version says that something has written there.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::{DType, Element, Kernel, Matrix, Rows, Shape, launch};
use crate::with_element;

/// A small read fetches whole pages of this many bytes. One takes a few microseconds, which is less than a wait.
const PAGE: usize = 64 << 10;
/// The most bytes that are fetched for one list of matrices that may never be read.
const MOST_AHEAD: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Mirror {
    /// The buffer's version, and the address of the first byte.
    origin: (u64, usize),
    bytes: Vec<u8>,
    /// Set by each read of the buffer.
    is_read: Option<Rc<Cell<bool>>>,
}

/// Most buffers are the CPU's, and never have one.
pub(super) type MirrorCell = RefCell<Option<Box<Mirror>>>;

impl Matrix {
    fn with_mirror<R>(&self, body: impl FnOnce(&mut Mirror) -> R) -> R {
        body(self.mirror().borrow_mut().get_or_insert_default())
    }

    /// Where this dense matrix lies in the mirror's bytes, if they hold its present elements.
    fn mirrored(&self) -> Option<Range<usize>> {
        let mirror = self.mirror().borrow();
        let Mirror { origin: (version, first), bytes, .. } = mirror.as_deref()?;
        let (start, end) = (self.address().checked_sub(*first)?, self.span().end - first);
        (*version == self.version() && end <= bytes.len()).then_some(start..end)
    }

    fn remember(&self, bytes: Vec<u8>) {
        self.with_mirror(|mirror| (mirror.origin, mirror.bytes) = ((self.version(), self.address()), bytes));
    }

    /// Ids and figures come as vectors. Mirroring whole matrices too would hold a recipe's data twice.
    fn is_small_vector(&self) -> bool {
        self.nrow().min(self.ncol()) == 1 && self.span().len() <= PAGE
    }

    /// Sets the elements of this dense matrix, which is not empty.
    pub(super) fn upload(&self, bytes: &[u8]) -> Result<()> {
        let known = self.mirrored();
        self.note_write();
        self.device().backend().upload(self, bytes)?;
        if let Some(place) = known {
            self.with_mirror(|mirror| {
                mirror.bytes[place].copy_from_slice(bytes);
                mirror.origin.0 = self.version();
            });
        } else if !self.device().is_cpu() && self.is_small_vector() {
            self.remember(bytes.to_vec());
        }
        Ok(())
    }

    /// Gets the elements of this dense matrix, which is not empty.
    pub(super) fn download(&self, bytes: &mut [u8]) -> Result<()> {
        let backend = self.device().backend();
        if self.device().is_cpu() {
            return backend.download(self, bytes);
        }
        self.with_mirror(|mirror| mirror.is_read.iter().for_each(|flag| flag.set(true)));
        if self.mirrored().is_none() && bytes.len() <= PAGE {
            let pages = self.pages(PAGE);
            if pages.len() > self.len() || self.is_small_vector() {
                let mut fetched = vec![0; pages.span().len()];
                backend.download(&pages, &mut fetched)?;
                pages.remember(fetched);
            }
        }
        let Some(place) = self.mirrored() else { return backend.download(self, bytes) };
        self.with_mirror(|mirror| bytes.copy_from_slice(&mirror.bytes[place]));
        Ok(())
    }
}

/// Foresees whether a recipe will read some matrices, from whether it has read those that came before them.
pub struct ReadAhead(Rc<Cell<bool>>);

impl Default for ReadAhead {
    fn default() -> Self {
        Self(Rc::new(Cell::new(true)))
    }
}

impl ReadAhead {
    /// The buffers of those matrices, each as one row, if they are worth fetching with [`read_together`].
    pub fn choose(&self, matrices: &[Matrix]) -> Vec<Matrix> {
        let mut seen = FxHashSet::default();
        let distinct = matrices.iter().filter(|m| !(m.device().is_cpu() || m.is_empty()) && seen.insert(m.buffer_id()));
        let buffers: Vec<Matrix> = distinct.map(Matrix::whole_buffer).collect();
        buffers.iter().for_each(|buffer| buffer.with_mirror(|mirror| mirror.is_read = Some(self.0.clone())));
        let is_small = buffers.iter().map(|buffer| buffer.span().len()).sum::<usize>() <= MOST_AHEAD;
        if self.0.take() && is_small { buffers } else { Vec::new() }
    }
}

/// The elements of all as one row, which is a new one if there are several. They are dense, and of one type and device.
fn join(all: &[&Matrix]) -> Result<Matrix> {
    let (first, shape, mut end) = (all[0], Shape(1, all.iter().map(|m| m.len()).sum()), 0);
    if all.len() == 1 {
        return Ok(first.reshaped(shape));
    }
    let joined = Matrix::unset(first.device(), first.dtype(), shape)?;
    let copy = |m: &&Matrix| {
        end += m.len();
        Rows::copy(joined.columns(end - m.len()..end), m.reshaped(Shape(1, m.len())))
    };
    launch("copy out", Kernel::Gather(all.iter().map(copy).collect()))?;
    Ok(joined)
}

fn numbers(dtype: DType, bytes: &[u8]) -> Vec<f64> {
    with_element!(dtype, T => bytemuck::pod_collect_to_vec::<u8, T>(bytes).into_iter().map(T::to_f64).collect())
}

/// The elements of `parts`, one after another. The same transfer mirrors those of `ahead`, so a GPU is waited for
/// once. All are dense, and of one type and device.
pub fn read_together(parts: &[Matrix], ahead: &[Matrix]) -> Result<Vec<f64>> {
    let all: Vec<&Matrix> = parts.iter().chain(ahead).filter(|m| !m.is_empty()).collect();
    if all.first().is_none_or(|m| m.device().is_cpu()) {
        return Ok(parts.iter().map(Matrix::to_f64).collect::<Result<Vec<_>>>()?.concat());
    }
    let joined = join(&all)?;
    let mut bytes = vec![0; joined.span().len()];
    joined.device().backend().download(&joined, &mut bytes)?;
    for m in ahead.iter().rev() {
        m.remember(bytes.split_off(bytes.len() - m.span().len()));
    }
    Ok(numbers(joined.dtype(), &bytes))
}

/// A read that is queued now and picked up later, so that the GPU goes on with what is queued in between.
pub struct EarlyRead {
    joined: Matrix,
    ticket: Option<u64>,
}

impl EarlyRead {
    /// There is at least one of `parts`. They are as for [`read_together`], and stay unchanged until `finish`.
    pub fn start(parts: &[Matrix]) -> Result<Self> {
        let joined = join(&Vec::from_iter(parts))?;
        let ticket = if joined.is_empty() { None } else { joined.device().backend().start_download(&joined)? };
        Ok(Self { joined, ticket })
    }

    pub fn finish(self) -> Result<Vec<f64>> {
        let (backend, mut bytes) = (self.joined.device().backend(), vec![0; self.joined.span().len()]);
        match self.ticket {
            Some(ticket) if backend.finish_download(ticket, &mut bytes)? => Ok(numbers(self.joined.dtype(), &bytes)),
            _ => self.joined.to_f64(),
        }
    }
}
