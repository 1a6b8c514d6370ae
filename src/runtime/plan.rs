//! Runs a compiled network, one mini-batch at a time (docs/networks.md).

use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::alarm::Alarm;
use super::chunk::Chunks;
use super::clocks::{Clocks, Extents, Lengths, Past};
use super::controls::{self, Controls};
use super::dropped::Dropped;
use super::ports::{Port, PortShape};
use super::record::{Call, Pause, Segment};
use super::sampled::Sampled;
use super::stack::Stack;
use super::statistics::Normalising;
use super::storage::{Room, Storage, Views};
use super::{lower, report};
use crate::compile::assemble::{Assembly, Ports, assemble};
use crate::compile::program::{Options, Program};
use crate::compile::wiring::Wiring;
use crate::compile::{compile, traits};
use crate::device::{
    DType, Device, EarlyRead, Kernel, Matrix, ReadAhead, Recording, RecordingCache, Shape, launch, read_together,
};
use crate::graph::{Domain, Layout, MAX_WIDTH, Op, Pass, PortClocks, Value};
use crate::optim::{Backward, Term, Updater};

pub struct Plan {
    pub(super) compiled: Compiled,
    /// By pass, extents, the input ports whose errors are wanted, and what batch normalisations do.
    passes: RecordingCache<(Pass, Extents, Vec<bool>, Normalising), Vec<Segment>>,
    /// The segments of the current pass, and how many have run.
    running: Option<(Rc<Vec<Segment>>, usize)>,
    updater: Updater<Extents>,
    port_clocks: PortClocks,
    /// Of all shifted edges.
    longest_shift: usize,
    /// Whether the current mini-batch is a chunk, rather than whole sequences.
    is_chunk: bool,
    /// For each output.
    read_ahead: Vec<ReadAhead>,
    /// The outputs that the recipe is likely to read, which the next report brings along.
    to_fetch: Vec<Matrix>,
    /// The report that is on its way to the host. Until it has been read, the alarm guards the updates.
    sent: Option<EarlyRead>,
    alarm: Option<Alarm>,
}

/// All that kernels are made from.
pub(super) struct Compiled {
    pub program: Program,
    /// The layers' ids, and then the network's.
    pub names: Vec<String>,
    pub optimize: bool,
    /// Whether the weights seldom change, so that it pays to keep them packed between runs.
    pub holds_weights: bool,
    pub ports: Ports,
    pub storage: Storage,
    pub clocks: Clocks,
    /// The clock that `seq_length` and `gconf.mask` speak of.
    pub first_clock: usize,
    pub chunks: Chunks,
    pub controls: Controls,
    /// The recipe's `gconf.mask`, apart from ours as it may write there. It is the top of `Controls::for_chunks`, until
    /// the controls move to more room.
    pub recipe_mask: Matrix,
    pub report: Stack,
    pub normalising: Normalising,
    params: Vec<Matrix>,
    dropped: Dropped,
    sampled: Sampled,
    /// The nodes on the sides that the sampled softmaxes do not take.
    idle: Vec<bool>,
    settings: Matrix,
    /// For each slot, its places in `program.gradients`.
    gradients: Vec<Vec<usize>>,
}

/// The columns of indices are of the network's type, and f32 must hold each cell's number exactly.
fn expect_within_limit(rows: usize, steps: usize) -> Result<()> {
    let is_within = rows.saturating_mul(steps) <= MAX_WIDTH;
    ensure!(is_within, "{rows} rows of {steps} steps are over the limit of {MAX_WIDTH} frames");
    Ok(())
}

impl Plan {
    /// `size` has the rows and steps of a chunk.
    pub fn new(wiring: &Wiring, device: Device, dtype: DType, size: Shape, optimize: bool) -> Result<Self> {
        let assembly = assemble(wiring, if optimize { Layout::Packed } else { Layout::Grid })?;
        Self::of_assembly(wiring, assembly, device, dtype, size, optimize)
    }

