//! Turns a program's groups into kernels on the matrices of one mini-batch.

use std::rc::Rc;

use anyhow::Result;

use super::statistics::{self, Normalising};
use super::storage::Views;
use super::whole;
use crate::compile::program::{Fused, Group, Stage};
use crate::device::{
    Axis, ConvolutionPart, Fold, FoldOp, Kernel, Launch, Mapping, Matrix, Product, Repeat, Rows, Scatter, Shape,
    Source, Windowed, Windows, cpu,
};
use crate::graph::{GradientKind, Layout, Op, Pass, Pooling, Value};
use crate::optim::{Term, TermKind};

/// Where the kernels of a pass go, in order.
pub trait Sink {
    fn launch(&mut self, launch: Launch) -> Result<()>;
    /// A layer written in Lua must now run that step.
    fn call(&mut self, layer: usize, step: usize) -> Result<()>;
    /// Takes a whole loop at once, or returns false to be given each of its steps.
    fn repeat(&mut self, _: Repeat) -> bool {
        false
    }
    fn normalising(&self) -> Normalising {
        Normalising::default()
    }
    /// Each rank's matrix must now become the sum of all. It is asked for only if `normalising` is shared.
    fn sum_across_ranks(&mut self, _: Matrix) -> Result<()> {
        unreachable!("this sink shares no statistics")
    }
}

/// Collects one step of a loop that has no calls.
impl Sink for Vec<Launch> {
    fn launch(&mut self, launch: Launch) -> Result<()> {
        self.push(launch);
        Ok(())
    }

    fn call(&mut self, _: usize, _: usize) -> Result<()> {
        unreachable!("a loop with a call is lowered step by step")
    }
}

struct Lowering<'a> {
    views: Views<'a>,
    /// Which values are wanted, if not all.
    needed: Option<&'a [bool]>,
    sink: &'a mut dyn Sink,
    /// Set inside a loop.
    step: Option<usize>,
}

pub fn pass(views: Views, pass: Pass, needed: Option<&[bool]>, sink: &mut dyn Sink) -> Result<()> {
    let mut lowering = Lowering { views, needed, sink, step: None };
    lowering.copy_diagonals(pass)?;
    for stage in &views.program.stages[pass as usize] {
        match stage {
            Stage::Batched(group) => lowering.group(group)?,
            Stage::Loop { clock, backwards, body } => lowering.time_loop(body, *clock, *backwards)?,
        }
    }
    Ok(())
}

/// The term of an `Op::Gradient`, whose operands the backward pass has left in storage.
pub fn term(views: &Views, (gradient, summed): &(Value, Option<Fused>)) -> Result<Term> {
    let node = &views.program.graph[*gradient];
    let operand = |k: usize| views.of(node.args[k], None);
    let kind = match summed {
        Some(fused) => {
            let shape = views.shape(node.args[0], None);
            TermKind::Columns { shape, expr: fused.expr.clone(), inputs: sources(views, fused, shape, None)? }
        }
        None if let Op::Gradient(_, GradientKind::Taps(taps)) = node.op => {
            let operands = [node.args[0], node.args[1]];
            TermKind::Taps(Box::new(whole::convolution(views, taps, ConvolutionPart::Gradient, operands)?))
        }
        None if matches!(node.op, Op::Gradient(_, GradientKind::Rows)) => {
            TermKind::Rows { ids: operand(0)?, err: operand(1)?, periods: None }
        }
        None => match unwritten_windows(views, node.args[0]) {
            Some((images, windows)) => TermKind::Windows { windows, images: views.of(images, None)?, err: operand(1)? },
            None => TermKind::Outer { input: operand(0)?, err: operand(1)? },
        },
    };
    Ok(Term { kind, diagonal: matches!(node.op, Op::Gradient(_, GradientKind::Diagonal)) })
}

/// Whether `value` holds windows, and is left out because the products around it work on the images.
fn is_skipped(views: &Views, value: Value) -> bool {
    let is_faster =
        |&channels: &usize| views.storage.device.is_cpu() && cpu::favours_windows(views.storage.dtype, channels);
    views.program.shortcuts.get(&value).is_some_and(is_faster)
}

/// The images and the geometry that stand in for `value`, if it is an `Op::Windows` that is skipped.
fn unwritten_windows(views: &Views, value: Value) -> Option<(Value, Rc<Windows>)> {
    let node = &views.program.graph[value];
    let Op::Windows(windows) = &node.op else { return None };
    is_skipped(views, value).then(|| (node.args[0], windows.clone()))
}

