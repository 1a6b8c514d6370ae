//! Binds a network's plan. lua/network/ has put the caller's tables in port order, and counts everything from 1.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use mlua::{AnyUserData, IntoLuaMulti, LuaString, Table, Value};

use super::Module;
use super::args::{Args, matrices_in, mismatch};
use super::layers::{Definition, clip, param_values, settings};
use super::userdata::{LuaMatrix, MatrixType};
use crate::compile::traits::traits;
use crate::compile::wiring::{Feeder, Leaf, LeafKind, Wiring};
use crate::device::{Matrix, Shape};
use crate::dist::{Reduction, with_world};
use crate::graph::{MAX_WIDTH, Pass, PortClocks};
use crate::runtime::{Normalising, Plan, Port, PortShape, Steps, sequences};

pub struct LuaPlan {
    pub plan: Plan,
    pub kind: MatrixType,
    /// `network <id>`, for errors.
    pub name: String,
}

pub fn register(module: &Module) -> Result<()> {
    module.add("compile", |args| {
        let (table, kind) = (args.get::<Table>(0)?, args.get::<MatrixType>(1)?);
        let name = table.get::<LuaString>("name")?.to_string_lossy();
        let compile = || {
            kind.expect_real()?;
            Plan::new(
                &wiring(args, &table)?,
                kind.device(),
                kind.dtype,
                Shape(args.get(2)?, args.get(3)?),
                args.get(4)?,
            )
        };
        let plan = compile().context(name.clone())?;
        Ok(args.lua.create_any_userdata(LuaPlan { plan, kind, name })?)
    })?;
    module.add("traits", |args| {
        let table = args.get::<Table>(0)?;
        let name = table.get::<LuaString>("name")?.to_string_lossy();
        let (traits, result) =
            (wiring(args, &table).and_then(|wiring| traits(&wiring)).context(name)?, args.lua.create_table()?);
        let from_one = |ports: Vec<usize>| Vec::from_iter(ports.into_iter().map(|port| port + 1));
        result.set("has_state", traits.has_state)?;
        result.set("looks_ahead", traits.looks_ahead)?;
        result.set("needs_whole", traits.needs_whole)?;
        result.set("input_clocks", &traits.clocks[0][..])?;
        result.set("output_clocks", &traits.clocks[1][..])?;
        result.set("output_needs", Vec::from_iter(traits.output_needs.into_iter().map(from_one)))?;
        Ok((result, traits.by_sequence))
    })?;
    module.add("interleave", interleave)?;
    module.add("separate", |args| {
        let LuaMatrix { kind, matrix, .. } = args.matrix(0, "a port")?;
        let separate = sequences::separate(&matrix, &args.get::<Vec<usize>>(1)?)?;
        Ok(Vec::from_iter(separate.into_iter().map(|m| kind.wrap(m))))
    })?;
    method(module, "explain", |own, _| Ok(own.plan.explain()))?;
    method(module, "chunk_masks", |own, _| Ok(own.wrap(own.plan.chunk_masks())))?;
    method(module, "masks", |own, args| Ok(own.wrap(own.plan.masks(optional_layer(args)?)?)))?;
    method(module, "lengths", |own, args| Ok(own.plan.lengths(optional_layer(args)?).to_vec()))?;
    method(module, "output_lengths", |own, args| Ok(args.lua.create_sequence_from(own.plan.output_lengths())?))?;
    method(module, "has_errors", |own, _| {
        Ok(Vec::from_iter((0..own.plan.input_shapes().count()).map(|port| own.plan.has_error(port))))
    })?;
    method(module, "new_outputs", |own, _| {
        own.plan.output_shapes().map(|shape| own.kind.zeros(shape.whole())).collect::<Result<Vec<_>>>()
    })?;
    // For a caller that shows them to nobody until `finish_forward` has filled them.
    method(module, "unset_outputs", |own, _| {
        let unset = |shape: PortShape| Matrix::unset(own.plan.device(), own.kind.dtype, shape.whole());
        Ok(own.wrap(own.plan.output_shapes().map(unset).collect::<Result<_>>()?))
    })?;
    method(module, "foreign_ports", |own, args| {
        let lists = own.plan.foreign_ports(args.get::<usize>(1)? - 1)?.into_iter();
        Ok(lists.map(|ports| ports.into_iter().map(|steps| own.wrap(steps)).collect()).collect::<Vec<Vec<_>>>())
    })?;
    method(module, "kept_values", |own, args| Ok(own.wrap(own.plan.kept_values(args.get::<usize>(1)? - 1)?)))?;
    method(module, "watched", |own, args| {
        let pass = if args.get(3)? { Pass::Backward } else { Pass::Forward };
        Ok(own.wrap(own.plan.watched(args.get::<usize>(1)? - 1, args.get::<usize>(2)? - 1, pass)?))
    })?;
    method(module, "forget_state", |own, _| {
        own.plan.forget_state();
        Ok(())
    })?;
    method(module, "carried_state", |own, _| Ok(own.wrap(own.plan.carried_state()?)))?;
    method(module, "first_faults", |own, args| {
        let faults = own.plan.first_faults()?.into_iter().enumerate();
        Ok(args.lua.create_table_from(faults.filter_map(|(layer, step)| Some((layer + 1, step? + 1))))?)
    })?;
    method(module, "begin_chunk", |own, args| {
        let new_seq: Vec<usize> = args.get::<Vec<usize>>(2)?.into_iter().map(|row| row - 1).collect();
        own.plan.begin_chunk(&args.get::<Vec<usize>>(1)?, &new_seq)
    })?;
    method(module, "begin_whole", |own, args| {
        let lengths = args.get::<Table>(1)?;
        let ports = (1..=own.plan.input_shapes().count()).map(|port| lengths.raw_get(port));
        own.plan.begin_whole(&ports.collect::<mlua::Result<Vec<_>>>()?, args.get(2)?, args.get(3)?)
    })?;
    method(module, "set_params", |own, args| {
        let params = param_values(&args.get(1)?, own.kind, own.plan.slots().iter().copied())?;
        own.plan.set_params(params);
        Ok(())
    })?;
    method(module, "normalise", |own, args| {
        let by_batch = args.get::<Vec<usize>>(1)?.into_iter().map(|slot| slot - 1).collect();
        own.plan.normalise(Normalising { by_batch, tracks: args.get(2)?, is_shared: args.get(3)? });
        Ok(())
    })?;
    method(module, "start_forward", |own, args| {
        // Nothing runs until all of the caller's matrices are known to fit.
        own.outputs(args.value(3))?;
        own.ports(args.value(4), "err_input", own.plan.output_shapes().map(Some), false)?;
        own.err_outputs(args.value(5))?;
        let inputs = own.ports(args.value(2), "input", own.plan.input_shapes().map(Some), true)?;
        own.plan.start_forward(&settings(args.get(1)?)?, &inputs)
    })?;
    method(module, "finish_forward", |own, args| {
        own.plan.finish_forward(&own.outputs(args.value(1))?)?;
        args.get::<bool>(2)?.then(|| own.report(args)).transpose()
    })?;
    method(module, "report", LuaPlan::report)?;
    method(module, "send_report", |own, args| own.plan.send_report(&args.get::<Vec<bool>>(1)?))?;
    method(module, "start_backward", |own, args| {
        let wanted = own.err_outputs(args.value(2))?.iter().map(Option::is_some).collect();
        let errors = own.ports(args.value(1), "err_input", own.plan.output_shapes().map(Some), args.get(3)?)?;
        own.plan.start_backward(&errors, wanted)
    })?;
    method(module, "finish_backward", |own, args| {
        let err_outputs = own.err_outputs(args.value(1))?;
        own.plan.finish_backward(&err_outputs)
    })?;
    method(module, "advance", |own, _| {
        let sum =
            |sums: &Matrix| with_world(|world| world.map_or(Ok(()), |world| world.allreduce(sums, Reduction::Sum)));
        Ok(own.plan.advance(sum)?.map(|call| (call.layer + 1, call.step + 1)).unzip())
    })
}

