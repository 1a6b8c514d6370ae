//! The natives beneath `nerv.import_torch` and `nerv.export_torch` (docs/pytorch.md).

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result};

use super::Module;
use super::files::{curable, path, to_array};
use super::userdata::MatrixType;
use crate::device::Shape;
use crate::formats::atomic::AtomicFile;
use crate::formats::state_dict::{self, Reader, Tensor};
use crate::formats::{self, quote, show};
use crate::with_element;

/// A reader, and its file's name for errors.
struct Opened(Reader, String);

/// The tensors of a file that is yet to be written.
type Draft = BTreeMap<String, Tensor>;

fn place(name: &str) -> String {
    format!("tensor {}", quote(name.as_bytes()))
}

pub fn register(module: &Module) -> Result<()> {
    module.add("open", |args| {
        let path = path(args, 0)?;
        let open = || Reader::new(formats::open(&path).map_err(curable)?);
        let reader = open().with_context(|| format!("cannot read {}", show(&path)))?;
        let (shapes, ties) = (args.lua.create_table_from(reader.shapes())?, args.lua.create_table_from(reader.ties())?);
        Ok((args.lua.create_any_userdata(Opened(reader, show(&path)))?, shapes, ties))
    })?;
    module.add("refuse_pickle", |args| {
        let (path, mut start) = (path(args, 0)?, Vec::new());
        // A pipe can be read only once. Whoever opens the file next reports what else is wrong with it.
        if path.is_file() {
            let _ = File::open(&path).and_then(|file| file.take(9).read_to_end(&mut start));
        }
        state_dict::refuse_pickle(&start).with_context(|| format!("cannot read {}", show(&path)))
    })?;
    module.add("read", |args| {
        let (Opened(reader, path), name) = (&mut *args.object_mut::<Opened>(0)?, args.get::<String>(1)?);
        let (kind, shape): (MatrixType, [usize; 2]) = (args.get(2)?, [args.get(3)?, args.get(4)?]);
        let mut read = || {
            let array = reader.tensor(&name)?.into_matrix(shape)?;
            let loaded = kind.zeros(Shape(shape[0], shape[1]))?;
            with_element!(kind.dtype, T => loaded.matrix.write(&array.into_vec::<T>()?))?;
            anyhow::Ok(loaded)
        };
        read().with_context(|| format!("{path}: {}", place(&name)))
    })?;
    module.add("new_draft", |args| Ok(args.lua.create_any_userdata(Draft::new())?))?;
    module.add("add", |args| {
        let (name, array) = (args.get::<String>(1)?, to_array(&args.matrix(2, "the tensor")?.matrix)?);
        let tensor = Tensor::new(&array, args.get(3)?, &args.get::<String>(4)?).with_context(|| place(&name))?;
        args.object_mut::<Draft>(0)?.insert(name, tensor);
        Ok(())
    })?;
    module.add("copy", |args| {
        let (Opened(reader, path), stored) = (&mut *args.object_mut::<Opened>(2)?, args.get::<String>(3)?);
        let tensor = reader.tensor(&stored).with_context(|| format!("{path}: {}", place(&stored)))?;
        args.object_mut::<Draft>(0)?.insert(args.get(1)?, tensor);
        Ok(())
    })?;
    module.add("write", |args| {
        let (draft, path) = (args.object::<Draft>(0)?, path(args, 1)?);
        let write = || {
            let file = AtomicFile::create(&path).map_err(curable)?;
            state_dict::write(&draft, &mut file.file())?;
            file.commit()
        };
        write().with_context(|| format!("cannot write {}", show(&path)))
    })
}
