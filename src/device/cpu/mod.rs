//! The CPU backend: the kernels on all cores, with the vector instructions chosen at run time.

mod attention;
mod by_rows;
mod columns;
mod cores;
mod ctc;
mod fold;
mod functions;
mod gemm;
mod lanes;
mod loops;
#[cfg(target_arch = "x86_64")]
mod machine;
mod map;
mod memory;
mod pool;
mod replay;
mod rows;
mod sequences;
#[cfg(target_arch = "x86_64")]
mod series;
mod softmax;
mod tile;
mod view;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::time::Instant;

use anyhow::Result;

use super::{Allocation, Backend, Element, Kernel, Launch, Matrix, Repeat, Replay, profile};
pub use cores::allowed_cores;
pub use gemm::favours_windows;
pub use lanes::{VectorLevel, set_vector_level, vector_level};
#[cfg(target_arch = "x86_64")]
pub use machine::Routines;
pub use memory::scratch_bytes;
pub use pool::{MAX_THREADS, set_threads, threads};
pub(super) use sequences::scratch_len;

pub(super) struct Cpu;

impl Backend for Cpu {
    fn name(&self) -> String {
        "the CPU".into()
    }

    fn alloc(&self, bytes: usize) -> Result<Box<dyn Allocation>> {
        Ok(Box::new(memory::Block::zeroed(bytes)?))
    }

    fn alloc_unset(&self, bytes: usize) -> Result<Box<dyn Allocation>> {
        Ok(Box::new(memory::Block::unset(bytes)?))
    }

    fn upload(&self, dst: &Matrix, bytes: &[u8]) -> Result<()> {
        // SAFETY: no kernel is running, and `bytes` is Rust's own memory, apart from any matrix.
        unsafe { &mut *view::bytes(dst) }.copy_from_slice(bytes);
        Ok(())
    }

    fn download(&self, src: &Matrix, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: as in `upload`.
        bytes.copy_from_slice(unsafe { &*view::bytes(src) });
        Ok(())
    }

    fn run(&self, launch: &Launch) -> Result<()> {
        run(launch, &[], Instant::now());
        Ok(())
    }

    fn record(&self, repeats: Vec<Repeat>) -> Result<Box<dyn Replay>> {
        Ok(Box::new(replay::Recorded::new(repeats)))
    }
}

/// Copies a dense matrix on the CPU to one on another device.
pub(super) fn upload_to(dst: &Matrix, src: &Matrix) -> Result<()> {
    // SAFETY: no CPU kernel is running, and the other device only reads the slice, during the call.
    dst.upload(unsafe { &*view::bytes(src) })
}

/// Copies a dense matrix on another device to one on the CPU.
pub(super) fn download_from(dst: &Matrix, src: &Matrix) -> Result<()> {
    dst.note_write();
    // SAFETY: no CPU kernel is running, so this is the only reference to those bytes.
    src.download(unsafe { &mut *view::bytes(dst) })
}

/// Lends out the memory of a dense matrix on the CPU. `body` must use no matrix.
pub(crate) fn with_elements<T: Element, R>(m: &Matrix, body: impl FnOnce(&mut [T]) -> R) -> R {
    assert!(m.device().is_cpu() && m.is_dense() && m.dtype() == T::DTYPE, "the matrix must be a plain array");
    m.note_write();
    // SAFETY: no CPU kernel is running, so this is the only reference to those bytes.
    body(if m.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(unsafe { &mut *view::bytes(m) }) })
}

/// Checked kernels that are too short to be timed one by one. The profile is told of them when this is dropped.
pub(super) struct Series {
    label: &'static str,
    started: Instant,
    calls: u64,
    flops: f64,
    _flush: lanes::FlushDenormals,
}

impl Series {
    pub fn start(label: &'static str) -> Self {
        Self { label, started: Instant::now(), calls: 0, flops: 0.0, _flush: lanes::FlushDenormals::new() }
    }

    pub fn run(&mut self, kernel: &Kernel) {
        (self.calls, self.flops) = (self.calls + 1, self.flops + kernel.flops());
        execute(kernel, &[]);
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        profile::add_calls(self.label, self.calls, self.started.elapsed(), self.flops);
    }
}

/// Returns the time at which it finished.
fn run(launch: &Launch, kept: &[Option<gemm::Kept>], started: Instant) -> Instant {
    let _flush = lanes::FlushDenormals::new();
    execute(&launch.kernel, kept);
    let finished = Instant::now();
    profile::add(launch.label, finished - started, launch.kernel.flops());
    finished
}

fn execute(kernel: &Kernel, kept: &[Option<gemm::Kept>]) {
    match kernel {
        Kernel::Gemm(jobs) => gemm::run(jobs, kept),
        Kernel::Map(jobs) => map::run(jobs),
        Kernel::Gather(jobs) => jobs.iter().for_each(rows::gather),
        Kernel::Scatter(job) => rows::scatter(job),
        Kernel::Reduce(jobs) => jobs.iter().for_each(fold::run),
        Kernel::Scan(job) => rows::scan(job),
        Kernel::Sequences(job) => sequences::run(job),
    }
}