/// The mask of a clock's grid, if that has holes.
fn grid_mask(views: &Views, clock: usize) -> Option<Value> {
    let program = views.program;
    let is_mask = |value: &Value| {
        program.graph[*value].op == Op::Mask
            && (program.clock[value.0], program.layout[value.0]) == (clock, Layout::Grid)
    };
    program.order.iter().copied().find(is_mask).filter(|_| !views.extents[clock].dense)
}

fn sources(views: &Views, fused: &Fused, shape: Shape, step: Option<usize>) -> Result<Vec<Source>> {
    collect_once(fused.inputs.iter().map(|&input| Ok(views.of(input, step)?.broadcast(shape).into())))
}

/// As `collect`, but it takes memory only once. A pass is lowered for each new size, so lists that grow cost time.
fn collect_once<T>(items: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut list = Vec::with_capacity(items.size_hint().1.unwrap_or(0));
    for item in items {
        list.push(item?);
    }
    Ok(list)
}

impl Lowering<'_> {
    fn view(&self, value: Value) -> Result<Matrix> {
        self.views.of(value, self.step)
    }

    fn needs(&self, values: &[Value]) -> bool {
        values.iter().any(|&value| self.needed.is_none_or(|needed| needed[value.0]) && !self.views.is_idle(value))
    }

    fn emit(&mut self, [batched, stepwise]: [&'static str; 2], kernel: Kernel) -> Result<()> {
        self.sink.launch(Launch { label: if self.step.is_some() { stepwise } else { batched }, kernel })
    }

    /// A diagonal touches a cache line for each element, so the steps read a dense copy.
    fn copy_diagonals(&mut self, pass: Pass) -> Result<()> {
        let (program, mut copies) = (self.views.program, Vec::new());
        for &value in program.order.iter().filter(|value| program.pass[value.0] == Some(pass)) {
            if let Op::Diagonal(slot) = program.graph[value].op {
                copies.push(Rows::copy(self.view(value)?, self.views.params[slot].diagonal()));
            }
        }
        self.emit(["move"; 2], Kernel::Gather(copies))
    }

    /// Only the first and the last step are lowered, unless Lua must run between the kernels.
    fn time_loop(&mut self, body: &[Group], clock: usize, backwards: bool) -> Result<()> {
        let (views, needed, steps) = (self.views, self.needed, self.views.extents[clock].steps);
        let step_at = |k: usize| Some(if backwards { steps - 1 - k } else { k });
        let lower_step = |k: usize, sink: &mut dyn Sink| {
            let mut lowering = Lowering { views, needed, sink, step: step_at(k) };
            body.iter().try_for_each(|group| lowering.group(group))
        };
        if steps > 1 && !body.iter().any(|group| matches!(group, Group::Call(_))) {
            let (mut first, mut last) = (Vec::with_capacity(body.len()), Vec::with_capacity(body.len()));
            lower_step(0, &mut first)?;
            lower_step(steps - 1, &mut last)?;
            let mask = grid_mask(&views, clock).map(|mask| views.of(mask, step_at(0))).transpose()?;
            if Repeat::between(first, &last, steps).is_some_and(|repeat| self.sink.repeat(repeat.with_mask(mask))) {
                return Ok(());
            }
        }
        (0..steps).try_for_each(|k| lower_step(k, self.sink))
    }

    fn group(&mut self, group: &Group) -> Result<()> {
        let graph = &self.views.program.graph;
        match group {
            Group::Maps(maps) => {
                let jobs = maps.iter().filter(|map| self.needs(&map.outputs)).map(|map| self.mapping(map));
                self.emit(["pointwise", "pointwise, by step"], Kernel::Map(collect_once(jobs)?))
            }
            Group::Products(products) => {
                let wanted = products.iter().filter(|(value, after)| {
                    self.needs(&[*value]) || after.as_ref().is_some_and(|after| self.needs(&after.outputs))
                });
                let wanted = wanted.filter(|(value, _)| !is_skipped(&self.views, *value));
                let jobs = wanted.map(|(value, after)| self.product(*value, after.as_ref()));
                self.emit(["product", "product, by step"], Kernel::Gemm(collect_once(jobs)?))
            }
            Group::Folds(folds) => {
                let jobs = folds.iter().filter(|fold| self.needs(&fold.outputs)).map(|fold| self.fold(fold));
                self.emit(["row reduction", "row reduction, by step"], Kernel::Reduce(collect_once(jobs)?))
            }
            Group::Moves(values) => {
                let mut jobs = Vec::new();
                values
                    .iter()
                    .filter(|&&value| self.needs(&[value]) && !is_skipped(&self.views, value))
                    .try_for_each(|&value| self.moves(value, &mut jobs))?;
                self.emit(["move", "move, by step"], Kernel::Gather(jobs))
            }
            Group::Put(value) if self.needs(&[*value]) => self.put(*value),
            Group::Pool(value) if self.needs(&[*value]) => self.pool(*value),
            Group::Whole(value) if self.needs(&[*value]) => self.whole(*value),
            Group::Put(_) | Group::Pool(_) | Group::Whole(_) => Ok(()),
            Group::Call(value) => self.sink.call(graph[*value].layer, self.step.expect("a call is in a loop")),
        }
    }

    fn mapping(&self, map: &Fused) -> Result<Mapping> {
        let outputs = collect_once(map.outputs.iter().map(|&output| self.view(output)))?;
        let inputs = sources(&self.views, map, outputs[0].shape(), self.step)?;
        Ok(Mapping { expr: map.expr.clone(), inputs, outputs })
    }

    fn weight(&self, product: Value) -> Matrix {
        let Op::Product { weight, transposed } = self.views.program.graph[product].op else {
            unreachable!("only a product has a weight")
        };
        let weight = &self.views.params[weight];
        if transposed { weight.transposed() } else { weight.clone() }
    }

    fn product(&self, value: Value, after: Option<&Fused>) -> Result<Product> {
        let graph = &self.views.program.graph;
        let after = after.map(|after| self.mapping(after)).transpose()?;
        if let Op::Convolution { weight, taps, transposed } = graph[value].op {
            let (part, sides) = match transposed {
                false => (ConvolutionPart::Output, [graph[value].args[0], value]),
                true => (ConvolutionPart::InputError, [value, graph[value].args[0]]),
            };
            let convolution = whole::convolution(&self.views, taps, part, sides)?;
            return Ok(Product { after, ..convolution.product(self.views.params[weight].clone()) });
        }
        let (input, windowed) = match unwritten_windows(&self.views, graph[value].args[0]) {
            Some((images, windows)) => (images, Some(Windowed::Input(windows))),
            None => (graph[value].args[0], None),
        };
        Ok(Product { after, windowed, ..Product::new(self.view(value)?, self.view(input)?, self.weight(value)) })
    }

    fn put(&mut self, value: Value) -> Result<()> {
        let (graph, sums) = (&self.views.program.graph, self.view(value)?);
        let source = graph[value].args[0];
        self.emit(["move", "move, by step"], Kernel::Map(vec![Mapping::fill(&sums, 0.0)]))?;
        let job = match &graph[value].op {
            Op::SumWindows(windows) if is_skipped(&self.views, source) => {
                let job = Product::new(sums, self.view(graph[source].args[0])?, self.weight(source));
                let job = Product { beta: 1.0, windowed: Some(Windowed::Output(windows.clone())), ..job };
                return self.emit(["product"; 2], Kernel::Gemm(vec![job]));
            }
            Op::SumWindows(windows) => {
                let by_frame = Shape(sums.nrow(), windows.size().0 * windows.size().1);
                self.sum_of_columns(value, self.view(source)?.reshaped(by_frame), windows.table())?
            }
            Op::Put(table) => self.sum_of_columns(value, self.view(source)?, table.iter().copied())?,
            other => unreachable!("{other:?} is not scheduled as a Put"),
        };
        self.emit(["move", "move, by step"], Kernel::Scatter(job))
    }

    /// Adds each column of `terms` to the column of `value` that `table` names.
    fn sum_of_columns(&self, value: Value, terms: Matrix, table: impl Iterator<Item = i64>) -> Result<Scatter> {
        let (sums, storage, entries) = (self.view(value)?, self.views.storage, terms.ncol());
        let needs_inverse = !storage.device.is_cpu();
        // The inverse lies below the index, and is worked out only when their column is first made.
        let both = std::iter::once(table).flat_map(|table| {
            let index: Vec<i64> = table.collect();
            let inverse = if needs_inverse { Scatter::invert(&index, sums.ncol()) } else { Vec::new() };
            index.into_iter().chain(inverse)
        });
        let both = storage.table(value, both)?;
        let inverse = needs_inverse.then(|| both.rows(entries..both.nrow()));
        Ok(Scatter { inverse, ..Scatter::add(sums.transposed(), terms.transposed(), both.rows(0..entries)) })
    }

    /// Each step of the grid is one row with the frames of all sequences side by side, so a pool reduces its columns.
    fn pool(&mut self, value: Value) -> Result<()> {
        let (node, result) = (&self.views.program.graph[value], self.view(value)?);
        if result.is_empty() {
            return Ok(());
        }
        let (grid, extent) = (self.view(node.args[0])?, self.views.extent(node.args[0]));
        let by_step = grid.reshaped(Shape(extent.steps, extent.rows * grid.ncol()));
        let fold = if node.op == Op::Pool(Pooling::Max) {
            let pairs = result.reshaped(Shape(by_step.ncol(), 2));
            Fold::of(FoldOp::Max, &by_step.transposed(), [pairs.column(0), pairs.column(1)])
        } else {
            Fold::of(FoldOp::Sum { axis: Axis::Down, beta: 0.0 }, &by_step, [result.reshaped(Shape(1, by_step.ncol()))])
        };
        self.emit(["pooling over time"; 2], Kernel::Reduce(vec![fold]))
    }

    fn whole(&mut self, value: Value) -> Result<()> {
        if let Op::Statistics(..) = self.views.program.graph[value].op {
            return statistics::lower(&self.views, value, self.sink);
        }
        // A result that the forward pass leaves for the backward pass is read, although only that pass needs it.
        let is_read = |result: Value| self.views.program.pass[result.0].is_some() && self.needs(&[result]);
        let job = whole::job(&self.views, value, is_read)?;
        for append in whole::appends(&self.views, value)? {
            self.emit(["move"; 2], Kernel::Scatter(append))?;
        }
        self.emit([job.method.label(); 2], Kernel::Sequences(job))
    }

    fn fold(&self, fold: &Fused) -> Result<Fold> {
        let first = &self.views.program.graph[fold.outputs[0]];
        let shape = self.views.shape(first.args[0], self.step);
        let mut outputs = collect_once(fold.outputs.iter().map(|&output| self.view(output)))?;
        let mut op = FoldOp::Sum { axis: Axis::Across, beta: 0.0 };
        if first.op == Op::RowMax {
            (op, outputs) = (FoldOp::Max, vec![outputs[0].column(0), outputs[0].column(1)]);
        }
        Ok(Fold { op, shape, expr: fold.expr.clone(), inputs: sources(&self.views, fold, shape, self.step)?, outputs })
    }

    fn moves(&self, value: Value, jobs: &mut Vec<Rows>) -> Result<()> {
        let node = &self.views.program.graph[value];
        if matches!(node.op, Op::Convert(_)) && self.views.extent(value).dense {
            return Ok(());
        }
        let (dst, src) = (self.view(value)?, self.view(node.args[0])?);
        match &node.op {
            Op::Lookup(slot) => jobs.push(Rows::pick(dst, self.views.params[*slot].clone(), src)),
            Op::Take(table) => jobs.push(Rows::pick(
                dst.transposed(),
                src.transposed(),
                self.views.storage.table(value, table.iter().copied())?,
            )),
            Op::Windows(windows) => {
                let by_frame = dst.reshaped(Shape(src.nrow(), node.parts * node.width));
                let index = self.views.storage.table(value, windows.table())?;
                jobs.push(Rows::pick(by_frame.transposed(), src.transposed(), index))
            }
            Op::Convert(_) | Op::Spread | Op::Resample(_) => {
                let by_frame = |m: Matrix| match node.parts {
                    1 => m,
                    parts => m.reshaped(Shape(m.nrow() / parts, m.ncol() * parts)),
                };
                let dst = by_frame(dst);
                let index = self.views.indices.copies[&value].rows(0..dst.nrow());
                jobs.push(Rows::pick(dst, by_frame(src), index));
            }
            Op::Leave(_) if self.views.is_idle(node.args[0]) => {
                // No index finds a row in an empty matrix, so this fills with 0.
                jobs.push(Rows::pick(dst, src.rows(0..0), src.column(0)))
            }
            Op::Enter(_) | Op::Leave(_) => jobs.push(Rows::copy(dst, src)),
            Op::Concat => {
                let mut first = 0;
                for &piece in &node.args {
                    let piece = self.view(piece)?;
                    first += piece.ncol();
                    jobs.push(Rows::copy(dst.columns(first - piece.ncol()..first), piece));
                }
            }
            other => unreachable!("{other:?} is not scheduled as a move"),
        }
        Ok(())
    }
}
