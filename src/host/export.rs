//! Binds the export to ONNX. lua/export/ has flattened the networks and found their parameters.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use mlua::{LuaString, Table, Value};
use serde_json::Value as Json;

use super::Module;
use super::args::Args;
use super::layers::param_values;
use super::network::wiring;
use super::userdata::MatrixType;
use crate::compile::wiring::LeafKind;
use crate::export::{Extent, Network, translate};
use crate::formats::onnx::Model;
use crate::formats::show;
use crate::speech::splice::Splice;

pub fn register(module: &Module) -> Result<()> {
    module.add("write", |args| {
        let (stages, kind, options) = (args.get::<Vec<Table>>(0)?, args.get::<MatrixType>(1)?, args.get::<Table>(3)?);
        let (path, clock) = (args.get::<PathBuf>(2)?, options.raw_get::<Option<String>>("clock")?);
        let extent = if options.raw_get("step")? { Extent::Step(clock.as_deref()) } else { Extent::Whole };
        let build = || {
            kind.expect_real()?;
            let networks = stages.iter().map(|stage| network(args, stage, kind)).collect::<Result<Vec<_>>>()?;
            translate(&networks, kind.dtype, extent)
        };
        let graph = build().context(options.raw_get::<LuaString>("name")?.to_string_lossy())?;
        let ports = [&graph.input, &graph.output].map(|all| Vec::from_iter(all.iter().map(|port| port.name.clone())));
        let mut metadata = BTreeMap::new();
        for entry in options.raw_get::<Table>("metadata")?.pairs::<LuaString, Value>() {
            let (key, value) = entry?;
            let value = match json(&value)? {
                Json::String(text) => text,
                other => other.to_string(),
            };
            metadata.insert(text(&key), value);
        }
        let saved = Model::new(graph, metadata).save(&path, options.raw_get("external_data")?);
        saved.with_context(|| format!("cannot write {}", show(&path)))?;
        Ok(ports)
    })
}

fn network(args: &Args, stage: &Table, kind: MatrixType) -> Result<Network> {
    let (wiring, params) = (wiring(args, &stage.raw_get("flat")?)?, stage.raw_get::<Table>("params")?);
    let declared = wiring.leaves.iter().flat_map(|leaf| match &leaf.kind {
        LeafKind::Inlined(fragment) => &fragment.params[..],
        LeafKind::Foreign { .. } => &[],
    });
    let matrices = param_values(&params, kind, declared.map(|param| param.shape))?;
    let ids = stage.raw_get::<Vec<LuaString>>("ids")?;
    let splice = |splicing: &Table| {
        anyhow::Ok(Splice { context: splicing.raw_get("frm_ext")?, rearrange: splicing.raw_get("rearrange")? })
    };
    Ok(Network {
        splice: stage.raw_get::<Option<Table>>("splicing")?.as_ref().map(splice).transpose()?,
        params: ids.iter().map(text).zip(matrices).collect(),
        gives_scores: stage.raw_get("gives_scores")?,
        wiring,
    })
}

/// ONNX takes only UTF-8. Any other byte is spelt as `<0xE9>`, so that different words stay different.
fn text(string: &LuaString) -> String {
    let mut text = String::new();
    for chunk in string.as_bytes().utf8_chunks() {
        text += chunk.valid();
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "<0x{byte:02X}>"));
    }
    text
}

/// `value` is plain data of limited depth. A table is a list if its keys are 1 to n, and otherwise an object.
fn json(value: &Value) -> Result<Json> {
    Ok(match value {
        Value::String(string) => text(string).into(),
        Value::Table(table) if table.pairs::<Value, Value>().count() == table.sequence_values::<Value>().count() => {
            table.sequence_values().map(|item| json(&item?)).collect::<Result<_>>()?
        }
        Value::Table(table) => {
            let mut fields = BTreeMap::new();
            for entry in table.pairs::<Value, Value>() {
                let (key, item) = entry?;
                fields.insert(key.as_string().map_or_else(|| key.to_string(), |key| Ok(text(key)))?, json(&item)?);
            }
            fields.into_iter().collect()
        }
        scalar => serde_json::to_value(scalar)?,
    })
}
