//! The natives beneath the buffers (docs/data.md). lua/data has checked every argument.

use anyhow::{Context, Result};
use mlua::{BString, Table};

use super::Module;
use super::userdata::{LuaMatrix, MatrixType};
use crate::data::{Fingerprint, FramePool, FrameSettings, Grid, Origin, SequenceSettings, Tracks, keep};
use crate::device::{Device, Matrix};

pub fn register(module: &Module) -> Result<()> {
    // Each takes the fingerprint so far, and returns the new one.
    module.add("add_text", |args| Ok(Fingerprint(args.get(0)?).with_bytes(&args.get::<BString>(1)?).0))?;
    module.add("add_matrix", |args| Ok(Fingerprint(args.get(0)?).with_matrix(&args.matrix(1, "a slot")?.matrix)?.0))?;
    register_pool(module)?;
    register_lanes(module)?;
    register_utterances(module)
}

fn register_utterances(module: &Module) -> Result<()> {
    module.add("keep", |args| {
        let kind: MatrixType = args.get(1)?;
        Ok(kind.wrap(keep(&args.matrix(0, "a slot")?.matrix, &kind.device(), kind.dtype).context("get_data")?))
    })?;
    // Takes copies that `keep` has made, one for each of the first lanes.
    module.add("side_by_side", |args| {
        let (sequences, conf): (Vec<LuaMatrix>, Table) = (args.get(0)?, args.get(1)?);
        let kind: MatrixType = conf.get("type")?;
        let grid = Grid {
            dtype: kind.dtype,
            lanes: conf.get("rows")?,
            steps: conf.get("steps")?,
            width: conf.get("width")?,
            padding: conf.get("padding")?,
        };
        let lanes = sequences.iter().map(|sequence| &sequence.matrix).enumerate();
        Ok(kind.wrap(grid.fill(lanes, &kind.device()).context("get_data")?))
    })
}

fn register_pool(module: &Module) -> Result<()> {
    module.add("new_pool", |args| {
        let conf: Table = args.get(0)?;
        let settings = FrameSettings {
            device: if conf.get("use_gpu")? { Device::accelerator() } else { Device::cpu() },
            dtype: conf.get::<MatrixType>("type")?.dtype,
            capacity: conf.get("capacity")?,
        };
        Ok(args.lua.create_any_userdata(FramePool::new(settings, &args.get::<Vec<usize>>(1)?)?)?)
    })?;
    module.add("push_frames", |args| {
        let utterance = args.matrix(2, "a slot")?.matrix;
        args.object_mut::<FramePool>(0)?.push(args.get(1)?, &utterance).context("get_data")
    })?;
    module.add("pooled_frames", |args| Ok(args.object::<FramePool>(0)?.frames()))?;
    module.add("pooled_rest", |args| {
        let kind: MatrixType = args.get(2)?;
        Ok(args.object::<FramePool>(0)?.rest(args.get(1)?).map(|rest| kind.wrap(rest)))
    })?;
    module.add("store_frames_in", |args| {
        let (storage, what) = (args.matrix(2, "data")?.matrix, args.get::<String>(4)?);
        args.object_mut::<FramePool>(0)?.store_in(args.get(1)?, storage, args.get(3)?).context(what)
    })?;
    module.add("reopen", |args| args.object_mut::<FramePool>(0)?.reopen().context("get_data"))?;
    module.add("pop_frames", |args| {
        let (kind, rows): (MatrixType, _) = (args.get(1)?, args.get(2)?..args.get(3)?);
        let order = (!args.value(4).is_nil()).then(|| args.matrix(4, "rand_map")).transpose()?.map(|m| m.matrix);
        let slots = args.object_mut::<FramePool>(0)?.pop(&kind.device(), rows, order.as_ref()).context("get_data")?;
        Ok(slots.into_iter().map(|slot| kind.wrap(slot)).collect::<Vec<_>>())
    })
}

fn register_lanes(module: &Module) -> Result<()> {
    module.add("new_lanes", |args| {
        let conf: Table = args.get(0)?;
        Ok(args.lua.create_any_userdata(Tracks::new(SequenceSettings {
            dtype: conf.get::<MatrixType>("type")?.dtype,
            batch_size: conf.get("batch_size")?,
            chunk_size: conf.get("chunk_size")?,
            padding: conf.get("padding")?,
            shuffle_frames: conf.get("shuffle_frames")?,
        }))?)
    })?;
    module.add("is_hungry", |args| Ok(args.object::<Tracks>(0)?.is_hungry()))?;
    module.add("push_sequence", |args| {
        let slots: Vec<Matrix> = args.get::<Vec<LuaMatrix>>(1)?.into_iter().map(|slot| slot.matrix).collect();
        let origin =
            Origin { number: args.get(2)?, key: args.get::<Option<BString>>(3)?.map(Vec::from), first_frame: 0 };
        args.object_mut::<Tracks>(0)?.push(&slots, origin).context("get_data")
    })?;
    module.add("occupy", |args| Ok(args.object_mut::<Tracks>(0)?.occupy(args.get(1)?)))?;
    module.add("lane_origin", |args| {
        let lanes = args.object::<Tracks>(0)?;
        let origin = lanes.origin(args.get(1)?).context("the lane has had no sequence")?;
        Ok((origin.first_frame, origin.number, origin.key.clone().map(BString::from)))
    })?;
    module.add("release", |args| {
        args.object_mut::<Tracks>(0)?.release();
        Ok(())
    })?;
    // Returns a matrix for each slot, `seq_length` and `new_seq`.
    // With a true last argument, idle lanes are occupied first.
    module.add("pop_sequences", |args| {
        let (mut lanes, kind): (_, MatrixType) = (args.object_mut::<Tracks>(0)?, args.get(1)?);
        if args.get(2)? {
            lanes.occupy_all();
        }
        let Some(batch) = lanes.pop(&kind.device()).context("get_data")? else {
            return Ok((None, None, None));
        };
        let slots: Vec<_> = batch.slots.into_iter().map(|slot| kind.wrap(slot)).collect();
        Ok((Some(slots), Some(batch.lengths), Some(batch.started.iter().map(|lane| lane + 1).collect::<Vec<_>>())))
    })
}
