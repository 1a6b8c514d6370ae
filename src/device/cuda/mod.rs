//! The CUDA back end (docs/gpu.md). Nothing of NVIDIA's is linked, and nothing is opened until a GPU is asked for.
//!
//! A kernel passes through `lower` (jobs), `table` (launches), `source` and `compiler` (code), and `gpu` (the queue).
//!
//! Shapes, strides and scalars are data in a launch's table, so only pointwise programs need compiling. A recording
//! gets one kernel for all the programs of a launch. A single call uses one kernel for each, so that the matrix methods
//! need a fixed set, which `warm` compiles.
//!
//! Besides its matrices, nerv takes 2 MiB on each GPU, 32 MiB more for cuBLAS, and 18 MiB of pinned host memory. The
//! sizes at which one kernel gives way to another are estimates, and have not been tuned on a GPU.

mod attention;
mod blas;
mod cache;
mod chain;
mod compiler;
mod ctc;
mod driver;
mod gpu;
mod graph;
mod libraries;
mod lower;
mod meter;
pub mod nccl;
mod over_time;
mod parts;
mod products;
mod sequences;
mod source;
mod staging;
mod stream;
mod table;
mod warm;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};

use super::Device;
pub use cache::Cache;
pub use compiler::Compiler;
use driver::Driver;
pub use driver::is_installed;
use gpu::Gpu;
pub(super) use sequences::scratch_len;
pub use warm::warm;

#[derive(Clone, Copy, Default)]
pub struct Settings {
    /// Rounds the factors of large f32 products to 10 bits, for the tensor cores (cuBLAS and tensor.cuh).
    pub tf32: bool,
    /// Sends the small products to cuBLAS too.
    pub cublas_only: bool,
    /// The GPU to try first when any will do, so that the processes of one machine spread out.
    pub local_rank: usize,
}

thread_local! {
    static SETTINGS: Cell<Settings> = Cell::default();
    static OPEN: RefCell<BTreeMap<usize, (&'static Gpu, Device)>> = RefCell::default();
}

/// Applies to the GPUs that are opened from now on.
pub fn configure(settings: Settings) {
    SETTINGS.set(settings);
}

/// The GPU of that number, which is opened at the first call.
pub fn open(number: usize) -> Result<Device> {
    if let Some(device) = OPEN.with_borrow(|open| open.get(&number).map(|(_, device)| device.clone())) {
        return Ok(device);
    }
    let opened = Driver::start().and_then(|driver| Gpu::open(&driver, number, SETTINGS.get()));
    // The text alone is kept, as collecting garbage would not cure a shortage of memory here.
    let gpu = opened.map_err(|error| anyhow!("cannot use GPU {number}: {error:#}"))?;
    Ok(OPEN.with_borrow_mut(|open| open.entry(number).or_insert((gpu, Device::new(gpu))).1.clone()))
}

/// The first GPU that opens. On a cluster, other jobs may hold some.
pub fn open_any() -> Result<Device> {
    let gpus = Driver::start()?.gpus;
    let mut problem = None;
    for number in (0..gpus).map(|k| (SETTINGS.get().local_rank % gpus + k) % gpus) {
        match open(number) {
            Ok(device) => return Ok(device),
            Err(error) => problem = problem.or(Some(error)),
        }
    }
    Err(problem.unwrap_or_else(|| anyhow!("the driver lists none")))
}

fn stream_of(device: &Device) -> Option<&'static stream::Stream> {
    OPEN.with_borrow(|open| open.values().find(|(_, other)| other == device).map(|(gpu, _)| gpu.stream))
}

/// Waits for each open GPU, and enters its times in the profile.
pub(super) fn settle_profile() {
    OPEN.with_borrow(|open| {
        for (gpu, _) in open.values() {
            // A GPU that has failed says so at its next use, and its counts are still good.
            let _ = gpu.stream.enter().and_then(|()| gpu.stream.wait());
            gpu.meters.borrow().settle();
        }
    });
}

/// A title and a text for the driver, each GPU, each library and the cache. It makes no context.
pub fn survey() -> Vec<(String, String)> {
    let mut lines = Vec::new();
    let mut add = |title: &str, text: Result<String>| {
        lines.push((title.to_owned(), text.unwrap_or_else(|error| format!("{error:#}"))));
    };
    let (mut newest, mut architectures) = (libraries::NEWEST_MAJOR, Vec::new());
    match Driver::start() {
        Err(error) => add("driver", Err(error)),
        Ok(driver) => {
            add("driver", Ok(format!("for CUDA {}", driver.cuda_version())));
            for number in 0..driver.gpus {
                let describe = |card: driver::Card| {
                    newest = newest.min(driver.newest_libraries(&card)?);
                    architectures.push(card.architecture);
                    Ok(format!("{}, sm_{}, {}", card.name, card.architecture, stream::mib(card.bytes)))
                };
                add(&format!("GPU {number}"), driver.card(number).and_then(describe));
            }
        }
    }
    add("cuBLAS", blas::Cublas::up_to(newest).map(|found| format!("{} in {}", found.version, found.file())));
    add(
        "NVRTC",
        Compiler::suiting(newest, &architectures).map(|found| format!("{} in {}", found.version, found.file())),
    );
    let nccl = nccl::Nccl::open().map(|found| format!("for several GPUs, in {}", found.file()));
    add("NCCL", nccl.context("only several GPUs use it"));
    let cache = Cache::from_environment();
    let (entries, bytes) = cache.size();
    let describe = |folder: std::path::PathBuf| {
        format!("{entries} kernels, {} in {}", stream::mib(bytes as usize), folder.display())
    };
    add("cache", cache.folder.map(describe).context("none; name a folder in NERV_CACHE"));
    lines
}
