//! Finds what each piece of a recording has to wait for, so that a graph can run the others side by side.
//!
//! The two directions of a BLSTM are such branches, and so are the gradients of different weights.

use std::ops::Range;

use super::blas::WORKSPACES;
use super::chain::{Chain, Work};
use super::gpu::Command;
use crate::device::{Kernel, Repeat};

/// A piece is compared with no more than this many before it. It waits for all that are earlier.
const WINDOW: usize = u128::BITS as usize;

/// The addresses that some launches read and write.
#[derive(Default)]
struct Footprint {
    reads: Vec<Range<usize>>,
    writes: Vec<Range<usize>>,
}

impl Footprint {
    fn add(&mut self, span: Range<usize>, is_written: bool) {
        if is_written { &mut self.writes } else { &mut self.reads }.push(span);
    }

    fn clashes(&self, other: &Self) -> bool {
        let meet = |these: &[Range<usize>], those: &[Range<usize>]| {
            these.iter().any(|a| those.iter().any(|b| a.start < b.end && b.start < a.end))
        };
        meet(&self.writes, &other.writes) || meet(&self.writes, &other.reads) || meet(&self.reads, &other.writes)
    }
}

/// Commands that run in order, `steps` times over: a whole loop, or else a single one.
pub struct Piece {
    pub commands: Range<usize>,
    pub steps: usize,
    /// The number of its footprint, and its round. Pieces that are alike in both do not depend on each other.
    origin: (usize, usize),
    /// The workspace of cuBLAS that it uses, if any.
    pub workspace: Option<usize>,
}

#[derive(Default)]
pub struct Branches {
    pub pieces: Vec<Piece>,
    footprints: Vec<Footprint>,
    /// The pieces so far that call cuBLAS. They take its workspaces in turn.
    multiplying: usize,
}

impl Branches {
    /// `stages` has the places in `commands` of each stage of `chain`, which comes from `repeat`. Any Reduce may use
    /// the addresses of `scratch`.
    pub fn add(
        &mut self,
        repeat: &Repeat,
        chain: &Chain,
        stages: &[Range<usize>],
        commands: &[Command],
        scratch: Range<usize>,
    ) {
        let steps = chain.steps;
        let together = if steps > 1 { stages.len() } else { 1 };
        for (stages, places) in chain.stages.chunks(together).zip(stages.chunks(together)) {
            let mut footprint = Footprint::default();
            for stage in stages {
                stage.for_each_operand(&mut |view, writes| footprint.add(repeat.sweep_over(view, steps), writes));
                if matches!(&stage.work, Work::Alone(kernel) if matches!(**kernel, Kernel::Reduce(_))) {
                    footprint.add(scratch.clone(), true);
                }
            }
            let all = places[0].start..places[places.len() - 1].end;
            let length = if steps > 1 { all.len().max(1) } else { 1 };
            for own in all.step_by(length).map(|first| first..first + length) {
                let calls_cublas = commands[own.clone()].iter().any(Command::calls_cublas);
                let workspace = calls_cublas.then_some(self.multiplying % WORKSPACES);
                self.multiplying += usize::from(calls_cublas);
                let origin = (self.footprints.len(), commands[own.start].round);
                self.pieces.push(Piece { commands: own, steps, origin, workspace });
            }
            self.footprints.push(footprint);
        }
    }

    /// For each piece, the earlier ones that it must follow, without those that another of them follows already.
    pub fn dependencies(&self) -> Vec<Vec<usize>> {
        let Self { pieces, footprints, .. } = self;
        let must_follow = |later: &Piece, earlier: &Piece| {
            later.workspace.is_some() && later.workspace == earlier.workspace
                || later.origin != earlier.origin && footprints[later.origin.0].clashes(&footprints[earlier.origin.0])
        };
        let (mut all, mut earlier_ends) = (Vec::with_capacity(pieces.len()), Vec::new());
        for window in pieces.chunks(WINDOW) {
            // A bit for each piece of the window.
            let (first, mut ancestors, mut followed) = (all.len(), Vec::<u128>::new(), 0);
            for (k, piece) in window.iter().enumerate() {
                let (mut own, mut direct) = (0, Vec::new());
                for earlier in (0..k).rev() {
                    if own >> earlier & 1 == 0 && must_follow(piece, &window[earlier]) {
                        own |= ancestors[earlier] | 1 << earlier;
                        direct.push(first + earlier);
                    }
                }
                followed |= own;
                ancestors.push(own);
                all.push(if direct.is_empty() { earlier_ends.clone() } else { direct });
            }
            earlier_ends = (0..window.len()).filter(|k| followed >> k & 1 == 0).map(|k| first + k).collect();
        }
        all
    }
}
