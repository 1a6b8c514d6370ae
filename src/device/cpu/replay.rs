//! Recordings on the CPU. A loop's launches are kept once, and their views slide along from step to step.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Instant;

use anyhow::Result;

use super::by_rows;
#[cfg(target_arch = "x86_64")]
use super::gemm::with_sums;
use super::gemm::{KeptWeights, keep_packed};
use super::loops::{self, LaterSteps, Place};
use crate::device::{Launch, Repeat, Replay};

pub struct Recorded {
    bodies: RefCell<Vec<Body>>,
    /// For each launch of all bodies, where its products keep their packed weights.
    kept: KeptWeights,
    is_small: bool,
}

struct Body {
    /// Each with the advance of its operands. Between runs, they are as in the first step.
    launches: Vec<(Launch, Vec<isize>)>,
    steps: usize,
    /// What then runs inside the workers.
    later: Option<LaterSteps>,
    /// In order. A loop has none.
    chains: Vec<Chain>,
}

/// A stretch of launches that run together, and what runs them.
type Chain = (Range<usize>, fn(&[&Launch], Instant) -> Instant);

/// `first` is the place of `launches` among all that `kept` knows.
fn find_chains(launches: &[Launch], kept: &KeptWeights, first: usize) -> Vec<Chain> {
    let mut chains: Vec<Chain> = Vec::new();
    for rows in by_rows::find(launches) {
        chains.push((rows, |launches, clock| by_rows::run(launches.iter().copied(), clock)));
    }
    #[cfg(target_arch = "x86_64")]
    for k in (1..launches.len()).filter(|&k| kept.of_launch(first + k, 0).iter().all(Option::is_none)) {
        if with_sums::suits(&launches[k - 1], &launches[k]) {
            chains.push((k - 1..k + 1, |pair, clock| with_sums::run(pair[0], pair[1], clock)));
        }
    }
    chains.sort_by_key(|(stretch, _)| stretch.start);
    chains
}

impl Recorded {
    pub fn new(repeats: Vec<Repeat>) -> Self {
        let kept = keep_packed(&repeats);
        let places = loops::place(&repeats, &kept);
        let is_small = loops::is_small(&repeats);
        let mut first = 0;
        let body = |(mut repeat, place): (Repeat, Place)| {
            let (steps, later) = if let Place::InWorkers(later) = place { (1, later) } else { (repeat.steps, None) };
            let launches = std::mem::take(&mut repeat.launches);
            let chains = if repeat.steps == 1 { find_chains(&launches, &kept, first) } else { Vec::new() };
            first += launches.len();
            let with_advances = |launch: Launch| {
                let advances = if steps > 1 { repeat.advances_of(&launch.kernel) } else { Vec::new() };
                (launch, advances)
            };
            Body { launches: launches.into_iter().map(with_advances).collect(), steps, later, chains }
        };
        let bodies = RefCell::new(repeats.into_iter().zip(places).map(body).collect());
        Self { bodies, kept, is_small }
    }
}

impl Replay for Recorded {
    fn run(&self) -> Result<()> {
        let _alone = self.is_small.then(super::pool::Alone::new);
        self.kept.reserve();
        let (mut clock, mut first) = (Instant::now(), 0);
        for Body { launches, steps, later, chains } in self.bodies.borrow_mut().iter_mut() {
            for step in 0..*steps {
                let onwards = if step + 1 < *steps { 1 } else { -(step as isize) };
                let mut chains = chains.iter().peekable();
                for k in 0..launches.len() {
                    if chains.peek().is_some_and(|(stretch, _)| stretch.contains(&k)) {
                        if let Some((stretch, run)) = chains.next_if(|(stretch, _)| stretch.end == k + 1) {
                            clock =
                                run(&Vec::from_iter(launches[stretch.clone()].iter().map(|(launch, _)| launch)), clock);
                        }
                        continue;
                    }
                    let (launch, advances) = &mut launches[k];
                    clock = super::run(launch, self.kept.of_launch(first + k, step), clock);
                    if onwards != 0 {
                        launch.kernel.slide(advances, onwards);
                    }
                }
            }
            if let Some(later) = later {
                clock = later.run(&self.kept, clock);
            }
            first += launches.len();
        }
        Ok(())
    }

    fn size(&self) -> usize {
        self.bodies
            .borrow()
            .iter()
            .map(|body| body.launches.len() + body.later.as_ref().map_or(0, LaterSteps::size))
            .sum()
    }
}
