//! Recordings, which replay as CUDA graphs.
//!
//! The first run launches each kernel by itself. That spares a recording which runs once the cost of a graph, and lets
//! cuBLAS load its code outside a capture. A loop is prepared once, and only a graph holds each of its steps.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::sync::Once;

use anyhow::Result;
use cudarc::driver::sys::CUgraphNode;
use rustc_hash::FxHashSet;

use super::branches::Branches;
use super::gpu::{Command, Gpu, Placing};
use super::graph::Graph;
use super::meter;
use crate::device::{Repeat, Replay};

pub struct Recorded {
    gpu: &'static Gpu,
    /// The graph with branches, and the one with the profile's events. `None` where the capture failed.
    graphs: [OnceCell<Option<Graph>>; 2],
    has_run: Cell<bool>,
    meter: meter::Shared,
    commands: Vec<Command>,
    /// For each chain, its steps and the commands of each stage.
    chains: Vec<(usize, Vec<Range<usize>>)>,
    /// The same commands, as a graph may run them side by side.
    branches: Branches,
    /// Keeps the matrices alive.
    repeats: Vec<Repeat>,
}

impl Recorded {
    pub fn new(gpu: &'static Gpu, repeats: Vec<Repeat>) -> Result<Self> {
        gpu.stream.enter()?;
        let mut written = FxHashSet::default();
        for launch in repeats.iter().flat_map(|repeat| &repeat.launches) {
            launch.kernel.for_each_operand(&mut |m, writes| written.extend(writes.then(|| m.buffer_id())));
        }
        let (mut joined, mut lowered) = (Vec::new(), Vec::new());
        for repeat in &repeats {
            for chain in gpu.join(repeat)? {
                let stages = chain.stages.iter().map(|stage| gpu.lower(repeat, stage, chain.steps, &written));
                lowered.push((repeat, stages.collect::<Result<Vec<_>>>()?));
                joined.push(chain);
            }
        }
        gpu.load(lowered.iter().flat_map(|(_, stages)| stages).flatten().flatten())?;

        let (mut commands, mut chains, mut branches) = (Vec::new(), Vec::new(), Branches::default());
        for (chain, (repeat, lowered)) in joined.iter().zip(lowered) {
            let mut stages = Vec::new();
            for rounds in lowered {
                let start = commands.len();
                commands.extend(gpu.prepare(rounds, chain.steps)?);
                stages.push(start..commands.len());
            }
            branches.add(repeat, chain, &stages, &commands, gpu.scratch());
            chains.push((chain.steps, stages));
        }
        let (meter, graphs) = (gpu.meters.borrow_mut().of_recording(&joined)?, Default::default());
        Ok(Self { gpu, graphs, has_run: Cell::new(false), meter, commands, chains, branches, repeats })
    }

    /// Queues each launch behind the one before it. The marks are in the order of the meter's parts.
    fn queue(&self, timed: bool, capturing: bool) -> Result<()> {
        let mut marks = 0;
        let mut mark = || {
            marks += 1;
            if timed { self.meter.borrow().mark(marks - 1, self.gpu.stream, capturing) } else { Ok(()) }
        };
        for (steps, stages) in &self.chains {
            for step in 0..*steps {
                for (k, own) in stages.iter().enumerate() {
                    if step == 0 || (step, k) == (1, 0) {
                        mark()?;
                    }
                    for command in &self.commands[own.clone()] {
                        // SAFETY: `self.repeats` holds the matrices.
                        unsafe { self.gpu.submit(command, step, Placing::default()) }?;
                    }
                }
            }
        }
        mark()
    }

    /// In a capture, queues each piece behind those alone that it depends on.
    fn queue_branches(&self) -> Result<()> {
        let (stream, mut ends) = (self.gpu.stream, Vec::<Vec<CUgraphNode>>::new());
        for (piece, earlier) in self.branches.pieces.iter().zip(self.branches.dependencies()) {
            stream.capture_after(&Vec::from_iter(earlier.iter().flat_map(|&k| ends[k].iter().copied())))?;
            let last_of = |k: usize| &self.commands[self.branches.pieces[k].commands.end - 1];
            let mut follows_ours = matches!(earlier[..], [k] if !last_of(k).calls_cublas());
            for step in 0..piece.steps {
                for command in &self.commands[piece.commands.clone()] {
                    let starts_early = follows_ours && stream.card.starts_early;
                    let placing = Placing { workspace: piece.workspace.unwrap_or(0), starts_early };
                    // SAFETY: `self.repeats` holds the matrices.
                    unsafe { self.gpu.submit(command, step, placing) }?;
                    follows_ours = !command.calls_cublas();
                }
            }
            ends.push(stream.captured_ends()?);
        }
        Ok(())
    }

    /// A capture runs nothing, so after one that fails the kernels can still be launched one by one.
    fn graph(&self, timed: bool) -> Option<&Graph> {
        let capture = || {
            let stream = self.gpu.stream;
            let queue =
                || if timed || !stream.card.has_branches { self.queue(timed, true) } else { self.queue_branches() };
            let graph = stream.with_spare_memory(|| Graph::capture(stream, queue));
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
            Some(graph) => unsafe { graph.launch() },
            None => {
                self.gpu.allowance.earn(self.size());
                self.queue(timed, false)
            }
        }
    }

    fn size(&self) -> usize {
        self.chains.iter().map(|(steps, stages)| steps * stages.len()).sum()
    }
}
