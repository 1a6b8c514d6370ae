//! Binds layers: their definitions, and direct calls.

use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use mlua::{Lua, LuaString, Table, Value};

use super::Module;
use super::args::{Args, count, mismatch, number};
use super::userdata::{LuaMatrix, MatrixType};
use crate::device::{Matrix, Shape};
use crate::graph::{Fragment, MAX_WIDTH, Noise, Role, Start, dropout_settings};
use crate::layers::{self, Conf};
use crate::optim::Backward;
use crate::random;
use crate::runtime::{Direct, DirectCall};

/// A layer's graph as Lua holds it, with what its direct calls have compiled.
pub struct Definition {
    pub fragment: Rc<Fragment>,
    /// `layer <id>`, for errors.
    name: String,
    direct: Option<Direct>,
}

pub fn register(module: &Module) -> Result<()> {
    module.add("define", |args| {
        let (class, name) = (args.get::<String>(0)?, args.get::<LuaString>(2)?.to_string_lossy());
        let fragment = conf(args.lua, &args.get(1)?).and_then(|conf| layers::define(&class, &conf));
        describe(args.lua, fragment.context(name.clone())?, name)
    })?;
    module.add("next_key", |_| Ok(random::next_key()))?;
    module.add("next_shared_key", |_| Ok(random::next_shared_key()))?;
    module.add("propagate", |args| {
        with_direct(args, "propagate", |direct, call| {
            ensure!(call.output.iter().all(Option::is_some), "output must have a matrix for each port");
            direct.propagate(call)
        })
    })?;
    module.add("back_propagate", |args| {
        let terms = with_direct(args, "back_propagate", |direct, call| direct.back_propagate(call, args.get(2)?))?;
        Ok(args.lua.create_any_userdata(Backward::of_call(terms))?)
    })
}

/// All that the Lua shell needs to know of a layer.
pub fn describe(lua: &Lua, fragment: Fragment, name: String) -> Result<Table> {
    let (table, params) = (lua.create_table()?, lua.create_table()?);
    for (param, bound) in fragment.params.iter().zip(fragment.suited_bounds()) {
        let entry = lua.create_table_from([("nrow", param.shape.0), ("ncol", param.shape.1)])?;
        entry.set("scope", param.scope.as_deref())?;
        entry.set("suited_bound", bound)?;
        entry.set("is_dropped", param.dropout.is_some())?;
        match param.start {
            Start::Usual => {}
            Start::Suited => entry.set("starts_suited", true)?,
            Start::Constant(x) => entry.set("starts_at", x)?,
        }
        entry.set("names", param.names.as_slice())?;
        entry.set(
            "role",
            match param.role {
                Role::Weight => "weight",
                Role::Table => "table",
                Role::Diagonal => "diagonal",
                Role::Bias => "bias",
                Role::Fixed => "fixed",
            },
        )?;
        params.push(entry)?;
    }
    table.set("params", params)?;
    let dropouts = lua.create_table()?;
    for dropout in &fragment.dropouts {
        let on_weight = matches!(dropout.noise, Noise::OnElements | Noise::OnRows | Noise::OnClasses);
        let entry = lua.create_table_from([("on_weight", on_weight), ("is_held", dropout.noise != Noise::ByFrame)])?;
        entry.set("rate", dropout.rate)?;
        dropouts.push(entry)?;
    }
    table.set("dropouts", dropouts)?;
    let figures = lua.create_table()?;
    for figure in &fragment.figures {
        let entry = lua.create_table_from([("name", figure.name.as_str())])?;
        entry.set("is_loss", figure.is_loss)?;
        figures.push(entry)?;
    }
    table.set("figures", figures)?;
    let watched = lua.create_table()?;
    watched.set("names", Vec::from_iter(fragment.watched.iter().map(|(name, _)| name.as_str())))?;
    watched.set("widths", Vec::from_iter(fragment.watched.iter().map(|&(_, value)| fragment.graph.width(value))))?;
    table.set("watched", watched)?;
    table.set("minimises", !fragment.minimised.is_empty())?;
    table.set("dim_out", Vec::from_iter(fragment.outputs.iter().map(|&output| fragment.graph.width(output))))?;
    table.set("needs_whole", fragment.needs_whole_sequences())?;
    table.set("recurrent", fragment.is_recurrent())?;
    table.set("native", lua.create_any_userdata(Definition { fragment: Rc::new(fragment), name, direct: None })?)?;
    Ok(table)
}

