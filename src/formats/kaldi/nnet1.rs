//! The models of Kaldi's nnet1 (docs/nnet1.md): what their components hold. `read` and `write` have the syntax.
//!
//! The spellings of 2015, such as `<ClipGradient>` and `<DropoutRetention>`, are written back as they were read. A
//! binary model comes back byte for byte, which the tests check on the samples in tests/files/nnet1.

mod read;
mod write;

use anyhow::Result;

use super::super::stream::Stream;
use super::super::text::decode_all;
use super::{BINARY, is_binary};

const START: &str = "<Nnet>";
const END: &str = "</Nnet>";
const END_OF_COMPONENT: &str = "<!EndOfComponent>";
const CELLS: &str = "<CellDim>";
const BRANCH_COUNT: &str = "<NestedNnetCount>";
const BRANCH: &str = "<NestedNnet>";
const END_OF_BRANCHES: &str = "</ParallelComponent>";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Affine,
    Linear,
    Shift,
    Scale,
    Splice,
    Copy,
    Sigmoid,
    Tanh,
    ParametricRelu,
    Dropout,
    LengthNorm,
    Softmax,
    HiddenSoftmax,
    BlockSoftmax,
    Lstm,
    Blstm,
    Parallel,
}

/// The markers that end in `Streams` are those of 2015.
const MARKERS: [(&str, Kind); 19] = [
    ("<AffineTransform>", Kind::Affine),
    ("<LinearTransform>", Kind::Linear),
    ("<AddShift>", Kind::Shift),
    ("<Rescale>", Kind::Scale),
    ("<Splice>", Kind::Splice),
    ("<Copy>", Kind::Copy),
    ("<Sigmoid>", Kind::Sigmoid),
    ("<Tanh>", Kind::Tanh),
    ("<ParametricRelu>", Kind::ParametricRelu),
    ("<Dropout>", Kind::Dropout),
    ("<LengthNormComponent>", Kind::LengthNorm),
    ("<Softmax>", Kind::Softmax),
    ("<HiddenSoftmax>", Kind::HiddenSoftmax),
    ("<BlockSoftmax>", Kind::BlockSoftmax),
    ("<LstmProjected>", Kind::Lstm),
    ("<LstmProjectedStreams>", Kind::Lstm),
    ("<BlstmProjected>", Kind::Blstm),
    ("<BlstmProjectedStreams>", Kind::Blstm),
    ("<ParallelComponent>", Kind::Parallel),
];

impl Kind {
    /// The real numbers that may come before a component's data, in any order.
    fn settings(self) -> &'static [&'static str] {
        match self {
            Self::Affine => &["<LearnRateCoef>", "<BiasLearnRateCoef>", "<MaxNorm>"],
            Self::Linear | Self::Shift | Self::Scale => &["<LearnRateCoef>"],
            Self::ParametricRelu => &["<AlphaLearnRateCoef>", "<BetaLearnRateCoef>"],
            Self::Dropout => &["<DropoutRate>", "<DropoutRetention>"],
            Self::Lstm | Self::Blstm => &[
                "<LearnRateCoef>",
                "<BiasLearnRateCoef>",
                "<CellClip>",
                "<DiffClip>",
                "<CellDiffClip>",
                "<GradClip>",
                "<ClipGradient>",
            ],
            _ => &[],
        }
    }

    fn has_integers(self) -> bool {
        matches!(self, Self::Splice | Self::Copy | Self::BlockSoftmax)
    }
}

/// A matrix or a vector of a component.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// What it is within its component.
    pub role: String,
    /// A matrix has a row for each output. A vector has no rows.
    pub rows: Option<usize>,
    pub columns: usize,
    /// In an outline there are none.
    pub values: Vec<f32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Component {
    pub marker: &'static str,
    pub kind: Kind,
    /// The file has no names. Whoever needs them gives them.
    pub name: String,
    pub outputs: usize,
    pub inputs: usize,
    /// An LSTM's cells in one direction.
    pub cells: Option<usize>,
    pub settings: Vec<(&'static str, f32)>,
    /// A splice's offsets, a copy's columns from 1, or the widths of a softmax's blocks.
    pub integers: Vec<i32>,
    pub tensors: Vec<Tensor>,
    /// The networks that a parallel component runs side by side, each on its own columns.
    pub branches: Vec<Vec<Component>>,
}

impl Component {
    /// The tensors that follow from the widths, in the order of the file and without values.
    fn expected_tensors(&self) -> Vec<Tensor> {
        let (inputs, outputs, cells) = (self.inputs, self.outputs, self.cells.unwrap_or(0));
        let tensor = |role: &str, rows, columns| Tensor { role: role.into(), rows, columns, values: Vec::new() };
        // The four blocks of rows are the cell's input, and the input, forget and output gates.
        let lstm = |prefix: &str, projected| {
            [
                ("ltp_x", Some(4 * cells), inputs),
                ("ltp_h", Some(4 * cells), projected),
                ("bp", None, 4 * cells),
                ("peephole_i", None, cells),
                ("peephole_f", None, cells),
                ("peephole_o", None, cells),
                ("projection", Some(projected), cells),
            ]
            .map(|(role, rows, columns)| tensor(&format!("{prefix}{role}"), rows, columns))
        };
        match self.kind {
            Kind::Affine => vec![tensor("ltp", Some(outputs), inputs), tensor("bp", None, outputs)],
            Kind::Linear => vec![tensor("ltp", Some(outputs), inputs)],
            Kind::Shift => vec![tensor("bias", None, outputs)],
            Kind::Scale => vec![tensor("window", None, outputs)],
            Kind::ParametricRelu => vec![tensor("alpha", None, outputs), tensor("beta", None, outputs)],
            Kind::Lstm => lstm("", outputs).into(),
            Kind::Blstm => [lstm("forward_", outputs / 2), lstm("backward_", outputs / 2)].concat(),
            _ => Vec::new(),
        }
    }
}

/// How components are spelt.
#[derive(Clone, Copy, PartialEq)]
enum Spelling {
    Binary,
    Text,
    /// Our own: the text without the tensors.
    Outline,
}

impl Spelling {
    fn of(binary: bool) -> Self {
        if binary { Self::Binary } else { Self::Text }
    }
}

#[derive(Debug, PartialEq)]
pub struct Model {
    pub components: Vec<Component>,
    pub binary: bool,
}

impl Model {
    /// Whether the stream starts as a model does. A `<` may also be the first byte of a safetensors file's length.
    pub fn recognise(stream: &mut Stream) -> Result<bool> {
        let start = decode_all(stream.peek(64)?)?;
        let text = start.strip_prefix(BINARY).unwrap_or(&start);
        Ok(matches!(text.trim_ascii_start(), [b'<', a, b, ..] if a.is_ascii_alphabetic() && b.is_ascii_alphabetic()))
    }

    pub fn read(stream: &mut Stream) -> Result<Self> {
        let binary = is_binary(stream)?;
        Ok(Self { components: read::whole(stream, Spelling::of(binary))?, binary })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        write::whole(&self.components, Spelling::of(self.binary))
    }
}

/// All about the components but the values of their tensors, as one line.
pub fn to_outline(components: &[Component]) -> Vec<u8> {
    write::whole(components, Spelling::Outline).trim_ascii_end().into()
}

pub fn from_outline(outline: &[u8]) -> Result<Vec<Component>> {
    read::whole(&mut Stream::flowing(std::io::Cursor::new(outline.to_vec()))?, Spelling::Outline)
}
