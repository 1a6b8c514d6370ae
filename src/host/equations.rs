//! Hands `nerv.define` the builder that the built-in layers use. To Lua, a value is a number and a width.

use anyhow::{Context, Result};
use mlua::LuaString;

use super::Module;
use super::args::Args;
use super::layers::{Definition, describe, size};
use crate::device::{Shape, Taps};
use crate::graph::{Builder, Nesting, Noise, PortClocks, Start, Value, Weight};
use crate::layers::{self, across_time, attention, ctc, equations, loss, over_time, rows, sampled};

pub fn register(module: &Module) -> Result<()> {
    module.add("begin", |args| {
        let widths: Vec<usize> = args.get(0)?;
        let clocks = PortClocks::named(args.get(1)?, widths.len())?;
        Ok(args.lua.create_any_userdata(Builder::new(&widths, clocks, args.get(2)?).0)?)
    })?;
    module.add("finish", |args| {
        let (builder, name) = (std::mem::take(&mut *args.object_mut::<Builder>(0)?), text(args, 3)?);
        let fragment = match args.get::<Option<Vec<usize>>>(2)? {
            Some(dim_out) => layers::finish(builder, values(args, 1)?, &dim_out),
            None => builder.finish(values(args, 1)?),
        };
        describe(args.lua, fragment.context(name.clone())?, name)
    })?;
    module
        .add("weight", |args| Ok(args.object_mut::<Builder>(0)?.weight(&[&text(args, 1)?], shape(args, 2)?)?.slot))?;
    module.add("table", |args| {
        let (mut g, shape) = (args.object_mut::<Builder>(0)?, shape(args, 2)?);
        Ok(g.within(&text(args, 1)?, |g| g.starting(Start::Suited, |g| g.weight(&["ltp"], shape)))?.slot)
    })?;
    module.add("dropped_weight", |args| {
        let noise = if args.get(5)? { Noise::OnRows } else { Noise::OnElements };
        Ok(args.object_mut::<Builder>(0)?.dropped_weight(weight(args, 1)?, args.get(4)?, noise)?.slot)
    })?;
    module.add("name_ids", |args| {
        args.object_mut::<Builder>(0)?.name_ids(&text(args, 1)?);
        Ok(())
    })?;
    module.add("nest", |args| {
        let (mut g, inner) = (args.object_mut::<Builder>(0)?, args.object_mut::<Definition>(1)?.fragment.clone());
        let nesting = Nesting { scope: text(args, 2)?, figure_names: args.get(3)?, dropout_rate: args.get(4)? };
        let outputs = g.nest(&inner, &nesting, &values(args, 5)?)?;
        g.check_clocks()?;
        Ok(Vec::from_iter(outputs.iter().map(|output| output.0)))
    })?;

    let operation = |name: &'static str, body: fn(&mut Builder, &Args) -> Result<Value>| {
        module.add(name, move |args| {
            let mut builder = args.object_mut::<Builder>(0)?;
            let value = body(&mut builder, args)?;
            builder.check_clocks()?;
            Ok((value.0, builder.width(value)))
        })
    };
    operation("constant", |g, args| Ok(g.constant(args.get(1)?)))?;
    operation("unary", |g, args| equations::unary(g, &text(args, 1)?, value(args, 2)?))?;
    operation("binary", |g, args| equations::binary(g, &text(args, 1)?, value(args, 2)?, value(args, 3)?))?;
    operation("columns", |g, args| {
        equations::columns(g, value(args, 1)?, args.count(2, "first")?, args.count(3, "last")?)
    })?;
    operation("concat", |g, args| equations::concat(g, &values(args, 1)?))?;
    operation("bias", |g, args| g.bias(&text(args, 1)?, width(args, 2)?))?;
    operation("matmul", |g, args| g.matmul(value(args, 1)?, weight(args, 2)?, args.get(5)?))?;
    operation("lookup", |g, args| g.lookup(weight(args, 2)?, value(args, 1)?))?;
    operation("affine", |g, args| equations::affine(g, &text(args, 1)?, width(args, 2)?, &values(args, 3)?, true))?;
    operation("linear", |g, args| {
        let (name, width, inputs, has_bias) = (text(args, 1)?, width(args, 2)?, values(args, 3)?, args.get(4)?);
        g.starting(Start::Suited, |g| equations::affine(g, &name, width, &inputs, has_bias))
    })?;
    operation("power", |g, args| equations::power(g, value(args, 1)?, args.get(2)?))?;
    operation("where", |g, args| equations::choose(g, value(args, 1)?, value(args, 2)?, value(args, 3)?))?;
    operation("fixed_row", |g, args| equations::fixed_row(g, args.get(1)?))?;
    operation("normalise", |g, args| {
        rows::normalise(g, &text(args, 1)?, value(args, 2)?, args.get(3)?, args.number(4, "epsilon")?)
    })?;
    operation("clip", |g, args| equations::clip(g, value(args, 1)?, args.number(2, "low")?, args.number(3, "high")?))?;
    operation("dropout", |g, args| {
        Ok(g.dropout(value(args, 1)?, args.get(2)?, if args.get(3)? { Noise::BySequence } else { Noise::ByFrame }))
    })?;
    operation("across_time", |g, args| across_time::unary(g, &text(args, 1)?, value(args, 2)?))?;
    operation("shift", |g, args| across_time::shift(g, value(args, 1)?, args.get(2)?))?;
    operation("convolution", |g, args| {
        let ([kernel, stride, dilation], width) = (args.get(4)?, args.get::<Option<usize>>(3)?);
        let taps = Taps { kernel, stride, dilation, causal: args.get(5)?, is_depthwise: width.is_none() };
        over_time::convolution(g, &text(args, 1)?, value(args, 2)?, width, taps, args.get(6)?)
    })?;
    operation("batch_norm", |g, args| g.within(&text(args, 1)?, |g| g.batch_norm(value(args, 2)?)))?;
    operation("subsample", |g, args| across_time::subsample(g, value(args, 1)?, args.get(2)?))?;
    operation("cross_entropy", |g, args| {
        loss::cross_entropy(g, value(args, 1)?, value(args, 2)?, args.number(3, "smoothing")?)
    })?;
    operation("sampled_cross_entropy", |g, args| {
        let mut loss = || {
            let (samples, bias) = (size(args.lua, args.value(6), "samples", 1)?, args.get::<Option<usize>>(7)?);
            let (counts, power) = (args.get(8)?, args.number(9, "power")?);
            let options = sampled::Options { samples, bias: bias.map(Value), counts, power };
            sampled::sampled_cross_entropy(g, value(args, 1)?, weight(args, 2)?, value(args, 5)?, options)
        };
        loss().context("sampled_cross_entropy")
    })?;
    operation("attention", |g, args| {
        let (heads, window) = (args.get(4)?, [args.get(5)?, args.get(6)?]);
        let options = attention::Options { heads, window, scale: args.get(7)?, dropout: args.get(8)? };
        attention::attention(g, [value(args, 1)?, value(args, 2)?, value(args, 3)?], options)
    })?;
    operation("ctc", |g, args| ctc::ctc(g, value(args, 1)?, value(args, 2)?))?;
    operation("watch", |g, args| g.watch(&text(args, 1)?, value(args, 2)?))?;
    operation("declare", |g, args| loss::declare(g, &text(args, 1)?, args.get(2)?, value(args, 3)?))?;
    operation("state", |g, args| Ok(g.state(width(args, 1)?)))?;
    operation("next", |g, args| g.next(value(args, 1)?, value(args, 2)?))
}

fn text(args: &Args, k: usize) -> Result<String> {
    Ok(args.get::<LuaString>(k)?.to_string_lossy())
}

fn value(args: &Args, k: usize) -> Result<Value> {
    args.get(k).map(Value)
}

fn values(args: &Args, k: usize) -> Result<Vec<Value>> {
    Ok(args.get::<Vec<usize>>(k)?.into_iter().map(Value).collect())
}

/// Its slot, its rows and its columns.
fn weight(args: &Args, k: usize) -> Result<Weight> {
    Ok(Weight { slot: args.get(k)?, shape: shape(args, k + 1)? })
}

fn width(args: &Args, k: usize) -> Result<usize> {
    size(args.lua, args.value(k), "the width", 1)
}

fn shape(args: &Args, k: usize) -> Result<Shape> {
    Ok(Shape(size(args.lua, args.value(k), "the rows", 1)?, size(args.lua, args.value(k + 1), "the columns", 1)?))
}
