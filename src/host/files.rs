//! The natives beneath `nerv.ChunkFile` and the matrices' `load` and `save` (docs/files.md).

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use mlua::{BString, IntoLua, Lua, LuaString, Value};

use super::Module;
use super::args::Args;
use super::outputs::{self, Output};
use super::userdata::{LuaMatrix, MatrixType};
use crate::device::{Matrix, OutOfMemory, Shape};
use crate::formats::array::Array;
use crate::formats::atomic::{self, AtomicFile, reads};
use crate::formats::literal::{Literal, is_plain_name};
use crate::formats::model::{Format, Reader, Writer};
use crate::formats::payload::Payload;
use crate::formats::stream::Stream;
use crate::formats::{self, npy, show};
use crate::with_element;

pub fn register(module: &Module) -> Result<()> {
    register_reading(module)?;
    register_writing(module)?;
    module.add("spell_number", |args| Ok(BString::from(Literal::Number(args.get(0)?).spell())))?;
    module.add("spell_string", |args| Ok(BString::from(Literal::String(args.get::<BString>(0)?.into()).spell())))?;
    module.add("is_plain_name", |args| Ok(is_plain_name(&args.get::<BString>(0)?)))?;
    module.add("read_file", |args| {
        let path = path(args, 0)?;
        let read = || anyhow::Ok(args.lua.create_string(Stream::open(&path).map_err(curable)?.whole()?)?);
        read().with_context(|| format!("nerv.read_file: cannot read {}", show(&path)))
    })?;
    module.add("take_reads", |args| {
        let paths = reads::take_paths();
        let paths = paths.split(|&byte| byte == 0).filter(|path| !path.is_empty());
        let commands = reads::take_commands().into_iter().map(BString::from);
        Ok((args.lua.create_sequence_from(paths.map(BString::from))?, args.lua.create_sequence_from(commands)?))
    })?;
    module.add("expect_no_output", |args| {
        let path = path(args, 0)?;
        let outcome = reads::Identity::at(&path).map_or(Ok(()), reads::Identity::expect_no_output);
        outcome.with_context(|| format!("cannot read {}", show(&path)))
    })?;
    module.add("load_npy", |args| {
        let (kind, path): (MatrixType, _) = (args.get(0)?, path(args, 1)?);
        let load = || {
            let array = npy::read(&mut formats::open(&path).map_err(curable)?)?;
            let loaded = kind.zeros(Shape(array.shape[0], array.shape[1]))?;
            with_element!(kind.dtype, T => loaded.matrix.write(&array.into_vec::<T>()?))?;
            anyhow::Ok(loaded)
        };
        load().with_context(|| format!("load_npy: {}", show(&path)))
    })?;
    module.add("save_npy", |args| {
        let (matrix, path) = (args.matrix(0, "self").context("save_npy")?.matrix, path(args, 1)?);
        let save = || {
            let draft = AtomicFile::create(&path).map_err(curable)?;
            npy::write(&to_array(&matrix)?, draft.file())?;
            draft.commit()
        };
        save().with_context(|| format!("save_npy: {}", show(&path)))
    })
}

/// A reader or a payload, and the words that start its errors.
struct Placed<T>(T, String);

fn register_reading(module: &Module) -> Result<()> {
    module.add("open", |args| {
        let path = path(args, 0)?;
        let open = || Reader::new(formats::open(&path).map_err(curable)?, &path);
        let reader = open().with_context(|| format!("cannot read {}", show(&path)))?;
        let headers = args.lua.create_sequence_from(reader.entries().map(|entry| entry.header.table()))?;
        Ok((args.lua.create_any_userdata(Placed(reader, show(&path)))?, headers))
    })?;
    module.add("payload", |args| {
        let (payload, place) = {
            let (Placed(reader, path), k) = (&mut *args.object_mut::<Placed<Reader>>(0)?, args.get::<usize>(1)?);
            let place = format!("{path}: {}", reader.entry(k)?.place);
            (reader.payload(k).context(place.clone())?, place)
        };
        Ok((args.lua.create_any_userdata(Placed(payload, place.clone()))?, place))
    })?;
    module.add("load", |args| {
        let (kind, mut placed): (MatrixType, _) = (args.get(0)?, args.object_mut::<Placed<Payload>>(1)?);
        load(kind, &mut placed.0).with_context(|| placed.1.clone())
    })?;
    let text = |lua: &Lua, bytes: Option<&[u8]>| Ok(bytes.map(|bytes| lua.create_string(bytes)).transpose()?);
    module.add("bytes", move |args| {
        text(args.lua, args.object_mut::<Placed<Payload>>(0)?.0.bytes(args.count(1, "the count")?))
    })?;
    module.add("line", move |args| text(args.lua, args.object_mut::<Placed<Payload>>(0)?.0.line()))?;
    module.add("number", |args| Ok(args.object_mut::<Placed<Payload>>(0)?.0.number()))?;
    module.add("is_spent", |args| Ok(args.object::<Placed<Payload>>(0)?.0.is_spent()))?;
    // The collector sees neither a descriptor nor the size of a payload, so both are given up by hand.
    module.add("release", |args| Ok(args.get::<mlua::AnyUserData>(0)?.destroy()?))
}

