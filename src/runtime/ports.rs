//! Copies between the caller's matrices and the grids of a plan.

use anyhow::Result;

use super::plan::Compiled;
use crate::device::{Kernel, Mapping, Matrix, Rows, Shape, launch};
use crate::graph::Value;

/// A matrix for each step.
pub type Steps = Vec<Matrix>;

/// The caller's matrices for one port.
pub enum Port {
    /// A matrix may end after the last real row.
    Steps(Steps),
    /// Step t of row r is at t x rows + r.
    Whole(Matrix),
}

impl Port {
    pub(super) fn matrices(&self) -> &[Matrix] {
        match self {
            Self::Steps(list) => list,
            Self::Whole(m) => std::slice::from_ref(m),
        }
    }
}

/// What a port must have in the current mini-batch.
#[derive(Clone, Copy)]
pub struct PortShape {
    pub steps: usize,
    pub rows: usize,
    pub width: usize,
    /// A step may have as few rows as this.
    pub fewest_rows: usize,
}

impl PortShape {
    pub fn whole(&self) -> Shape {
        Shape(self.steps * self.rows, self.width)
    }
}

impl Compiled {
    /// All steps of a port's value, up to the longest row.
    fn grid(&self, value: Value) -> Result<Matrix> {
        self.storage.grid(&self.program, value, 0..self.views().extent(value).steps as isize)
    }

    /// Calls `copy` with each part of the grid of `value` and the caller's matrix for it, and `skip` with the caller's
    /// steps past the longest row.
    fn pair(
        &self,
        value: Value,
        port: &Port,
        mut copy: impl FnMut(Matrix, Matrix),
        mut skip: impl FnMut(&Matrix),
    ) -> Result<()> {
        let (extent, grid) = (self.views().extent(value), self.grid(value)?);
        let (steps, rows, given) = (extent.steps, extent.rows, self.clocks.given_rows);
        match port {
            Port::Steps(list) => {
                let step = |(t, m): (usize, &Matrix)| copy(grid.rows(t * rows..t * rows + m.nrow()), m.clone());
                list.iter().enumerate().take(steps).for_each(step);
                list.iter().skip(steps).for_each(skip);
            }
            Port::Whole(m) => {
                let (used, width) = (m.rows(0..steps * given), m.ncol());
                if given == rows {
                    copy(grid, used);
                } else {
                    let by_step = grid.reshaped(Shape(steps, rows * width)).columns(0..given * width);
                    copy(by_step, used.reshaped(Shape(steps, given * width)));
                }
                skip(&m.rows(steps * given..m.nrow()));
            }
        }
        Ok(())
    }

    /// A value without a port gets 0.
    pub(super) fn copy_in(&self, values: &[Value], ports: &[Option<Port>]) -> Result<()> {
        let mut copies = Vec::new();
        for (&value, port) in values.iter().zip(ports) {
            match port {
                Some(port) => self.pair(value, port, |grid, m| copies.push(Rows::copy(grid, m)), |_| {})?,
                None => launch("copy in", Kernel::Map(vec![Mapping::fill(&self.grid(value)?, 0.0)]))?,
            }
        }
        launch("copy in", Kernel::Gather(copies))
    }

    /// The steps past the longest row get `blank`.
    pub(super) fn copy_out(
        &self,
        values: impl Iterator<Item = Option<Value>>,
        ports: &[Option<Port>],
        blank: f64,
    ) -> Result<()> {
        let (mut copies, mut fills) = (Vec::new(), Vec::new());
        for (value, port) in values.zip(ports).filter_map(|(value, port)| value.zip(port.as_ref())) {
            self.pair(
                value,
                port,
                |grid, m| copies.push(Rows::copy(m, grid)),
                |m| fills.push(Mapping::fill(m, blank)),
            )?;
        }
        launch("copy out", Kernel::Map(fills))?;
        launch("copy out", Kernel::Gather(copies))
    }
}
