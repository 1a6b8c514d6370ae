//! Models as safetensors. The metadata entry `nerv` holds, as JSON, what a chunk file has beside its matrices.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::{Value, json};
use tempfile::SpooledTempFile;

use super::array::{Array, Number, Values, matrix_shape, with_room, with_values};
use super::literal::Literal;
use super::model::{Entry, Header};
use super::payload::{Part, Payload};
use super::{Input, quote, read_bytes};

pub(super) const KEY: &str = "nerv";
const VERSION: u64 = 1;
/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

const _: () = assert!(cfg!(target_endian = "little"), "tensors are written as they lie in memory");

/// Whether a file that starts so is safetensors: a length below 4 GiB, and then JSON.
pub fn recognise(start: &[u8]) -> bool {
    start.get(4..9) == Some(b"\0\0\0\0{")
}

/// Where the parts of one payload lie.
pub struct Pieces {
    data_start: u64,
    parts: Vec<Stored>,
}

enum Stored {
    Text(String),
    Tensor(TensorInfo),
}

impl Pieces {
    pub fn read(&self, input: &mut impl Input) -> Result<Payload> {
        let read = |part: &Stored| match part {
            Stored::Text(text) => Ok(Part::Text(text.clone().into())),
            Stored::Tensor(TensorInfo { dtype, shape, data_offsets: (first, end) }) => {
                let shape = matrix_shape(shape)?;
                input.seek(SeekFrom::Start(self.data_start + *first as u64))?;
                Ok(Part::Array(Array { shape, values: decode(*dtype, &read_bytes(input, (end - first) as u64)?)? }))
            }
        };
        self.parts.iter().map(read).collect::<Result<_>>().map(Payload::new)
    }
}

pub(super) fn decode(dtype: Dtype, bytes: &[u8]) -> Result<Values> {
    fn each<const N: usize, T: Number>(bytes: &[u8], number: impl Fn([u8; N]) -> T) -> Result<Values> {
        let mut values = with_room(bytes.len() / N)?;
        values.extend(bytes.as_chunks().0.iter().copied().map(number));
        Ok(T::wrap(values))
    }
    match dtype {
        Dtype::F64 => each(bytes, f64::from_le_bytes),
        Dtype::F32 => each(bytes, f32::from_le_bytes),
        Dtype::F16 => each(bytes, |x| f16::from_le_bytes(x).to_f32()),
        Dtype::BF16 => each(bytes, |x| bf16::from_le_bytes(x).to_f32()),
        Dtype::I64 => each(bytes, i64::from_le_bytes),
        Dtype::I32 => each(bytes, |x| i64::from(i32::from_le_bytes(x))),
        Dtype::I16 => each(bytes, |x| i64::from(i16::from_le_bytes(x))),
        Dtype::I8 => each(bytes, |x| i64::from(i8::from_le_bytes(x))),
        Dtype::U32 => each(bytes, |x| i64::from(u32::from_le_bytes(x))),
        Dtype::U16 => each(bytes, |x| i64::from(u16::from_le_bytes(x))),
        Dtype::U8 | Dtype::BOOL => each(bytes, |[x]| i64::from(x)),
        other => bail!("elements of type {other} cannot be read; convert them to F32"),
    }
}

/// Lists the objects that the metadata describes, and then each other tensor as a parameter. Reads no tensor.
pub fn index(input: &mut impl Input) -> Result<Vec<(Entry, Pieces)>> {
    let (data_start, metadata) = read_header(input)?;
    let mut tensors: BTreeMap<_, _> = metadata.tensors().into_iter().collect();
    let mut objects = match metadata.metadata().as_ref().and_then(|entries| entries.get(KEY)) {
        Some(text) => described(text, &mut tensors).with_context(|| format!("the metadata entry {KEY:?}"))?,
        None => Vec::new(),
    };
    objects.extend(tensors.into_iter().map(|(name, tensor)| {
        let class = if let [] | [_] | [1, _] = tensor.shape[..] { "nerv.BiasParam" } else { "nerv.LinearTransParam" };
        (Header::new(&name, class, Literal::Nil), vec![Stored::Tensor(tensor.clone())])
    }));
    let locate = |(header, parts): (Header, _)| {
        (Entry { place: format!("tensor {}", header.name()), header }, Pieces { data_start, parts })
    };
    Ok(objects.into_iter().map(locate).collect())
}

