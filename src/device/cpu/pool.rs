//! The worker threads. They spin briefly between kernels, as a recurrent step is over before a thread could wake.
//!
//! Each thread owns a share of the tasks, the same one every time, so its weights stay in its cache. It then steals
//! from the others, and so a kernel never waits for a thread that has not been scheduled. Results depend on how work
//! is cut into tasks, never on who runs them.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::cores;
use super::lanes::FlushDenormals;
use crate::memory;

pub const MAX_THREADS: usize = 1024;
/// After this many spins a waiting thread offers its core to others between looks.
const SPINS: usize = 200;
const AWAKE: Duration = Duration::from_micros(500);
/// A worker moves to another core at most this often, so it does not fight a scheduler that has its reasons.
const SETTLE: Duration = Duration::from_millis(20);

static THREADS: OnceLock<usize> = OnceLock::new();

/// Has no effect once a kernel has run.
pub fn set_threads(count: usize) {
    THREADS.get_or_init(|| count.clamp(1, MAX_THREADS));
}

pub fn threads() -> usize {
    *THREADS.get_or_init(|| thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS))
}

/// How many threads `work` can keep busy, if each is to get at least `grain` of it.
pub fn useful_threads(work: usize, grain: usize) -> usize {
    if ALONE.get() { 1 } else { (work / grain).clamp(1, threads()) }
}

thread_local!(static ALONE: Cell<bool> = const { Cell::new(false) });

/// While this lives, the kernels that this thread runs find no other thread useful.
pub struct Alone {
    before: bool,
}

impl Alone {
    pub fn new() -> Self {
        Self { before: ALONE.replace(true) }
    }
}

impl Drop for Alone {
    fn drop(&mut self) {
        ALONE.set(self.before);
    }
}

/// Part `k` of `0..count` cut evenly into `parts`.
pub fn share(count: usize, parts: usize, k: usize) -> Range<usize> {
    count * k / parts..count * (k + 1) / parts
}

/// Cuts `range` into runs of `size`, and a shorter last one.
#[inline(always)]
pub fn blocks_of(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |first| first..range.end.min(first + size))
}

type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// Calls `task` with each of `0..tasks`, on up to `crew` threads, and returns when all calls have.
pub fn run(crew: usize, tasks: usize, task: Task) {
    static POOL: OnceLock<Pool> = OnceLock::new();
    if crew > 1 && tasks > 1 {
        let pool = POOL.get_or_init(Pool::new);
        if let Ok(mut workers) = pool.workers.try_lock() {
            let finished = pool.run(workers.get_or_insert_with(|| pool.spawn()), crew.min(tasks), tasks, task);
            drop(workers);
            return assert!(finished, "a worker thread failed");
        }
    }
    (0..tasks).for_each(task);
}

/// Cuts `0..count` into ranges, a few for each thread.
pub fn run_ranges(crew: usize, count: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
    let parts = if crew == 1 { 1 } else { count.min(2 * crew) };
    run(crew, parts, &|k| task(share(count, parts, k)));
}

/// Keeps a value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Default)]
struct Seat {
    /// The tasks not yet claimed: the first in the low half, the end in the high half.
    unclaimed: AtomicU64,
    /// Counts the kernels that this thread was called to.
    calls: AtomicUsize,
    asleep: AtomicBool,
}

struct Pool {
    /// Locked by the thread whose kernel is running. It has seat 0.
    workers: Mutex<Option<Vec<Thread>>>,
    seats: Vec<Padded<Seat>>,
    crew: AtomicUsize,
    /// The core of the thread in seat 0.
    callers_core: AtomicUsize,
    /// Points to a `Task`, valid while any task is unfinished.
    task: AtomicPtr<()>,
    unfinished: Padded<AtomicUsize>,
    failed: AtomicBool,
}

