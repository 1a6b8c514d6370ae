//! The native beneath `nerv.edit_counts` (docs/decoding.md).

use anyhow::Result;
use mlua::{BString, Value};

use super::Module;
use super::args::{Args, mismatch};
use crate::formats::text;
use crate::scoring::{Pair, Rules};

pub fn register(module: &Module) -> Result<()> {
    module.add("edit_counts", |args| {
        let rules = Rules { characters: args.get(2)?, ignore_case: args.get(3)? };
        let pair = Pair::new(&words(args, 0, "the reference")?, &words(args, 1, "the hypothesis")?, rules)?;
        let edits = pair.edits();
        Ok((edits.insertions, edits.deletions, edits.substitutions, pair.length()))
    })
}

fn words(args: &Args, k: usize, name: &str) -> Result<Vec<BString>> {
    match args.value(k) {
        Value::String(line) => Ok(text::words(&line.as_bytes()).into_iter().map(BString::from).collect()),
        other => args.get(k).map_err(|_| mismatch(name, "a string, or a list of strings or numbers", other)),
    }
}
