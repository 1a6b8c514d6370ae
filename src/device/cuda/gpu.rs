//! One GPU: binds lowered kernels to compiled code and to cuBLAS, and queues them.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;

use anyhow::Result;
use cudarc::driver::sys::{self, CUfunction};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Settings;
use super::blas::{Cublas, Handle};
use super::cache::Cache;
use super::chain::{Chain, Stage, Work, join_steps};
use super::compiler::Compiler;
use super::driver::{Driver, call};
use super::graph::Allowance;
use super::lower::{Dispatch, Lowering, Rounds, SCRATCH_BYTES, check_limits};
use super::meter::Meters;
use super::products::{BATCH_ALIGNMENT, Signature};
use super::recording::Recorded;
use super::source::{Design, ENTRY, THREADS};
use super::staging::Staging;
use super::stream::{Memory, Stream};
use super::table::{MAX_WORDS, Packed};
use crate::device::{Allocation, Backend, Launch, Matrix, Repeat, Replay};

/// A network's frames are rounded up to one of about this many sizes, each of which has its own graphs.
const FRAME_BUCKETS: usize = 8;
const FRAME_STEP: usize = 32;

pub struct Gpu {
    pub stream: &'static Stream,
    pub meters: RefCell<Meters>,
    pub allowance: Allowance,
    settings: Settings,
    compiler: Compiler,
    cache: Cache,
    functions: RefCell<FxHashMap<Design, CUfunction>>,
    cublas: Cublas,
    /// Made for the first large product, as it takes a while.
    handle: OnceCell<Handle>,
    staging: RefCell<Staging>,
    /// The launches use these two one after another, so none of them has to allocate.
    scratch: Memory,
    shared_table: Memory,
}

/// One launch, or one call of cuBLAS.
pub struct Command {
    action: Action,
    /// The commands of a stage that have the same one do not depend on each other.
    pub round: usize,
    /// The table of its jobs, in the first step.
    table: Vec<u64>,
    /// In a loop, what each step adds to each word of the table. Only addresses change.
    advances: Vec<u64>,
    /// Whether the table must be in the GPU's memory. Otherwise it travels as the arguments of the call.
    in_memory: bool,
    /// Where a recording keeps such a table for each step.
    resident: Option<Memory>,
}

enum Action {
    Launch { function: CUfunction, blocks: u32 },
    Multiply(Signature),
}

/// How a command stands to those around it in a graph.
#[derive(Clone, Copy, Default)]
pub struct Placing {
    /// Which of cuBLAS's it may use.
    pub workspace: usize,
    /// Whether a kernel of ours may start before the launch before it has finished (common.cuh).
    pub starts_early: bool,
}

impl Command {
    pub fn calls_cublas(&self) -> bool {
        matches!(self.action, Action::Multiply(_))
    }

    fn table_at(&self, step: usize) -> Cow<'_, [u64]> {
        let advanced = |(word, advance): (&u64, &u64)| word.wrapping_add(advance.wrapping_mul(step as u64));
        if step == 0 { Cow::from(&self.table) } else { self.table.iter().zip(&self.advances).map(advanced).collect() }
    }
}

