//! Reads back what a forward pass reports: the figures, the ids that must be checked, and the sequences that a
//! CTC could not fit.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::plan::Compiled;
use super::stack::Stack;
use super::storage::Storage;
use crate::compile::assemble::Ports;
use crate::compile::program::Program;
use crate::device::Matrix;
use crate::graph::Value;

pub struct Report {
    /// Two numbers for each figure: its sum over the real rows, and how many of those count in its mean.
    pub sums: Vec<f64>,
    /// The sequences whose ids could not fit their frames, in order.
    pub unfit: Vec<usize>,
}

fn columns(ports: &Ports) -> impl Iterator<Item = Value> + Clone {
    ports.unfit.iter().chain(&ports.figures).copied().chain(ports.ids.iter().map(|ids| ids.column))
}

/// Gives those columns their storage.
pub fn allocate(program: &Program, storage: &Storage, ports: &Ports) -> Result<Stack> {
    let heights: Vec<usize> = columns(ports).map(|value| storage.room.cells[program.clock[value.0]]).collect();
    let stack = Stack::new(storage, &heights)?;
    columns(ports).zip(&stack.columns).for_each(|(value, column)| storage.bind(value, Some(column.clone())));
    Ok(stack)
}

/// Inside [`read`], the sum would be kept on the stack, and each addition would wait for memory.
#[inline(never)]
fn total(cells: impl Iterator<Item = (usize, f64)>) -> f64 {
    cells.fold(0.0, |sum, (_, x)| sum + x)
}

/// What the host must fetch for [`read`].
pub fn parts(compiled: &Compiled) -> Vec<Matrix> {
    let Compiled { program, ports, clocks, report, .. } = compiled;
    report.tops(columns(ports).map(|value| clocks.size(program.clock[value.0])))
}

/// `numbers` are the elements of [`parts`]. Fails if an id is out of range.
pub fn read(compiled: &Compiled, numbers: &[f64]) -> Result<Report> {
    let Compiled { program, ports, clocks, names, optimize, .. } = compiled;
    let height = |value: Value| clocks.size(program.clock[value.0]);
    let mut rest = numbers;
    // Gives each real cell of the next column with its number.
    let mut next = |value: Value| {
        let column = rest.split_off(..height(value)).expect("the heights add up");
        let cells = clocks.timelines[program.clock[value.0]].cells.iter().enumerate();
        cells.map(move |(frame, &cell)| (cell, column[if *optimize { frame } else { cell }]))
    };
    let rows = compiled.storage.rows;
    // For each CTC, its unfit sequences. On the clock of the sequences, a cell is a row.
    let unfit: Vec<BTreeSet<usize>> = ports
        .unfit
        .iter()
        .map(|&flags| next(flags).filter(|&(_, flag)| flag != 0.0).map(|(row, _)| row).collect())
        .collect();
    let mut sums = Vec::with_capacity(2 * ports.figures.len());
    for (&figure, ctcs) in ports.figures.iter().zip(&ports.ctcs_of_figure) {
        // The loss of 0 that an unfit sequence gets would make a mean look better, so it is not counted.
        let is_unfit = |&(cell, _): &(usize, f64)| ctcs.iter().any(|&k| unfit[k].contains(&(cell % rows)));
        let cells = next(figure);
        let count = cells.len() - if ctcs.is_empty() { 0 } else { cells.clone().filter(is_unfit).count() };
        sums.extend([total(cells), count as f64]);
    }
    for ids in &ports.ids {
        let layer = &names[program.graph[ids.column].layer];
        if let Some((cell, id)) = next(ids.column).find(|&(_, id)| !ids.admits(id)) {
            ids.check(id)
                .with_context(|| format!("layer {layer}, step {}, row {}", cell / rows + 1, cell % rows + 1))?;
        }
    }
    Ok(Report { sums, unfit: Vec::from_iter(BTreeSet::from_iter(unfit.into_iter().flatten())) })
}
