//! The seam between nerv and the hardware: storage, and kernels given as data (docs/architecture.md).

mod attention;
mod cache;
pub mod cpu;
pub mod cuda;
mod expr;
mod kernel;
mod launch;
mod matrix;
mod mirror;
pub mod profile;
mod queue;
mod repeat;
mod select;
mod sequences;
mod stencil;
mod taps;
mod transfer;
mod windows;

use std::fmt;
use std::rc::Rc;

use anyhow::Result;

pub use attention::Attention;
pub use cache::RecordingCache;
pub use expr::{Expr, ExprBuilder, Func, Step, StepId};
pub use kernel::{Axis, Fold, FoldOp, HeldWeight, Kernel, Launch, Mapping, Product, Rows, Scan, Scatter, Source};
pub use launch::{Recording, launch, record, record_repeats};
pub use matrix::{DType, Element, MAX_EXTENT, Matrix, Shape, live_bytes};
pub use mirror::{EarlyRead, ReadAhead, read_together};
pub use queue::Queue;
pub use repeat::Repeat;
pub use select::{GpuChoice, choose_gpu};
pub use sequences::{Method, SequenceJob, Sequences};
pub use stencil::{Factors, Stencil};
pub use taps::{Convolution, ConvolutionPart, Taps};
pub use windows::{Windowed, Windows};

/// Memory on a device. Dropping it frees the memory.
pub trait Allocation {
    /// The address of the first byte, in the device's own address space.
    fn address(&self) -> usize;
}

/// A fixed list of kernels that can be run again and again.
pub trait Replay {
    fn run(&self) -> Result<()>;

    /// How many launches it may come to hold in memory.
    fn size(&self) -> usize;
}

/// What a device must provide. Callers go through [`launch`] and [`record`], so a backend only meets kernels that
/// are well formed, whose jobs are not empty, and whose sources do not overlap their destinations, except that a
/// [`Mapping`] may read the very view that it writes.
pub trait Backend {
    fn name(&self) -> String;

    /// Zeroed memory. A failure that freeing other matrices might cure is an [`OutOfMemory`].
    fn alloc(&self, bytes: usize) -> Result<Box<dyn Allocation>>;

    /// As `alloc`, for memory that is written before it is read.
    fn alloc_unset(&self, bytes: usize) -> Result<Box<dyn Allocation>> {
        self.alloc(bytes)
    }

    /// `dst` is dense, and `bytes` has its size.
    fn upload(&self, dst: &Matrix, bytes: &[u8]) -> Result<()>;

    /// `src` is dense, and `bytes` has its size. Waits for the kernels that write `src`.
    fn download(&self, src: &Matrix, bytes: &mut [u8]) -> Result<()>;

    /// Queues a copy of the dense `src` to the host, and gives a ticket for it. A backend may decline.
    fn start_download(&self, _src: &Matrix) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Waits for that copy, and for nothing that was queued after it. Gives false if another has taken its place.
    fn finish_download(&self, _ticket: u64, _bytes: &mut [u8]) -> Result<bool> {
        Ok(false)
    }

    fn run(&self, launch: &Launch) -> Result<()>;

    fn record(&self, repeats: Vec<Repeat>) -> Result<Box<dyn Replay>>;

    /// How many rows a network computes when `frames` of its `capacity` are real. A device whose recordings are
    /// costly rounds up, so that few of them serve all mini-batches.
    fn frame_bucket(&self, frames: usize, _capacity: usize) -> usize {
        frames
    }
}

/// A shared handle on a backend. Two handles are equal if their matrices can meet in one kernel.
#[derive(Clone)]
pub struct Device(Rc<dyn Backend>);

impl Device {
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self(Rc::new(backend))
    }

    pub fn cpu() -> Self {
        thread_local!(static CPU: Device = Device::new(cpu::Cpu));
        CPU.with(Self::clone)
    }

    pub fn is_cpu(&self) -> bool {
        *self == Self::cpu()
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.0
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

/// The error of an allocation that may succeed once garbage has been collected.
#[derive(Debug)]
pub struct OutOfMemory(pub String);

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for OutOfMemory {}
