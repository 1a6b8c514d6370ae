//! The only user of mlua: starts LuaJIT, and gives the Lua library its native functions.
//!
//! Rust never calls a recipe and keeps no Lua value. Bindings convert, and hold no logic.

mod args;
mod audio;
mod batch;
mod buffers;
mod decoding;
mod dist;
mod equations;
mod export;
mod files;
mod layers;
mod matrix;
mod matrix_methods;
mod module;
mod network;
mod nnet1;
mod optim;
mod outputs;
mod repl;
mod run;
mod scoring;
mod speech;
mod speech_tools;
mod state_dict;
mod stream;
mod system;
mod text;
mod trained;
mod userdata;

use std::ffi::OsString;
use std::io::IsTerminal;

use anyhow::{Context, Result};
use include_dir::Dir;
use mlua::serde::SerializeOptions;
use mlua::{Function, Lua, LuaSerdeExt, Table, Value};

use module::Module;

/// What the command line asks of Lua.
pub struct Invocation {
    pub use_cpu: bool,
    pub seed: i64,
    pub optimize: bool,
    /// Flags such as `-e` with their values, in order.
    pub prelude: Vec<(&'static str, OsString)>,
    pub job: Job,
}

pub enum Job {
    /// `words` are the script's name and then its arguments, or nothing. The REPL's help is made of the
    /// `definitions`, which are the files of types/.
    Script { words: Vec<OsString>, interactive: bool, shows_version: bool, definitions: Vec<&'static str> },
    /// `module` of the library returns a function, which takes the `options`.
    Command { module: &'static str, options: serde_json::Value },
}

/// `library` is the `lua` folder. Returns the exit status.
pub fn run(library: &'static Dir, invocation: Invocation) -> Result<u8> {
    crate::random::seed(invocation.seed as u64);
    // SAFETY: recipes are programs, and may use `ffi`, `debug` and C modules.
    let lua = unsafe { Lua::unsafe_new() };
    let load = move |lua: &Lua, name: &str| -> Result<Function> {
        let path = format!("{}.lua", name.replace('.', "/"));
        let file = library.get_file(&path).with_context(|| format!("the library has no {path}"))?;
        Ok(lua.load(file.contents()).set_name(format!("=[nerv]/{path}")).into_function()?)
    };
    let loader = lua.create_function(move |lua, name: String| Ok(load(lua, &name)?))?;
    let status: u8 = load(&lua, "boot")?.call((natives(&lua)?, loader, describe(&lua, invocation)?))?;
    let status = if outputs::settle(status == 0) { 0 } else { status.max(1) };
    if status != 0 {
        // Closing Lua runs the recipe's finalisers, which may complete files of their own.
        // After an error they must not.
        std::mem::forget(lua);
    }
    Ok(crate::dist::leave(status))
}

/// Tables of functions, which the library reaches as `require('native.<name>')`.
fn natives(lua: &Lua) -> Result<Table> {
    type Register = fn(&Module) -> Result<()>;
    let parts: &[(&str, Register)] = &[
        ("audio", audio::register),
        ("batch", batch::register),
        ("buffers", buffers::register),
        ("decoding", decoding::register),
        ("dist", dist::register),
        ("files", files::register),
        ("matrix", matrix::register),
        ("matrix_methods", matrix_methods::register),
        ("equations", equations::register),
        ("export", export::register),
        ("layers", layers::register),
        ("network", network::register),
        ("nnet1", nnet1::register),
        ("optim", optim::register),
        ("repl", repl::register),
        ("scoring", scoring::register),
        ("speech", speech::register),
        ("speech_tools", speech_tools::register),
        ("run", run::register),
        ("state_dict", state_dict::register),
        ("stream", stream::register),
        ("system", system::register),
        ("text", text::register),
        ("trained", trained::register),
    ];
    let natives = lua.create_table()?;
    for (name, register) in parts {
        let module = Module::new(lua)?;
        register(&module)?;
        natives.set(*name, module.into_table())?;
    }
    Ok(natives)
}

fn describe(lua: &Lua, invocation: Invocation) -> Result<Table> {
    let table = lua.create_table()?;
    table.set("use_cpu", invocation.use_cpu)?;
    table.set("seed", invocation.seed)?;
    table.set("optimize", invocation.optimize)?;
    let prelude = invocation.prelude.into_iter().map(|(flag, value)| [flag.into(), value]);
    table.set("prelude", prelude.collect::<Vec<[OsString; 2]>>())?;
    table.set("jit_modules", system::jit_modules())?;
    match invocation.job {
        Job::Script { words, interactive, shows_version, definitions } => {
            table.set("definitions", definitions)?;
            table.set("shows_version", shows_version)?;
            table.set("script", words)?;
            table.set("interactive", interactive)?;
        }
        Job::Command { module, options } => {
            table.set("module", module)?;
            table.set("options", to_lua(lua, &options)?)?;
        }
    }
    table.set("command_line", std::env::args_os().collect::<Vec<_>>())?;
    table.set("on_terminal", std::io::stdin().is_terminal())?;
    table.set("version", env!("CARGO_PKG_VERSION"))?;
    Ok(table)
}

/// What is missing becomes nil.
fn to_lua(lua: &Lua, value: &impl serde::Serialize) -> Result<Value> {
    Ok(lua.to_value_with(value, SerializeOptions::new().serialize_none_to_null(false).serialize_unit_to_null(false))?)
}
