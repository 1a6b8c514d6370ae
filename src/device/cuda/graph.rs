//! CUDA graphs, and the limit on making them.

use std::cell::Cell;
use std::ptr::null_mut;

use anyhow::Result;
use cudarc::driver::sys::{self, CUstreamCaptureMode};

use super::driver::{call, status};
use super::stream::Stream;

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
    pub fn spend(&self, captured: usize) -> bool {
        let debt = self.debt.get() + captured * LAUNCHES_A_CAPTURE;
        let fits = debt <= MOST_CAPTURED * LAUNCHES_A_CAPTURE;
        self.debt.set(if fits { debt } else { self.debt.get() });
        fits
    }

    pub fn earn(&self, launched: usize) {
        self.debt.set(self.debt.get().saturating_sub(launched));
    }
}

pub struct Graph {
    stream: &'static Stream,
    raw: sys::CUgraphExec,
}

impl Graph {
    /// `queue` must neither allocate nor wait.
    pub fn capture(stream: &'static Stream, queue: impl FnOnce() -> Result<()>) -> Result<Self> {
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

    /// # Safety
    /// The matrices, the tables and the events of its launches must be alive.
    pub unsafe fn launch(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(cuGraphLaunch(self.raw, self.stream.raw)) }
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
