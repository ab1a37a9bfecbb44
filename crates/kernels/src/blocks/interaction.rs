//! CharBERT's heterogeneous interaction between the token and character channels.

use candle_core::{Result, Tensor};

use super::indexing::gather_rows_or_zeros;
use crate::simd::{add_scaled, vectorised};
use crate::{Block, LayerNorm, Linear, Matrix, Param, Segments, Tape};

/// Input and output hold the token channel's rows, followed by the character channel's.
pub struct Interaction {
    /// Without biases.
    pub projections: [Linear; 2],
    /// A width-3 convolution over both mapped channels: its weight is 3 x 2H x H.
    pub fusion: Linear,
    pub norms: [LayerNorm; 2],
    /// The segments of one channel. The convolution zero-pads each segment.
    pub segments: Segments,
}

impl Interaction {
    /// Returns the previous, own and next index of each row; `None` outside its segment.
    pub(crate) fn list_neighbour_rows(&self) -> Vec<Option<usize>> {
        let windows = self.segments.ranges().iter().flat_map(|range| {
            let rows = range
                .clone()
                .flat_map(|row| [row.wrapping_sub(1), row, row + 1]);
            rows.map(|row| range.contains(&row).then_some(row))
        });
        windows.collect()
    }
}

impl Block for Interaction {
    fn get_params(&self) -> Vec<&Param> {
        let get_projections = self
            .projections
            .iter()
            .chain([&self.fusion])
            .flat_map(Linear::get_params);
        get_projections
            .chain(self.norms.iter().flat_map(LayerNorm::get_params))
            .collect()
    }

    fn forward(&self, x: Matrix, tape: &mut Tape) -> Matrix {
        let (mut token, mut char) = x.split_halves();
        let concatenated = self.projections[0]
            .forward(token.clone(), tape)
            .concat_columns(&self.projections[1].forward(char.clone(), tape));
        let mut windows = Matrix::zeros(concatenated.rows(), 3 * concatenated.cols);
        for (window_slot, row) in windows
            .values
            .chunks_exact_mut(concatenated.cols)
            .zip(self.list_neighbour_rows())
        {
            if let Some(row) = row {
                window_slot.copy_from_slice(concatenated.row(row));
            }
        }
        let fused = self.fusion.forward(windows, tape);
        token.add(&fused.values);
        char.add(&fused.values);
        self.norms[0]
            .forward(token, tape)
            .concat_rows(self.norms[1].forward(char, tape))
    }

    fn backward(&self, dy: Matrix, tape: &mut Tape, _: bool) -> Matrix {
        let (token, char) = dy.split_halves();
        let mut char = self.norms[1].backward(char, tape, true);
        let mut token = self.norms[0].backward(token, tape, true);
        let mut fused = token.clone();
        fused.add(&char.values);
        let windows = self.fusion.backward(fused, tape, true);
        let mut concatenated = Matrix::zeros(token.rows(), 2 * token.cols);
        vectorised! {
            for (window_slot, row) in windows.values.chunks_exact(concatenated.cols).zip(self.list_neighbour_rows()) {
                if let Some(row) = row {
                    add_scaled(concatenated.row_mut(row), 1.0, window_slot);
                }
            }
        }
        char.add(
            &self.projections[1]
                .backward(
                    concatenated.copy_columns(token.cols..concatenated.cols),
                    tape,
                    true,
                )
                .values,
        );
        token.add(
            &self.projections[0]
                .backward(concatenated.copy_columns(0..token.cols), tape, true)
                .values,
        );
        token.concat_rows(char)
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        let (channels, rows) = (x.chunk(2, 0)?, self.segments.row_count());
        let [token, char] =
            [0, 1].map(|channel| self.projections[channel].forward_reference(&channels[channel]));
        let concatenated = Tensor::cat(&[token?, char?], 1)?.contiguous()?;
        let neighbours = self
            .list_neighbour_rows()
            .into_iter()
            .map(|row| row.unwrap_or(rows));
        let fused = self.fusion.forward_reference(
            &gather_rows_or_zeros(&concatenated, neighbours)?.reshape((rows, ()))?,
        )?;
        let [token, char] = [0, 1]
            .map(|channel| self.norms[channel].forward_reference(&(&channels[channel] + &fused)?));
        Tensor::cat(&[token?, char?], 0)
    }
}
