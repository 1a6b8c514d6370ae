//! The program's allocator, which Lua uses too, and what happens when memory runs out (docs/clusters.md).
//!
//! Rust aborts when an allocation fails, and neither Rust nor Lua could safely raise an error from every place that
//! allocates. So the allocator itself ends the process with a message and status 1, unless the caller has said through
//! [`fallibly`] that it can report the failure.
//!
//! Under `ulimit -v` or `-d`, only what is needed is reserved, and garbage is collected sooner as the limit comes near.
//! So raising the limit never makes a job fail.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, mpsc};
use std::thread::{self, Thread};

use mimalloc::{MiMalloc, sys};

/// Blocks from this size on are mapped by the C library, which refuses what the machine cannot provide, and gives
/// their addresses back when they are freed.
pub const LARGE: usize = 4 << 20;
/// The smallest area that mimalloc can manage.
const SMALLEST_ARENA: usize = 32 << 20;
const THREAD_STACK: usize = 2 << 20;
/// More than a new thread maps besides its stack. Rust aborts if that fails.
const THREAD_EXTRAS: usize = 1 << 20;
/// How much of the main stack is mapped at the start under a limit.
const MAIN_STACK: usize = 512 << 10;

/// The lower of `ulimit -v` and `ulimit -d` in bytes, or 0 if neither is set.
static LIMIT: AtomicUsize = AtomicUsize::new(0);

thread_local!(static MAY_FAIL: Cell<bool> = const { Cell::new(false) });

/// Small blocks come from mimalloc. It keeps objects of one size together, which halves the time of the full
/// collections that recipes force after each mini-batch. Valgrind sees no bounds within it.
pub struct Allocator;

// SAFETY: a block's size says which of the two allocators it is from, and it goes back to that one.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on, here and below.
        obtain(layout.size(), || unsafe {
            if is_large(layout) { System.alloc(layout) } else { MiMalloc.alloc(layout) }
        })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        obtain(layout.size(), || unsafe {
            if is_large(layout) { System.alloc_zeroed(layout) } else { MiMalloc.alloc_zeroed(layout) }
        })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { if is_large(layout) { System.dealloc(block, layout) } else { MiMalloc.dealloc(block, layout) } }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above. A call that fails leaves the old block as it was.
        unsafe {
            match (is_large(layout), size >= LARGE) {
                (false, false) => obtain(size, || MiMalloc.realloc(block, layout, size)),
                (true, true) => obtain(size, || System.realloc(block, layout, size)),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

#[inline(always)]
fn is_large(layout: Layout) -> bool {
    layout.size() >= LARGE
}

#[inline(always)]
fn obtain(size: usize, attempt: impl Fn() -> *mut u8) -> *mut u8 {
    let block = attempt();
    if block.is_null() { obtain_after_failure(size, &attempt) } else { block }
}

#[cold]
fn obtain_after_failure(size: usize, attempt: &dyn Fn() -> *mut u8) -> *mut u8 {
    /// The bytes in all arenas. The lock keeps threads that run short together from adding one each.
    static RESERVED: Mutex<usize> = Mutex::new(0);
    let mut block = std::ptr::null_mut();
    if size < LARGE
        && is_limited()
        && let Ok(mut reserved) = RESERVED.lock()
    {
        block = attempt();
        // mimalloc has room for few arenas, so they must grow with the heap.
        let arena = (*reserved / 16).max(1).next_multiple_of(SMALLEST_ARENA);
        // SAFETY: it only maps new memory.
        if block.is_null() && unsafe { sys::mi_reserve_os_memory(arena, true, false) } == 0 {
            *reserved += arena;
            block = attempt();
        }
    }
    if block.is_null() && !MAY_FAIL.get() {
        give_up(size);
    }
    block
}

/// Within `attempt`, an allocation that fails returns null. It must hold only calls that expect this, such as
/// `try_reserve`.
pub fn fallibly<T>(attempt: impl FnOnce() -> T) -> T {
    let before = MAY_FAIL.replace(true);
    let result = attempt();
    MAY_FAIL.set(before);
    result
}

/// The message for a request of this many bytes that was refused.
pub struct Shortage(pub usize);

impl Display for Shortage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (count, unit) = match self.0 as f64 {
            bytes if self.0 >= 1 << 30 => (bytes / f64::from(1 << 30), "GiB"),
            bytes if self.0 >= 1 << 20 => (bytes / f64::from(1 << 20), "MiB"),
            bytes => ((bytes / 1024.0).max(0.1), "KiB"),
        };
        write!(out, "out of host memory: {count:.1} {unit} asked for")?;
        match LIMIT.load(Relaxed) {
            0 => Ok(()),
            limit => write!(out, ", and ulimit allows this process {} MiB in all", limit >> 20),
        }
    }
}

