//! Compiles kernels ahead of time, by doing the work on a device that only notes what it would launch.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

use super::cache::Cache;
use super::compiler::Compiler;
use super::driver::Driver;
use super::libraries::NEWEST_MAJOR;
use super::lower::{Dispatch, Lowering};
use crate::device::{Allocation, Backend, Device, Launch, Matrix, Repeat, Replay};

/// Holds no elements, and reads as zeros.
struct Rehearsal(Rc<RefCell<BTreeSet<String>>>);

struct Nowhere;

impl Allocation for Nowhere {
    fn address(&self) -> usize {
        0
    }
}

impl Backend for Rehearsal {
    fn name(&self) -> String {
        "a rehearsal".into()
    }

    fn alloc(&self, _: usize) -> Result<Box<dyn Allocation>> {
        Ok(Box::new(Nowhere))
    }

    fn upload(&self, _: &Matrix, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn download(&self, _: &Matrix, bytes: &mut [u8]) -> Result<()> {
        bytes.fill(0);
        Ok(())
    }

    fn run(&self, launch: &Launch) -> Result<()> {
        for dispatch in
            (Lowering { recorded: false, cublas_only: false, aligned: true, scratch: 0 }).dispatches(&launch.kernel)?
        {
            if let Dispatch::Generated(packed) = dispatch {
                self.0.borrow_mut().insert(packed.design.source());
            }
        }
        Ok(())
    }

    fn record(&self, _: Vec<Repeat>) -> Result<Box<dyn Replay>> {
        bail!("a rehearsal cannot record")
    }
}

/// Puts the kernels that `work` launches into the cache, for `architectures` or else for this machine's GPUs. Returns
/// a line for each architecture.
pub fn warm(architectures: &[u32], work: impl Fn(&Device) -> Result<()>) -> Result<String> {
    let newest_for = |architecture| if architecture < 75 { 12 } else { NEWEST_MAJOR };
    let targets = match architectures {
        [] => installed().context("name the GPU to compile for, as in --arch sm_90")?,
        _ => architectures.iter().map(|&architecture| (architecture, newest_for(architecture))).collect(),
    };
    let (cache, sources, mut report) = (Cache::from_environment(), Rc::default(), String::new());
    cache.check_writable()?;
    work(&Device::new(Rehearsal(Rc::clone(&sources))))?;
    let sources = sources.take();
    for (architecture, newest) in targets {
        let (compiler, mut compiled) = (Compiler::suiting(newest, &[architecture])?, 0);
        for source in &sources {
            compiled += usize::from(compiler.cached(&cache, source, architecture)?.1);
        }
        let (version, kept) = (&compiler.version, sources.len() - compiled);
        report +=
            &format!("sm_{architecture}: {compiled} kernels compiled with NVRTC {version}, {kept} already cached\n");
    }
    Ok(report)
}

/// The architecture of each GPU, and the newest libraries for it.
fn installed() -> Result<BTreeSet<(u32, u32)>> {
    let driver = Driver::start()?;
    ensure!(driver.gpus > 0, "this machine has no GPU");
    let target = |number| driver.card(number).and_then(|card| Ok((card.architecture, driver.newest_libraries(&card)?)));
    (0..driver.gpus).map(target).collect()
}
