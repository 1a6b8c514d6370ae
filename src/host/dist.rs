//! The natives beneath `nerv.dist` and training on several ranks. In a process that is alone they change nothing.

use std::hash::Hasher;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use mlua::{LuaString, Table};

use super::Module;
use super::args::Args;
use super::userdata::{LuaMatrix, MatrixType};
use crate::device::{Matrix, Shape, cpu};
use crate::dist::{self, Reduction, with_world};
use crate::with_element;

/// Each matrix of a block starts on a cache line.
const ALIGNMENT: usize = 16;

/// A mean is a sum that Lua then divides.
fn reduction(args: &Args) -> Result<Reduction> {
    Ok(match args.get::<String>(1)?.as_str() {
        "max" => Reduction::Max,
        "min" => Reduction::Min,
        _ => Reduction::Sum,
    })
}

fn bytes_of(m: &Matrix) -> Result<Vec<u8>> {
    with_element!(m.dtype(), T => Ok(bytemuck::cast_slice(&m.to_vec::<T>()?).to_vec()))
}

pub fn register(module: &Module) -> Result<()> {
    module.add("join", |_| with_world(|world| Ok(world.map_or((0, 1), |world| (world.rank, world.size)))))?;
    module.add("joined_rank", |_| Ok(dist::joined_rank()))?;
    module.add("whereabouts", |_| Ok((dist::host_name(), std::process::id(), cpu::threads())))?;
    module.add("leave", |args| args.get(0).map(dist::leave))?;
    module.add("barrier", |_| with_world(|world| world.map_or(Ok(()), |world| world.barrier())))?;
    module.add("allreduce_numbers", |args| {
        let (mut numbers, reduction): (Vec<f64>, _) = (args.get(0)?, reduction(args)?);
        with_world(|world| world.map_or(Ok(()), |world| world.allreduce_numbers(&mut numbers, reduction)))?;
        Ok(numbers)
    })?;
    module.add("allreduce", |args| {
        let (m, reduction) = (args.matrix(0, "the value")?.matrix, reduction(args)?);
        with_world(|world| world.map_or(Ok(()), |world| world.allreduce(&m, reduction)))
    })?;
    module.add("broadcast_text", |args| {
        let (text, root) = (args.get::<LuaString>(0)?.as_bytes().to_vec(), args.get(1)?);
        let text = with_world(|world| world.map_or(Ok(text.clone()), |world| world.broadcast(&text, root)))?;
        Ok(args.lua.create_string(text)?)
    })?;
    module.add("broadcast", |args| {
        let (m, root) = (args.matrix(0, "the value")?.matrix, args.get(1)?);
        with_world(|world| {
            let Some(world) = world else { return Ok(()) };
            let bytes = world.broadcast(&if world.rank == root { bytes_of(&m)? } else { Vec::new() }, root)?;
            ensure!(bytes.len() == m.len() * m.dtype().size(), "the matrix of rank {root} has another size or type");
            with_element!(m.dtype(), T => m.write(&bytemuck::pod_collect_to_vec::<u8, T>(&bytes)))
        })
    })?;
    // Equal on two ranks only if the matrices have the same bits.
    module.add("checksum", |args| {
        let mut hasher = rustc_hash::FxHasher::default();
        hasher.write(&bytes_of(&args.matrix(0, "the value")?.matrix)?);
        Ok((hasher.finish() >> 16) as f64)
    })?;
    module.add("block", |args| block(args.get(0)?, &args.get::<Vec<Table>>(1)?))?;
    module.add("take_diagonal", |args| {
        args.matrix(0, "the row")?.matrix.copy_from(&args.matrix(1, "the square")?.matrix.diagonal())
    })?;
    module.add("put_diagonal", |args| {
        args.matrix(1, "the square")?.matrix.diagonal().copy_from(&args.matrix(0, "the row")?.matrix)
    })?;
    module.add("drop_output", |_| {
        let nothing = std::fs::File::options().write(true).open("/dev/null").context("cannot open /dev/null")?;
        // SAFETY: both descriptors are open, and standard output stays so.
        ensure!(unsafe { libc::dup2(nothing.as_raw_fd(), libc::STDOUT_FILENO) } >= 0, "cannot drop standard output");
        Ok(())
    })
}

/// Matrices of those shapes that lie in one larger matrix, so that one message carries them all without a copy.
fn block(kind: MatrixType, shapes: &[Table]) -> Result<(LuaMatrix, Vec<LuaMatrix>)> {
    let shapes = shapes.iter().map(|shape| Ok(Shape(shape.get(1)?, shape.get(2)?))).collect::<Result<Vec<_>>>()?;
    let lines = |&Shape(nrow, ncol): &Shape| (nrow * ncol).div_ceil(ALIGNMENT);
    let (whole, mut first) = (kind.zeros(Shape(shapes.iter().map(lines).sum(), ALIGNMENT))?, 0);
    let view = |shape: &Shape| {
        let own = whole.matrix.rows(first..first + lines(shape));
        first += own.nrow();
        kind.wrap(own.reshaped(Shape(own.len(), 1)).rows(0..shape.0 * shape.1).reshaped(*shape))
    };
    let views = shapes.iter().map(view).collect();
    Ok((whole, views))
}