    /// As `new`, for a graph that has been made from `wiring`.
    pub(super) fn of_assembly(
        wiring: &Wiring,
        assembly: Assembly,
        device: Device,
        dtype: DType,
        size: Shape,
        optimize: bool,
    ) -> Result<Self> {
        let sources = wiring.leaves.iter().flat_map(|leaf| &leaf.sources).chain(&wiring.outputs);
        let shifts = sources.flat_map(|source| &source.shifts);
        let longest_shift = shifts.map(|(shift, _)| shift.unsigned_abs()).max().unwrap_or(0);
        expect_within_limit(size.0, size.1 + longest_shift)?;
        Ok(Self {
            compiled: Compiled::new(wiring, assembly, device, dtype, size, optimize)?,
            passes: RecordingCache::default(),
            running: None,
            updater: Updater::default(),
            port_clocks: wiring.clocks.clone(),
            longest_shift,
            is_chunk: true,
            read_ahead: wiring.outputs.iter().map(|_| ReadAhead::default()).collect(),
            to_fetch: Vec::new(),
            sent: None,
            alarm: None,
        })
    }

    pub fn explain(&self) -> String {
        super::explain::explain(&self.compiled)
    }

    pub fn device(&self) -> &Device {
        &self.compiled.storage.device
    }

    pub fn slots(&self) -> &[Shape] {
        &self.compiled.ports.slots
    }

    pub fn input_shapes(&self) -> impl Iterator<Item = PortShape> {
        self.compiled.ports.inputs.iter().map(|&value| self.port_shape(value))
    }

    pub fn output_shapes(&self) -> impl Iterator<Item = PortShape> {
        self.compiled.ports.outputs.iter().map(|&value| self.port_shape(value))
    }

    fn port_shape(&self, value: Value) -> PortShape {
        let Compiled { program, clocks, chunks, .. } = &self.compiled;
        let (timeline, rows) = (&clocks.timelines[program.clock[value.0]], clocks.given_rows);
        let is_one_step = self.is_chunk && chunks.size.1 == 1;
        let fewest_rows = if is_one_step { timeline.cells.last().map_or(0, |row| row + 1) } else { rows };
        PortShape { steps: timeline.span, rows, width: program.graph.width(value), fewest_rows }
    }

    /// For each output, the length of each of the caller's rows.
    pub fn output_lengths(&self) -> Vec<&[usize]> {
        let Compiled { program, clocks, ports, .. } = &self.compiled;
        ports
            .outputs
            .iter()
            .map(|value| &clocks.timelines[program.clock[value.0]].lengths[..clocks.given_rows])
            .collect()
    }

    /// Whether an error is written for that input.
    pub fn has_error(&self, port: usize) -> bool {
        self.compiled.ports.err_outputs[port].is_some()
    }

    pub fn forget_state(&mut self) {
        self.compiled.chunks.forget();
    }

    /// What the current chunk continues from. Writing to it before the chunk runs changes that.
    pub fn carried_state(&self) -> Result<Vec<Matrix>> {
        self.compiled.chunks.carried_state(&self.compiled.program, &self.compiled.storage)
    }

    /// Starts a mini-batch of the size that the plan was made for. `new_seq` counts rows from 0.
    pub fn begin_chunk(&mut self, lengths: &[usize], new_seq: &[usize]) -> Result<()> {
        self.updater.store_deferred()?;
        let Compiled { program, storage, clocks, chunks, controls, recipe_mask, first_clock, .. } = &mut self.compiled;
        let Shape(rows, steps) = chunks.size;
        ensure!(lengths.len() == rows && lengths.iter().all(|&n| n <= steps) && new_seq.iter().all(|&row| row < rows));
        let (names, is_empty) = (&self.port_clocks.names, || lengths.iter().all(|&n| n == 0));
        ensure!(
            names.len() < 2 || is_empty(),
            "its ports have the clocks {}, so it needs info.lengths",
            names.join(", ")
        );
        let continues = chunks.continuing_rows(lengths, new_seq)?;
        (self.running, self.is_chunk, storage.rows) = (None, true, rows);
        clocks.set(&program.clocks, &Lengths::Chunk { lengths, steps }, rows, None, &storage.device);

        let mut numbers = controls::mask(clocks, *first_clock);
        let carries = chunks.carry((program, storage), &continues, controls.for_chunks(), &mut numbers)?;
        controls.upload(clocks, &numbers)?;
        if !recipe_mask.shares_buffer(controls.for_chunks()) {
            recipe_mask.write_f64(&numbers[..recipe_mask.nrow()])?;
        }
        launch("move", Kernel::Gather(carries))
    }

