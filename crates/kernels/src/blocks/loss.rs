//! The mean cross-entropy of logits, as a 1 x 1 matrix.

use candle_core::{Result, Tensor};

use super::indexing::create_index_tensor;
use crate::simd::{scale, softmax, vectorised};
use crate::{Block, Matrix, Tape};

/// The loss of `scale * (logit - margin)`, where `margin` applies to the label's logit only.
pub struct CrossEntropy {
    pub labels: Vec<usize>,
    pub scale: f32,
    pub margin: f32,
}

impl CrossEntropy {
    pub fn from_labels(labels: Vec<usize>) -> Self {
        Self {
            labels,
            scale: 1.0,
            margin: 0.0,
        }
    }
}

impl Block for CrossEntropy {
    fn forward(&self, mut x: Matrix, tape: &mut Tape) -> Matrix {
        let mut loss = Matrix::zeros(1, 1);
        vectorised! {
            for (row, &label) in x.values.chunks_exact_mut(x.cols).zip(&self.labels) {
                row[label] -= self.margin;
                scale(row, self.scale);
                let label_logit = row[label];
                let (max_logit, total) = softmax(row);
                loss.values[0] += (max_logit - label_logit + total.ln()) / self.labels.len() as f32;
                row[label] -= 1.0;
            }
        }
        tape.save(x);
        loss
    }

    fn backward(&self, dy: Matrix, tape: &mut Tape, _: bool) -> Matrix {
        let mut dx = tape.take();
        let factor = dy.values[0] * self.scale / self.labels.len() as f32;
        vectorised!(scale(&mut dx.values, factor));
        dx
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        let mut margins = Matrix::zeros(self.labels.len(), x.dim(1)?);
        for (row, &label) in self.labels.iter().enumerate() {
            margins.row_mut(row)[label] = self.margin;
        }
        let margins = Tensor::from_vec(margins.values, x.shape(), x.device())?;
        let labels = create_index_tensor(self.labels.iter().copied(), x.device())?;
        let logits = ((x - margins)? * f64::from(self.scale))?;
        candle_nn::loss::cross_entropy(&logits, &labels)?.reshape((1, 1))
    }
}
