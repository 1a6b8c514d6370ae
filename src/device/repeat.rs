//! A time loop as data: launches that are checked and prepared once, and then run for each step.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Kernel, Launch, Matrix};

/// Room for the operands of most launches. A loop is recorded for each new length, so lists that grow cost time.
pub(super) const USUAL_OPERANDS: usize = 32;

/// Launches that run several times over. From one step to the next, all views of a buffer move by the same number
/// of bytes. Views that overlap in one step therefore overlap in all, and the checks of the first step hold for each.
#[derive(Clone)]
pub struct Repeat {
    /// As they are in the first step.
    pub(super) launches: Vec<Launch>,
    pub(super) steps: usize,
    /// By buffer, a view that keeps it alive, and how far its views move. A buffer that is not here stays in place.
    advances: FxHashMap<usize, (Matrix, isize)>,
    /// A column that is 0 for the rows that are holes, as in the first step. Nothing depends on a product in those.
    pub(super) mask: Option<Matrix>,
}

impl Repeat {
    pub fn once(launches: Vec<Launch>) -> Self {
        Self { launches, steps: 1, advances: FxHashMap::default(), mask: None }
    }

    /// `first` and `last` are the same kernels, on the views of the first and of the last of two or more steps. The
    /// views of the steps between lie evenly between those, and so inside their buffers. Returns nothing if the
    /// views of some buffer do not all move alike.
    pub fn between(first: Vec<Launch>, last: &[Launch], steps: usize) -> Option<Self> {
        let (starts, ends, moves) = (operands(&first), operands(last), steps as isize - 1);
        assert!(steps >= 2 && starts.len() == ends.len(), "the steps of a loop must have the same kernels");
        let mut advances = FxHashMap::with_capacity_and_hasher(starts.len(), Default::default());
        for (start, end) in starts.into_iter().zip(ends) {
            let distance = end.address() as isize - start.address() as isize;
            let (_, advance) = advances.entry(start.buffer_id()).or_insert_with(|| (start.clone(), distance / moves));
            let is_alike = start.shares_buffer(end) && (start.shape(), start.strides()) == (end.shape(), end.strides());
            if !is_alike || *advance * moves != distance || *advance % start.dtype().size() as isize != 0 {
                return None;
            }
        }
        Some(Self { launches: first, steps, advances, mask: None })
    }

    /// Notes the mask of the first step. The loop must read it itself, or its advance is not known.
    pub fn with_mask(self, mask: Option<Matrix>) -> Self {
        let is_read = |mask: &Matrix| operands(&self.launches).iter().any(|view| view.address() == mask.address());
        Self { mask: mask.filter(is_read), ..self }
    }

    /// The bytes by which `view` moves in each step.
    pub(super) fn advance(&self, view: &Matrix) -> isize {
        self.advances.get(&view.buffer_id()).map_or(0, |&(_, advance)| advance)
    }

    /// The addresses that `view` covers in all steps together.
    pub(super) fn sweep(&self, view: &Matrix) -> Range<usize> {
        let (span, distance) = (view.span(), self.advance(view) * (self.steps as isize - 1));
        span.start.wrapping_add_signed(distance.min(0))..span.end.wrapping_add_signed(distance.max(0))
    }

    /// The advance of each operand of `kernel`, in the order of [`Kernel::for_each_operand`].
    pub(super) fn advances_of(&self, kernel: &Kernel) -> Vec<isize> {
        let mut advances = Vec::with_capacity(USUAL_OPERANDS);
        kernel.for_each_operand(&mut |view, _| advances.push(self.advance(view)));
        advances
    }

    /// Launch `k` as it is in that step.
    pub(super) fn launch_at(&self, k: usize, step: usize) -> Launch {
        assert!(step < self.steps);
        let mut launch = self.launches[k].clone();
        launch.kernel.for_each_operand_mut(&mut |view| view.slide(self.advance(view) * step as isize));
        launch
    }
}

impl Kernel {
    /// Moves each operand on by `steps` times its advance, which [`Repeat::advances_of`] has given.
    pub(super) fn slide(&mut self, advances: &[isize], steps: isize) {
        let mut advances = advances.iter();
        self.for_each_operand_mut(&mut |view| view.slide(advances.next().unwrap_or(&0) * steps));
    }
}

fn operands(launches: &[Launch]) -> Vec<&Matrix> {
    let mut views = Vec::with_capacity(USUAL_OPERANDS * launches.len());
    launches.iter().for_each(|launch| launch.kernel.for_each_operand(&mut |view, _| views.push(view)));
    views
}