    /// Starts a mini-batch of whole sequences, with a list of lengths for each input. The grid has at least
    /// `fewest_rows`. With a `count` of sequences, the later rows are padding.
    pub fn begin_whole(
        &mut self,
        ports: &[Option<Vec<usize>>],
        fewest_rows: usize,
        count: Option<usize>,
    ) -> Result<()> {
        let mut lengths = Lengths::of_ports(ports, &self.port_clocks)?;
        count.map_or(Ok(()), |count| lengths.pad_from(count))?;
        self.begin_lengths(&lengths, lengths.rows().max(fewest_rows), None)?;
        let compiled = &mut self.compiled;
        compiled.chunks.start_afresh(&compiled.program, &compiled.storage)
    }

    /// Gets all ready for a grid of that many rows, except what the delays read before the first step.
    pub(super) fn begin_lengths(&mut self, lengths: &Lengths, rows: usize, past: Past) -> Result<()> {
        self.updater.store_deferred()?;
        let compiled = &mut self.compiled;
        expect_within_limit(rows, lengths.longest().saturating_add(self.longest_shift))?;
        (self.running, self.is_chunk, compiled.storage.rows) = (None, false, rows);
        compiled.chunks.forget();
        compiled.clocks.set(&compiled.program.clocks, lengths, rows, past, &compiled.storage.device);
        if let Some(room) = compiled.storage.room.grown_for(&compiled.clocks) {
            self.forget_recordings();
            self.compiled.move_to(room)?;
        }
        self.compiled.controls.upload(&self.compiled.clocks, &[])
    }

    /// For when a matrix of the kernels moves. The recordings would keep the old one alive, and go on using it.
    pub(super) fn forget_recordings(&mut self) {
        self.passes = RecordingCache::default();
        self.updater.forget();
    }

    /// `params` have the shapes of the slots.
    pub fn set_params(&mut self, mut params: Vec<Matrix>) {
        self.compiled.dropped.rebind(&mut params);
        self.compiled.sampled.bind(&mut params);
        self.compiled.params = params;
        self.follow_params();
    }

    fn follow_params(&mut self) {
        let Compiled { params, sampled, idle, program, .. } = &mut self.compiled;
        *idle = sampled.idle_nodes(program);
        self.passes.sign(params.iter().map(Matrix::address).chain(sampled.signature()).collect());
        self.updater.forget();
    }

    /// Holds from the next forward pass on, and for its backward pass.
    pub fn normalise(&mut self, normalising: Normalising) {
        self.compiled.normalising = normalising;
    }

    pub fn start_forward(&mut self, settings: &[f64], inputs: &[Option<Port>]) -> Result<()> {
        let Compiled { dropped, sampled, ports, params, .. } = &mut self.compiled;
        if dropped.choose(&ports.dropped, settings, params)? | sampled.choose(settings) {
            self.follow_params();
        }
        self.sent = None;
        self.start(Pass::Forward, Vec::new())?;
        self.compiled.dropped.fill(settings)?;
        self.compiled.sampled.fill(settings)?;
        self.compiled.settings.write_f64(settings)?;
        self.compiled.copy_in(&self.compiled.ports.inputs, inputs)
    }

    /// `wanted` says for each input whether its error will be asked for.
    pub fn start_backward(&mut self, err_inputs: &[Option<Port>], wanted: Vec<bool>) -> Result<()> {
        self.start(Pass::Backward, wanted)?;
        self.compiled.copy_in(&self.compiled.ports.err_inputs, err_inputs)
    }