fn method<R: IntoLuaMulti>(
    module: &Module,
    name: &str,
    body: impl Fn(&mut LuaPlan, &Args) -> Result<R> + 'static,
) -> Result<()> {
    module.add(name, move |args| {
        let mut own = args.object_mut::<LuaPlan>(0)?;
        body(&mut own, args).with_context(|| own.name.clone())
    })
}

impl LuaPlan {
    /// A table with the fields of a `Report`.
    fn report(&mut self, args: &Args) -> Result<Table> {
        let report = self.plan.report()?;
        let table = args.lua.create_table_from([("sums", report.sums)])?;
        table.set("unfit", Vec::from_iter(report.unfit.into_iter().map(|row| row + 1)))?;
        Ok(table)
    }

    fn wrap(&self, steps: Steps) -> Vec<LuaMatrix> {
        steps.into_iter().map(|matrix| self.kind.wrap(matrix)).collect()
    }

    /// The caller's matrices for one port: one for all steps, or a list.
    fn port(&self, given: &Value, name: &str, port: usize, shape: PortShape) -> Result<Port> {
        let fits = |m: &LuaMatrix, rows: &RangeInclusive<usize>| {
            let (Shape(nrow, ncol), device) = (m.matrix.shape(), m.matrix.device());
            m.kind == self.kind && ncol == shape.width && rows.contains(&nrow) && device == self.plan.device()
        };
        let misfit = |value: &Value, rows: &RangeInclusive<usize>, step: Option<usize>| {
            let (size, device) = (Shape(*rows.end(), shape.width), self.plan.device().backend().name());
            let place = match step {
                Some(t) => format!("at step {}", t + 1),
                None => format!("with {} steps of {} rows", shape.steps, shape.rows),
            };
            let wanted = format!("a {} of {size} on {device}", self.kind.name());
            mismatch(&format!("{name} of port {} {place}", port + 1), &wanted, value)
        };
        let single = |rows: RangeInclusive<usize>| {
            LuaMatrix::of(given).filter(|m| fits(m, &rows)).map(|m| m.matrix).ok_or_else(|| misfit(given, &rows, None))
        };
        let step_rows = shape.fewest_rows..=shape.rows;
        Ok(match given {
            Value::Table(list) => {
                let mut steps = Vec::with_capacity(shape.steps);
                for (t, found) in matrices_in(list, shape.steps)?.enumerate() {
                    match found {
                        Some(m) if fits(&m, &step_rows) => steps.push(m.matrix),
                        _ => return Err(misfit(&list.raw_get(t + 1)?, &step_rows, Some(t))),
                    }
                }
                Port::Steps(steps)
            }
            _ if shape.steps == 1 => Port::Steps(vec![single(step_rows)?]),
            _ => Port::Whole(single(shape.whole().0..=shape.whole().0)?),
        })
    }

