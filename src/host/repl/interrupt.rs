//! Turns Ctrl-C into a Lua error while the REPL runs a chunk.
//!
//! The handler sets a hook that raises the error at the user's next instruction. Compiled loops ignore hooks,
//! but while LuaJIT's profiler is on they look for its signal at each line. So the REPL starts the profiler without its
//! timer, and the handler sends that signal. Scripts pay nothing for this.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mlua::{Lua, ffi, lua_State};

use crate::formats::atomic::has_default_action;

/// The library gets this long to reach a point where an error does no harm, or to clean up after one.
const GRACE: Duration = Duration::from_secs(1);
const STILL_BUSY: &[u8] = b"\nnerv: waiting for a call that cannot be cut short; Ctrl-\\ ends the session\n";
/// `LUAJIT_MODE_ENGINE | LUAJIT_MODE_FLUSH`
const FLUSH_ALL_TRACES: c_int = 0x0200;

/// Null while no chunk runs.
static STATE: AtomicPtr<lua_State> = AtomicPtr::new(null_mut());
static LUA_THREAD: AtomicUsize = AtomicUsize::new(0);
/// How often Ctrl-C was pressed during the present chunk.
static PRESSES: AtomicU32 = AtomicU32::new(0);
thread_local!(static GRACE_STARTED: Cell<Option<Instant>> = const { Cell::new(None) });

type Sampler = extern "C" fn(*mut c_void, *mut lua_State, c_int, c_int);

unsafe extern "C-unwind" {
    fn luaJIT_profile_start(state: *mut lua_State, mode: *const c_char, sampler: Sampler, data: *mut c_void);
    fn luaJIT_setmode(state: *mut lua_State, index: c_int, mode: c_int) -> c_int;
    fn setitimer(which: c_int, new: *const libc::itimerval, old: *mut libc::itimerval) -> c_int;
}

extern "C" fn take_no_sample(_: *mut c_void, _: *mut lua_State, _: c_int, _: c_int) {}

/// From now until [`end`], Ctrl-C raises an error. Afterwards it does nothing.
pub fn begin(lua: &Lua) -> Result<()> {
    let start = |state| {
        // A profiler that the user has started stays.
        if has_default_action(libc::SIGPROF) {
            // SAFETY: the state is live, the mode is a C string, and a timer of zeros is one that is off.
            unsafe {
                luaJIT_profile_start(state, c"li1000000".as_ptr(), take_no_sample, null_mut());
                setitimer(libc::ITIMER_PROF, &std::mem::zeroed(), null_mut());
            }
        }
        STATE.store(state, SeqCst);
    };
    // SAFETY: `start` leaves the stack alone. Zeros are a valid `sigaction`, and without SA_RESTART a read that is
    // waiting for input returns.
    unsafe {
        LUA_THREAD.store(libc::pthread_self() as usize, SeqCst);
        lua.exec_raw::<()>((), start)?;
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_signal as extern "C" fn(c_int) as libc::sighandler_t;
        libc::sigaction(libc::SIGINT, &action, null_mut());
    }
    Ok(())
}

pub fn end() {
    let state = STATE.swap(null_mut(), SeqCst);
    if PRESSES.swap(0, SeqCst) > 0 {
        // SAFETY: a press counts only while there is a state, and the REPL calls this before Lua is closed.
        unsafe { ffi::lua_sethook(state, None, 0, 0) };
    }
    GRACE_STARTED.set(None);
}

/// For the library's long loops to call where they can stop without harm.
pub fn heed() -> Result<()> {
    let is_wanted = PRESSES.load(SeqCst) > 0;
    if is_wanted {
        GRACE_STARTED.set(Some(Instant::now()));
    }
    ensure!(!is_wanted, "interrupted");
    Ok(())
}

extern "C" fn on_signal(signal: c_int) {
    let (state, thread) = (STATE.load(SeqCst), LUA_THREAD.load(SeqCst));
    if state.is_null() {
        return;
    }
    // SAFETY: handlers may make these calls. LuaJIT allows `lua_sethook` in one that runs on Lua's own thread.
    unsafe {
        if libc::pthread_self() as usize != thread {
            libc::pthread_kill(thread as libc::pthread_t, signal);
            return;
        }
        if PRESSES.fetch_add(1, SeqCst) == 1 {
            libc::write(libc::STDERR_FILENO, STILL_BUSY.as_ptr().cast(), STILL_BUSY.len());
        }
        ffi::lua_sethook(state, Some(hook), ffi::LUA_MASKCOUNT, 1);
        if !has_default_action(libc::SIGPROF) {
            libc::raise(libc::SIGPROF);
        }
    }
}

/// It stays set until the chunk has ended, so that a loop around a `pcall` ends too.
unsafe extern "C-unwind" fn hook(state: *mut lua_State, call: *mut ffi::lua_Debug) {
    // SAFETY: Lua passes its state and the present call, and no value here needs dropping when the error unwinds.
    unsafe {
        let started = GRACE_STARTED.get().unwrap_or_else(|| {
            // The library's compiled loops would not come back here.
            luaJIT_setmode(state, 0, FLUSH_ALL_TRACES);
            Instant::now()
        });
        ffi::lua_getinfo(state, c"S".as_ptr(), call);
        let is_library = CStr::from_ptr((*call).source).to_bytes().starts_with(b"=[nerv]/");
        if is_library && started.elapsed() < GRACE {
            return GRACE_STARTED.set(Some(started));
        }
        GRACE_STARTED.set(Some(Instant::now()));
        ffi::lua_pushstring(state, c"interrupted".as_ptr());
        ffi::lua_error(state)
    }
}
