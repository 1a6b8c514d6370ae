//! Turns a kernel into launches. Nothing here touches a GPU.

use anyhow::{Result, ensure};

use super::over_time;
use super::parts::Part;
use super::products::{self, Division, Gemm};
use super::sequences;
use super::source::{Program, Routine, THREADS};
use super::table::{MAX_WORDS, Packed, Task, pack, used_strides};
use crate::device::{
    Axis, Expr, Fold, FoldOp, Func, Kernel, MAX_EXTENT, Mapping, Matrix, Rows, Scan, Scatter, Shape, Source,
};

/// The size of the memory in which long sums leave their parts.
pub const SCRATCH_BYTES: usize = 1 << 20;
/// About as many blocks as keep a large GPU busy. It is no property of the card, so that sums have one order on all.
const FULL_GRID: usize = 512;
/// Below this many positions a launch is bound by latency, and is quickest with one to a thread.
const STREAMING: usize = 1 << 18;

/// One launch of a generated kernel, or one call of cuBLAS.
pub enum Dispatch {
    Generated(Packed),
    Cublas(Gemm),
}

#[derive(Clone, Copy)]
pub struct Lowering {
    /// Whether the launches will run many times, and so are worth kernels of their own. The others keep to the
    /// few that `nerv cache warm` compiles.
    pub recorded: bool,
    pub cublas_only: bool,
    /// Whether addresses that suit a batch of cuBLAS will still do so in later steps of a loop.
    pub aligned: bool,
    /// The address of [`SCRATCH_BYTES`].
    pub scratch: usize,
}

impl Lowering {
    pub fn dispatches(self, kernel: &Kernel) -> Result<Vec<Dispatch>> {
        check_limits(kernel)?;
        let rounds = match kernel {
            Kernel::Gemm(jobs) => return self.parts(&Vec::from_iter(jobs.iter().map(Part::from)), false),
            Kernel::Map(jobs) => vec![self.maps(&jobs.iter().collect::<Vec<_>>())],
            Kernel::Gather(jobs) => {
                let each = self.positions_each(jobs.iter().map(|job| job.dst.len()).sum());
                vec![jobs.iter().map(|job| gather(job, each)).collect()]
            }
            Kernel::Scatter(job) => vec![vec![scatter(job)]],
            Kernel::Reduce(jobs) => self.folds(jobs).into(),
            Kernel::Scan(job) => vec![vec![scan(job)]],
            Kernel::Sequences(job) => {
                sequences::tasks(job).into_iter().filter(|task| task.blocks > 0).map(|task| vec![task]).collect()
            }
        };
        self.pack_rounds(Vec::new(), rounds)
    }

    /// `tiled` is what `products::are_tiled` has said.
    pub fn parts(self, parts: &[Part], tiled: bool) -> Result<Vec<Dispatch>> {
        let Division { calls, mut own, beside, mut afters } = products::divide(parts, tiled, self);
        if afters.is_empty() {
            own.extend(self.maps(&beside));
        } else {
            afters.extend(beside);
        }
        let jobs = parts.iter().flat_map(|part| &part.products);
        let convolutions = jobs.filter_map(|job| Some(over_time::task(job, job.convolution.as_ref()?)));
        let rounds = vec![own, convolutions.filter(|task| task.blocks > 0).collect(), self.maps(&afters)];
        self.pack_rounds(calls.into_iter().map(Dispatch::Cublas).collect(), rounds)
    }

    /// The tasks of a round do not depend on each other.
    fn pack_rounds(self, mut dispatches: Vec<Dispatch>, rounds: Vec<Vec<Task>>) -> Result<Vec<Dispatch>> {
        for tasks in rounds {
            ensure!(
                tasks.iter().all(|task| task.words.len() + 2 <= MAX_WORDS),
                "a job has too many operands for a GPU"
            );
            dispatches.extend(pack(tasks, self.recorded).into_iter().map(Dispatch::Generated));
        }
        Ok(dispatches)
    }

    fn positions_each(self, positions: usize) -> usize {
        if self.recorded && positions < STREAMING { 1 } else { 4 }
    }

    fn maps(self, jobs: &[&Mapping]) -> Vec<Task> {
        let each = self.positions_each(jobs.iter().map(|job| job.outputs[0].len()).sum());
        let task = |job: &&Mapping| {
            // A program of many operands has enough loads in flight already, and no registers to spare.
            let each = if job.inputs.len() + job.outputs.len() > 16 { 1 } else { each };
            let routine = Routine::Map { program: Program::new(&job.expr, &job.inputs), each };
            over_area(routine, &job.outputs[0], each).sources(&job.inputs).views(&job.outputs)
        };
        jobs.iter().map(task).collect()
    }