/// The crate's own reader wants the whole file in memory, so it is given the header alone.
pub(super) fn read_header(input: &mut impl Input) -> Result<(u64, Metadata)> {
    let length = input.seek(SeekFrom::End(0))?;
    ensure!(length >= 8, "the file has {length} bytes, too few for safetensors");
    input.rewind()?;
    let mut size = [0; 8];
    Read::read_exact(input, &mut size)?;
    let size = u64::from_le_bytes(size);
    ensure!(size <= MAX_HEADER, "it is not safetensors: its header would have {size} bytes");
    ensure!(size <= length - 8, "the file ends after {} of its header's {size} bytes", length - 8);
    let metadata: Metadata = serde_json::from_slice(&read_bytes(input, size)?).context("the header is damaged")?;
    let (found, needed) = (length - 8 - size, metadata.data_len() as u64);
    let is_cut = |name: &String| metadata.info(name).is_some_and(|tensor| tensor.data_offsets.1 as u64 > found);
    if let Some(name) = metadata.offset_keys().into_iter().find(is_cut) {
        bail!("tensor {}: the file ends after {found} of its {needed} bytes of data", quote(name.as_bytes()));
    }
    ensure!(found == needed, "{} bytes follow the last tensor", found - needed);
    Ok((8 + size, metadata))
}

/// Removes the tensors that it uses from `tensors`.
fn described(text: &str, tensors: &mut BTreeMap<String, &TensorInfo>) -> Result<Vec<(Header, Vec<Stored>)>> {
    let root: Value = serde_json::from_str(text)?;
    ensure!(root["version"] == VERSION, "it has version {}, and this nerv reads version {VERSION}", root["version"]);
    let mut objects = Vec::new();
    for (id, object) in root["params"].as_object().context("it has no params")? {
        let mut read = || {
            let class = object["type"].as_str().context("it has no type")?;
            let info =
                object["info"].as_str().map(|info| Literal::parse(info.as_bytes())).transpose().context("info")?;
            let mut parts = Vec::new();
            for part in object["parts"].as_array().context("it has no parts")? {
                match (part["text"].as_str(), parts.last_mut()) {
                    (Some(more), Some(Stored::Text(text))) => text.push_str(more),
                    (Some(text), _) => parts.push(Stored::Text(text.into())),
                    (None, _) => {
                        let tensor = part["tensor"].as_str().and_then(|name| tensors.remove(name));
                        let missing = || format!("the file has no tensor {}", part["tensor"]);
                        parts.push(Stored::Tensor(tensor.with_context(missing)?.clone()));
                    }
                }
            }
            anyhow::Ok((Header::new(id, class, info.unwrap_or(Literal::Nil)), parts))
        };
        objects.push(read().with_context(|| quote(id.as_bytes()))?);
    }
    Ok(objects)
}

/// One object of a file that is being written.
pub struct Object {
    id: String,
    class: String,
    /// As Lua text, since JSON cannot tell the key 1 from the key "1".
    info: Option<String>,
    parts: Vec<Written>,
}

enum Written {
    Text(Vec<u8>),
    /// Its offsets are those in the [`Spool`].
    Tensor(TensorInfo),
}

/// Keeps the tensors until the header, which comes first and needs them all, can be written. Those of a large model
/// wait in a nameless file, so that memory holds no second copy of it.
pub struct Spool(SpooledTempFile);

impl Spool {
    pub fn new(folder: &Path) -> Self {
        const IN_MEMORY: usize = 16 << 20;
        Self(tempfile::spooled_tempfile_in(IN_MEMORY, folder))
    }

    pub fn store(&mut self, array: &Array) -> io::Result<TensorInfo> {
        let (first, bytes) = (self.0.stream_position()? as usize, bytes_of(array));
        self.0.write_all(bytes)?;
        Ok(TensorInfo { dtype: dtype_of(array), shape: array.shape.into(), data_offsets: (first, first + bytes.len()) })
    }

    fn copy(&mut self, tensor: &TensorInfo, out: &mut impl Write) -> io::Result<()> {
        const BLOCK: usize = 1 << 20;
        let (first, end) = tensor.data_offsets;
        self.0.seek(SeekFrom::Start(first as u64))?;
        let stored = (&mut self.0).take((end - first) as u64);
        io::copy(&mut BufReader::with_capacity(BLOCK.min(end - first), stored), out).map(drop)
    }
}

