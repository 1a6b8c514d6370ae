//! Columns that lie one below another in one matrix, so that a mini-batch moves them all in one transfer.

use anyhow::Result;

use super::storage::Storage;
use crate::device::{Matrix, Shape};

pub struct Stack {
    all: Matrix,
    pub columns: Vec<Matrix>,
}

impl Stack {
    pub fn new(storage: &Storage, heights: &[usize]) -> Result<Self> {
        let (all, mut end) = (storage.zeros(Shape(heights.iter().sum(), 1))?, 0);
        let column = |&height: &usize| {
            end += height;
            all.rows(end - height..end)
        };
        Ok(Self { columns: heights.iter().map(column).collect(), all })
    }

    /// Writes the top of each column. `numbers` has as many for each as `heights` says, one column after another.
    pub fn write(&self, mut numbers: &[f64], heights: &[usize]) -> Result<()> {
        if numbers.len() == self.all.nrow() {
            return self.all.write_f64(numbers);
        }
        for (column, &height) in self.columns.iter().zip(heights) {
            column.rows(0..height).write_f64(numbers.split_off(..height).expect("the heights add up"))?;
        }
        Ok(())
    }

    /// Views that together have the top of each column, one after another.
    pub fn tops(&self, heights: impl Iterator<Item = usize> + Clone) -> Vec<Matrix> {
        if heights.clone().sum::<usize>() == self.all.nrow() {
            return vec![self.all.clone()];
        }
        self.columns.iter().zip(heights).map(|(column, height)| column.rows(0..height)).collect()
    }
}
