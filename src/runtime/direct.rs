//! Runs one layer by itself, on the caller's own matrices and for any number of rows (docs/layers.md).
//!
//! The backward half computes again whatever its arguments do not supply, so nothing is kept between calls.

use std::rc::Rc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::clocks::Extent;
use super::controls::Indices;
use super::dropped::Dropped;
use super::lower::{self, Sink};
use super::sampled::Sampled;
use super::storage::{Room, Storage, Views};
use crate::compile::compile;
use crate::compile::program::{Options, Program};
use crate::device::{Launch, Matrix, Shape, launch};
use crate::graph::gradient::differentiate;
use crate::graph::{Domain, DroppedSlot, Fragment, Graph, IdColumn, Layout, Op, Pass, Value};
use crate::optim::Term;

/// The arguments of a call. All matrices have one type and row count, and the widths of their ports.
pub struct DirectCall {
    pub params: Vec<Matrix>,
    pub settings: Vec<f64>,
    pub input: Vec<Matrix>,
    pub output: Vec<Option<Matrix>>,
    pub bp_err: Vec<Option<Matrix>>,
    pub next_bp_err: Vec<Option<Matrix>>,
    /// Where the forward pass writes each watched value, or the backward pass its error.
    pub watched: Vec<Option<Matrix>>,
    /// Which rows are frames, if a network with holes is calling.
    pub real: Option<Vec<bool>>,
}

/// What a program is compiled for.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Purpose {
    pass: Pass,
    gradients: bool,
    /// Which of `output`, `bp_err`, `next_bp_err` and `watched` are there.
    given: [Vec<bool>; 4],
}

struct Variant {
    program: Program,
    storage: Storage,
    /// The values that are the caller's matrices, in the order of `DirectCall::matrices`.
    bound: Vec<Option<Value>>,
    mask: Value,
    /// With one step, both the frame and the sequence are the row.
    rows: [Value; 2],
    figures: Vec<Value>,
    /// The ids that the layer computes, rather than takes from a port.
    ids: Vec<IdColumn>,
}

pub struct Direct {
    pub fragment: Rc<Fragment>,
    variants: FxHashMap<Purpose, Variant>,
}

impl DirectCall {
    fn matrices(&self) -> impl Iterator<Item = Option<&Matrix>> {
        let optional = [&self.output, &self.bp_err, &self.next_bp_err, &self.watched].into_iter().flatten();
        self.input.iter().map(Some).chain(optional.map(Option::as_ref))
    }

    /// Copies whatever the pass reads and would also overwrite.
    fn separate(&mut self, pass: Pass) -> Result<()> {
        let (written, also_read) = match pass {
            Pass::Forward => (&self.output, [None, None]),
            Pass::Backward => (&self.next_bp_err, [Some(&mut self.output), Some(&mut self.bp_err)]),
        };
        let optional = also_read.into_iter().flatten().flatten().flatten();
        for source in self.input.iter_mut().chain(&mut self.params).chain(optional) {
            if written.iter().flatten().any(|destination| destination.overlaps(source)) {
                *source = source.duplicate()?;
            }
        }
        Ok(())
    }

    fn counts(&self, row: usize) -> bool {
        self.real.as_ref().is_none_or(|real| real[row])
    }
}

impl Direct {
    pub fn new(fragment: Rc<Fragment>) -> Result<Self> {
        ensure!(!fragment.is_recurrent(), "it is recurrent inside, so it runs only in a Network");
        ensure!(
            !fragment.needs_whole_sequences(),
            "it sees whole sequences, so it runs only in a Network or nerv.apply"
        );
        ensure!(
            !fragment.graph.nodes.iter().any(|node| node.op.needs_all_steps()),
            "its batch_norm sees the whole mini-batch, so it runs only in a Network or nerv.apply"
        );
        Ok(Self { fragment, variants: FxHashMap::default() })
    }

    /// Returns each figure's sum over the real rows, and how many those are.
    pub fn propagate(&mut self, mut call: DirectCall) -> Result<Vec<f64>> {
        let (_, sampled) = self.fill_slots(&mut call)?;
        self.run((&mut call, &sampled), Pass::Forward, false, |variant, views, call| {
            variant.ids.iter().try_for_each(|ids| check(ids, &views.of(ids.column, None)?))?;
            let mut sums = Vec::new();
            for &figure in &variant.figures {
                let column = views.of(figure, None)?.to_f64()?;
                let real = || column.iter().enumerate().filter(|&(row, _)| call.counts(row)).map(|(_, x)| x);
                sums.extend([real().sum(), real().count() as f64]);
            }
            Ok(sums)
        })
    }