    /// One of the four tables. A port without a shape is passed over.
    fn ports(
        &self,
        table: &Value,
        name: &str,
        shapes: impl Iterator<Item = Option<PortShape>>,
        are_required: bool,
    ) -> Result<Vec<Option<Port>>> {
        let port = |(port, shape): (usize, Option<PortShape>)| {
            let given = table.as_table().map_or(Ok(Value::Nil), |ports| ports.raw_get(port + 1))?;
            ensure!(!(are_required && given.is_nil()), "{name} has no matrices for port {}", port + 1);
            shape.filter(|_| !given.is_nil()).map(|shape| self.port(&given, name, port, shape)).transpose()
        };
        shapes.enumerate().map(port).collect()
    }

    fn outputs(&self, table: &Value) -> Result<Vec<Option<Port>>> {
        self.ports(table, "output", self.plan.output_shapes().map(Some), true)
    }

    fn err_outputs(&self, table: &Value) -> Result<Vec<Option<Port>>> {
        let shapes =
            self.plan.input_shapes().enumerate().map(|(port, shape)| self.plan.has_error(port).then_some(shape));
        self.ports(table, "err_output", shapes, false)
    }
}

fn optional_layer(args: &Args) -> Result<Option<usize>> {
    Ok(args.get::<Option<usize>>(1)?.map(|position| position - 1))
}

