//! ONNX files: the messages of `onnx.proto` that a model needs, under its field numbers (docs/onnx.md).

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use prost::Message;

use super::atomic::{AtomicFile, is_stream};
use super::show;

/// The version of the operators, and that of the format which came out with it.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;
/// No reader of protocol buffers takes a longer message.
const MAX_BYTES: usize = i32::MAX as usize;
/// External tensors start on pages, so that a reader can map them. Those below a page stay in the model, where shape
/// inference can read them.
const PAGE: usize = 4096;

/// Values of `TensorProto.DataType`.
pub const FLOAT: i32 = 1;
pub const INT64: i32 = 7;
pub const DOUBLE: i32 = 11;

#[derive(Message)]
pub struct Model {
    #[prost(int64, tag = "1")]
    ir_version: i64,
    #[prost(string, tag = "2")]
    producer_name: String,
    #[prost(string, tag = "3")]
    producer_version: String,
    #[prost(message, required, tag = "7")]
    graph: Graph,
    #[prost(message, repeated, tag = "8")]
    opset_import: Vec<OperatorSet>,
    #[prost(message, repeated, tag = "14")]
    metadata_props: Vec<Entry>,
}

#[derive(Message)]
struct OperatorSet {
    #[prost(string, required, tag = "1")]
    domain: String,
    #[prost(int64, tag = "2")]
    version: i64,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, required, tag = "2")]
    value: String,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<Node>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializer: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    pub input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub output: Vec<ValueInfo>,
}

#[derive(Message)]
pub struct Node {
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attribute: Vec<Attribute>,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    /// Optional, so that a 0 is written too.
    #[prost(int64, optional, tag = "3")]
    int: Option<i64>,
    #[prost(message, optional, tag = "6")]
    graph: Option<Graph>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    ints: Vec<i64>,
    /// An `AttributeType`, which says which of the three is meant.
    #[prost(int32, tag = "20")]
    kind: i32,
}

impl Attribute {
    pub fn of_int(name: &str, int: i64) -> Self {
        Self { name: name.into(), int: Some(int), kind: 2, ..Self::default() }
    }

    pub fn of_graph(name: &str, graph: Graph) -> Self {
        Self { name: name.into(), graph: Some(graph), kind: 5, ..Self::default() }
    }

    pub fn of_ints(name: &str, ints: &[i64]) -> Self {
        Self { name: name.into(), ints: ints.into(), kind: 7, ..Self::default() }
    }
}

#[derive(Message)]
pub struct Tensor {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    data_type: i32,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "vec", tag = "9")]
    raw_data: Vec<u8>,
    #[prost(message, repeated, tag = "13")]
    external_data: Vec<Entry>,
    /// 1 for external data.
    #[prost(int32, tag = "14")]
    data_location: i32,
}

impl Tensor {
    /// `raw_data` has the elements in row order and little-endian.
    pub fn new(data_type: i32, dims: &[i64], raw_data: Vec<u8>) -> Self {
        Self { dims: dims.into(), data_type, raw_data, ..Self::default() }
    }
}

#[derive(Message)]
pub struct ValueInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    kind: Type,
}

#[derive(Message)]
struct Type {
    #[prost(message, required, tag = "1")]
    tensor_type: TensorType,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = "1")]
    elem_type: i32,
    #[prost(message, required, tag = "2")]
    shape: TensorShape,
}

#[derive(Message)]
struct TensorShape {
    #[prost(message, repeated, tag = "1")]
    dim: Vec<Dimension>,
}

/// A size, or the name of one that varies. Readers take sizes of one name to be equal.
#[derive(Clone, Message)]
pub struct Dimension {
    #[prost(int64, optional, tag = "1")]
    size: Option<i64>,
    #[prost(string, optional, tag = "2")]
    label: Option<String>,
}

impl Dimension {
    pub fn fixed(size: usize) -> Self {
        Self { size: Some(size as i64), label: None }
    }

    pub fn named(label: &str) -> Self {
        Self { size: None, label: Some(label.into()) }
    }

    /// The size of what is left by a stride.
    pub fn strided(&self, stride: usize) -> Self {
        match &self.label {
            Some(label) if stride > 1 => Self::named(&format!("{label}_by_{stride}")),
            _ => self.clone(),
        }
    }
}

impl ValueInfo {
    pub fn new(name: String, elem_type: i32, dim: Vec<Dimension>) -> Self {
        Self { name, kind: Type { tensor_type: TensorType { elem_type, shape: TensorShape { dim } } } }
    }
}

impl Model {
    pub fn new(graph: Graph, metadata: impl IntoIterator<Item = (String, String)>) -> Self {
        Self {
            ir_version: IR_VERSION,
            producer_name: "nerv".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            graph,
            opset_import: vec![OperatorSet { domain: String::new(), version: OPSET }],
            metadata_props: metadata.into_iter().map(|(key, value)| Entry { key, value }).collect(),
        }
    }

    /// The weights go into a second file, whose name ends in `.data`, if they are wanted `apart` or are too large.
    pub fn save(mut self, path: &Path, apart: bool) -> Result<()> {
        expect_replaceable(path)?;
        let mut file = AtomicFile::create(path)?;
        let mut weights = (apart || self.encoded_len() > MAX_BYTES).then(|| self.move_weights(path)).transpose()?;
        ensure!(self.encoded_len() <= MAX_BYTES, "even without its weights, the model is over ONNX's limit of 2 GB");
        file.file().write_all(&self.encode_to_vec())?;
        AtomicFile::commit_all(&mut Vec::from_iter(weights.iter_mut().chain([&mut file])))
    }

    fn move_weights(&mut self, model: &Path) -> Result<AtomicFile> {
        ensure!(!is_stream(model), "the weights need a file of their own, so the model must go to a file too");
        let path = PathBuf::from([model.as_os_str(), ".data".as_ref()].join("".as_ref()));
        let location = path.file_name().and_then(|name| name.to_str()).context("the name must be in UTF-8")?;
        let (file, mut offset) = (AtomicFile::create(&path).with_context(|| show(&path))?, 0);
        for tensor in self.graph.initializer.iter_mut().filter(|tensor| tensor.raw_data.len() >= PAGE) {
            let bytes = std::mem::take(&mut tensor.raw_data);
            file.file().write_all_at(&bytes, offset as u64)?;
            let place =
                [("location", location.into()), ("offset", offset.to_string()), ("length", bytes.len().to_string())];
            tensor.external_data = place.map(|(key, value)| Entry { key: key.into(), value }).into();
            tensor.data_location = 1;
            offset += bytes.len().next_multiple_of(PAGE);
        }
        Ok(file)
    }
}

/// A slip of the hand must not cost a trained model, whether or not this process has read it.
fn expect_replaceable(path: &Path) -> Result<()> {
    if !path.is_file() || is_stream(path) || path.extension().is_some_and(|ending| ending == "onnx") {
        return Ok(());
    }
    let (own_start, mut start) = (Model::new(Graph::default(), []).encode_to_vec(), Vec::new());
    // These bytes hold the version of the format and the producer's name.
    File::open(path)?.take(8).read_to_end(&mut start)?;
    ensure!(own_start.starts_with(&start), "that would overwrite a file which is no ONNX model");
    Ok(())
}