    /// Returns the terms of each slot's gradient, or none without `gradients`.
    pub fn back_propagate(&mut self, mut call: DirectCall, gradients: bool) -> Result<Vec<Vec<Term>>> {
        let mut terms = vec![Vec::new(); self.fragment.params.len()];
        let (dropped, sampled) = self.fill_slots(&mut call)?;
        self.run((&mut call, &sampled), Pass::Backward, gradients, |variant, views, _| {
            for gradient in variant.program.gradients.iter().filter(|gradient| !views.is_idle(gradient.0)) {
                if let Op::Gradient(slot, _) = variant.program.graph[gradient.0].op {
                    terms[slot].push(lower::term(views, gradient)?);
                }
            }
            Ok(())
        })?;
        dropped.mask_gradients(|slot| Ok(terms[slot].clone()))?;
        sampled.sum_gradients(|slot| Ok(terms[slot].clone()))?;
        Ok(terms
            .into_iter()
            .enumerate()
            .map(|(slot, own)| dropped.terms(slot).filter(|_| gradients).unwrap_or_else(|| sampled.terms(slot, own)))
            .collect())
    }

    /// Fills the slots that hold a dropped weight, or the drawn classes of a sampled softmax.
    fn fill_slots(&self, call: &mut DirectCall) -> Result<(Dropped, Sampled)> {
        let mut dropped = Dropped::default();
        dropped.choose(&Vec::from_iter(DroppedSlot::all(&self.fragment, 0, 0)), &call.settings, &mut call.params)?;
        dropped.fill(&call.settings)?;
        let mut sampled = Sampled::new(&self.fragment.samplers, call.input[0].device(), call.input[0].dtype())?;
        sampled.bind(&mut call.params);
        sampled.choose(&call.settings);
        sampled.fill(&call.settings)?;
        Ok((dropped, sampled))
    }

    fn run<R>(
        &mut self,
        (call, sampled): (&mut DirectCall, &Sampled),
        pass: Pass,
        gradients: bool,
        read: impl FnOnce(&Variant, &Views, &DirectCall) -> Result<R>,
    ) -> Result<R> {
        call.separate(pass)?;
        for ids in self.fragment.ids.iter().filter(|ids| ids.column.0 < self.fragment.inputs) {
            check(ids, &call.input[ids.column.0])?;
        }
        let (first, rows) = (&call.input[0], call.input[0].nrow());
        let given = [&call.output, &call.bp_err, &call.next_bp_err, &call.watched]
            .map(|ports| ports.iter().map(Option::is_some).collect());
        let purpose = Purpose { pass, gradients, given };
        let elsewhere =
            |variant: &Variant| (&variant.storage.device, variant.storage.dtype) != (first.device(), first.dtype());
        if self.variants.get(&purpose).is_none_or(elsewhere) {
            self.variants.insert(purpose.clone(), Variant::new(&self.fragment, &purpose, first)?);
        }
        let variant = self.variants.get_mut(&purpose).expect("it was just made");
        (variant.storage.rows, variant.storage.room) = (rows, Room::for_rows(rows));

        let column = |values: &[f64]| Matrix::from_f64(first.device(), first.dtype(), Shape(values.len(), 1), values);
        let by_row = |value: Value, number: &dyn Fn(usize) -> usize| -> Result<()> {
            if variant.program.pass[value.0].is_some() {
                variant
                    .storage
                    .bind(value, Some(column(&(0..rows).map(|row| number(row) as f64).collect::<Vec<_>>())?));
            }
            Ok(())
        };
        by_row(variant.mask, &|row| call.counts(row).into())?;
        variant.rows.iter().try_for_each(|&value| by_row(value, &|row| row))?;
        let settings = (!call.settings.is_empty()).then(|| column(&call.settings)).transpose()?;

        let Variant { program, storage, bound, .. } = &*variant;
        let (extents, indices) = (&[Extent { rows, steps: 1, frames: rows, dense: true }], &Indices::default());
        let (params, idle) = (&call.params, &sampled.idle_nodes(program));
        let views = Views { program, storage, params, settings: settings.as_ref(), extents, indices, idle };
        let bindings = || bound.iter().zip(call.matrices()).filter_map(|(value, matrix)| value.zip(matrix));
        bindings().for_each(|(value, matrix)| storage.bind(value, Some(matrix.clone())));
        let result = lower::pass(views, pass, None, &mut Immediately).and_then(|()| read(variant, &views, call));
        bindings().for_each(|(value, _)| storage.bind(value, None));
        result
    }
}

