//! The built-in layers (docs/layers.md). Each is one function that states its forward maths.

pub mod across_time;
mod activation;
mod affine;
pub mod attention;
mod convolution;
pub mod ctc;
pub mod equations;
pub mod loss;
pub mod over_time;
mod recurrent;
pub mod rows;
pub mod sampled;

use anyhow::{Context, Result, ensure};

use crate::graph::{Builder, Fragment, PortClocks, Value};

/// The structure of a layer. Each layer reads the fields that concern it.
#[derive(Default)]
pub struct Conf {
    pub dim_in: Vec<usize>,
    pub dim_out: Vec<usize>,
    pub lambda: Option<Vec<f64>>,
    pub compressed: bool,
    pub transposed: bool,
    pub no_bias: bool,
    /// What a sum of squares is multiplied by.
    pub scale: Option<f64>,
    pub reversed: bool,
    /// Whether a GRU has PyTorch's equation.
    pub pytorch: bool,
    pub peephole: Option<bool>,
    /// The rates of dropout on a recurrent layer's weights on its state, and on that state itself.
    pub weight_dropout: Option<f64>,
    pub state_dropout: Option<f64>,
    pub clip: Option<f64>,
    /// For each input, whether its weight is diagonal.
    pub diagonal: Option<Vec<bool>>,
    pub activation: Option<String>,
    pub vocab: Option<usize>,
    pub cell_dim: Option<usize>,
    pub channels: Option<usize>,
    pub shape: Option<Vec<usize>>,
    pub kernel: Option<Vec<usize>>,
    pub stride: Option<Vec<usize>>,
    pub padding: Option<Vec<usize>>,
}

type Define = fn(&mut Builder, &Conf, &[Value]) -> Result<Vec<Value>>;

/// By class name, without `nerv.`.
const LAYERS: &[(&str, Define)] = &[
    ("AffineLayer", affine::affine),
    ("ProjectionLayer", affine::projection),
    ("LSTMGateLayer", affine::gate),
    ("AffineRecurrentLayer", affine::affine_recurrent),
    ("BiasLayer", affine::bias),
    ("WindowLayer", affine::window),
    ("SelectLinearLayer", affine::select_linear),
    ("SigmoidLayer", |g, conf, x| activation::layer("nerv.SigmoidLayer", g, conf, x)),
    ("TanhLayer", |g, conf, x| activation::layer("nerv.TanhLayer", g, conf, x)),
    ("ReluLayer", |g, conf, x| activation::layer("nerv.ReluLayer", g, conf, x)),
    ("SoftmaxLayer", |g, conf, x| activation::layer("nerv.SoftmaxLayer", g, conf, x)),
    ("IdentityLayer", |g, conf, x| activation::layer("nerv.IdentityLayer", g, conf, x)),
    ("CombinerLayer", activation::combiner),
    ("DuplicateLayer", activation::duplicate),
    ("ElemMulLayer", activation::elem_mul),
    ("DropoutLayer", activation::dropout),
    ("SoftmaxCELayer", loss::softmax_cross_entropy),
    ("MSELayer", loss::mean_squared_error),
    ("Conv2DLayer", convolution::convolution),
    ("MaxPool2DLayer", convolution::max_pool),
    ("LSTMLayer", recurrent::lstm),
    ("LSTMPLayer", recurrent::projected_lstm),
    ("RNNLayer", recurrent::rnn),
    ("GRULayer", recurrent::gru),
];

pub fn define(class: &str, conf: &Conf) -> Result<Fragment> {
    let (_, define) = LAYERS.iter().find(|(name, _)| *name == class).with_context(|| format!("no layer {class}"))?;
    let mut widths = conf.dim_in.clone();
    if let (true, [_, label]) = (conf.compressed, &mut widths[..]) {
        // However it is declared, a compressed label is a column.
        *label = 1;
    }
    let (mut builder, inputs) = Builder::new(&widths, PortClocks::shared(widths.len()), conf.reversed);
    let outputs = define(&mut builder, conf, &inputs)?;
    finish(builder, outputs, &conf.dim_out)
}

/// Checks the results against `dim_out`.
pub fn finish(builder: Builder, outputs: Vec<Value>, dim_out: &[usize]) -> Result<Fragment> {
    ensure!(outputs.len() == dim_out.len(), "it has {} outputs, but dim_out lists {}", outputs.len(), dim_out.len());
    for (port, (&output, &declared)) in outputs.iter().zip(dim_out).enumerate() {
        let width = builder.width(output);
        ensure!(width == declared, "output {} has width {width}, but dim_out says {declared}", port + 1);
    }
    builder.finish(outputs)
}

/// Any number of ports but none.
const SOME: usize = usize::MAX;

impl Conf {
    fn expect_ports(&self, inputs: usize, outputs: usize) -> Result<()> {
        for (name, have, want) in [("dim_in", self.dim_in.len(), inputs), ("dim_out", self.dim_out.len(), outputs)] {
            ensure!(want != SOME || have > 0, "{name} must list at least one port");
            ensure!(want == SOME || have == want, "{name} must list {want} ports, not {have}");
        }
        Ok(())
    }

    fn expect_equal_inputs(&self) -> Result<()> {
        let equal = self.dim_in.iter().all(|&width| width == self.dim_in[0]);
        ensure!(equal, "the inputs must have one width, but dim_in is {:?}", self.dim_in);
        Ok(())
    }
}

fn required<'a, T>(field: &'a Option<T>, name: &str) -> Result<&'a T> {
    field.as_ref().with_context(|| format!("its conf has no `{name}`"))
}