fn load(kind: MatrixType, payload: &mut Payload) -> Result<LuaMatrix> {
    let [nrow, ncol] = payload.next_shape()?;
    let loaded = kind.zeros(Shape(nrow, ncol))?;
    with_element!(kind.dtype, T => loaded.matrix.write(&payload.matrix::<T>()?))?;
    Ok(loaded)
}

pub(super) fn output(args: &Args) -> Result<Rc<Output>> {
    Ok(args.object::<Rc<Output>>(0)?.clone())
}

fn register_writing(module: &Module) -> Result<()> {
    module.add("create", |args| {
        let path = path(args, 0)?;
        let format = match args.get::<Option<String>>(1)?.as_deref() {
            None => Format::named_by(&path),
            Some("safetensors") => Format::Safetensors,
            Some(_) => Format::Chunks,
        };
        let writer = Writer::create_as(&path, format)
            .map_err(curable)
            .with_context(|| format!("cannot write {}", show(&path)))?;
        Ok(args.lua.create_any_userdata(Output::new(outputs::Writer::Model(writer), show(&path)))?)
    })?;
    module.add("begin", |args| {
        let (table, info): (LuaString, Option<LuaString>) = (args.get(1)?, args.get(2)?);
        output(args)?.with_model(|writer| writer.begin(&table.as_bytes(), info.map(|info| info.as_bytes()).as_deref()))
    })?;
    module.add("text", |args| output(args)?.with_model(|writer| writer.text(&args.get::<LuaString>(1)?.as_bytes())))?;
    module.add("save", |args| {
        let array = to_array(&args.matrix(1, "self").context("save")?.matrix)?;
        output(args)?.with_model(|writer| writer.matrix(array))
    })?;
    module.add("finish", |args| output(args)?.with_model(Writer::end))?;
    module.add("cancel", |args| {
        let output = output(args)?;
        output.wait_for_close();
        // A file that is closed has nothing to cancel.
        let _ = output.with_model(|writer| {
            writer.cancel();
            Ok(())
        });
        Ok(())
    })?;
    module.add("commit", |args| output(args)?.commit())?;
    module.add("discard", |args| output(args).map(|output| output.discard()))?;
    module.add("is_being_written", |args| {
        let destination = atomic::resolve(&path(args, 0)?).unwrap_or_default();
        Ok(outputs::is_being_written(&destination))
    })?;
    module.add("report_loss", |args| {
        outputs::report_loss(&args.get::<LuaString>(0)?.to_string_lossy());
        Ok(())
    })?;
    module.add("settle", |args| Ok(outputs::settle(args.get(0)?)))
}

pub(super) fn path(args: &Args, k: usize) -> Result<PathBuf> {
    Ok(OsStr::from_bytes(&args.get::<LuaString>(k)?.as_bytes()).into())
}

/// Recipes need not close what they read, so a collection may cure a lack of descriptors as it does a lack of memory.
pub(super) fn curable(error: anyhow::Error) -> anyhow::Error {
    let code = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::raw_os_error);
    if code == Some(libc::EMFILE) { anyhow!(OutOfMemory(error.to_string())) } else { error }
}

pub(super) fn to_array(matrix: &Matrix) -> Result<Array> {
    with_element!(matrix.dtype(), T => Ok(Array::new([matrix.nrow(), matrix.ncol()], matrix.to_vec::<T>()?)))
}

impl IntoLua for &Literal {
    fn into_lua(self, lua: &Lua) -> mlua::Result<Value> {
        Ok(match self {
            Literal::Nil => Value::Nil,
            Literal::Boolean(flag) => Value::Boolean(*flag),
            Literal::Number(x) => Value::Number(*x),
            Literal::String(bytes) => Value::String(lua.create_string(bytes)?),
            Literal::Table(fields) => {
                let table = lua.create_table()?;
                fields.iter().try_for_each(|(key, value)| table.raw_set(key.into_lua(lua)?, value.into_lua(lua)?))?;
                Value::Table(table)
            }
        })
    }
}
