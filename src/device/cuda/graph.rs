//! Recordings, which replay as CUDA graphs.
//!
//! The first run launches each kernel by itself. That spares a recording which runs once the cost of a graph, and lets
//! cuBLAS load its code outside a capture. A loop is prepared once, and only a graph holds each of its steps.

use std::cell::{Cell, OnceCell};
use std::ptr::null_mut;
use std::sync::Once;

use anyhow::Result;
use cudarc::driver::sys::{self, CUstreamCaptureMode};

use super::driver::{call, status};
use super::gpu::{Command, Gpu};
use super::meter;
use super::stream::Stream;
use crate::device::{Repeat, Replay};

/// The launches that a GPU may put into graphs from the start. No single graph has more.
const MOST_CAPTURED: usize = 100_000;
/// Once those are spent, it may capture one more for this many that it launches by themselves.
const LAUNCHES_A_CAPTURE: usize = 128;

/// Limits the time that goes into making graphs. Where mini-batches have a few sizes, each gets its graph at once.
/// Where they have thousands, most graphs would be dropped before they had paid for themselves.
#[derive(Default)]
pub struct Allowance {
    /// In launches that are yet to be made without a graph.
    debt: Cell<usize>,
}

impl Allowance {
    fn spend(&self, captured: usize) -> bool {
        let debt = self.debt.get() + captured * LAUNCHES_A_CAPTURE;
        let fits = debt <= MOST_CAPTURED * LAUNCHES_A_CAPTURE;
        self.debt.set(if fits { debt } else { self.debt.get() });
        fits
    }

    fn earn(&self, launched: usize) {
        self.debt.set(self.debt.get().saturating_sub(launched));
    }
}

struct Graph {
    stream: &'static Stream,
    raw: sys::CUgraphExec,
}

impl Graph {
    /// `queue` must neither allocate nor wait.
    fn capture(stream: &'static Stream, queue: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (mut graph, mut raw) = (null_mut(), null_mut());
        // SAFETY: the capture is ended whatever happens, and an instance needs nothing of the graph that it was made from.
        unsafe {
            call!(cuStreamBeginCapture_v2(stream.raw, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))?;
            let captured = queue().and(call!(cuStreamEndCapture(stream.raw, &mut graph)));
            let made = captured.and_then(|()| call!(cuGraphInstantiateWithFlags(&mut raw, graph, 0)));
            if !graph.is_null() {
                status!(cuGraphDestroy(graph));
            }
            made.map(|()| Self { stream, raw })
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if self.stream.enter().is_ok() {
            // SAFETY: the handle is destroyed once, and the driver lets queued runs finish.
            unsafe { status!(cuGraphExecDestroy(self.raw)) };
        }
    }
}

pub struct Recorded {
    gpu: &'static Gpu,
    /// The plain graph, and the one with the profile's events. `None` where the capture failed.
    graphs: [OnceCell<Option<Graph>>; 2],
    has_run: Cell<bool>,
    meter: meter::Shared,
    /// For each chain, its steps and the commands of each stage.
    commands: Vec<(usize, Vec<Vec<Command>>)>,
    /// Keeps the matrices alive.
    repeats: Vec<Repeat>,
}

impl Recorded {
    pub fn new(gpu: &'static Gpu, repeats: Vec<Repeat>) -> Result<Self> {
        gpu.stream.enter()?;
        let (mut chains, mut commands) = (Vec::new(), Vec::new());
        for repeat in &repeats {
            for chain in gpu.join(repeat)? {
                let stages = chain.stages.iter().map(|stage| gpu.prepare(repeat, stage, chain.steps));
                commands.push((chain.steps, stages.collect::<Result<_>>()?));
                chains.push(chain);
            }
        }
        let meter = gpu.meters.borrow_mut().of_recording(&chains)?;
        Ok(Self { gpu, graphs: Default::default(), has_run: Cell::new(false), meter, commands, repeats })
    }

    /// The marks are in the order of the meter's parts.
    fn queue(&self, timed: bool, capturing: bool) -> Result<()> {
        let mut marks = 0;
        let mut mark = || {
            marks += 1;
            if timed { self.meter.borrow().mark(marks - 1, self.gpu.stream, capturing) } else { Ok(()) }
        };
        for (steps, stages) in &self.commands {
            for step in 0..*steps {
                for (k, commands) in stages.iter().enumerate() {
                    if step == 0 || (step, k) == (1, 0) {
                        mark()?;
                    }
                    // SAFETY: `self.repeats` holds the matrices.
                    commands.iter().try_for_each(|command| unsafe { self.gpu.submit(command, step) })?;
                }
            }
        }
        mark()
    }

    /// A capture runs nothing, so after one that fails the kernels can still be launched one by one.
    fn graph(&self, timed: bool) -> Option<&Graph> {
        let capture = || {
            let stream = self.gpu.stream;
            let graph = stream.with_spare_memory(|| Graph::capture(stream, || self.queue(timed, true)));
            let warn = |error: &anyhow::Error| {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| crate::say!("[nerv] cannot make a CUDA graph, so training is slower: {error:#}"));
            };
            graph.inspect_err(warn).ok()
        };
        let graph = &self.graphs[usize::from(timed)];
        (graph.get().is_some() || self.gpu.allowance.spend(self.size())).then(|| graph.get_or_init(capture))?.as_ref()
    }
}

impl Replay for Recorded {
    fn run(&self) -> Result<()> {
        if self.repeats.is_empty() {
            return Ok(());
        }
        self.gpu.stream.enter()?;
        let timed = self.meter.borrow_mut().count();
        match self.has_run.replace(true).then(|| self.graph(timed)).flatten() {
            // SAFETY: the matrices, the tables and the events of the graph are alive as long as `self`.
            Some(graph) => unsafe { call!(cuGraphLaunch(graph.raw, self.gpu.stream.raw)) },
            None => {
                self.gpu.allowance.earn(self.size());
                self.queue(timed, false)
            }
        }
    }

    fn size(&self) -> usize {
        self.commands.iter().map(|(steps, stages)| steps * stages.len()).sum()
    }
}