/// From `least` to the widest value.
pub fn size(lua: &Lua, value: &Value, name: &str, least: usize) -> Result<usize> {
    let n = count(lua, value, name)?;
    ensure!((least..=MAX_WIDTH).contains(&n), "{name} must be from {least} to {MAX_WIDTH}, not {n}");
    Ok(n)
}

fn conf(lua: &Lua, table: &Table) -> Result<Conf> {
    /// A single value stands for a list of one.
    fn list<T>(table: &Table, key: &str, read: impl Fn(&Value) -> Result<T>) -> Result<Option<Vec<T>>> {
        match table.raw_get(key)? {
            Value::Nil => Ok(None),
            Value::Table(items) => items.sequence_values().map(|item| read(&item?)).collect::<Result<_>>().map(Some),
            single => Ok(Some(vec![read(&single)?])),
        }
    }
    let field = |key: &str| table.raw_get::<Option<Value>>(key);
    let sizes = |key: &str, least| list(table, key, |value| size(lua, value, &format!("an entry of {key}"), least));
    let one_size = |key: &str| field(key)?.map(|value| size(lua, &value, key, 1)).transpose();
    let flag = |key: &str| table.raw_get::<bool>(key);
    let rate = |key: &str| {
        let rate = field(key)?.map_or(Ok(0.0), |value| number(lua, &value, key))?;
        ensure!((0.0..=1.0).contains(&rate), "{key} must be from 0 to 1, not {rate}");
        Ok(Some(rate).filter(|&rate| rate > 0.0))
    };
    let is_diagonal =
        |value: &Value| match value.as_string().map(|text| text.to_string_lossy().to_uppercase()).as_deref() {
            Some("N") => Ok(false),
            Some("D") => Ok(true),
            _ => bail!("each entry of param_type must be 'N' or 'D'"),
        };
    let class_name = |value: Value| {
        value
            .as_string()
            .map(LuaString::to_string_lossy)
            .ok_or_else(|| mismatch("activation", "a layer class or its name", &value))
    };
    Ok(Conf {
        dim_in: sizes("dim_in", 1)?.context("its conf has no `dim_in`")?,
        dim_out: sizes("dim_out", 1)?.context("its conf has no `dim_out`")?,
        lambda: list(table, "lambda", |value| number(lua, value, "an entry of lambda"))?,
        compressed: flag("compressed")?,
        transposed: flag("transposed")?,
        no_bias: flag("no_bias")?,
        scale: field("scale")?.map(|value| number(lua, &value, "scale")).transpose()?,
        reversed: flag("reversed")?,
        pytorch: flag("pytorch")?,
        peephole: field("peephole")?.map(|value| value != Value::Boolean(false)),
        weight_dropout: rate("weight_dropout")?,
        state_dropout: rate("state_dropout")?,
        clip: clip(lua, &table.raw_get("clip")?)?,
        diagonal: list(table, "param_type", is_diagonal)?,
        activation: field("activation")?.map(class_name).transpose()?,
        vocab: one_size("vocab")?,
        cell_dim: one_size("cell_dim")?,
        channels: one_size("channels")?,
        shape: sizes("shape", 1)?,
        kernel: sizes("kernel", 1)?,
        stride: sizes("stride", 1)?,
        padding: sizes("padding", 0)?,
    })
}

/// Recipes turn clipping off with nil, false, 0 or a negative number.
pub fn clip(lua: &Lua, value: &Value) -> Result<Option<f64>> {
    if matches!(value, Value::Nil | Value::Boolean(false)) {
        return Ok(None);
    }
    let limit = number(lua, value, "clip")?;
    ensure!(!limit.is_nan(), "clip cannot be NaN");
    Ok(Some(limit).filter(|&limit| limit > 0.0))
}

