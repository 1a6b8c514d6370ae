//! Reads the arguments of a native call, with errors that name the argument and what was given.

use anyhow::{Context, Result, anyhow, ensure};
use mlua::{FromLua, Lua, Table, UserDataRef, UserDataRefMut, Value, ffi};

use super::userdata::LuaMatrix;

/// Positions count from 0. A missing argument is nil.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    pub lua: &'a Lua,
    values: &'a [Value],
}

impl<'a> Args<'a> {
    pub fn new(lua: &'a Lua, values: &'a [Value]) -> Self {
        Self { lua, values }
    }

    /// Leaves out a last argument that is a `nerv.CuContext` or `nerv.MContext`.
    pub fn without_context(self) -> Self {
        let is_context =
            |table: &Table| table.metatable().is_some_and(|class| class.get::<bool>("_is_context").unwrap_or(false));
        match self.values {
            [rest @ .., Value::Table(last)] if is_context(last) => Self { values: rest, ..self },
            _ => self,
        }
    }

    pub fn value(&self, k: usize) -> &'a Value {
        self.values.get(k).unwrap_or(&Value::Nil)
    }

    /// For values that the library passes, and has checked.
    pub fn get<T: FromLua>(&self, k: usize) -> Result<T> {
        Ok(T::from_lua(self.value(k).clone(), self.lua)?)
    }

    pub fn object<T: 'static>(&self, k: usize) -> Result<UserDataRef<T>> {
        self.get(k)
    }

    pub fn object_mut<T: 'static>(&self, k: usize) -> Result<UserDataRefMut<T>> {
        self.get(k)
    }

    pub fn number(&self, k: usize, name: &str) -> Result<f64> {
        number(self.lua, self.value(k), name)
    }

    pub fn count(&self, k: usize, name: &str) -> Result<usize> {
        count(self.lua, self.value(k), name)
    }

    pub fn count_or(&self, k: usize, name: &str, default: usize) -> Result<usize> {
        if self.value(k).is_nil() { Ok(default) } else { self.count(k, name) }
    }

    pub fn matrix(&self, k: usize, name: &str) -> Result<LuaMatrix> {
        LuaMatrix::of(self.value(k)).ok_or_else(|| mismatch(name, "a matrix", self.value(k)))
    }
}

/// A numeric string counts.
pub fn number(lua: &Lua, value: &Value, name: &str) -> Result<f64> {
    match *value {
        Value::Number(x) => Ok(x),
        Value::Integer(n) => Ok(n as f64),
        _ => lua.coerce_number(value.clone())?.with_context(|| mismatch(name, "a number", value)),
    }
}

/// A size or a position. A fraction is cut off.
pub fn count(lua: &Lua, value: &Value, name: &str) -> Result<usize> {
    let x = number(lua, value, name)?;
    ensure!(x > -1.0 && x < (1u64 << 53) as f64, "{name} cannot be {x}");
    Ok(x as usize)
}

pub fn mismatch(name: &str, wanted: &str, got: &Value) -> anyhow::Error {
    let got = match got {
        Value::Nil => "nil".into(),
        Value::Integer(_) | Value::Number(_) => "a number".into(),
        _ => LuaMatrix::of(got).map_or_else(|| format!("a {}", got.type_name()), |m| format!("a {}", m.describe())),
    };
    anyhow!("{name} must be {wanted}, not {got}")
}

/// The first `count` entries of a list, with `None` for each that is no matrix. A port has a matrix for each step, and
/// reading those as values would take a tenth of a small model's time.
pub fn matrices_in(list: &Table, count: usize) -> Result<impl Iterator<Item = Option<LuaMatrix>>> {
    let mut addresses = vec![0; count];
    let read = |state| {
        for (address, position) in addresses.iter_mut().zip(1..) {
            // SAFETY: the list is the one value on the stack, and there is room for an entry.
            // These calls raise no error.
            unsafe {
                ffi::lua_rawgeti(state, -1, position);
                *address = ffi::lua_touserdata(state, -1) as usize;
                ffi::lua_pop(state, 1);
            }
        }
    };
    // SAFETY: `read` leaves the stack as it was.
    unsafe { list.weak_lua().upgrade().exec_raw::<()>(list, read) }?;
    Ok(addresses.into_iter().map(LuaMatrix::at))
}
