//! One GPU: binds lowered kernels to compiled code and to cuBLAS, and queues them.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::ffi::c_void;
use std::ptr::null_mut;

use anyhow::Result;
use cudarc::driver::sys::CUfunction;
use rustc_hash::FxHashMap;

use super::Settings;
use super::blas::{Cublas, Handle};
use super::cache::Cache;
use super::chain::{Chain, Stage, Work, join_steps};
use super::compiler::Compiler;
use super::driver::{Driver, call};
use super::graph::{Allowance, Recorded};
use super::lower::{Dispatch, Lowering, SCRATCH_BYTES, check_limits};
use super::meter::Meters;
use super::products::{BATCH_ALIGNMENT, Signature};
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

impl Command {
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

    fn function(&self, design: Design) -> Result<CUfunction> {
        if let Some(&function) = self.functions.borrow().get(&design) {
            return Ok(function);
        }
        let (image, _) = self.compiler.cached(&self.cache, &design.source(), self.stream.card.architecture)?;
        let (mut module, mut function) = (null_mut(), null_mut());
        // SAFETY: the image is as NVRTC made it, and the module is never unloaded.
        self.stream.with_spare_memory(|| unsafe {
            call!(cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
            call!(cuModuleGetFunction(&mut function, module, ENTRY.as_ptr()))
        })?;
        self.functions.borrow_mut().insert(design, function);
        Ok(function)
    }

    fn handle(&self) -> Result<&Handle> {
        if let Some(handle) = self.handle.get() {
            return Ok(handle);
        }
        let handle = self.cublas.handle(self.stream, self.settings.tf32)?;
        Ok(self.handle.get_or_init(|| handle))
    }

    /// Compiles and loads what `dispatches` need. No matrix changes.
    fn commands(&self, dispatches: Vec<Dispatch>) -> Result<Vec<Command>> {
        let command = |dispatch| {
            let (action, table, in_memory) = match dispatch {
                Dispatch::Cublas(gemm) => {
                    self.handle()?;
                    (Action::Multiply(gemm.signature), gemm.table(), gemm.operands.len() > 1)
                }
                Dispatch::Generated(Packed { mut design, blocks, table, suits_tf32 }) => {
                    design.tf32 = self.settings.tf32 && suits_tf32;
                    let in_memory = design.capacity.is_none();
                    (Action::Launch { function: self.function(design)?, blocks: blocks as u32 }, table, in_memory)
                }
            };
            Ok(Command { action, table, advances: Vec::new(), in_memory, resident: None })
        };
        dispatches.into_iter().map(command).collect()
    }

    fn lowering(&self, recorded: bool, aligned: bool) -> Lowering {
        Lowering { recorded, aligned, cublas_only: self.settings.cublas_only, scratch: self.scratch.address() }
    }

    pub fn join(&self, repeat: &Repeat) -> Result<Vec<Chain>> {
        repeat.launches.iter().try_for_each(|launch| check_limits(&launch.kernel))?;
        Ok(join_steps(repeat, self.settings.cublas_only))
    }

    /// The commands for all steps of a stage of `repeat`. This does all that a capture forbids: it compiles, loads and
    /// allocates.
    pub fn prepare(&self, repeat: &Repeat, stage: &Stage, steps: usize) -> Result<Vec<Command>> {
        let stays_aligned = |view| steps == 1 || repeat.advance(view).unsigned_abs().is_multiple_of(BATCH_ALIGNMENT);
        let lowering = self.lowering(true, stage.multiplied().into_iter().all(stays_aligned));
        let commands_of = |stage: &Stage| match &stage.work {
            Work::Alone(kernel) => self.commands(lowering.dispatches(kernel)?),
            Work::Joined { parts, tiled } => self.commands(lowering.parts(parts, *tiled)?),
        };
        let mut commands = commands_of(stage)?;
        if steps > 1 {
            let seconds = commands_of(&stage.at_step(repeat, 1))?;
            for (first, second) in commands.iter_mut().zip(seconds) {
                assert_eq!(first.table.len(), second.table.len(), "steps differ only in their addresses");
                first.advances = second.table.iter().zip(&first.table).map(|(b, a)| b.wrapping_sub(*a)).collect();
            }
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
    pub unsafe fn submit(&self, command: &Command, step: usize) -> Result<()> {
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
                Action::Multiply(signature) => self.cublas.multiply(self.handle()?, signature, &words, table),
                Action::Launch { function, blocks } => {
                    let mut argument: *mut c_void =
                        if command.in_memory { &raw const table as _ } else { words.as_ptr() as _ };
                    let (threads, stream) = (THREADS as u32, self.stream.raw);
                    call!(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, &mut argument, null_mut()))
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
        let commands = self.commands(self.lowering(false, true).dispatches(&launch.kernel)?)?;
        let meter = self.meters.borrow_mut().of_launch(launch)?;
        let timed = meter.borrow_mut().count();
        let mark = |k| if timed { meter.borrow().mark(k, self.stream, false) } else { Ok(()) };
        mark(0)?;
        // SAFETY: `launch` holds the matrices.
        commands.iter().try_for_each(|command| unsafe { self.submit(command, 0) })?;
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
