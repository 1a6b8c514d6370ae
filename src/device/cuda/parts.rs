//! The work of one launch as independent parts. A block takes a tile of a part through its products and then its Map.
//!
//! So the gates of a cell and all that follows them are one part. A Map joins the parts whose results it reads, if each
//! of its positions needs only the same position of those. Where it reads some columns of a wider result, as after
//! `g:split`, the wider side is first cut into pieces.

use std::ops::Range;

use crate::device::{ExprBuilder, Mapping, Matrix, Product, Source, Step, StepId};

/// More operands than this would not stay in registers.
const MOST_OPERANDS: usize = 128;
/// A larger Map does not run beside products that it has nothing to do with, whose kernel fits fewer blocks on the GPU.
const MOST_BESIDE: usize = 1 << 18;
/// This bounds the work of comparing operands.
pub const MOST_PARTS: usize = 32;

/// All results, and the inputs of the Map, have one shape. The products have no `after` of their own.
#[derive(Clone)]
pub struct Part {
    pub products: Vec<Product>,
    pub map: Option<Mapping>,
}

/// How two views stand to each other.
enum Meeting {
    Apart,
    Same,
    /// They are ranges of columns in the same rows. One of the two holds an edge of the other before that column.
    CutFirst(usize),
    CutSecond(usize),
    /// A position of one may be another position of the other.
    Crossed,
}

fn meeting(x: &Matrix, y: &Matrix) -> Meeting {
    if !x.overlaps(y) {
        return Meeting::Apart;
    } else if x.same_view(y) {
        return Meeting::Same;
    }
    let corner = x.address().min(y.address());
    let [own, other] = [x, y].map(|m| {
        let first = (m.address() - corner) / m.dtype().size();
        first..first + m.ncol()
    });
    let [row_stride, column_stride] = x.strides();
    let fit_in_a_row = x.nrow() == 1 || own.end.max(other.end) <= row_stride;
    if !(x.nrow() == y.nrow() && x.strides() == y.strides() && column_stride == 1 && fit_in_a_row) {
        return Meeting::Crossed;
    }
    let edge_within = |outer: &Range<usize>, inner: &Range<usize>| {
        [inner.start, inner.end]
            .into_iter()
            .find(|&edge| outer.start < edge && edge < outer.end)
            .map(|edge| edge - outer.start)
    };
    match (edge_within(&own, &other), edge_within(&other, &own)) {
        (Some(column), _) => Meeting::CutFirst(column),
        (_, Some(column)) => Meeting::CutSecond(column),
        (None, None) => Meeting::Apart,
    }
}

impl From<&Product> for Part {
    fn from(job: &Product) -> Self {
        Self { products: vec![Product { after: None, ..job.clone() }], map: job.after.clone() }
    }
}

impl From<Mapping> for Part {
    fn from(job: Mapping) -> Self {
        Self { products: Vec::new(), map: Some(job) }
    }
}

impl Part {
    /// The views of which a position is used only at that position, and whether each is written.
    fn pointwise(&self) -> impl Iterator<Item = (&Matrix, bool)> {
        self.products.iter().map(|job| (&job.out, true)).chain(self.map.iter().flat_map(operands))
    }

    /// Every position of a product reads many elements of these.
    fn factors(&self) -> impl Iterator<Item = &Matrix> {
        self.products.iter().flat_map(|job| [&job.a, &job.b])
    }

    pub fn for_each_operand_mut(&mut self, visit: &mut impl FnMut(&mut Matrix)) {
        self.products.iter_mut().flat_map(|job| [&mut job.a, &mut job.b, &mut job.out]).for_each(&mut *visit);
        for Mapping { inputs, outputs, .. } in self.map.iter_mut() {
            let matrices =
                inputs.iter_mut().filter_map(|input| if let Source::Matrix(m) = input { Some(m) } else { None });
            matrices.chain(outputs).for_each(&mut *visit);
        }
    }

    /// How `job` stands to this part, judged by the views that one of the two writes.
    fn meeting(&self, job: &Mapping) -> Meeting {
        let mut factors = self.factors().flat_map(|factor| job.outputs.iter().map(move |out| meeting(factor, out)));
        if factors.any(|meeting| !matches!(meeting, Meeting::Apart)) {
            return Meeting::Crossed;
        }
        let mut found = Meeting::Apart;
        for (x, writes_x) in self.pointwise() {
            for (y, _) in operands(job).filter(|&(_, writes_y)| writes_x || writes_y) {
                match meeting(x, y) {
                    Meeting::Apart => {}
                    Meeting::Same => found = Meeting::Same,
                    other => return other,
                }
            }
        }
        found
    }

