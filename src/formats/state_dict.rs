//! PyTorch's `state_dict` in safetensors: named tensors of any number of dimensions (docs/pytorch.md).
//!
//! A tensor travels as a matrix with the same elements in the same order. `lua/pytorch/` knows what they mean.

use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::array::{Array, Number, with_room, with_values};
use super::{Input, read_bytes, tensors};

/// Whether a file that starts so is from `torch.save`, which writes a zip archive, or before 1.6 a bare pickle.
pub fn is_pickled(start: &[u8]) -> bool {
    matches!(start, [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..]) && !tensors::recognise(start)
}

pub fn refuse_pickle(start: &[u8]) -> Result<()> {
    ensure!(
        !is_pickled(start),
        "it is a zip archive or a pickle, as torch.save writes, and nerv never unpickles a file. In Python, save the \
         weights with safetensors.torch.save_model(model, 'model.safetensors'), or those of a state_dict with \
         safetensors.torch.save_file({{k: v.clone().contiguous() for k, v in torch.load(FILE, map_location='cpu', \
         weights_only=True).items()}}, 'model.safetensors'). Then call nerv.import_torch (docs/pytorch.md)"
    );
    Ok(())
}

/// A tensor as it is stored.
pub struct Tensor {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Tensor {
    /// Rounds the elements to `dtype`, which is `f64`, `f32`, `f16`, `bf16` or `i64`.
    pub fn new(array: &Array, shape: Vec<usize>, dtype: &str) -> Result<Self> {
        fn each<const N: usize>(array: &Array, encode: impl Fn(f64) -> Option<[u8; N]>) -> Result<Vec<u8>> {
            let mut bytes = with_room(array.shape[0] * array.shape[1] * N)?;
            with_values!(&array.values, list => for x in list.iter().map(|x| x.widen()) {
                bytes.extend(encode(x).with_context(|| format!("it holds {x:e}"))?);
            });
            Ok(bytes)
        }
        let count = shape.iter().try_fold(1, |count: usize, &size| count.checked_mul(size));
        ensure!(count == Some(array.shape[0] * array.shape[1]), "{:?} cannot become {shape:?}", array.shape);
        let half = |x: f64| Some(f16::from_f64(x)).filter(|y| y.is_finite() == x.is_finite());
        let brain = |x: f64| Some(bf16::from_f64(x)).filter(|y| y.is_finite() == x.is_finite());
        let (stored, bytes) = match dtype {
            "f64" => (Dtype::F64, each(array, |x| Some(x.to_le_bytes()))),
            "f32" => (Dtype::F32, each(array, |x| f32::narrow(x).map(f32::to_le_bytes))),
            "f16" => (Dtype::F16, each(array, |x| half(x).map(f16::to_le_bytes))),
            "bf16" => (Dtype::BF16, each(array, |x| brain(x).map(bf16::to_le_bytes))),
            "i64" => (Dtype::I64, each(array, |x| i64::narrow(x).map(i64::to_le_bytes))),
            _ => bail!("there is no element type {dtype}"),
        };
        Ok(Self { dtype: stored, shape, bytes: bytes.with_context(|| format!("it does not fit {dtype}"))? })
    }

    /// Whole numbers are refused, as quantised weights mean nothing without their scales.
    pub fn into_matrix(self, shape: [usize; 2]) -> Result<Array> {
        let is_real = matches!(self.dtype, Dtype::F64 | Dtype::F32 | Dtype::F16 | Dtype::BF16);
        ensure!(is_real, "its elements are {}, and weights must be F32, F64, F16 or BF16", self.dtype);
        let count = self.bytes.len() * 8 / self.dtype.bitsize();
        ensure!(shape[0].checked_mul(shape[1]) == Some(count), "{:?} cannot become {shape:?}", self.shape);
        Ok(Array { shape, values: tensors::decode(self.dtype, &self.bytes)? })
    }
}

pub struct Reader {
    input: Box<dyn Input>,
    data_start: u64,
    metadata: Metadata,
}

impl Reader {
    pub fn new(mut input: Box<dyn Input>) -> Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(9).read_to_end(&mut start)?;
        refuse_pickle(&start)?;
        let (data_start, metadata) = tensors::read_header(&mut input)?;
        let is_ours = metadata.metadata().as_ref().is_some_and(|entries| entries.contains_key(tensors::KEY));
        ensure!(!is_ours, "it is a model of nerv's and no state_dict, so ParamRepo:import reads it");
        Ok(Self { input, data_start, metadata })
    }

    pub fn shapes(&self) -> impl Iterator<Item = (String, Vec<usize>)> {
        self.metadata.tensors().into_iter().map(|(name, tensor)| (name, tensor.shape.clone()))
    }

    /// `safetensors.torch.save_model` stores tied weights once. In the metadata, each name that it has left out leads
    /// to the one that it has kept.
    pub fn ties(&self) -> impl Iterator<Item = (String, String)> {
        let has = |name: &str| self.metadata.info(name).is_some();
        let entries = self.metadata.metadata().iter().flatten();
        entries.filter(move |(left, kept)| has(kept) && !has(left)).map(|(left, kept)| (left.clone(), kept.clone()))
    }

    pub fn tensor(&mut self, name: &str) -> Result<Tensor> {
        let TensorInfo { dtype, shape, data_offsets: (first, end) } =
            self.metadata.info(name).context("the file has no such tensor")?.clone();
        self.input.seek(SeekFrom::Start(self.data_start + first as u64))?;
        Ok(Tensor { dtype, shape, bytes: read_bytes(&mut self.input, (end - first) as u64)? })
    }
}

pub fn write(named: &BTreeMap<String, Tensor>, out: &mut impl Write) -> Result<()> {
    let mut ordered = Vec::from_iter(named);
    // Wide elements come first, so that every tensor is aligned for readers that map the file.
    ordered.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype.bitsize()));
    let sizes = ordered.iter().map(|(name, tensor)| {
        let (dtype, shape) = (tensor.dtype, tensor.shape.clone());
        (name.to_string(), TensorInfo { dtype, shape, data_offsets: (0, tensor.bytes.len()) })
    });
    // Hugging Face's loaders ask for this entry.
    tensors::write_header(("format", "pt".into()), sizes, out)?;
    Ok(ordered.iter().try_for_each(|(_, tensor)| out.write_all(&tensor.bytes))?)
}