/// Takes a list of sequences, their type and width, and their name. Gives the whole port, and the lengths.
fn interleave(args: &Args) -> Result<(LuaMatrix, Vec<usize>)> {
    let (list, kind, width) = (args.get::<Table>(0)?, args.get::<MatrixType>(1)?, args.get::<usize>(2)?);
    let (name, device) = (args.get::<LuaString>(3)?.to_string_lossy(), kind.device());
    let sequence = |k: usize| {
        let value: Value = list.raw_get(k)?;
        let found = LuaMatrix::of(&value)
            .filter(|m| m.kind == kind && m.matrix.ncol() == width && *m.matrix.device() == device);
        found
            .map(|m| m.matrix)
            .ok_or_else(|| mismatch(&format!("{name}[{k}]"), &format!("a {} of {width} columns", kind.name()), &value))
    };
    let matrices = (1..=list.raw_len()).map(sequence).collect::<Result<Vec<_>>>()?;
    let lengths: Vec<usize> = matrices.iter().map(Matrix::nrow).collect();
    let cells = lengths.iter().max().map_or(0, |steps| steps * lengths.len());
    ensure!(
        cells <= MAX_WIDTH,
        "{name}: padded to the longest, the sequences are over the limit of {MAX_WIDTH} frames"
    );
    let whole = kind.zeros(Shape(cells, width))?;
    sequences::interleave(&whole.matrix, &matrices)?;
    Ok((whole, lengths))
}

/// Reads what lua/network/flatten.lua wrote.
pub fn wiring(args: &Args, table: &Table) -> Result<Wiring> {
    fn each<T>(table: &Table, key: &str, read: impl Fn(Table) -> Result<T>) -> Result<Vec<T>> {
        table.raw_get::<Table>(key)?.sequence_values().map(|item| read(item?)).collect()
    }
    let text = |table: &Table, key: &str| table.raw_get::<LuaString>(key).map(|text| text.to_string_lossy());
    let source = |table: Table| {
        let shifts = each(&table, "shifts", |edge| Ok((edge.raw_get("shift")?, text(&edge, "name")?.into())))?;
        let leaf = table.raw_get::<Option<usize>>("leaf")?.map(|leaf| leaf - 1);
        Ok(Feeder {
            leaf,
            port: table.raw_get::<usize>("port")? - 1,
            shifts,
            reverses_error: table.raw_get("reverses_error")?,
        })
    };
    let leaf = |table: Table| {
        let kind = match table.raw_get::<Option<AnyUserData>>("native")? {
            Some(definition) => LeafKind::Inlined(definition.borrow::<Definition>()?.fragment.clone()),
            None => LeafKind::Foreign { label: table.raw_get::<Option<usize>>("label")?.map(|port| port - 1) },
        };
        Ok(Leaf {
            id: text(&table, "id")?,
            kind,
            sources: each(&table, "sources", source)?,
            dim_out: table.raw_get("dim_out")?,
        })
    };
    let inputs: Vec<usize> = table.raw_get("inputs")?;
    Ok(Wiring {
        clocks: PortClocks::named(table.raw_get("clocks")?, inputs.len())?,
        inputs,
        leaves: each(table, "leaves", leaf)?,
        outputs: each(table, "outputs", source)?,
        clip: clip(args.lua, &table.raw_get("clip")?)?,
        default: super::args::number(args.lua, &table.raw_get("default")?, "nn_act_default")?,
        forward_only: table.raw_get("forward_only")?,
    })
}