    fn halves(&self, column: usize) -> Option<[Self; 2]> {
        let numbers_columns = self.map.as_ref().is_some_and(|job| job.expr.numbers_columns);
        let width = self.pointwise().next()?.0.ncol();
        let piece = |columns: Range<usize>| {
            let cut = |m: &Matrix| m.columns(columns.clone());
            let product = |job: &Product| Product { out: cut(&job.out), b: cut(&job.b), ..job.clone() };
            let source = |input: &Source| input.matrix().map_or_else(|| input.clone(), |m| cut(m).into());
            let mapping = |Mapping { expr, inputs, outputs }: &Mapping| Mapping {
                expr: expr.clone(),
                inputs: inputs.iter().map(source).collect(),
                outputs: outputs.iter().map(cut).collect(),
            };
            Self { products: self.products.iter().map(product).collect(), map: self.map.as_ref().map(mapping) }
        };
        (!numbers_columns).then(|| [piece(0..column), piece(column..width)])
    }

    /// Both must have one shape. `later` may depend on this part, but its products must not.
    fn followed_by(mut self, later: Self) -> Option<Self> {
        self.products.extend(later.products);
        self.map = match (self.map, later.map) {
            (Some(first), Some(second)) => Some(compose(&first, &second)?),
            (first, second) => first.or(second),
        };
        Some(self)
    }
}

fn operands(job: &Mapping) -> impl Iterator<Item = (&Matrix, bool)> {
    let inputs = job.inputs.iter().filter_map(Source::matrix).map(|input| (input, false));
    inputs.chain(job.outputs.iter().map(|output| (output, true)))
}

/// Parts that do the work of `parts` and then of `jobs`, if there are such. Unless the products are `tiled` by our own
/// kernel, they are never cut.
pub fn join(parts: &[Part], mut jobs: Vec<Mapping>, tiled: bool) -> Option<Vec<Part>> {
    let mut parts = parts.to_vec();
    'jobs: while let Some(job) = jobs.pop() {
        if parts.len() + jobs.len() >= MOST_PARTS {
            return None;
        }
        let mut is_needed = Vec::with_capacity(parts.len());
        for k in 0..parts.len() {
            match parts[k].meeting(&job) {
                Meeting::Apart => is_needed.push(false),
                Meeting::Same => is_needed.push(true),
                Meeting::CutFirst(column) if tiled || parts[k].products.is_empty() => {
                    let halves = parts[k].halves(column)?;
                    parts.splice(k..=k, halves);
                    jobs.push(job);
                    continue 'jobs;
                }
                Meeting::CutSecond(column) => {
                    jobs.extend(Part::from(job).halves(column)?.into_iter().filter_map(|half| half.map));
                    continue 'jobs;
                }
                Meeting::CutFirst(_) | Meeting::Crossed => return None,
            }
        }
        let is_stranger = !is_needed.contains(&true) && job.outputs[0].len() > MOST_BESIDE;
        if is_stranger && parts.iter().any(|part| !part.products.is_empty()) {
            return None;
        }
        let mut is_needed = is_needed.into_iter();
        let needed: Vec<Part> = parts.extract_if(.., |_| is_needed.next() == Some(true)).collect();
        let nothing = Part { products: Vec::new(), map: None };
        parts.push(needed.into_iter().chain([job.into()]).try_fold(nothing, Part::followed_by)?);
    }
    Some(parts)
}

fn compose(first: &Mapping, second: &Mapping) -> Option<Mapping> {
    let (mut builder, mut inputs) = (ExprBuilder::default(), Vec::new());
    // Each view that has been met, the term that it now holds, and whether that has to be written.
    let mut views: Vec<(Matrix, StepId, bool)> = Vec::new();
    for job in [first, second] {
        let mut terms: Vec<StepId> = Vec::with_capacity(job.expr.steps.len());
        for step in &job.expr.steps {
            terms.push(match *step {
                Step::Const(x) => builder.constant(x),
                Step::Column => builder.column(),
                Step::Apply(func, args) => builder.apply(func, &args.map(|arg| terms[arg])[..func.arity()]),
                Step::Input(k) => {
                    let source: &Source = &job.inputs[k];
                    let known = source.matrix().and_then(|m| views.iter().find(|(view, ..)| view.same_view(m)));
                    known.map(|&(_, term, _)| term).unwrap_or_else(|| {
                        let term = builder.input();
                        inputs.push(source.clone());
                        views.extend(source.matrix().map(|m| (m.clone(), term, false)));
                        term
                    })
                }
            });
        }
        for (output, &result) in job.outputs.iter().zip(&job.expr.results) {
            views.retain(|(view, ..)| !view.same_view(output));
            views.push((output.clone(), terms[result], true));
        }
    }
    let written = views.into_iter().filter(|&(.., written)| written);
    let (outputs, results): (Vec<_>, Vec<_>) = written.map(|(view, term, _)| (view, term)).unzip();
    (inputs.len() + outputs.len() <= MOST_OPERANDS).then(|| Mapping { expr: builder.finish(&results), inputs, outputs })
}