/// Ends the process for lack of `bytes`, without taking any memory. No finaliser runs, so no unfinished output replaces
/// a file.
pub fn give_up(bytes: usize) -> ! {
    // Held to the end, so that only one thread speaks.
    static SPEAKER: Mutex<()> = Mutex::new(());
    let _speaker = SPEAKER.lock();
    let mut line = io::Cursor::new([0; 200]);
    let _ = writeln!(line, "nerv: {}", Shortage(bytes));
    crate::stderr::write(&line.get_ref()[..line.position() as usize]);
    signal_hook::low_level::exit(1)
}

fn is_limited() -> bool {
    LIMIT.load(Relaxed) != 0
}

/// Whether the process has a limit, and is within `bytes` of it.
pub fn is_near_limit(bytes: usize) -> bool {
    const FLAGS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the mapping is new, and is never touched.
    is_limited()
        && unsafe {
            let trial = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, FLAGS, -1, 0);
            trial == libc::MAP_FAILED || libc::munmap(trial, bytes) != 0
        }
}

/// Starts a thread that is never joined. A lack of memory ends the process, and any other refusal is returned.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<Thread> {
    if is_near_limit(THREAD_STACK + THREAD_EXTRAS) {
        give_up(THREAD_STACK + THREAD_EXTRAS);
    }
    let (started, start) = mpsc::sync_channel::<()>(0);
    let handle = thread::Builder::new().name(name.into()).stack_size(THREAD_STACK).spawn(move || {
        leave_profiling_to_lua();
        drop(started);
        body();
    })?;
    if is_limited() {
        // Until the thread runs, the room that was found for it must stay free.
        let _ = start.recv();
    }
    Ok(handle.thread().clone())
}

/// LuaJIT's profiler changes the state of Lua from its signal handler, which is safe only on Lua's own thread.
fn leave_profiling_to_lua() {
    // SAFETY: zeros are a valid set, and the calls change only it and this thread's mask.
    unsafe {
        let mut signals: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGPROF);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
    }
}

/// Must run before the first allocation.
///
/// Left alone, mimalloc reserves 1 GiB and glibc 64 MiB for each thread if they can, and do without if they cannot. A
/// job could then fail under a limit although it runs under a lower one. So under a limit both take what is needed, in
/// steps that do not depend on the limit.
pub extern "C" fn adapt_to_limit() {
    let limits = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: it writes only to `limit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        limit.rlim_cur
    });
    let Some(limit) = limits.into_iter().filter(|&limit| limit != libc::RLIM_INFINITY).min() else { return };
    LIMIT.store(limit as usize, Relaxed);
    // SAFETY: no other thread exists yet.
    unsafe {
        sys::mi_option_set(sys::mi_option_disallow_os_alloc, 1);
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    if is_near_limit(SMALLEST_ARENA) {
        give_up(SMALLEST_ARENA);
    }
    grow_stack();
}

/// A stack that cannot grow is a crash, so it grows while there is room.
#[inline(never)]
fn grow_stack() {
    std::hint::black_box(&[std::hint::black_box(0u8); MAIN_STACK]);
}
