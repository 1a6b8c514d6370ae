//! GPU times for the profile. Events around every launch would slow the small ones, so calls are counted, and a few
//! of them are timed. Nothing here waits for the GPU until the profile is read.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use cudarc::driver::sys::{CUevent, CUevent_flags, CUevent_record_flags, CUresult};
use rustc_hash::FxHashMap;

use super::chain::Chain;
use super::driver::{self, call};
use super::stream::{Event, Stream};
use crate::device::{Launch, profile};

/// The first run is timed, then this one, and then every `PERIOD`th.
const SECOND_SAMPLE: u64 = 16;
const PERIOD: u64 = 128;

struct Part {
    label: &'static str,
    /// How often it is launched in a run, of which the first is timed. With 0, it stands for a loop's later steps.
    steps: u64,
    /// Over all samples.
    seconds: f64,
    /// Of the latest run.
    flops: f64,
    /// Of the runs that the profile has not been told of.
    flops_owed: f64,
}

impl Part {
    fn new(label: &'static str, flops: f64, steps: usize) -> Self {
        Self { label, steps: steps as u64, seconds: 0.0, flops: flops * steps as f64, flops_owed: 0.0 }
    }
}

/// Measures a list of launches that runs again and again.
pub struct Meter {
    parts: Vec<Part>,
    /// One before each part, and one after the last.
    events: Vec<Event>,
    /// Whether the events hold a sample that has not been read.
    pending: bool,
    samples: u32,
    runs: u64,
    runs_owed: u64,
}

impl Meter {
    fn new(parts: Vec<Part>) -> Result<Self> {
        let events = (0..=parts.len()).map(|_| Event::new(CUevent_flags::CU_EVENT_DEFAULT)).collect::<Result<_>>()?;
        Ok(Self { parts, events, pending: false, samples: 0, runs: 0, runs_owed: 0 })
    }

    /// Counts a run, and says whether it is to be timed with [`Self::mark`].
    pub fn count(&mut self) -> bool {
        let due = self.runs == SECOND_SAMPLE || self.runs.is_multiple_of(PERIOD);
        (self.runs, self.runs_owed) = (self.runs + 1, self.runs_owed + 1);
        self.parts.iter_mut().for_each(|part| part.flops_owed += part.flops);
        let timed = due && self.collect();
        self.pending |= timed;
        timed
    }

    /// Queues the event before part `k`. In a capture it has to be external, or it would only order the nodes.
    pub fn mark(&self, k: usize, stream: &Stream, capturing: bool) -> Result<()> {
        use CUevent_record_flags::*;
        let flags = if capturing { CU_EVENT_RECORD_EXTERNAL } else { CU_EVENT_RECORD_DEFAULT };
        // SAFETY: the event and the stream share a context.
        unsafe { call!(cuEventRecordWithFlags(self.events[k].0, stream.raw, flags as u32)) }
    }

    /// Reads the pending sample. False if the GPU has not got that far.
    fn collect(&mut self) -> bool {
        if !self.pending {
            return true;
        }
        let times = self.events.windows(2).rev().map(|pair| seconds_between(&pair[0], &pair[1]));
        match times.collect::<Result<Vec<f64>, CUresult>>() {
            Err(CUresult::CUDA_ERROR_NOT_READY) => return false,
            Err(_) => {}
            Ok(times) => {
                // The first run also loaded code, so its times stand only until there are others.
                self.samples += 1;
                for (part, time) in self.parts.iter_mut().rev().zip(times) {
                    part.seconds = if self.samples <= 2 { time } else { part.seconds + time };
                }
            }
        }
        self.pending = false;
        true
    }

    fn settle(&mut self) {
        let runs = std::mem::take(&mut self.runs_owed);
        for part in self.parts.iter_mut().filter(|part| runs * part.steps > 0) {
            let calls = runs * part.steps;
            let seconds = part.seconds / f64::from(self.samples.max(2) - 1) * calls as f64;
            let time = Duration::try_from_secs_f64(seconds).unwrap_or_default();
            profile::add_calls(part.label, calls, time, std::mem::take(&mut part.flops_owed));
        }
    }
}

fn seconds_between(start: &Event, end: &Event) -> Result<f64, CUresult> {
    type Elapsed = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;
    let mut milliseconds = 0.0;
    // SAFETY: the type is that of cuda.h. cudarc binds only the second version, which drivers before 570 lack.
    let status = unsafe {
        let elapsed = driver::function::<Elapsed>("cuEventElapsedTime").ok_or(CUresult::CUDA_ERROR_NOT_FOUND)?;
        elapsed(&mut milliseconds, start.0, end.0)
    };
    if status == CUresult::CUDA_SUCCESS { Ok(f64::from(milliseconds) / 1e3) } else { Err(status) }
}

pub type Shared = Rc<RefCell<Meter>>;

/// The meters of one GPU.
#[derive(Default)]
pub struct Meters {
    /// By label and by the power of two of the size, so that a sample stands for launches like itself.
    single: FxHashMap<(&'static str, u32), Shared>,
    recorded: Vec<Shared>,
}

impl Meters {
    pub fn of_launch(&mut self, launch: &Launch) -> Result<Shared> {
        let mut size = 1;
        launch.kernel.for_each_operand(&mut |m, _| size = m.len().saturating_add(size));
        let key = (launch.label, size.ilog2());
        let meter = match self.single.get(&key) {
            Some(meter) => meter.clone(),
            None => Rc::new(RefCell::new(Meter::new(vec![Part::new(launch.label, 0.0, 1)])?)),
        };
        meter.borrow_mut().parts[0].flops = launch.kernel.flops();
        Ok(self.single.entry(key).or_insert(meter).clone())
    }

    pub fn of_recording(&mut self, chains: &[Chain]) -> Result<Shared> {
        // A meter outlives its recording until its last sample is in.
        self.recorded.retain(|meter| {
            let finished = Rc::strong_count(meter) == 1 && meter.borrow_mut().collect();
            if finished {
                meter.borrow_mut().settle();
            }
            !finished
        });
        let mut parts = Vec::new();
        for Chain { stages, steps } in chains {
            parts.extend(stages.iter().map(|stage| Part::new(stage.label, stage.flops, *steps)));
            parts.extend((*steps > 1).then(|| Part::new(stages[0].label, 0.0, 0)));
        }
        let meter = Rc::new(RefCell::new(Meter::new(parts)?));
        self.recorded.push(meter.clone());
        Ok(meter)
    }

    /// Tells the profile of all runs so far. The GPU must have finished them.
    pub fn settle(&self) {
        for mut meter in self.single.values().chain(&self.recorded).map(|meter| meter.borrow_mut()) {
            meter.collect();
            meter.settle();
        }
    }
}
