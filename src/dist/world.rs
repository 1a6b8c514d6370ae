//! Sums and broadcasts among the ranks.
//!
//! MPI hangs or corrupts memory if the ranks make different calls. So each call here starts by comparing what all
//! ranks are about to do, which turns a recipe's mistake into an error on every rank.

use std::time::Duration;

use anyhow::{Result, bail};

use super::mpi::{Mpi, Real, Reduction};
use super::watchdog::Watchdog;
use crate::device::cuda::nccl::{Communicator, Member, Nccl};
use crate::device::{DType, Device, Element, Matrix, cpu};

/// How long a rank whose NCCL has failed to start waits for the others to come out of theirs.
const GRACE: Duration = Duration::from_secs(10);

pub struct World {
    mpi: Mpi,
    pub rank: usize,
    pub size: usize,
    /// For the first GPU that summed something. `None` within, where NCCL cannot be used.
    nccl: Option<(Device, Option<(Communicator, Watchdog)>)>,
}

/// What a rank is about to do: a position in `DEEDS`, a count, and a detail such as the root.
type Intent = [usize; 3];
const DEEDS: [&str; 6] = [
    "is ending",
    "is at a barrier",
    "is in a broadcast",
    "reduces numbers",
    "reduces a matrix",
    "reduces a GPU's matrix",
];

impl World {
    pub(super) fn new(mpi: Mpi, rank: usize, size: usize) -> Self {
        Self { mpi, rank, size, nccl: None }
    }

    fn agree(&self, intent: Intent) -> Result<()> {
        let mut extremes = [intent.map(|n| n as f64), intent.map(|n| -(n as f64))].concat();
        self.mpi.allreduce(&mut extremes, Reduction::Max)?;
        if (0..3).all(|k| extremes[k] == -extremes[k + 3]) {
            return Ok(());
        }
        let mut all = vec![[0.0; 3]; self.size];
        all[self.rank] = intent.map(|n| n as f64);
        self.mpi.allreduce(all.as_flattened_mut(), Reduction::Sum)?;
        let describe = |rank: usize| match all[rank].map(|n| n as usize) {
            [deed @ 0..2, ..] => format!("rank {rank} {}", DEEDS[deed]),
            [2, _, root] => format!("rank {rank} {} from rank {root}", DEEDS[2]),
            [deed, count, _] => format!("rank {rank} {} ({count} elements)", DEEDS[deed]),
        };
        let other = all.iter().position(|other| *other != all[0]).unwrap_or(0);
        bail!("all ranks must make the same calls on the same types, but {} while {}", describe(0), describe(other))
    }

    pub fn barrier(&self) -> Result<()> {
        self.agree([1, 0, 0])
    }

    /// Gives every rank the bytes of `root`.
    pub fn broadcast(&self, bytes: &[u8], root: usize) -> Result<Vec<u8>> {
        self.agree([2, 0, root])?;
        let mut length = (bytes.len() as u64).to_le_bytes();
        self.mpi.broadcast(&mut length, root)?;
        let mut bytes = if root == self.rank { bytes.to_vec() } else { vec![0; u64::from_le_bytes(length) as usize] };
        self.mpi.broadcast(&mut bytes, root).map(|()| bytes)
    }

