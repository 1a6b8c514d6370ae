//! The structure of a converted nnet1 model: the names of its parts, and how our model files keep it (docs/nnet1.md).
//!
//! The first parameter has `info.nnet1 = {version = 1, transform = ..., network = ...}`. The last two are nnet1's text
//! without the matrices and vectors.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use crate::formats::kaldi::nnet1::{self, Component, Kind, Model};
use crate::formats::literal::Literal;

/// Of `info.nnet1`.
const VERSION: f64 = 1.0;

pub struct Structure {
    /// What Kaldi keeps in `final.feature_transform`. It may be empty.
    pub transform: Vec<Component>,
    pub network: Vec<Component>,
    /// The form that the network was read in. Our files do not keep it, and count as binary.
    pub binary: bool,
}

/// What names of this kind start with, which is also what lua/speech/nnet1 knows it by.
pub fn stem(kind: Kind) -> &'static str {
    match kind {
        Kind::Affine => "affine",
        Kind::Linear => "linear",
        Kind::Shift => "bias",
        Kind::Scale => "window",
        Kind::Splice => "splice",
        Kind::Copy => "copy",
        Kind::Sigmoid => "sigmoid",
        Kind::Tanh => "tanh",
        Kind::ParametricRelu => "prelu",
        Kind::Dropout => "dropout",
        Kind::LengthNorm => "length_norm",
        Kind::Softmax => "softmax",
        Kind::HiddenSoftmax => "hidden_softmax",
        Kind::BlockSoftmax => "block_softmax",
        Kind::Lstm => "lstm",
        Kind::Blstm => "blstm",
        Kind::Parallel => "parallel",
    }
}

/// Shifts and scales have the ids that `nerv stats` writes: they count from 1, and name no role.
fn is_normalisation(kind: Kind) -> bool {
    matches!(kind, Kind::Shift | Kind::Scale)
}

/// The ids of a component's tensors, in their order.
pub fn ids(component: &Component) -> Vec<String> {
    let name = &component.name;
    let id = |role: &str| if is_normalisation(component.kind) { name.clone() } else { format!("{name}_{role}") };
    component.tensors.iter().map(|tensor| id(&tensor.role)).collect()
}

/// Calls `visit` with each component in the order of the file, the nested ones included.
fn visit_all(components: &mut [Component], visit: &mut impl FnMut(&mut Component) -> Result<()>) -> Result<()> {
    for component in components {
        visit(component)?;
        component.branches.iter_mut().try_for_each(|branch| visit_all(branch, visit))?;
    }
    Ok(())
}

/// The offsets of each splice, the nested ones included.
fn splices(components: &[Component]) -> Vec<Vec<i32>> {
    let of_one = |component: &Component| match component.kind {
        Kind::Splice => vec![component.integers.clone()],
        _ => component.branches.iter().flat_map(|branch| splices(branch)).collect(),
    };
    components.iter().flat_map(of_one).collect()
}

/// Whether no splice takes what another component gives.
fn splices_only_input(components: &[Component]) -> bool {
    let Some((first, rest)) = components.split_first() else { return true };
    splices(rest).is_empty() && first.branches.iter().all(|branch| splices_only_input(branch))
}

/// Whether the components are all of the kinds that `train.sh` makes its transforms of.
fn looks_like_transform(components: &[Component]) -> bool {
    use Kind::{Copy, Linear, Parallel, Scale, Shift, Splice};
    components.iter().all(|component| matches!(component.kind, Splice | Copy | Shift | Scale | Linear | Parallel))
}

fn expect_joinable(transform: &[Component], network: &[Component]) -> Result<()> {
    if let (Some(Component { outputs, .. }), Some(Component { inputs, .. })) = (transform.last(), network.first()) {
        ensure!(outputs == inputs, "the transform gives {outputs} columns, but the network takes {inputs}");
    }
    Ok(())
}

impl Structure {
    /// Names the components. The network's are counted first, so that they have the same ids without the transform.
    pub fn new(transform: Vec<Component>, Model { components, binary }: Model) -> Result<Self> {
        expect_joinable(&transform, &components)?;
        let (mut structure, mut counts) = (Self { transform, network: components, binary }, HashMap::new());
        let mut name = |component: &mut Component| {
            let stem = stem(component.kind);
            let next = counts.entry(stem).or_insert(usize::from(is_normalisation(component.kind)));
            component.name = format!("{stem}{next}");
            *next += 1;
            Ok(())
        };
        visit_all(&mut structure.network, &mut name)?;
        visit_all(&mut structure.transform, &mut name)?;
        Ok(structure)
    }

    /// The one structure that those of a model's files make. Of two, one is taken for the other's transform.
    pub fn join(mut parts: Vec<Self>) -> Result<Self> {
        const ADVICE: &str = "convert the transform and the network together, with --feature-transform";
        let network = parts.pop().context("it has no nnet1 structure, as it was not converted from nnet1")?;
        let Some(other) = parts.pop() else { return Ok(network) };
        let are_plain = parts.is_empty() && network.transform.is_empty() && other.transform.is_empty();
        ensure!(are_plain, "it is made of more than two nnet1 models; {ADVICE}");
        // Where the widths fit either way, the kinds of the components decide.
        let rank = |first: &Self, second: &Self| {
            expect_joinable(&first.network, &second.network).ok().map(|()| looks_like_transform(&first.network))
        };
        let (first, second) = match rank(&other, &network).cmp(&rank(&network, &other)) {
            std::cmp::Ordering::Greater => (other, network),
            std::cmp::Ordering::Less => (network, other),
            std::cmp::Ordering::Equal => bail!("it is made of two nnet1 models, in no clear order; {ADVICE}"),
        };
        Ok(Self { transform: first.network, ..second })
    }

    pub fn visit(&mut self, mut visit: impl FnMut(&mut Component) -> Result<()>) -> Result<()> {
        visit_all(&mut self.transform, &mut visit)?;
        visit_all(&mut self.network, &mut visit)
    }

    /// The offsets of each splice.
    pub fn splices(&self) -> Vec<Vec<i32>> {
        [splices(&self.transform), splices(&self.network)].concat()
    }

    /// The `frm_ext` of a reader that gives the model all the frames that it splices. There is none if it does not
    /// splice, or splices the output of another component.
    pub fn frm_ext(&self) -> Option<i32> {
        let is_possible = if self.transform.is_empty() {
            splices_only_input(&self.network)
        } else {
            splices_only_input(&self.transform) && splices(&self.network).is_empty()
        };
        self.splices().concat().into_iter().map(i32::abs).max().filter(|_| is_possible)
    }

    /// The value of a parameter's `info.nnet1`.
    pub fn to_info(&self) -> Literal {
        let outline = |components| Literal::String(nnet1::to_outline(components));
        Literal::Table(vec![
            ("version".into(), Literal::Number(VERSION)),
            ("transform".into(), outline(&self.transform)),
            ("network".into(), outline(&self.network)),
        ])
    }

    /// The tensors of the result have no values yet.
    pub fn from_info(info: &Literal) -> Result<Self> {
        let is_known = *info.field("version") == Literal::Number(VERSION);
        ensure!(is_known, "its nnet1 structure is not of version {VERSION}, which this nerv reads");
        let part = |name: &str| match info.field(name) {
            Literal::String(outline) => nnet1::from_outline(outline),
            _ => bail!("it has no {name}"),
        };
        let read = || Self::new(part("transform")?, Model { components: part("network")?, binary: true });
        read().context("its nnet1 structure is damaged")
    }
}