impl Gpu {
    pub fn open(driver: &Driver, number: usize, settings: Settings) -> Result<&'static Self> {
        let card = driver.card(number)?;
        let newest = driver.newest_libraries(&card)?;
        let (compiler, cublas) = match (Compiler::suiting(newest, &[card.architecture]), Cublas::up_to(newest)) {
            (Err(first), Err(second)) => anyhow::bail!("{first:#}. {second:#}"),
            (compiler, cublas) => (compiler?, cublas?),
        };
        compiler.target(card.architecture)?;
        let stream = Stream::open(card)?;
        Ok(Box::leak(Box::new(Self {
            stream,
            meters: RefCell::default(),
            allowance: Allowance::default(),
            settings,
            compiler,
            cache: Cache::from_environment(),
            functions: RefCell::default(),
            cublas,
            handle: OnceCell::new(),
            staging: RefCell::new(Staging::new(stream)?),
            scratch: stream.alloc(SCRATCH_BYTES)?,
            shared_table: stream.alloc(MAX_WORDS * size_of::<u64>())?,
        })))
    }

    /// Compiles and loads the kernels of `rounds` that are new.
    pub fn load<'a>(&self, rounds: impl IntoIterator<Item = &'a Vec<Dispatch>>) -> Result<()> {
        let (functions, mut new) = (&mut *self.functions.borrow_mut(), Vec::new());
        for dispatch in rounds.into_iter().flatten() {
            if let Dispatch::Generated(Packed { design, .. }) = dispatch
                && !(functions.contains_key(design) || new.contains(&design))
            {
                new.push(design);
            }
        }
        if new.is_empty() {
            return Ok(());
        }
        let sources = Vec::from_iter(new.iter().map(|design| design.source()));
        let images = self.compiler.images(&self.cache, &sources, self.stream.card.architecture)?;
        for (design, (image, _)) in new.into_iter().zip(images) {
            let (mut module, mut function) = (null_mut(), null_mut());
            // SAFETY: the image is as NVRTC made it, and the module is never unloaded.
            self.stream.with_spare_memory(|| unsafe {
                call!(cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
                call!(cuModuleGetFunction(&mut function, module, ENTRY.as_ptr()))
            })?;
            functions.insert(design.clone(), function);
        }
        Ok(())
    }

    fn handle(&self) -> Result<&Handle> {
        if let Some(handle) = self.handle.get() {
            return Ok(handle);
        }
        let handle = self.cublas.handle(self.stream, self.settings.tf32)?;
        Ok(self.handle.get_or_init(|| handle))
    }

    /// Their kernels must be loaded.
    fn commands(&self, rounds: Rounds) -> Result<Vec<Command>> {
        let command = |round, dispatch| {
            let (action, table, in_memory) = match dispatch {
                Dispatch::Cublas(gemm) => {
                    self.handle()?;
                    (Action::Multiply(gemm.signature), gemm.table(), gemm.operands.len() > 1)
                }
                Dispatch::Generated(Packed { design, blocks, table }) => {
                    let function = self.functions.borrow()[&design];
                    (Action::Launch { function, blocks: blocks as u32 }, table, design.capacity.is_none())
                }
            };
            Ok(Command { action, round, table, advances: Vec::new(), in_memory, resident: None })
        };
        let rounds = rounds.into_iter().enumerate();
        rounds.flat_map(|(round, dispatches)| dispatches.into_iter().map(move |own| command(round, own))).collect()
    }

    /// For a single call.
    fn lowering(&self) -> Lowering {
        let Settings { cublas_only, tf32, .. } = self.settings;
        Lowering { aligned: true, cublas_only, tf32, scratch: self.scratch.address(), ..Lowering::default() }
    }

    /// The addresses at which long sums leave their parts.
    pub fn scratch(&self) -> Range<usize> {
        self.scratch.address()..self.scratch.address() + SCRATCH_BYTES
    }

    pub fn join(&self, repeat: &Repeat) -> Result<Vec<Chain>> {
        repeat.launches.iter().try_for_each(|launch| check_limits(&launch.kernel))?;
        Ok(join_steps(repeat, self.settings.cublas_only))
    }

    /// The first step of a stage of `repeat`, and the second if there is one. `written` has the buffers that the
    /// recording writes.
    pub fn lower(
        &self,
        repeat: &Repeat,
        stage: &Stage,
        steps: usize,
        written: &FxHashSet<usize>,
    ) -> Result<[Rounds; 2]> {
        let stays_aligned = |view| repeat.advance(view).unsigned_abs().is_multiple_of(BATCH_ALIGNMENT);
        let products = stage.products();
        let lowering = Lowering {
            recorded: true,
            aligned: products.iter().flat_map(|job| [&job.a, &job.b, &job.out]).all(stays_aligned),
            is_step: stage.is_step && products.iter().all(|job| !written.contains(&job.b.buffer_id())),
            ..self.lowering()
        };
        let lower = |stage: &Stage| match &stage.work {
            Work::Alone(kernel) => lowering.dispatches(kernel),
            Work::Joined { parts, tiled } => lowering.parts(parts, *tiled),
        };
        Ok([lower(stage)?, if steps > 1 { lower(&stage.at_step(repeat, 1))? } else { Vec::new() }])
    }

    /// The commands for all steps of what `lower` gave, once that is loaded. This allocates, which a capture forbids.
    pub fn prepare(&self, [first, second]: [Rounds; 2], steps: usize) -> Result<Vec<Command>> {
        let mut commands = self.commands(first)?;
        for (first, second) in commands.iter_mut().zip(self.commands(second)?) {
            assert_eq!(first.table.len(), second.table.len(), "steps differ only in their addresses");
            first.advances = second.table.iter().zip(&first.table).map(|(b, a)| b.wrapping_sub(*a)).collect();
        }
        for command in commands.iter_mut().filter(|command| command.in_memory) {
            let mut tables = Vec::with_capacity(steps * command.table.len());
            (0..steps).for_each(|step| tables.extend_from_slice(&command.table_at(step)));
            let memory = self.stream.alloc(size_of_val(&tables[..]))?;
            // SAFETY: the memory has the tables' size.
            unsafe { self.staging.borrow_mut().upload(memory.address(), bytemuck::cast_slice(&tables)) }?;
            command.resident = Some(memory);
        }
        Ok(commands)
    }

    /// # Safety
    /// The matrices of the kernel that `command` was prepared from must be alive, and `step` must be one of its steps.
    pub unsafe fn submit(&self, command: &Command, step: usize, placing: Placing) -> Result<()> {
        let words = command.table_at(step);
        let table = match &command.resident {
            Some(tables) => tables.address() + step * size_of_val(&words[..]),
            None => self.shared_table.address(),
        };
        // SAFETY: no table outgrows the shared one, the jobs lie inside their live matrices, and the argument has the
        // size that the kernel declares. The driver copies it during the call.
        unsafe {
            if command.in_memory && command.resident.is_none() {
                self.staging.borrow_mut().upload(table, bytemuck::cast_slice(&words))?;
            }
            match command.action {
                Action::Multiply(signature) => {
                    self.cublas.multiply(self.handle()?, signature, &words, table, placing.workspace)
                }
                Action::Launch { function, blocks } => {
                    let mut argument: *mut c_void =
                        if command.in_memory { &raw const table as _ } else { words.as_ptr() as _ };
                    let mut early: sys::CUlaunchAttribute = std::mem::zeroed();
                    early.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
                    early.value.programmaticStreamSerializationAllowed = 1;
                    let config = sys::CUlaunchConfig {
                        gridDimX: blocks,
                        gridDimY: 1,
                        gridDimZ: 1,
                        blockDimX: THREADS as u32,
                        blockDimY: 1,
                        blockDimZ: 1,
                        sharedMemBytes: 0,
                        hStream: self.stream.raw,
                        attrs: &mut early,
                        numAttrs: placing.starts_early.into(),
                    };
                    call!(cuLaunchKernelEx(&config, function, &mut argument, null_mut()))
                }
            }
        }
    }
}