    /// Each rank's bytes, by rank.
    pub fn allgather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        (0..self.size).map(|root| self.broadcast(bytes, root)).collect()
    }

    pub fn allreduce_numbers(&self, numbers: &mut [f64], reduction: Reduction) -> Result<()> {
        self.agree([3, numbers.len(), reduction as usize])?;
        self.mpi.allreduce(numbers, reduction)
    }

    /// In place. The matrix is dense.
    pub fn allreduce(&mut self, m: &Matrix, reduction: Reduction) -> Result<()> {
        let is_on_gpu = !m.device().is_cpu();
        self.agree([4 + usize::from(is_on_gpu), m.len(), 3 * m.dtype() as usize + reduction as usize])?;
        if let (true, Reduction::Sum, DType::F32 | DType::F64) = (is_on_gpu, reduction, m.dtype())
            && let Some((communicator, watchdog)) = self.communicator(m.device())?
        {
            watchdog.expect("finish a sum");
            communicator.sum(m).unwrap_or_else(|error| watchdog.end_job(&error));
            watchdog.returned(Some(communicator.health));
            return Ok(());
        }
        match m.dtype() {
            DType::F32 => self.reduce_on_host::<f32>(m, reduction),
            DType::F64 => self.reduce_on_host::<f64>(m, reduction),
            DType::I64 => {
                let mut numbers = m.to_f64()?;
                self.mpi.allreduce(&mut numbers, reduction).and_then(|()| m.write_f64(&numbers))
            }
        }
    }

    fn reduce_on_host<T: Real + Element>(&self, m: &Matrix, reduction: Reduction) -> Result<()> {
        if m.device().is_cpu() {
            return cpu::with_elements(m, |values: &mut [T]| self.mpi.allreduce(values, reduction));
        }
        let mut values = m.to_vec::<T>()?;
        self.mpi.allreduce(&mut values, reduction).and_then(|()| m.write(&values))
    }

    fn communicator(&mut self, device: &Device) -> Result<Option<&(Communicator, Watchdog)>> {
        if self.nccl.is_none() {
            let watchdog = Watchdog::start(self.rank, self.mpi.abort()?)?;
            watchdog.expect("start");
            let communicator = self.connect(device, &watchdog)?.inspect_err(|why| {
                if self.rank == 0 {
                    crate::say!("[nerv] gradients go through the host, as NCCL cannot be used: {why}");
                }
            });
            watchdog.returned(None);
            self.nccl = Some((device.clone(), communicator.ok().map(|communicator| (communicator, watchdog))));
        }
        Ok(self.nccl.as_ref().filter(|(first, _)| first == device).and_then(|(_, found)| found.as_ref()))
    }

    /// Each step must succeed on all ranks before any goes on, or those that do would wait for ever.
    fn connect(&self, device: &Device, watchdog: &Watchdog) -> Result<Result<Communicator, String>> {
        let (library, member) = match self.on_all(Nccl::open().and_then(|nccl| Ok((nccl, Member::of(device)?))))? {
            Ok(ready) => ready,
            Err(why) => return Ok(Err(why)),
        };
        let gpus = self.allgather(&[&member.uuid, super::host_name().as_bytes()].concat())?;
        let first_on = |gpu: &Vec<u8>| gpus.iter().position(|other| other == gpu).unwrap_or_default();
        if let Some((second, first)) = gpus.iter().map(first_on).enumerate().find(|(rank, first)| rank != first) {
            return Ok(Err(format!("ranks {first} and {second} share a GPU")));
        }
        let id = match self.on_all(if self.rank == 0 { library.unique_id() } else { Ok(Vec::new()) })? {
            Ok(id) => self.broadcast(&id, 0)?,
            Err(why) => return Ok(Err(why)),
        };
        // NCCL itself waits for all ranks, so this failure cannot be kept until they have compared their results.
        self.on_all(library.connect(member, &id, self.rank, self.size).inspect_err(|error| {
            crate::say!("[nerv] rank {}: {error:#}", self.rank);
            watchdog.allow(GRACE.min(watchdog.limit), format!("{error:#}, and other ranks still wait in NCCL"));
        }))
    }

    /// This rank's result if all have one, and else the first failure.
    fn on_all<T>(&self, result: Result<T>) -> Result<Result<T, String>> {
        let problem = result.as_ref().err().map(|error| format!("rank {}: {error:#}", self.rank));
        let problems = self.allgather(problem.unwrap_or_default().as_bytes())?;
        match problems.iter().find(|problem| !problem.is_empty()) {
            Some(problem) => Ok(Err(String::from_utf8_lossy(problem).into())),
            None => result.map(Ok),
        }
    }

    pub(super) fn leave(self, status: u8) -> Result<()> {
        if status != 0 {
            self.mpi.abort()?.end_all_ranks(status);
        }
        self.agree([0, 0, 0])?;
        // NCCL may report an error once another rank has gone.
        drop(self.nccl);
        self.mpi.finalize()
    }
}
