//! The product of a sparse matrix and the input.

use std::ops::Range;

use candle_core::{Result, Tensor};

use super::indexing::create_index_tensor;
use crate::simd::{add_scaled, vectorised};
use crate::{Block, Matrix, Tape};

/// Each output row is a weighted sum of input rows, and zero if no entry names it.
pub struct CombineRows {
    /// The output row, the input row and the weight.
    pub entries: Vec<(usize, usize, f32)>,
    pub input_row_count: usize,
    pub output_row_count: usize,
}

impl CombineRows {
    /// Outputs the weighted mean of each range of rows. `weights` has a positive value per input row.
    pub fn from_mean_pooling(ranges: &[Range<usize>], weights: &[f32]) -> Self {
        let entries = ranges.iter().enumerate().flat_map(|(output_row, range)| {
            let total: f32 = weights[range.clone()].iter().sum();
            (range.clone()).map(move |row| (output_row, row, weights[row] / total))
        });
        Self {
            entries: entries.collect(),
            input_row_count: weights.len(),
            output_row_count: ranges.len(),
        }
    }
}

impl Block for CombineRows {
    fn forward(&self, x: Matrix, _: &mut Tape) -> Matrix {
        let mut y = Matrix::zeros(self.output_row_count, x.cols);
        vectorised! {
            for &(output_row, input_row, weight) in &self.entries {
                add_scaled(y.row_mut(output_row), weight, x.row(input_row));
            }
        }
        y
    }

    fn backward(&self, dy: Matrix, _: &mut Tape, _: bool) -> Matrix {
        let mut dx = Matrix::zeros(self.input_row_count, dy.cols);
        vectorised! {
            for &(output_row, input_row, weight) in &self.entries {
                add_scaled(dx.row_mut(input_row), weight, dy.row(output_row));
            }
        }
        dx
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        let (entries, device) = (self.entries.iter(), x.device());
        let weights = Tensor::from_iter(entries.clone().map(|entry| entry.2), device)?;
        let terms = x
            .contiguous()?
            .index_select(
                &create_index_tensor(entries.clone().map(|entry| entry.1), device)?,
                0,
            )?
            .broadcast_mul(&weights.unsqueeze(1)?)?;
        let output_rows = create_index_tensor(entries.map(|entry| entry.0), device)?;
        Tensor::zeros((self.output_row_count, x.dim(1)?), x.dtype(), device)?.index_add(
            &output_rows,
            &terms,
            0,
        )
    }
}