    /// The jobs, and then the sums of the parts of those that were too long for one block.
    fn folds(self, jobs: &[Fold]) -> [Vec<Task>; 2] {
        let (mut first, mut second, mut used) = (Vec::new(), Vec::new(), 0);
        for job in jobs {
            let (dtype, program) = (job.outputs[0].dtype(), Program::new(&job.expr, &job.inputs));
            let mut sweep = Sweep::of(job);
            let as_column = |out: &Matrix| if sweep.across { out.clone() } else { out.transposed() };
            let outputs: Vec<Matrix> = job.outputs.iter().map(as_column).collect();
            let FoldOp::Sum { beta, .. } = job.op else {
                first
                    .push(sweep.task(Routine::Maximum(program), &outputs[0], 0.0).sources(&job.inputs).views(&outputs));
                continue;
            };
            let parts = (FULL_GRID / sweep.blocks()).min(sweep.length / (64 * sweep.lanes));
            let bytes = (sweep.lines * parts * dtype.size()).next_multiple_of(8);
            if parts < 4 || used + bytes * outputs.len() > SCRATCH_BYTES {
                first.push(sweep.task(Routine::Sum(program), &outputs[0], beta).sources(&job.inputs).views(&outputs));
                continue;
            }
            sweep.parts = parts;
            let mut task = sweep.task(Routine::Sum(program), &outputs[0], 0.0).sources(&job.inputs);
            for output in &outputs {
                let partial = |task: Task| task.word((self.scratch + used) as u64).pair(parts, 1);
                let total = Routine::Sum(Program::new(&Expr::single(Func::Copy), &[]));
                second.push(partial(Sweep::new(sweep.lines, parts, true, true).task(total, output, beta)).view(output));
                task = partial(task);
                used += bytes;
            }
            first.push(task);
        }
        [first, second]
    }
}

/// The kernels count rows, columns and strides in 32 bits.
pub fn check_limits(kernel: &Kernel) -> Result<()> {
    let mut unfit = None;
    kernel.for_each_operand(&mut |m, _| {
        if m.nrow().max(m.ncol()) > MAX_EXTENT || used_strides(m).into_iter().any(|stride| stride > u32::MAX as usize) {
            unfit = Some(m.shape());
        }
    });
    unfit.map_or(Ok(()), |shape| anyhow::bail!("a view of {shape} is too large for a GPU; work on parts of it"))
}

/// Whether the elements of a column are closer together than those of a row.
fn runs_down(matrix: &Matrix) -> bool {
    let [rows, columns] = used_strides(matrix);
    rows > 0 && rows < columns
}

/// A task that starts with an `Area`.
fn over_area(routine: Routine, out: &Matrix, each: usize) -> Task {
    let order = usize::from(runs_down(out)) << 31;
    Task::new(routine, out.dtype(), out.len().div_ceil(THREADS * each)).pair(out.nrow(), out.ncol() | order)
}

fn gather(job: &Rows, each: usize) -> Task {
    let start = |routine| over_area(routine, &job.dst, each).view(&job.dst).view(&job.src);
    match &job.index {
        None => start(Routine::Copy { each }),
        Some(index) => start(Routine::Pick { each }).index(index).word(job.src.nrow() as u64).scalar(job.fill),
    }
}

fn scatter(job: &Scatter) -> Task {
    if let Some(inverse) = &job.inverse {
        let task = over_area(Routine::Collect, &job.dst, 1).views([&job.dst, &job.src, inverse]);
        return task.scalar(job.alpha).scalar(job.keep);
    }
    let (Shape(src_rows, ncol), dst_rows) = (job.src.shape(), job.dst.nrow());
    let strips = ncol.div_ceil(THREADS);
    // Every block reads the whole index, so there are no more of them than can run at once.
    let buckets = src_rows.min(dst_rows).min(FULL_GRID.div_ceil(strips)).next_power_of_two();
    let task = Task::new(Routine::Scatter, job.dst.dtype(), strips * buckets).pair(src_rows, dst_rows);
    task.pair(ncol, buckets).view(&job.dst).view(&job.src).index(&job.index).scalar(job.alpha).scalar(job.keep)
}

fn scan(job: &Scan) -> Task {
    Task::new(Routine::Scan, job.dst.dtype(), job.dst.nrow()).word(job.dst.ncol() as u64).view(&job.dst).view(&job.src)
}

/// As in reduce.cuh.
#[derive(Clone, Copy)]
struct Sweep {
    lines: usize,
    length: usize,
    across: bool,
    lanes: usize,
    adjacent: bool,
    parts: usize,
}

impl Sweep {
    fn of(job: &Fold) -> Self {
        let (Shape(nrow, ncol), across) = (job.shape, job.axis() == Axis::Across);
        let (lines, length) = if across { (nrow, ncol) } else { (ncol, nrow) };
        let down = job.inputs.iter().filter_map(Source::matrix).any(runs_down);
        Self::new(lines, length, across, across != down)
    }

    fn new(lines: usize, length: usize, across: bool, adjacent: bool) -> Self {
        // A lane takes about eight elements, and eight neighbouring threads read one 32-byte sector.
        let lanes = length.div_ceil(8).next_power_of_two();
        let lanes = match adjacent {
            true => lanes.max(length.next_power_of_two().min(8)).min(THREADS),
            false if lines >= 16 * FULL_GRID => lanes.min(THREADS / 32),
            false => lanes.min(THREADS / lines.next_power_of_two().min(8)),
        };
        Self { lines, length, across, lanes, adjacent, parts: 1 }
    }

    fn blocks(&self) -> usize {
        self.lines.div_ceil(THREADS / self.lanes) * self.parts
    }

    fn task(&self, routine: Routine, out: &Matrix, beta: f64) -> Task {
        let task = Task::new(routine, out.dtype(), self.blocks()).pair(self.lines, self.length);
        task.pair(self.across.into(), self.lanes).pair(self.adjacent.into(), self.parts).word(beta.to_bits())
    }
}
