//! Draws the classes of each sampled softmax, gathers their parameters, and sends the gradients back to their rows.

use anyhow::Result;

use crate::compile::program::Program;
use crate::device::{DType, Device, Kernel, Matrix, Rows, Shape, launch};
use crate::graph::{Op, Sampler, Slot};
use crate::optim::{Sum, Term, TermKind, add_up, run_once};

/// The drawn rows of a matrix that has one for each class.
struct Gathered {
    slot: Slot,
    /// The weight, or the biases as a column.
    all: Matrix,
    rows: Matrix,
    gradient: Matrix,
}

struct Draw {
    sampler: Sampler,
    /// One column, so that it takes one transfer: the ids, their periods, and the logarithms of those.
    numbers: Matrix,
    weight: Gathered,
    bias: Option<Gathered>,
}

/// The sampled softmaxes of a program.
pub struct Sampled {
    draws: Vec<Draw>,
    /// The first settings of those that are sampling.
    on: Vec<usize>,
}

impl Gathered {
    /// `all` is empty until the parameters are bound.
    fn new(slot: Slot, numbers: &Matrix, shape: Shape) -> Result<Self> {
        Ok(Self { slot, all: numbers.rows(0..0), rows: numbers.sibling(shape)?, gradient: numbers.sibling(shape)? })
    }
}

impl Draw {
    fn new(sampler: &Sampler, device: &Device, dtype: DType) -> Result<Self> {
        let samples = sampler.proposal.samples;
        let numbers = Matrix::zeros(device, dtype, Shape(3 * samples, 1))?;
        let weight = Gathered::new(sampler.rows, &numbers, Shape(samples, sampler.width))?;
        let bias = sampler.biases.map(|[slot, _]| Gathered::new(slot, &numbers, Shape(samples, 1))).transpose()?;
        Ok(Self { sampler: sampler.clone(), numbers, weight, bias })
    }

    fn bind(&mut self, params: &mut [Matrix]) {
        let [ids, _, offsets] = self.columns();
        self.weight.all = std::mem::replace(&mut params[self.sampler.rows], self.weight.rows.clone());
        (params[self.sampler.ids], params[self.sampler.offsets]) = (as_row(&ids), as_row(&offsets));
        if let Some(([drawn, as_column], bias)) = self.sampler.biases.zip(self.bias.as_mut()) {
            bias.all = params[drawn].transposed();
            (params[drawn], params[as_column]) = (as_row(&bias.rows), bias.all.clone());
        }
    }

    /// The three parts of `numbers`.
    fn columns(&self) -> [Matrix; 3] {
        let samples = self.sampler.proposal.samples;
        [0, 1, 2].map(|k| self.numbers.rows(k * samples..(k + 1) * samples))
    }
}

fn as_row(column: &Matrix) -> Matrix {
    column.reshaped(Shape(1, column.nrow()))
}

impl Sampled {
    pub fn new(samplers: &[Sampler], device: &Device, dtype: DType) -> Result<Self> {
        let draws = samplers.iter().map(|sampler| Draw::new(sampler, device, dtype)).collect::<Result<_>>()?;
        Ok(Self { draws, on: Vec::new() })
    }

    /// Takes the parameters from the samplers' slots of `params`, and puts its own matrices in their place.
    pub fn bind(&mut self, params: &mut [Matrix]) {
        self.draws.iter_mut().for_each(|draw| draw.bind(params));
    }

    /// Takes the sides that the settings ask for, and returns whether that has changed any.
    pub fn choose(&mut self, settings: &[f64]) -> bool {
        let on = self.draws.iter().map(|draw| draw.sampler.setting).filter(|&setting| settings[setting] > 0.0);
        let before = std::mem::replace(&mut self.on, on.collect());
        before != self.on
    }

    /// What recordings depend on, besides the matrices.
    pub fn signature(&self) -> impl Iterator<Item = usize> {
        self.on.iter().copied()
    }

    /// For each node, whether it lies on a side that is not taken. Without a sampler, the list is empty.
    pub fn idle_nodes(&self, program: &Program) -> Vec<bool> {
        if self.draws.is_empty() {
            return Vec::new();
        }
        let mut is_idle = vec![false; program.graph.nodes.len()];
        for &value in &program.order {
            let node = &program.graph[value];
            is_idle[value.0] = match node.op {
                Op::Enter(side) => side.is_sampled != self.on.contains(&side.setting),
                Op::Leave(_) => false,
                _ => node.args.iter().any(|arg| is_idle[arg.0]),
            };
        }
        is_idle
    }

    fn sampling(&self) -> impl Iterator<Item = &Draw> {
        self.draws.iter().filter(|draw| self.on.contains(&draw.sampler.setting))
    }

    /// Draws the classes and gathers their parameters, before a pass.
    pub fn fill(&self, settings: &[f64]) -> Result<()> {
        for draw in self.sampling() {
            let key = settings[draw.sampler.setting + 2] as u64;
            let (ids, periods): (Vec<f64>, Vec<f64>) =
                draw.sampler.proposal.draw(key).map(|(id, period)| (f64::from(id), period)).unzip();
            let offsets = periods.iter().map(|period| period.ln()).collect();
            draw.numbers.write_f64(&[ids, periods, offsets].concat())?;
            let [ids, ..] = draw.columns();
            let pick = |part: &Gathered| Rows::pick(part.rows.clone(), part.all.clone(), ids.clone());
            launch("sampled classes", Kernel::Gather(draw.bias.iter().chain([&draw.weight]).map(pick).collect()))?;
        }
        Ok(())
    }

    /// After a backward pass, sums the gradients of what was gathered. `terms` gives those of a slot.
    pub fn sum_gradients(&self, terms: impl Fn(Slot) -> Result<Vec<Term>>) -> Result<()> {
        for Draw { weight, bias, .. } in self.sampling() {
            let sum = |into: Matrix, slot: Slot| anyhow::Ok(Sum { keep: 0.0, ..Sum::onto(into, terms(slot)?) });
            let mut sums = vec![sum(weight.gradient.clone(), weight.slot)?];
            sums.extend(bias.as_ref().map(|bias| sum(as_row(&bias.gradient), bias.slot)).transpose()?);
            run_once(add_up(sums))?;
        }
        Ok(())
    }

    /// The terms of the parameter in a slot, from the `own` terms of the matrix that stands there.
    pub fn terms(&self, slot: Slot, own: Vec<Term>) -> Vec<Term> {
        let for_parameter = |draw: &Draw| {
            let [ids, periods, _] = draw.columns();
            match (&draw.bias, draw.sampler.biases, &own.first()?.kind) {
                _ if slot == draw.weight.slot => {
                    Some(TermKind::Rows { ids, err: draw.weight.gradient.clone(), periods: Some(periods) })
                }
                (Some(bias), ..) if slot == bias.slot => Some(TermKind::Entries { ids, err: bias.gradient.clone() }),
                (_, Some([_, as_column]), TermKind::Rows { ids, err, .. }) if slot == as_column => {
                    Some(TermKind::Entries { ids: ids.clone(), err: err.clone() })
                }
                _ => None,
            }
        };
        self.sampling().find_map(for_parameter).map_or(own, |kind| vec![Term { kind, diagonal: false }])
    }
}
