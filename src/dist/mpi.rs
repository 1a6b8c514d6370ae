//! The few MPI calls that nerv needs, from a library that is opened at run time.
//!
//! The vendors disagree on what a handle is: an `int` or a pointer. Either travels in one register, so each is a
//! `usize` here.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

use super::waiting::{Blocking, Post, RollCall, watched};

/// The libraries take a second buffer of a message's size. At this size it is reused and stays in the cache, which sums
/// 36 MB on one machine three to four times as fast as a single message does.
const LARGEST_MESSAGE: usize = 4 << 20;
/// Up to this size a message is mostly a wait for the other ranks, which [`Mpi::wait`] does without holding a core.
const SMALL_MESSAGE: usize = 256 << 10;

#[derive(Clone, Copy)]
pub enum Reduction {
    Sum,
    Max,
    Min,
}

/// An element type, as a position in [`Handles::reals`].
pub trait Real: Copy {
    const POSITION: usize;
}
impl Real for f32 {
    const POSITION: usize = 0;
}
impl Real for f64 {
    const POSITION: usize = 1;
}

#[derive(Clone, Copy)]
struct Handles {
    world: usize,
    byte: usize,
    reals: [usize; 2],
    /// By [`Reduction`].
    reductions: [usize; 3],
    in_place: usize,
    /// Says that the process has other threads, which never call MPI.
    funnelled: c_int,
}

const MPICH: Handles = Handles {
    world: 0x4400_0000,
    byte: 0x4c00_010d,
    reals: [0x4c00_040a, 0x4c00_080b],
    reductions: [0x5800_0003, 0x5800_0001, 0x5800_0002],
    in_place: usize::MAX,
    funnelled: 1,
};

/// The standard interface of MPI 5.
const STANDARD: Handles = Handles {
    world: 0x101,
    byte: 0x247,
    reals: [0x210, 0x214],
    reductions: [0x21, 0x23, 0x22],
    in_place: 1,
    funnelled: 1024,
};

type Request = *mut usize;
/// No vendor's status has more than 64 bytes.
type Status = *mut [u64; 8];

pub struct Mpi {
    library: &'static Library,
    handles: Handles,
    allreduce: unsafe extern "C" fn(usize, *mut c_void, c_int, usize, usize, usize) -> c_int,
    start_allreduce: unsafe extern "C" fn(usize, *mut c_void, c_int, usize, usize, usize, Request) -> c_int,
    start_broadcast: unsafe extern "C" fn(*mut c_void, c_int, usize, c_int, usize, Request) -> c_int,
    test: unsafe extern "C" fn(Request, *mut c_int, Status) -> c_int,
    post: RefCell<Post>,
}

/// # Safety
/// `F` must be the type of that function, or for data a pointer.
unsafe fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller's promise, and the library is never closed.
    unsafe { library.get::<F>(name) }.map(|symbol| *symbol).ok().with_context(|| format!("it has no {name}"))
}

fn handles(library: &Library) -> Result<Handles> {
    // SAFETY: Open MPI's handles are the addresses of these objects.
    let address =
        |name: &str| unsafe { symbol::<*const c_void>(library, &format!("ompi_mpi_{name}")) }.map(|at| at as usize);
    if let Ok(world) = address("comm_world") {
        let reals = [address("float")?, address("double")?];
        let reductions = [address("op_sum")?, address("op_max")?, address("op_min")?];
        return Ok(Handles { world, byte: address("byte")?, reals, reductions, in_place: 1, funnelled: 1 });
    }
    let (mut major, mut minor) = (0, 0);
    type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    // SAFETY: that is its type, and it may be called before `MPI_Init`.
    let has_version = unsafe {
        symbol::<GetVersion>(library, "MPI_Abi_get_version").is_ok_and(|get| get(&mut major, &mut minor) == 0)
    };
    Ok(if has_version && major > 0 { STANDARD } else { MPICH })
}