impl Variant {
    fn new(fragment: &Fragment, purpose: &Purpose, like: &Matrix) -> Result<Self> {
        let mut graph = Graph::default();
        graph.domain = Domain::FIRST;
        let [mask, rows @ ..] = [Op::Mask, Op::Frame, Op::Sequence].map(|op| graph.column_of_clock(op, Domain::FIRST));
        let inputs: Vec<Value> =
            (0..fragment.inputs).map(|port| graph.push(Op::Given, &[], fragment.input_width(port))).collect();
        let placed = fragment.splice(&mut graph, &inputs, &[Domain::FIRST], 0, 0);
        let outputs: Vec<Value> = fragment.outputs.iter().map(|output| placed[output.0]).collect();
        let mut bound: Vec<_> = inputs.iter().copied().map(Some).collect();
        let (mut figures, mut ids) = (Vec::new(), Vec::new());
        let watched: Vec<Value> = fragment.watched.iter().map(|(_, value)| placed[value.0]).collect();
        let mut roots = [Vec::new(), Vec::new()];
        if purpose.pass == Pass::Forward {
            roots[0] = outputs.iter().map(|&output| store(&mut graph, output)).collect();
            bound.extend(roots[0].iter().copied().map(Some));
            // A forward pass has no use for the matrices of errors.
            bound.resize(bound.len() + outputs.len() + inputs.len(), None);
            for (&value, &is_wanted) in watched.iter().zip(&purpose.given[3]) {
                let stored = is_wanted.then(|| store(&mut graph, value));
                roots[0].extend(stored);
                bound.push(stored);
            }
            figures.extend(fragment.figures.iter().map(|figure| store(&mut graph, placed[figure.column.0])));
            let computed = fragment.ids.iter().filter(|ids| ids.column.0 >= fragment.inputs);
            ids.extend(computed.map(|ids| ids.moved_to(store(&mut graph, placed[ids.column.0]))));
            roots[0].extend(figures.iter().chain(ids.iter().map(|ids| &ids.column)));
        } else {
            let loss = fragment.loss.map(|loss| placed[loss.0]);
            let minimised = fragment.minimised.iter().map(|column| (placed[column.0], mask)).collect();
            roots[1] = backward(
                &mut graph,
                purpose,
                (&[inputs, watched].concat(), &outputs, loss),
                (mask, minimised),
                &mut bound,
            );
        }
        let options = Options { optimize: true, given: Layout::Packed, mask_gradients: false, reuses_buffers: false };
        let program = compile(graph, &roots, &[], 0.0, options, &[])?;
        let storage = Storage::new(&program, like.device().clone(), like.dtype(), Room::for_rows(0));
        Ok(Self { program, storage, bound, mask, rows, figures, ids })
    }
}

fn check(ids: &IdColumn, column: &Matrix) -> Result<()> {
    column.to_f64()?.into_iter().try_for_each(|id| ids.check(id))
}

fn store(graph: &mut Graph, value: Value) -> Value {
    let copy = graph.copy(value, graph.width(value));
    graph.pin(copy, Layout::Packed)
}

/// Appends the backward pass, extends `bound`, and returns what must be computed. `seeds` are the declared losses,
/// and `sources` the values whose errors may be wanted: the inputs, and then those that are watched.
fn backward(
    graph: &mut Graph,
    purpose: &Purpose,
    (sources, outputs, loss): (&[Value], &[Value], Option<Value>),
    (mask, mut seeds): (Value, Vec<(Value, Value)>),
    bound: &mut Vec<Option<Value>>,
) -> Vec<Value> {
    let [has_output, has_error, wants_error, is_watched] = &purpose.given;
    let given = |(&output, &there): (&Value, &bool)| there.then(|| graph.push(Op::Given, &[], graph.width(output)));
    let arriving: Vec<Option<Value>> = outputs.iter().zip(has_error).map(given).collect();
    seeds.extend(match loss {
        Some(loss) => vec![(loss, arriving.first().copied().flatten().unwrap_or(mask))],
        None => outputs
            .iter()
            .zip(&arriving)
            .map(|(&output, error)| (output, error.unwrap_or_else(|| graph.constant(0.0))))
            .collect(),
    });
    let errors = differentiate(graph, &seeds, None);
    graph.domain = Domain::FIRST;

    // The rules read the caller's outputs rather than their own, as a later layer may have changed them.
    for (&output, &there) in outputs.iter().zip(has_output) {
        let node = &mut graph[output];
        let computed = there && !node.op.is_given() && !node.op.is_uniform();
        if computed {
            (node.op, node.args) = (Op::Given, Vec::new());
        }
        bound.push(computed.then_some(output));
    }
    bound.extend(arriving);
    let mut roots = if purpose.gradients { errors.gradients } else { Vec::new() };
    for (&source, &wanted) in sources.iter().zip(wants_error.iter().chain(is_watched)) {
        let stored = wanted.then(|| {
            let error = errors.of[source.0].unwrap_or_else(|| graph.zeros(graph.width(source)));
            store(graph, error)
        });
        roots.extend(stored);
        bound.push(stored);
    }
    roots
}

struct Immediately;

impl Sink for Immediately {
    fn launch(&mut self, Launch { label, kernel }: Launch) -> Result<()> {
        launch(label, kernel)
    }

    fn call(&mut self, _: usize, _: usize) -> Result<()> {
        unreachable!("a layer's own graph holds no layer written in Lua")
    }
}