/// From a list of rates and keys in turn.
pub fn settings(list: Table) -> Result<Vec<f64>> {
    let numbers = list.sequence_values().collect::<mlua::Result<Vec<f64>>>()?;
    Ok(numbers.chunks_exact(2).flat_map(|pair| dropout_settings(pair[0], pair[1])).collect())
}

/// The `trans` of each of a list of parameters, which must be of that type and those shapes.
pub fn param_values(params: &Table, kind: MatrixType, shapes: impl Iterator<Item = Shape>) -> Result<Vec<Matrix>> {
    let value = |(slot, shape): (usize, Shape)| {
        let param: Table = params.raw_get(slot + 1)?;
        let trans: Value = param.raw_get("trans")?;
        let found = LuaMatrix::of(&trans).filter(|m| m.kind == kind && m.matrix.shape() == shape);
        found.map(|m| m.matrix).ok_or_else(|| {
            let id = param.raw_get::<Value>("id").and_then(|id| id.to_string()).unwrap_or_default();
            mismatch(&format!("the parameter {id}"), &format!("a {} of {shape}", kind.name()), &trans)
        })
    };
    shapes.enumerate().map(value).collect()
}

/// Argument 0 is a definition, and argument 1 a table with the fields of a `DirectCall`.
fn with_direct<R>(args: &Args, method: &str, body: impl FnOnce(&mut Direct, DirectCall) -> Result<R>) -> Result<R> {
    let Definition { fragment, name, direct } = &mut *args.object_mut::<Definition>(0)?;
    let run = || {
        let direct = match direct {
            Some(direct) => direct,
            None => direct.insert(Direct::new(fragment.clone())?),
        };
        body(direct, direct_call(fragment, &args.get(1)?).context(method.to_owned())?)
    };
    run().with_context(|| name.clone())
}

fn direct_call(fragment: &Fragment, table: &Table) -> Result<DirectCall> {
    let entry = |key: &str, port: usize| match table.raw_get(key)? {
        Value::Nil => Ok(Value::Nil),
        Value::Table(list) => Ok(list.raw_get(port + 1)?),
        other => Err(mismatch(key, "a list of matrices", &other)),
    };
    let first = entry("input", 0)?;
    let LuaMatrix { kind, matrix: first, .. } =
        LuaMatrix::of(&first).ok_or_else(|| mismatch("input[1]", "a matrix", &first))?;
    kind.expect_real()?;
    let matrix = |key: &str, port: usize, width: usize| {
        let (value, shape) = (entry(key, port)?, Shape(first.nrow(), width));
        match LuaMatrix::of(&value).filter(|m| m.kind == kind && m.matrix.shape() == shape) {
            None if value.is_nil() && key != "input" => Ok(None),
            None => Err(mismatch(&format!("{key}[{}]", port + 1), &format!("a {} of {shape}", kind.name()), &value)),
            found => Ok(found.map(|m| m.matrix)),
        }
    };
    let inputs = |key| {
        // No error is written for a label, so whatever stands in its place will do.
        let is_label = |port| key != "input" && fragment.takes_labels(port);
        let port = |port| if is_label(port) { Ok(None) } else { matrix(key, port, fragment.input_width(port)) };
        (0..fragment.inputs).map(port).collect::<Result<Vec<_>>>()
    };
    let outputs = |key| {
        let widths = fragment.outputs.iter().map(|&output| fragment.graph.width(output));
        widths.enumerate().map(|(port, width)| matrix(key, port, width)).collect::<Result<Vec<_>>>()
    };
    let watched = fragment.watched.iter().enumerate();
    let watched = watched.map(|(k, &(_, value))| matrix("watched", k, fragment.graph.width(value)));
    Ok(DirectCall {
        params: param_values(&table.raw_get("params")?, kind, fragment.params.iter().map(|param| param.shape))?,
        settings: settings(table.raw_get("settings")?)?,
        input: inputs("input")?.into_iter().flatten().collect(),
        output: outputs("output")?,
        bp_err: outputs("bp_err")?,
        next_bp_err: inputs("next_bp_err")?,
        watched: watched.collect::<Result<_>>()?,
        real: table.raw_get::<Option<Vec<bool>>>("real")?.filter(|real| real.len() == first.nrow()),
    })
}
