//! Joins the launches of a recording, as a launch takes a GPU longer than the work of a recurrent step.
//!
//! A Map moves into the launch before it where `parts.rs` finds that it can. One step of a loop often ends with a Map
//! and the next starts with one, and those are joined too.

use super::parts::{self, MOST_PARTS, Part};
use super::products;
use crate::device::{DType, Expr, Func, Kernel, Launch, Mapping, Matrix, Repeat, Rows};

/// Stages that run `steps` times over, with their views moving as in the `Repeat` that they were made from.
pub struct Chain {
    pub stages: Vec<Stage>,
    pub steps: usize,
}

#[derive(Clone)]
pub struct Stage {
    pub label: &'static str,
    pub flops: f64,
    pub work: Work,
}

#[derive(Clone)]
pub enum Work {
    Alone(Box<Kernel>),
    /// If they are `tiled`, all of them are one launch of our own kernel. Otherwise cuBLAS may take some products.
    Joined {
        parts: Vec<Part>,
        tiled: bool,
    },
}

/// Where the first stage of a step can join the last of the step before, the loop is turned by one stage: with a
/// body of A B C, it becomes A, then B (C A) for all steps but the last, and then B C.
pub fn join_steps(repeat: &Repeat, cublas_only: bool) -> Vec<Chain> {
    let (mut stages, steps) = (Vec::<Stage>::new(), repeat.steps);
    for launch in &repeat.launches {
        let stage = Stage::new(launch, steps > 1, cublas_only);
        if !stages.last_mut().is_some_and(|last| last.absorb(&stage)) {
            stages.push(stage);
        }
    }
    if stages.len() >= 2 && steps >= 2 {
        let mut turned = stages[1..].to_vec();
        if turned[stages.len() - 2].absorb(&stages[0].at_step(repeat, 1)) {
            let last = stages[1..].iter().map(|stage| stage.at_step(repeat, steps - 1)).collect();
            let chains = [(stages[..1].to_vec(), 1), (turned, steps - 1), (last, 1)];
            return chains.map(|(stages, steps)| Chain { stages, steps }).into();
        }
    }
    vec![Chain { stages, steps }]
}

impl Stage {
    fn new(Launch { label, kernel }: &Launch, is_step: bool, cublas_only: bool) -> Self {
        let parts: Option<Vec<Part>> = match kernel {
            Kernel::Gemm(jobs) if jobs.len() < MOST_PARTS => Some(jobs.iter().map(Part::from).collect()),
            Kernel::Map(jobs) if jobs.len() < MOST_PARTS => Some(jobs.iter().cloned().map(Part::from).collect()),
            // These are the `g:concat` of a cell, and the errors of its `g:split`.
            Kernel::Gather(jobs) if is_step && jobs.len() < MOST_PARTS => jobs.iter().map(as_map).collect(),
            _ => None,
        };
        let joined =
            |parts: Vec<Part>| Work::Joined { tiled: !cublas_only && products::are_tiled(&parts, is_step), parts };
        Self { label, flops: kernel.flops(), work: parts.map_or_else(|| Work::Alone(kernel.clone().into()), joined) }
    }

    /// Whether this stage now also does the work of `next`.
    fn absorb(&mut self, next: &Self) -> bool {
        let (Work::Joined { parts, tiled }, Work::Joined { parts: later, .. }) = (&mut self.work, &next.work) else {
            return false;
        };
        let jobs = later.iter().map(|part| part.map.clone().filter(|_| part.products.is_empty())).collect();
        let joined = Option::and_then(jobs, |jobs| parts::join(parts, jobs, *tiled));
        joined.map(|joined| *parts = joined).is_some()
    }

    pub fn at_step(&self, repeat: &Repeat, step: usize) -> Self {
        let mut stage = self.clone();
        let slide = &mut |view: &mut Matrix| view.slide(repeat.advance(view) * step as isize);
        match &mut stage.work {
            Work::Alone(kernel) => kernel.for_each_operand_mut(slide),
            Work::Joined { parts, .. } => parts.iter_mut().for_each(|part| part.for_each_operand_mut(slide)),
        }
        stage
    }

    /// The factors and results of its products.
    pub fn multiplied(&self) -> Vec<&Matrix> {
        let products = match &self.work {
            Work::Alone(kernel) if let Kernel::Gemm(jobs) = &**kernel => jobs.iter().collect(),
            Work::Alone(_) => Vec::new(),
            Work::Joined { parts, .. } => parts.iter().flat_map(|part| &part.products).collect(),
        };
        products.into_iter().flat_map(|job| [&job.a, &job.b, &job.out]).collect()
    }
}

fn as_map(job: &Rows) -> Option<Part> {
    let is_copy = job.index.is_none() && job.dst.dtype() != DType::I64;
    is_copy.then(|| Mapping::new(&job.dst, Expr::single(Func::Copy), [(&job.src).into()]).into())
}
