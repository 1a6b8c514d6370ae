//! A list of checked jobs, run with the effect of running them one by one.
//!
//! Neighbouring jobs of one kind share a launch on a GPU, as long as none touches what another writes. On the CPU,
//! large jobs then share the threads. Small jobs with the same method, shapes and numbers are checked and set up once;
//! only the factors of `add`, `add_row` and `mul` and the value of `fill` may differ. Element-wise jobs with equal
//! numbers that walk down consecutive rows become one operation.

use std::ops::Range;

use anyhow::{Context, Result};

use super::Job;
use crate::device::{Factors, Matrix, Queue, Stencil};

/// Above this many elements in an argument, a job's own work outweighs the cost of setting it up.
const SMALL: usize = 4096;

#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation for each job")]
enum Step {
    /// Its position in the list, from 1, and its method.
    Job(usize, &'static str, Job),
    /// Neighbouring uses of one stencil, and where their arguments and their factors are.
    Repeats(usize, Range<usize>, Range<usize>),
}

#[derive(Default)]
pub struct Batch {
    steps: Vec<Step>,
    jobs: usize,
    stencils: Vec<Stencil>,
    arguments: Vec<Matrix>,
    factors: Vec<Factors>,
}

impl Batch {
    /// Whether a job on these dense matrices is worth a stencil, and can have one. On a GPU it never is: a launch
    /// costs far more than a job's checks, and [`Queue`] makes the fewest launches.
    pub fn suits_a_stencil(arguments: &[Matrix]) -> bool {
        let Some(device) = arguments.first().map(Matrix::device).filter(|device| device.is_cpu()) else { return false };
        arguments.iter().enumerate().all(|(k, own)| {
            (1..=SMALL).contains(&own.len())
                && own.device() == device
                && arguments[..k].iter().all(|other| !own.overlaps(other) || own.same_view(other))
        })
    }

    pub fn push(&mut self, method: &'static str, job: Job) {
        self.jobs += 1;
        self.steps.push(Step::Job(self.jobs, method, job));
    }

    /// Like `push`. If the job is kernels alone, returns a stencil with which [`Self::repeat`] can add more like it.
    pub fn push_as_stencil(
        &mut self,
        method: &'static str,
        job: Job,
        arguments: &mut Vec<Matrix>,
        factors: Factors,
    ) -> Result<Option<usize>> {
        let kernels = match job {
            Job::Kernel(kernel) => vec![kernel],
            Job::Stages(kernels) => kernels,
            Job::Indexed(..) | Job::Steps(_) => {
                self.push(method, job);
                return Ok(None);
            }
        };
        self.stencils.push(Stencil::new(kernels, arguments, factors)?);
        self.repeat(self.stencils.len() - 1, arguments, factors);
        Ok(Some(self.stencils.len() - 1))
    }

    /// Takes the arguments, which must be as [`Stencil::run`] asks.
    pub fn repeat(&mut self, stencil: usize, arguments: &mut Vec<Matrix>, factors: Factors) {
        let starts = (self.arguments.len(), self.factors.len());
        self.arguments.append(arguments);
        self.factors.push(factors);
        self.jobs += 1;
        let ends = (self.arguments.len(), self.factors.len());
        match self.steps.last_mut() {
            Some(Step::Repeats(last, arguments, factors)) if *last == stencil => (arguments.end, factors.end) = ends,
            _ => self.steps.push(Step::Repeats(stencil, starts.0..ends.0, starts.1..ends.1)),
        }
    }

    /// Only a bad id or a lack of memory can still fail. The jobs before it have then run.
    pub fn run(mut self) -> Result<()> {
        let mut queue = Queue::new("batch");
        let queued = self.steps.into_iter().try_for_each(|step| match step {
            Step::Job(k, method, job) => enqueue(&mut queue, job).with_context(|| format!("job {k}: {method}")),
            Step::Repeats(stencil, arguments, factors) => {
                queue.flush().map(|()| self.stencils[stencil].run(&self.arguments[arguments], &self.factors[factors]))
            }
        });
        queue.flush().and(queued)
    }
}

fn enqueue(queue: &mut Queue, job: Job) -> Result<()> {
    match job {
        Job::Kernel(kernel) => queue.push([kernel]),
        Job::Stages(kernels) => queue.push(kernels),
        Job::Indexed(ids, kernel) => {
            if queue.writes(&ids.column) {
                queue.flush()?;
            }
            ids.check().and_then(|()| queue.push([kernel]))
        }
        Job::Steps(steps) => queue.flush().and_then(|()| steps()),
    }
}
