//! A strand is some rows of a time loop, which one thread takes through all steps after the first.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::cut;
use crate::device::cpu::gemm::{self, Kept, KeptWeights};
use crate::device::cpu::view::View;
use crate::device::cpu::{execute, map, pool};
use crate::device::repeat::USUAL_OPERANDS;
use crate::device::{DType, Kernel, Launch, Matrix, Repeat};

/// Only one step in this many is timed for the profile, as reading the clock takes a tenth of a small step.
const TIMED: usize = 8;
/// If a loop passes over fewer bytes than this, they are taken to be in cache already.
const CACHED: usize = 512 << 10;

pub struct Strand {
    pub stages: Vec<Stage>,
    /// Without the first.
    pub steps: usize,
    /// The strand's rows of the loop's mask in its first step, and the advance of those.
    mask: Option<(Matrix, isize)>,
}

/// One launch of a step.
pub struct Stage {
    /// Between runs, it is as in the strand's first step.
    pub launch: Launch,
    /// Of the steps that were timed in the last run.
    pub time: Duration,
    advances: Vec<isize>,
    /// The launch's place in the recording.
    place: usize,
    /// What the stages up to the next products use, and how far each stretch of that moves in a step.
    ahead: Vec<Range<usize>>,
    ahead_advances: Vec<isize>,
}

impl Strand {
    /// Part `k` of `parts` of the rows. `first` is the place of the loop's first launch in the recording.
    pub fn new(repeat: &Repeat, first: usize, parts: usize, k: usize) -> Self {
        let own_rows = |view: &Matrix| view.rows(pool::share(view.nrow(), parts, k));
        let stage = |n: usize| {
            let mut launch = repeat.launch_at(n, 1);
            if parts > 1 {
                let mut shared = cut::shared_operands(&launch.kernel).expect("the rows are separate").into_iter();
                launch.kernel.for_each_operand_mut(&mut |view| {
                    if shared.next() == Some(false) {
                        *view = own_rows(view);
                    }
                });
                if let Kernel::Reduce(jobs) = &mut launch.kernel {
                    jobs.iter_mut().for_each(|job| job.shape.0 = job.outputs[0].nrow());
                }
            }
            let (advances, place, time) = (repeat.advances_of(&launch.kernel), first + n, Duration::ZERO);
            Stage { launch, time, advances, place, ahead: Vec::new(), ahead_advances: Vec::new() }
        };
        let mask = repeat.mask.as_ref().filter(|mask| mask.dtype() == DType::F32).map(|mask| {
            let (mut rows, advance) = (own_rows(mask), repeat.advance(mask));
            rows.slide(advance);
            (rows, advance)
        });
        let mut strand =
            Self { stages: (0..repeat.launches.len()).map(stage).collect(), steps: repeat.steps - 1, mask };
        strand.plan_fetching();
        strand
    }

    /// Each step works on new rows of many matrices, too few of each for the CPU to foresee. The products before
    /// those stages have time to fetch them.
    fn plan_fetching(&mut self) {
        let count = self.stages.len();
        let multiplies = |stage: &Stage| matches!(stage.launch.kernel, Kernel::Gemm(_));
        for n in 0..count {
            if !multiplies(&self.stages[n]) {
                continue;
            }
            let mut stretches: Vec<(Range<usize>, isize)> = Vec::with_capacity(2 * USUAL_OPERANDS);
            for later in n + 1..=n + count {
                let (stage, steps_on) = (&self.stages[later % count], (later / count) as isize);
                let mut advances = stage.advances.iter();
                stage.launch.kernel.for_each_operand(&mut |view, _| {
                    if let Some(&advance) = advances.next().filter(|&&advance| advance != 0) {
                        stretches.push((moved(&view.span(), advance * steps_on), advance));
                    }
                });
                if multiplies(stage) {
                    break;
                }
            }
            stretches.sort_by_key(|(stretch, _)| stretch.start);
            stretches.dedup_by(|(next, _), (kept, _)| {
                let overlaps = next.start < kept.end;
                kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
                overlaps
            });
            if stretches.iter().map(|(stretch, _)| stretch.len()).sum::<usize>() * self.steps > CACHED {
                (self.stages[n].ahead, self.stages[n].ahead_advances) = stretches.into_iter().unzip();
            }
        }
    }

    pub fn run(&mut self, weights: &KeptWeights) {
        self.stages.iter_mut().for_each(|stage| stage.time = Duration::ZERO);
        for step in 0..self.steps {
            let onwards = if step + 1 < self.steps { 1 } else { -(step as isize) };
            let real_rows = self.real_rows(step);
            let mut clock = step.is_multiple_of(TIMED).then(Instant::now);
            for stage in &mut self.stages {
                stage.run(weights.of_launch(stage.place, 1), real_rows.clone(), step.is_multiple_of(2));
                stage.slide(onwards);
                if let Some(clock) = &mut clock {
                    let started = std::mem::replace(clock, Instant::now());
                    stage.time += *clock - started;
                }
            }
        }
    }

    /// The rows from the first real frame of a step to the last, and how many there are with the holes.
    fn real_rows(&self, step: usize) -> Option<(Range<usize>, usize)> {
        let (mask, advance) = self.mask.as_ref()?;
        let mask = View::<f32>::of(mask);
        // SAFETY: the mask has these rows in each step, and no kernel writes it.
        let is_real = |&row: &usize| unsafe { *mask.at(row, 0).wrapping_byte_offset(advance * step as isize) != 0.0 };
        let end = (0..mask.nrow).rfind(is_real).map_or(0, |last| last + 1);
        Some(((0..end).find(is_real).unwrap_or(0)..end, mask.nrow))
    }
}

impl Stage {
    fn run(&self, kept: &[Option<Kept>], real_rows: Option<(Range<usize>, usize)>, is_reversed: bool) {
        if let Kernel::Map(jobs) = &self.launch.kernel {
            // SAFETY: the rows are this strand's own.
            return jobs.iter().for_each(|job| unsafe { map::whole(job) });
        }
        #[cfg(target_arch = "x86_64")]
        if let Kernel::Gemm(jobs) = &self.launch.kernel
            && !jobs.iter().any(|job| gemm::arithmetic::is_rounded(job, true))
        {
            // A value with several rows for each frame does not line up with the mask.
            let real_rows = real_rows.filter(|&(_, all)| jobs.iter().all(|job| job.out.nrow() == all));
            let real_rows = real_rows.map(|(rows, _)| rows);
            let step = gemm::stepped::Step { jobs, kept, real_rows, ahead: &self.ahead, is_reversed };
            // SAFETY: the first step has packed the weights as f32, and the rows are this strand's own.
            return unsafe { gemm::stepped::run(&step) };
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = (real_rows, is_reversed);
        execute(&self.launch.kernel, kept);
    }

    fn slide(&mut self, steps: isize) {
        self.launch.kernel.slide(&self.advances, steps);
        for (stretch, advance) in self.ahead.iter_mut().zip(&self.ahead_advances) {
            *stretch = moved(stretch, advance * steps);
        }
    }
}

fn moved(addresses: &Range<usize>, bytes: isize) -> Range<usize> {
    addresses.start.wrapping_add_signed(bytes)..addresses.end.wrapping_add_signed(bytes)
}