impl Backend for &'static Gpu {
    fn name(&self) -> String {
        format!("GPU {}", self.stream.card.number)
    }

    fn alloc(&self, bytes: usize) -> Result<Box<dyn Allocation>> {
        Ok(Box::new(self.stream.zeroed(bytes)?))
    }

    fn upload(&self, dst: &Matrix, bytes: &[u8]) -> Result<()> {
        self.stream.enter()?;
        // SAFETY: `dst` is dense, and has that size.
        unsafe { self.staging.borrow_mut().upload(dst.address(), bytes) }
    }

    fn download(&self, src: &Matrix, bytes: &mut [u8]) -> Result<()> {
        self.stream.enter()?;
        // SAFETY: `src` is dense, and has that size.
        unsafe { self.staging.borrow_mut().download(src.address(), bytes) }
    }

    fn start_download(&self, src: &Matrix) -> Result<Option<u64>> {
        self.stream.enter()?;
        // SAFETY: `src` is dense, and its memory is freed in the stream's order.
        unsafe { self.staging.borrow_mut().start_download(src.address(), src.span().len()) }
    }

    fn finish_download(&self, ticket: u64, bytes: &mut [u8]) -> Result<bool> {
        self.stream.enter()?;
        self.staging.borrow_mut().finish_download(ticket, bytes)
    }

    fn run(&self, launch: &Launch) -> Result<()> {
        self.stream.enter()?;
        let rounds = self.lowering().dispatches(&launch.kernel)?;
        self.load(&rounds)?;
        let commands = self.commands(rounds)?;
        let meter = self.meters.borrow_mut().of_launch(launch)?;
        let timed = meter.borrow_mut().count();
        let mark = |k| if timed { meter.borrow().mark(k, self.stream, false) } else { Ok(()) };
        mark(0)?;
        // SAFETY: `launch` holds the matrices.
        commands.iter().try_for_each(|command| unsafe { self.submit(command, 0, Placing::default()) })?;
        mark(1)
    }

    fn record(&self, repeats: Vec<Repeat>) -> Result<Box<dyn Replay>> {
        Ok(Box::new(Recorded::new(self, repeats)?))
    }

    fn frame_bucket(&self, frames: usize, capacity: usize) -> usize {
        let step = (capacity / FRAME_BUCKETS).max(1).next_multiple_of(FRAME_STEP);
        frames.next_multiple_of(step).min(capacity.max(frames))
    }
}
