//! Ends the job when NCCL fails or hangs (docs/clusters.md).
//!
//! A rank that is inside NCCL, or waits for a GPU that is, never hears that another has failed. So each rank has a
//! thread of its own that keeps the time and asks NCCL for errors.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};

use super::mpi::Abort;
use crate::device::cuda::nccl::Health;
use crate::{memory, say};

/// The time that NCCL has to start, and to finish a sum that all ranks have queued.
const DEFAULT_LIMIT: Duration = Duration::from_secs(180);
/// Time is counted in ticks, so that a job which the scheduler suspends does not run out of it.
const TICK: Duration = Duration::from_millis(100);

struct Deadline {
    left: Duration,
    complaint: String,
    /// Whether the call has returned, so that only the GPU can still be late.
    is_queued: bool,
}

#[derive(Default)]
struct Watched {
    deadline: Option<Deadline>,
    health: Option<Health>,
}

#[derive(Clone)]
pub struct Watchdog {
    pub limit: Duration,
    rank: usize,
    abort: Abort,
    watched: Arc<Mutex<Watched>>,
}

impl Watchdog {
    pub fn start(rank: usize, abort: Abort) -> Result<Self> {
        let limit = match std::env::var("NERV_NCCL_TIMEOUT").ok().filter(|text| !text.is_empty()) {
            None => DEFAULT_LIMIT,
            Some(text) => (text.trim().parse().ok().filter(|&seconds| seconds > 0).map(Duration::from_secs))
                .with_context(|| {
                    format!("NERV_NCCL_TIMEOUT must be a whole number of seconds above 0, not {text:?}")
                })?,
        };
        let watchdog = Self { limit, rank, abort, watched: Arc::default() };
        let own = watchdog.clone();
        let watch = move || {
            // The thread ends when the rank leaves the job.
            while Arc::strong_count(&own.watched) > 1 {
                own.tick().unwrap_or_else(|error| own.end_job(&error));
                std::thread::sleep(TICK);
            }
        };
        memory::spawn("nccl", watch).context("cannot start a thread")?;
        Ok(watchdog)
    }

    fn watched(&self) -> MutexGuard<'_, Watched> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn tick(&self) -> Result<()> {
        let Watched { deadline, health } = &mut *self.watched();
        health.as_ref().map_or(Ok(()), Health::check)?;
        deadline.iter_mut().for_each(|deadline| deadline.left = deadline.left.saturating_sub(TICK));
        match deadline.take_if(|deadline| deadline.left.is_zero()) {
            Some(late) if !late.is_queued || health.is_some_and(|health| health.is_summing()) => {
                anyhow::bail!(late.complaint)
            }
            _ => Ok(()),
        }
    }

    /// The job ends with `complaint` unless [`Self::returned`] is called in time.
    pub fn allow(&self, time: Duration, complaint: String) {
        self.watched().deadline = Some(Deadline { left: time, complaint, is_queued: false });
    }

    /// Allows the whole limit for NCCL to do that.
    pub fn expect(&self, deed: &str) {
        let seconds = self.limit.as_secs();
        self.allow(
            self.limit,
            format!("NCCL did not {deed} within {seconds} s, the limit that NERV_NCCL_TIMEOUT sets"),
        );
    }

    /// The time goes on running for a sum that the call has queued on `health`'s communicator.
    pub fn returned(&self, health: Option<Health>) {
        let mut watched = self.watched();
        watched.health = health;
        watched.deadline.iter_mut().for_each(|deadline| deadline.is_queued = true);
    }

    /// No error is raised, since a recipe that caught it would wait for a GPU that never finishes.
    pub fn end_job(&self, error: &anyhow::Error) -> ! {
        say!("nerv: rank {}: {error:#}; the job ends, and NCCL_DEBUG=WARN may tell more", self.rank);
        self.abort.end_all_ranks(1)
    }
}