    fn start(&mut self, pass: Pass, wanted: Vec<bool>) -> Result<()> {
        self.updater.store_deferred()?;
        let compiled = &self.compiled;
        let key = (pass, compiled.clocks.extents.clone(), wanted.clone(), compiled.normalising.clone());
        self.running = Some((self.passes.get(&compiled.storage.device, key, || compiled.record(pass, &wanted))?, 0));
        Ok(())
    }

    /// Runs up to the next call into Lua, or to the end of the pass.
    pub fn advance(&mut self, sum_across_ranks: impl Fn(&Matrix) -> Result<()>) -> Result<Option<Call>> {
        let (segments, done) = self.running.as_mut().context("the network was restarted in the middle of a pass")?;
        while let Some((kernels, pause)) = segments.get(*done) {
            kernels.iter().try_for_each(Recording::run)?;
            *done += 1;
            match pause {
                Pause::Call(call) => return Ok(Some(*call)),
                Pause::Sum(sums) => sum_across_ranks(sums)?,
                Pause::End => {}
            }
        }
        Ok(None)
    }

    pub fn finish_forward(&mut self, outputs: &[Option<Port>]) -> Result<()> {
        let Compiled { clocks, chunks, first_clock, .. } = &mut self.compiled;
        if self.is_chunk {
            chunks.mark_run(&clocks.timelines[*first_clock].lengths, clocks.extents[*first_clock].steps);
        }
        let given = self.read_ahead.iter().zip(outputs).filter_map(|(ahead, port)| Some((ahead, port.as_ref()?)));
        self.to_fetch = given.flat_map(|(ahead, port)| ahead.choose(port.matrices())).collect();
        let compiled = &self.compiled;
        compiled.copy_out(compiled.ports.outputs.iter().copied().map(Some), outputs, compiled.chunks.default)
    }

    /// Checks the ids of the last forward pass, and reads its figures.
    pub fn report(&mut self) -> Result<report::Report> {
        let (compiled, ahead) = (&self.compiled, std::mem::take(&mut self.to_fetch));
        let fetch = || read_together(&report::parts(compiled), &ahead);
        report::read(compiled, &self.sent.take().map_or_else(fetch, EarlyRead::finish)?)
    }

    /// After a forward pass on a GPU, sends the report on its way, so that `report` will wait for that pass alone.
    /// Returns whether it has done so. `is_loss` is by figure.
    pub fn send_report(&mut self, is_loss: &[bool]) -> Result<bool> {
        if self.device().is_cpu() || !self.compiled.optimize {
            return Ok(false);
        }
        ensure!(is_loss.len() == self.compiled.ports.figures.len(), "each figure must be called a loss or not");
        let alarm = self.alarm.take().map_or_else(|| Alarm::new(&self.compiled), Ok)?;
        self.alarm.insert(alarm).check(&self.compiled, is_loss)?;
        self.sent = Some(EarlyRead::start(&report::parts(&self.compiled))?);
        Ok(true)
    }

    /// While a report is on its way: an element that is 0 unless the report has a bad id or a loss that is not finite.
    pub fn alarm(&self) -> Option<Matrix> {
        self.sent.as_ref().and(self.alarm.as_ref()).map(Alarm::total)
    }

    pub fn finish_backward(&mut self, err_outputs: &[Option<Port>]) -> Result<()> {
        let compiled = &self.compiled;
        compiled.dropped.mask_gradients(|slot| compiled.terms(slot))?;
        compiled.sampled.sum_gradients(|slot| compiled.terms(slot))?;
        let unmasked = |slot| compiled.terms(slot).map(|own| compiled.sampled.terms(slot, own));
        let of_slot = |slot| compiled.dropped.terms(slot).map_or_else(|| unmasked(slot), Ok);
        let terms = || (0..compiled.gradients.len()).map(of_slot).collect();
        self.updater.finish_pass(&compiled.storage.device, compiled.clocks.extents.clone(), terms)?;
        compiled.copy_out(compiled.ports.err_outputs.iter().copied(), err_outputs, 0.0)
    }

