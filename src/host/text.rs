//! The natives beneath the readers of text and CSV files (docs/text.md).

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use mlua::serde::SerializeOptions;
use mlua::{BString, LuaSerdeExt, LuaString};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64;

use super::Module;
use super::args::Args;
use super::files::{curable, path};
use crate::data::id_lists::IdLists;
use crate::formats::atomic::{AtomicFile, reads};
use crate::formats::sheet::{self, Sheet};
use crate::formats::stream::{Lines, Mark, Stream};
use crate::formats::subwords::Subwords;
use crate::formats::{show, text};

/// An open file, and its name for errors.
struct Named<T>(T, String);

pub fn register(module: &Module) -> Result<()> {
    register_lines(module)?;
    register_sheets(module)?;
    register_whole_files(module)?;
    register_subwords(module)?;
    register_id_lists(module)?;
    module.add("words", |args| {
        let line = args.get::<LuaString>(0)?.as_bytes();
        Ok(text::words(&line).into_iter().map(BString::from).collect::<Vec<_>>())
    })?;
    module.add("composed", |args| Ok(BString::from(&*text::composed(&args.get::<LuaString>(0)?.as_bytes()))))?;
    module.add("fold", |args| Ok(args.lua.create_string(text::fold(&args.get::<LuaString>(0)?.as_bytes()))?))?;
    module.add("order", |args| {
        let mut order: Vec<usize> = (1..=args.count(0, "the count")?).collect();
        order.shuffle(&mut Pcg64::seed_from_u64(args.count(1, "the seed")? as u64));
        Ok(order)
    })
}

fn open(path: &Path) -> Result<Lines> {
    let stream = if path == Path::new("-") { Stream::flowing(io::stdin()) } else { Stream::open(path) };
    stream.map(Lines::new).map_err(curable).with_context(|| format!("cannot read {}", show(path)))
}

fn register_lines(module: &Module) -> Result<()> {
    fn with<T>(args: &Args, step: impl FnOnce(&mut Lines) -> Result<T>) -> Result<T> {
        let Named(lines, name) = &mut *args.object_mut::<Named<Lines>>(0)?;
        step(lines).with_context(|| name.clone())
    }
    module.add("open", |args| {
        let path = path(args, 0)?;
        Ok(args.lua.create_any_userdata(Named(open(&path)?, show(&path)))?)
    })?;
    module.add("line", |args| with(args, |lines| Ok((lines.next_whole_line()?.map(BString::from), lines.number))))?;
    module.add("progress", |args| with(args, |lines| Ok(lines.progress())))?;
    module.add("store", |args| with(args, Lines::store))?;
    module.add("position", |args| with(args, |lines| Ok(lines.mark().position)))?;
    // The file has been read through by then, so no error is left that would need the line's number.
    module.add("seek", |args| with(args, |lines| lines.return_to(Mark { position: args.get(1)?, number: 0 })))
}

fn register_whole_files(module: &Module) -> Result<()> {
    fn read(path: &Path) -> Result<Vec<u8>> {
        let text = Stream::open(path).map_err(curable).and_then(|mut stream| Ok(text::decode_all(stream.whole()?)?));
        text.with_context(|| format!("cannot read {}", show(path)))
    }
    module.add("read_text", |args| Ok(BString::from(read(&path(args, 0)?)?)))?;
    module.add("read_json", |args| {
        let path = path(args, 0)?;
        let value: serde_json::Value =
            serde_json::from_slice(&read(&path)?).with_context(|| format!("{} is not JSON", show(&path)))?;
        let as_plain_tables = SerializeOptions::new().serialize_unit_to_null(false).set_array_metatable(false);
        Ok(args.lua.to_value_with(&value, as_plain_tables)?)
    })
}

fn register_subwords(module: &Module) -> Result<()> {
    module.add("parse_subwords", |args| {
        let (json, name) = (args.get::<LuaString>(0)?, args.get::<BString>(1)?);
        let subwords =
            Subwords::parse(&json.as_bytes()).with_context(|| format!("cannot use {name} as a tokenizer"))?;
        let special = args.lua.create_table_from(subwords.special.iter().map(|(&id, token)| (token.as_str(), id)))?;
        let (size, unknown) = (subwords.size, subwords.unknown);
        Ok((args.lua.create_any_userdata(subwords)?, size, unknown, special))
    })?;
    module.add("encode_subwords", |args| {
        args.object::<Subwords>(0)?.encode(&args.get::<LuaString>(1)?.as_bytes(), args.get(2)?)
    })?;
    module.add("decode_subwords", |args| args.object::<Subwords>(0)?.decode(&args.get::<Vec<u32>>(1)?))?;
    module.add("subword_id", |args| Ok(args.object::<Subwords>(0)?.id(&args.get::<LuaString>(1)?.as_bytes())))?;
    module.add("subword", |args| Ok(args.object::<Subwords>(0)?.token(args.get(1)?)))
}

fn register_id_lists(module: &Module) -> Result<()> {
    const PLACE: &str = "cannot keep a text's ids in the folder for temporary files";
    module.add("id_lists", |args| Ok(args.lua.create_any_userdata(IdLists::default())?))?;
    module.add("push_ids", |args| args.object_mut::<IdLists>(0)?.push(&args.get::<Vec<u32>>(1)?).context(PLACE))?;
    module.add("get_ids", |args| args.object_mut::<IdLists>(0)?.get(args.get(1)?).context(PLACE))
}

fn register_sheets(module: &Module) -> Result<()> {
    fn with_cell<T>(args: &Args, read: impl FnOnce(&Sheet, usize, usize) -> Result<T>) -> Result<T> {
        let Named(sheet, name) = &*args.object::<Named<Sheet>>(0)?;
        let (row, column) = (args.count(1, "the row")?, args.count(2, "the column")?);
        read(sheet, row.wrapping_sub(1), column.wrapping_sub(1)).with_context(|| name.clone())
    }
    module.add("read_sheet", |args| {
        let path = path(args, 0)?;
        let sheet = Sheet::read(open(&path)?).with_context(|| show(&path))?;
        let names: Vec<BString> = sheet.names.iter().cloned().map(BString::from).collect();
        let lines = sheet.lines.clone();
        Ok((args.lua.create_any_userdata(Named(sheet, show(&path)))?, names, lines))
    })?;
    module.add("cell", |args| with_cell(args, |sheet, row, column| Ok(BString::from(sheet.text(row, column)?))))?;
    module.add("number", |args| with_cell(args, Sheet::number))?;
    module.add("csv_line", |args| Ok(BString::from(sheet::write_row(&args.get::<Vec<BString>>(0)?)?)))?;
    module.add("write", |args| {
        let (path, contents) = (path(args, 0)?, args.get::<LuaString>(1)?);
        let write = || {
            reads::expect_unread(&path)?;
            let draft = AtomicFile::create(&path).map_err(curable)?;
            draft.file().write_all(&contents.as_bytes())?;
            draft.commit()
        };
        write().with_context(|| format!("cannot write {}", show(&path)))
    })
}