impl Pool {
    fn new() -> Self {
        Self {
            workers: Mutex::default(),
            seats: (0..threads()).map(|_| Padded::default()).collect(),
            crew: AtomicUsize::default(),
            callers_core: AtomicUsize::default(),
            task: AtomicPtr::default(),
            unfinished: Padded::default(),
            failed: AtomicBool::default(),
        }
    }

    /// Stops at the first thread that the system refuses. The others then steal the shares of the missing ones.
    fn spawn(&'static self) -> Vec<Thread> {
        (1..self.seats.len()).map_while(|seat| memory::spawn("nerv-worker", move || self.serve(seat)).ok()).collect()
    }

    /// Returns whether all tasks ended without a panic.
    fn run(&self, workers: &[Thread], crew: usize, tasks: usize, task: Task) -> bool {
        self.task.store(&raw const task as *mut (), Relaxed);
        self.crew.store(crew, Relaxed);
        self.callers_core.store(cores::current().unwrap_or(usize::MAX), Relaxed);
        self.unfinished.0.store(tasks, Relaxed);
        for (k, Padded(seat)) in self.seats[..crew].iter().enumerate() {
            let own = share(tasks, crew, k);
            seat.unclaimed.store(own.start as u64 | (own.end as u64) << 32, Release);
        }
        for (Padded(seat), worker) in self.seats[1..crew].iter().zip(workers) {
            seat.calls.fetch_add(1, SeqCst);
            if seat.asleep.load(SeqCst) {
                worker.unpark();
            }
        }
        self.work(0);
        let mut spins = 0;
        while self.unfinished.0.load(Acquire) > 0 {
            pause(&mut spins);
        }
        !self.failed.swap(false, Relaxed)
    }

    fn serve(&self, own: usize) {
        let _flush = FlushDenormals::new();
        let (seat, mut answered, mut moved) = (&self.seats[own].0, 0, None::<Instant>);
        loop {
            let (idle_since, mut spins) = (Instant::now(), 0);
            while seat.calls.load(Acquire) == answered {
                pause(&mut spins);
                if spins > SPINS && idle_since.elapsed() > AWAKE {
                    seat.asleep.store(true, SeqCst);
                    if seat.calls.load(SeqCst) == answered {
                        thread::park();
                    }
                    seat.asleep.store(false, SeqCst);
                }
            }
            answered = seat.calls.load(Acquire);
            let crowded = cores::current().filter(|&core| core == self.callers_core.load(Relaxed));
            if let Some(core) = crowded.filter(|_| moved.is_none_or(|at| at.elapsed() > SETTLE)) {
                cores::leave(core, self.seats.len());
                moved = Some(Instant::now());
            }
            self.work(own);
        }
    }

    fn work(&self, own: usize) {
        let (crew, mut finished) = (self.crew.load(Relaxed), 0);
        for seat in (own..crew).chain(0..own) {
            while let Some(k) = self.seats[seat].0.claim(seat == own) {
                // SAFETY: the claimed task is unfinished, so `run` is still waiting and its `Task` is alive.
                let task = unsafe { *(self.task.load(Relaxed) as *const Task) };
                if catch_unwind(AssertUnwindSafe(|| task(k))).is_err() {
                    self.failed.store(true, Relaxed);
                }
                finished += 1;
            }
        }
        if finished > 0 {
            self.unfinished.0.fetch_sub(finished, Release);
        }
    }
}

impl Seat {
    /// The owner takes from the front and thieves from the back.
    fn claim(&self, owner: bool) -> Option<usize> {
        let halves = |word: u64| (word as u32 as usize, (word >> 32) as usize);
        let take = |word| (halves(word).0 < halves(word).1).then(|| if owner { word + 1 } else { word - (1 << 32) });
        let (first, end) = halves(self.unclaimed.fetch_update(AcqRel, Acquire, take).ok()?);
        Some(if owner { first } else { end - 1 })
    }
}

fn pause(spins: &mut usize) {
    *spins += 1;
    if *spins <= SPINS { std::hint::spin_loop() } else { thread::yield_now() }
}
