//! Embedding lookup and row gathering.

use candle_core::{Result, Tensor};

use super::indexing::create_index_tensor;
use crate::simd::{add_scaled, vectorised};
use crate::{Block, Matrix, Param, Tape};

/// An embedding lookup: adds `table[indices[i]]` to row `i`.
pub struct AddEmbedding {
    pub table: Param,
    pub indices: Vec<usize>,
}

impl Block for AddEmbedding {
    fn get_params(&self) -> Vec<&Param> {
        vec![&self.table]
    }

    fn forward(&self, mut x: Matrix, _: &mut Tape) -> Matrix {
        let (table, cols): (&[f32], _) = (&self.table.values(), x.cols);
        vectorised! {
            for (row, index) in x.values.chunks_exact_mut(cols).zip(&self.indices) {
                add_scaled(row, 1.0, &table[index * cols..][..cols]);
            }
        }
        x
    }

    fn backward(&self, dy: Matrix, _: &mut Tape, _: bool) -> Matrix {
        self.table.accumulate_gradient(|gradient| {
            scatter_add(&dy.values, dy.cols, &self.indices, gradient)
        });
        dy
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        let indices = create_index_tensor(self.indices.iter().copied(), x.device())?;
        x + self.table.tensor().index_select(&indices, 0)?
    }
}

/// Adds row `i` of `source` to row `indices[i]` of `target`.
fn scatter_add(source: &[f32], cols: usize, indices: &[usize], target: &mut [f32]) {
    vectorised! {
        for (row, index) in source.chunks_exact(cols).zip(indices) {
            add_scaled(&mut target[index * cols..][..cols], 1.0, row);
        }
    }
}

/// Gathers `indices` from `input_row_count` rows, and concatenates each `group_size` into one row.
pub struct GatherRows {
    pub indices: Vec<usize>,
    pub group_size: usize,
    pub input_row_count: usize,
}

impl Block for GatherRows {
    fn forward(&self, x: Matrix, _: &mut Tape) -> Matrix {
        let mut values = Vec::with_capacity(self.indices.len() * x.cols);
        for &index in &self.indices {
            values.extend_from_slice(x.row(index));
        }
        let cols = x.cols * self.group_size;
        Matrix { values, cols }
    }

    fn backward(&self, dy: Matrix, _: &mut Tape, _: bool) -> Matrix {
        let mut dx = Matrix::zeros(self.input_row_count, dy.cols / self.group_size);
        scatter_add(&dy.values, dx.cols, &self.indices, &mut dx.values);
        dx
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        let indices = create_index_tensor(self.indices.iter().copied(), x.device())?;
        x.contiguous()?
            .index_select(&indices, 0)?
            .reshape(((), x.dim(1)? * self.group_size))
    }
}