    /// What the last backward pass has left for the parameters.
    pub fn gradients(&self) -> Rc<Backward> {
        self.updater.latest()
    }
}

impl Compiled {
    fn new(
        wiring: &Wiring,
        assembly: Assembly,
        device: Device,
        dtype: DType,
        size: Shape,
        optimize: bool,
    ) -> Result<Self> {
        let Assembly { graph, ports, roots } = assembly;
        let names: Vec<String> = wiring.leaves.iter().map(|leaf| leaf.id.clone()).chain(["the ports".into()]).collect();
        let pads = device.backend().frame_bucket(1, MAX_WIDTH) != 1;
        // Whole sequences make the largest mini-batches. A recipe may ask for kept values at any time.
        let trains_on_whole = traits::needs_whole(wiring) && ports.kept.values().all(Vec::is_empty);
        let (mask_gradients, reuses_buffers) =
            (pads || !optimize, optimize && (wiring.forward_only || trains_on_whole));
        let options = Options { optimize, given: Layout::Grid, mask_gradients, reuses_buffers };
        let program = compile(graph, &roots, &ports.outputs, wiring.default, options, &names)?;
        let mut gradients = vec![Vec::new(); ports.slots.len()];
        for (k, &(gradient, _)) in program.gradients.iter().enumerate() {
            if let Op::Gradient(slot, _) = program.graph[gradient].op {
                gradients[slot].push(k);
            }
        }

        let (Shape(rows, steps), mut clocks) = (size, Clocks::new(program.clocks.len()));
        clocks.set(&program.clocks, &Lengths::Chunk { lengths: &vec![0; rows], steps }, rows, None, &device);
        let storage = Storage::new(&program, device, dtype, Room::of(&clocks));
        let first_clock = program.clocks.iter().position(|&domain| domain == Domain::FIRST).unwrap_or(0);
        let chunks = Chunks::new(&storage, size, wiring.default, traits::needs_whole(wiring));
        let controls = Controls::new(&program, &storage, clocks.size(first_clock) + chunks.index_rows())?;
        Ok(Self {
            recipe_mask: controls.for_chunks().rows(0..clocks.size(first_clock)),
            report: report::allocate(&program, &storage, &ports)?,
            settings: storage.zeros(Shape(ports.settings, 1))?,
            holds_weights: false,
            params: Vec::new(),
            normalising: Normalising::default(),
            dropped: Dropped::default(),
            sampled: Sampled::new(&ports.samplers, &storage.device, dtype)?,
            idle: Vec::new(),
            program,
            names,
            optimize,
            ports,
            storage,
            clocks,
            first_clock,
            chunks,
            controls,
            gradients,
        })
    }

    /// Starts again with larger buffers. If memory runs out, all stays as it was.
    fn move_to(&mut self, room: Room) -> Result<()> {
        let mut storage = Storage::new(&self.program, self.storage.device.clone(), self.storage.dtype, room);
        storage.rows = self.storage.rows;
        let controls = Controls::new(&self.program, &storage, self.controls.for_chunks().nrow())?;
        self.report = report::allocate(&self.program, &storage, &self.ports)?;
        (self.storage, self.controls) = (storage, controls);
        Ok(())
    }

    pub fn views(&self) -> Views<'_> {
        let Self { program, storage, params, clocks, controls, .. } = self;
        Views {
            program,
            storage,
            params,
            settings: Some(&self.settings),
            extents: &clocks.extents,
            indices: &controls.indices,
            idle: &self.idle,
        }
    }

    fn terms(&self, slot: usize) -> Result<Vec<Term>> {
        let (views, all) = (self.views(), self.gradients[slot].iter().map(|&k| &self.program.gradients[k]));
        all.filter(|gradient| !views.is_idle(gradient.0)).map(|gradient| lower::term(&views, gradient)).collect()
    }
}
