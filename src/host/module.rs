//! Registers native functions, and runs the collector on their behalf.

use std::cell::Cell;

use anyhow::Result;
use mlua::{IntoLuaMulti, Lua, MultiValue, Table};

use super::args::Args;
use crate::device::{OutOfMemory, live_bytes};
use crate::memory;

/// Matrices may take this much beyond those in use before a collection, or half as much again if that is more.
const GARBAGE_ALLOWANCE: usize = 32 << 20;
/// They may also take this many times Lua's own memory, as the time of a collection grows with that.
const ALLOWANCE_FOR_EACH_LUA_BYTE: usize = 2;
/// Near a limit on memory the allowance is only this, as the next request may be one that cannot wait for a collection.
const TIGHT_ALLOWANCE: usize = 4 << 20;
/// A limit is near if there is no room for a copy of all matrices, and for this much more.
const HEADROOM: usize = 64 << 20;

pub struct Module<'a> {
    pub lua: &'a Lua,
    table: Table,
}

impl<'a> Module<'a> {
    pub fn new(lua: &'a Lua) -> Result<Self> {
        Ok(Self { lua, table: lua.create_table()? })
    }

    /// `function` runs a second time if it is out of memory, so it must allocate before it changes anything.
    pub fn add<R: IntoLuaMulti>(&self, name: &str, function: impl Fn(&Args) -> Result<R> + 'static) -> Result<()> {
        let callback = self.lua.create_function(move |lua, mut values: MultiValue| {
            // Finalisers free matrices and may call us, so they run before anything is borrowed.
            collect_if_due(lua)?;
            let args = Args::new(lua, values.make_contiguous());
            let mut result = function(&args);
            if result.as_ref().is_err_and(|error| error.is::<OutOfMemory>()) {
                collect(lua)?;
                result = function(&args);
            }
            result.map_err(|error| mlua::Error::external(format!("{error:#}")))
        })?;
        Ok(self.table.set(name, callback)?)
    }

    /// For a function that reports no errors, and that the library calls without its wrapper.
    ///
    /// # Safety
    /// `function` must be sound for any arguments.
    pub unsafe fn add_raw(&self, name: &str, function: mlua::lua_CFunction) -> Result<()> {
        // SAFETY: the caller's promise.
        let function = unsafe { self.lua.create_c_function(function) }?;
        Ok(self.table.set(name, self.lua.create_table_from([("raw", function)])?)?)
    }

    pub fn into_table(self) -> Table {
        self.table
    }
}

thread_local!(static BYTES_IN_USE: Cell<usize> = const { Cell::new(0) });

/// The collector cannot see the size of a matrix, so it is told when they have grown.
fn collect_if_due(lua: &Lua) -> mlua::Result<()> {
    let (live, in_use) = (live_bytes(), BYTES_IN_USE.get());
    BYTES_IN_USE.set(in_use.min(live));
    let is_due = live > in_use + GARBAGE_ALLOWANCE.max(in_use / 2)
        && live > in_use + ALLOWANCE_FOR_EACH_LUA_BYTE * lua.used_memory()
        || live > in_use + TIGHT_ALLOWANCE && has_grown_near_limit(live);
    if is_due { collect(lua) } else { Ok(()) }
}

/// Asking the system takes two calls, so it is asked only after matrices have grown.
fn has_grown_near_limit(live: usize) -> bool {
    thread_local!(static LAST_ASKED_AT: Cell<usize> = const { Cell::new(0) });
    let is_near = LAST_ASKED_AT.get().abs_diff(live) > TIGHT_ALLOWANCE / 4 && {
        LAST_ASKED_AT.set(live);
        memory::is_near_limit(live + HEADROOM)
    };
    if is_near {
        LAST_ASKED_AT.set(0);
    }
    is_near
}

fn collect(lua: &Lua) -> mlua::Result<()> {
    BYTES_IN_USE.set(live_bytes());
    lua.gc_collect()?;
    BYTES_IN_USE.set(live_bytes());
    Ok(())
}