fn check(call: &str, status: c_int) -> Result<()> {
    ensure!(status == 0, "{call} failed with MPI's error {status}");
    Ok(())
}

/// Ends all ranks. Not every launcher would, if this one merely exited.
#[derive(Clone, Copy)]
pub struct Abort {
    function: unsafe extern "C" fn(usize, c_int) -> c_int,
    world: usize,
}

impl Abort {
    /// Any thread may call this, as the main one may be stuck.
    pub fn end_all_ranks(self, status: u8) -> ! {
        const MOST_SECONDS: u32 = 10;
        // The launcher passes our last words on, and may drop what it has not read when the job ends.
        std::thread::sleep(Duration::from_millis(200));
        // SAFETY: the handle is MPI's, and nothing of this process runs on. MPI promises other threads nothing, and
        // its exit handlers may wait for a GPU, so the alarm ends the process if the call hangs.
        unsafe {
            libc::alarm(MOST_SECONDS);
            (self.function)(self.world, status.into());
            libc::_exit(status.into())
        }
    }
}

impl Mpi {
    pub fn open(file: &str) -> Result<Self> {
        // SAFETY: the user's MPI library, which is never closed. Its plug-ins look for its symbols globally.
        let library = unsafe { Library::open(Some(file), RTLD_LAZY | RTLD_GLOBAL) }?;
        let library = &*Box::leak(Box::new(library));
        // SAFETY: the fields have the types that the standard gives these functions.
        unsafe {
            Ok(Self {
                library,
                handles: handles(library)?,
                allreduce: symbol(library, "MPI_Allreduce")?,
                start_allreduce: symbol(library, "MPI_Iallreduce")?,
                start_broadcast: symbol(library, "MPI_Ibcast")?,
                test: symbol(library, "MPI_Test")?,
                post: RefCell::default(),
            })
        }
    }

    /// Joins the job. Returns this process's rank and the number of ranks.
    pub fn init(&mut self) -> Result<(usize, usize)> {
        type Init = unsafe extern "C" fn(*mut c_int, *mut *mut *mut c_char, c_int, *mut c_int) -> c_int;
        let ask = |name: &str| {
            let mut answer = 0;
            // SAFETY: both take a communicator, and write one number.
            check(name, unsafe {
                symbol::<unsafe extern "C" fn(usize, *mut c_int) -> c_int>(self.library, name)?(
                    self.handles.world,
                    &mut answer,
                )
            })?;
            anyhow::Ok(answer as usize)
        };
        // SAFETY: that is its type, and the standard allows null in place of the command line.
        let status = watched(Blocking::Join, || unsafe {
            anyhow::Ok(symbol::<Init>(self.library, "MPI_Init_thread")?(
                std::ptr::null_mut(),
                std::ptr::null_mut(),
                self.handles.funnelled,
                &mut 0,
            ))
        })?;
        check("MPI_Init_thread", status)?;
        let (rank, size) = (ask("MPI_Comm_rank")?, ask("MPI_Comm_size")?);
        self.post = Post::new(rank, size).into();
        Ok((rank, size))
    }

    pub fn finalize(self) -> Result<()> {
        // SAFETY: that is its type.
        let finalize = unsafe { symbol::<unsafe extern "C" fn() -> c_int>(self.library, "MPI_Finalize") }?;
        watched(Blocking::End, || {
            self.post.take().close(&self)?;
            // SAFETY: no call follows, as `self` is spent.
            check("MPI_Finalize", unsafe { finalize() })
        })
    }

    pub fn abort(&self) -> Result<Abort> {
        // SAFETY: the field has its type.
        Ok(Abort { function: unsafe { symbol(self.library, "MPI_Abort") }?, world: self.handles.world })
    }