impl Object {
    pub fn new(header: &Header, info: Option<&[u8]>) -> Result<Self> {
        let text = |value: &Literal, what| match value {
            Literal::String(bytes) if let Ok(text) = str::from_utf8(bytes) => Ok(text.to_owned()),
            _ => bail!("in safetensors, {what} must be UTF-8 text"),
        };
        let info = info.map(|info| text(&Literal::String(info.into()), "info")).transpose()?;
        let (id, class) = (text(header.table().field("id"), "an id")?, text(header.table().field("type"), "a type")?);
        Ok(Self { id, class, info, parts: Vec::new() })
    }

    pub fn add_text(&mut self, more: &[u8]) {
        match self.parts.last_mut() {
            Some(Written::Text(text)) => text.extend_from_slice(more),
            _ => self.parts.push(Written::Text(more.into())),
        }
    }

    /// Takes what [`Spool::store`] has returned.
    pub fn add_tensor(&mut self, tensor: TensorInfo) {
        self.parts.push(Written::Tensor(tensor));
    }
}

/// An object's first matrix is the tensor `id`, and the others are `id#2`, `id#3` and so on.
pub fn write(objects: &[Object], spool: &mut Spool, out: &mut impl Write) -> Result<()> {
    // As in a chunk file, the last object with an id counts.
    let objects: BTreeMap<_, _> = objects.iter().map(|object| (&object.id, object)).collect();
    let (mut params, mut arrays) = (serde_json::Map::new(), Vec::new());
    let mut names = BTreeSet::from(["__metadata__".to_owned()]);
    for (id, object) in objects {
        let (mut parts, first) = (Vec::new(), arrays.len());
        for part in &object.parts {
            parts.push(match part {
                Written::Text(text) => {
                    let binary = || format!("{id:?}: in safetensors, what a class writes itself must be UTF-8 text");
                    json!({ "text": str::from_utf8(text).ok().with_context(binary)? })
                }
                Written::Tensor(array) => {
                    let name =
                        if arrays.len() == first { id.clone() } else { format!("{id}#{}", arrays.len() - first + 1) };
                    ensure!(names.insert(name.clone()), "the tensor name {name:?} is taken");
                    arrays.push((name.clone(), array));
                    json!({ "tensor": name })
                }
            });
        }
        params.insert(id.clone(), json!({ "type": object.class, "info": object.info, "parts": parts }));
    }
    // Wide elements come first, so that every tensor is aligned for readers that map the file.
    arrays.sort_by_key(|(_, array)| array.dtype == Dtype::F32);
    let entry = (KEY, json!({ "version": VERSION, "params": params }).to_string());
    write_header(entry, arrays.iter().map(|(name, array)| (name.clone(), (*array).clone())), out)?;
    Ok(arrays.iter().try_for_each(|(_, array)| spool.copy(array, out))?)
}

/// Lays the tensors end to end, so of their offsets only the lengths count. The metadata is a single entry, because the
/// crate writes several in an order that changes from run to run.
pub(super) fn write_header(
    (key, value): (&str, String),
    tensors: impl Iterator<Item = (String, TensorInfo)>,
    out: &mut impl Write,
) -> Result<()> {
    let mut end = 0;
    let tensors = tensors.map(|(name, tensor)| {
        let first = end;
        end += tensor.data_offsets.1 - tensor.data_offsets.0;
        (name, TensorInfo { data_offsets: (first, end), ..tensor })
    });
    let metadata = Metadata::new(Some(HashMap::from([(key.to_owned(), value)])), tensors.collect())?;
    let mut header = serde_json::to_vec(&metadata)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    ensure!(
        header.len() as u64 <= MAX_HEADER,
        "the header would have {} bytes, more than the format allows",
        header.len()
    );
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    Ok(out.write_all(&header)?)
}

fn dtype_of(array: &Array) -> Dtype {
    match array.values {
        Values::F32(_) => Dtype::F32,
        Values::F64(_) => Dtype::F64,
        Values::I64(_) => Dtype::I64,
    }
}

fn bytes_of(array: &Array) -> &[u8] {
    with_values!(&array.values, list => bytemuck::cast_slice(list))
}
