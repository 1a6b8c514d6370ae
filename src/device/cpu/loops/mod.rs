//! Keeps time loops inside the workers.
//!
//! The rows of a step are sequences that never meet, and neighbouring loops may not meet either, as with the two
//! directions of a BLSTM. So each thread can take a strand of its own through all steps. The threads then wait for each
//! other once a loop and not after each kernel, and each finds the last step's results in its own cache. The first step
//! runs like any other launch, and packs the weights.

mod cut;
mod strand;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::gemm::KeptWeights;
use super::lanes::FlushDenormals;
use super::memory::{BorrowedWeights, Scratch, scratch};
use super::pool;
use super::view::Shared;
use crate::device::{Repeat, profile};
pub use cut::is_small;
use strand::Strand;

const UNHARMED: &str = "a strand that fails ends the run";

/// The steps after the first of one loop, or of several that run side by side.
pub struct LaterSteps {
    strands: Vec<Mutex<Strand>>,
    /// For each loop, its first strand.
    leaders: Vec<usize>,
    crew: usize,
}

/// Where the steps of a repeat run.
pub enum Place {
    /// Each kernel of each step is shared out among the threads.
    ByKernel,
    /// So is the first step. The last of the loops that run side by side has the later steps of all.
    InWorkers(Option<LaterSteps>),
}

/// Gives the place of each repeat.
pub fn place(repeats: &[Repeat], weights: &KeptWeights) -> Vec<Place> {
    let (mut places, mut first_launch) = (Vec::new(), 0);
    while places.len() < repeats.len() {
        let rest = &repeats[places.len()..];
        let loops = &rest[..cut::side_by_side(rest, weights, first_launch)];
        let placed = &rest[..loops.len().max(1)];
        match cut::parts(loops) {
            Some((parts, crew)) => {
                places.extend(loops[1..].iter().map(|_| Place::InWorkers(None)));
                places.push(Place::InWorkers(Some(LaterSteps::new(loops, &parts, crew, first_launch))));
            }
            None => places.extend(placed.iter().map(|_| Place::ByKernel)),
        }
        first_launch += placed.iter().map(|repeat| repeat.launches.len()).sum::<usize>();
    }
    places
}

impl LaterSteps {
    fn new(loops: &[Repeat], parts: &[usize], crew: usize, mut first_launch: usize) -> Self {
        let (mut strands, mut leaders) = (Vec::new(), Vec::new());
        for (repeat, &parts) in loops.iter().zip(parts) {
            leaders.push(strands.len());
            strands.extend((0..parts).map(|k| Mutex::new(Strand::new(repeat, first_launch, parts, k))));
            first_launch += repeat.launches.len();
        }
        Self { strands, leaders, crew }
    }

    /// The launches that it holds.
    pub fn size(&self) -> usize {
        self.strands.iter().map(|strand| strand.lock().expect(UNHARMED).stages.len()).sum()
    }

    /// Returns the time at which it finished.
    pub fn run(&mut self, weights: &KeptWeights, started: Instant) -> Instant {
        let (shared, packed) = (Shared::new(&self.strands), scratch::<f32>(Scratch::KeptWeights, 0) as usize);
        pool::run(self.crew, self.strands.len(), &|k| {
            let _while_it_runs = (FlushDenormals::new(), pool::Alone::new(), BorrowedWeights::at(packed));
            shared.get()[k].lock().expect(UNHARMED).run(weights);
        });
        let finished = Instant::now();

        // The profile divides the time that has passed as the timed steps divided theirs.
        let strands: Vec<&Strand> = self.strands.iter_mut().map(|strand| &*strand.get_mut().expect(UNHARMED)).collect();
        let timed: Duration = strands.iter().flat_map(|strand| &strand.stages).map(|stage| stage.time).sum();
        for (k, strand) in strands.iter().enumerate() {
            let calls = if self.leaders.contains(&k) { strand.steps as u64 } else { 0 };
            for stage in &strand.stages {
                let share = stage.time.div_duration_f64(timed.max(Duration::from_nanos(1)));
                let flops = stage.launch.kernel.flops() * strand.steps as f64;
                profile::add_calls(stage.launch.label, calls, (finished - started).mul_f64(share), flops);
            }
        }
        finished
    }
}