    /// All ranks must pass equally many values.
    pub fn allreduce<T: Real>(&self, values: &mut [T], reduction: Reduction) -> Result<()> {
        let Handles { world, in_place, reals, reductions, .. } = self.handles;
        let (real, reduction, is_small) =
            (reals[T::POSITION], reductions[reduction as usize], size_of_val(values) <= SMALL_MESSAGE);
        for part in values.chunks_mut(LARGEST_MESSAGE / size_of::<T>()) {
            let (data, count) = (part.as_mut_ptr().cast(), part.len() as c_int);
            // SAFETY: `data` has `count` elements of that type, and stays borrowed until the call is complete.
            unsafe {
                if is_small {
                    self.wait(|request| {
                        (self.start_allreduce)(in_place, data, count, real, reduction, world, request)
                    })?;
                } else {
                    let sum = || (self.allreduce)(in_place, data, count, real, reduction, world);
                    check("MPI_Allreduce", watched(Blocking::Sum, sum))?;
                }
            }
        }
        Ok(())
    }

    /// All ranks must pass equally many bytes.
    pub fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<()> {
        let Handles { world, byte, .. } = self.handles;
        bytes.chunks_mut(LARGEST_MESSAGE).try_for_each(|part| {
            let (data, count) = (part.as_mut_ptr().cast(), part.len() as c_int);
            // SAFETY: `data` has `count` bytes, and stays borrowed until the call is complete.
            self.wait(|request| unsafe { (self.start_broadcast)(data, count, byte, root as c_int, world, request) })
        })
    }

    /// Sends an empty message, and does not wait for it to arrive.
    pub fn send_note(&self, rank: usize, tag: c_int) -> Result<()> {
        type Send = unsafe extern "C" fn(*const u8, c_int, usize, c_int, c_int, usize, Request) -> c_int;
        type Free = unsafe extern "C" fn(Request) -> c_int;
        let (Handles { world, byte, .. }, mut request) = (self.handles, 0);
        // SAFETY: those are their types, and no byte is read.
        unsafe {
            let send = symbol::<Send>(self.library, "MPI_Isend")?;
            check("MPI_Isend", send(&0, 0, byte, rank as c_int, tag, world, &mut request))?;
            check("MPI_Request_free", symbol::<Free>(self.library, "MPI_Request_free")?(&mut request))
        }
    }

    /// Takes one empty message, if one has come. Returns whether it has.
    pub fn receive_note(&self, rank: usize, tag: c_int) -> Result<bool> {
        type Probe = unsafe extern "C" fn(c_int, c_int, usize, *mut c_int, Status) -> c_int;
        type Receive = unsafe extern "C" fn(*mut u8, c_int, usize, c_int, c_int, usize, Status) -> c_int;
        let (Handles { world, byte, .. }, mut has_come) = (self.handles, 0);
        // SAFETY: those are their types, and no byte is written.
        unsafe {
            let probe = symbol::<Probe>(self.library, "MPI_Iprobe")?;
            check("MPI_Iprobe", probe(rank as c_int, tag, world, &mut has_come, &mut [0; 8]))?;
            if has_come != 0 {
                let receive = symbol::<Receive>(self.library, "MPI_Recv")?;
                check("MPI_Recv", receive(&mut 0, 0, byte, rank as c_int, tag, world, &mut [0; 8]))?;
            }
        }
        Ok(has_come != 0)
    }

    /// MPI's own wait spins, and would take the core from a rank that shares it, or from rank 0 while it saves.
    fn wait(&self, start: impl FnOnce(Request) -> c_int) -> Result<()> {
        let (mut request, mut is_done, since, mut roll_call) = (0, 0, Instant::now(), RollCall::new());
        check("a collective call", start(&mut request))?;
        loop {
            // SAFETY: the request is live.
            check("MPI_Test", unsafe { (self.test)(&mut request, &mut is_done, &mut [0; 8]) })?;
            match is_done {
                0 if since.elapsed() < Duration::from_millis(2) => std::thread::yield_now(),
                0 => {
                    roll_call.attend(self, &mut self.post.borrow_mut(), since.elapsed())?;
                    std::thread::sleep(Duration::from_micros(50));
                }
                _ => return Ok(()),
            }
        }
    }
}
