//! The log likelihood of soft targets under categorical distributions.

use candle_core::{D, Result, Tensor};

use crate::simd::{dot, scale, softmax, sum, vectorised};
use crate::{Block, Matrix, Tape};

/// An input row holds the logits of several distributions, of `BINS` bins each. The output has one
/// column: the sum of `target * log_softmax(logits)` over the row.
pub struct LogLikelihood<const BINS: usize> {
    /// Rows as wide as the input's, repeated until the input ends. A target of zeros counts for nothing.
    pub targets: Vec<f32>,
}

impl<const BINS: usize> Block for LogLikelihood<BINS> {
    fn forward(&self, mut x: Matrix, tape: &mut Tape) -> Matrix {
        let (mut y, per_row) = (Matrix::zeros(x.rows(), 1), x.cols / BINS);
        let mut targets = self.targets.as_chunks::<BINS>().0.iter().cycle();
        let distributions = x.values.as_chunks_mut::<BINS>().0;
        vectorised! {
            for (row, total) in distributions.chunks_exact_mut(per_row).zip(&mut y.values) {
                for (logits, target) in row.iter_mut().zip(&mut targets) {
                    let (expected_logit, mass) = (dot(logits, target), sum(target));
                    let (maximum, normaliser) = softmax(logits);
                    *total += expected_logit - mass * (maximum + normaliser.ln());
                    // The row becomes the gradient.
                    for (probability, target) in logits.iter_mut().zip(target) {
                        *probability = target - mass * *probability;
                    }
                }
            }
        }
        tape.save(x);
        y
    }

    fn backward(&self, dy: Matrix, tape: &mut Tape, _: bool) -> Matrix {
        let mut dx = tape.take();
        vectorised! {
            for (row, &factor) in dx.values.chunks_exact_mut(dx.cols).zip(&dy.values) {
                scale(row, factor);
            }
        }
        dx
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        let targets = self.targets.iter().copied().cycle().take(x.elem_count());
        let targets = Tensor::from_iter(targets, x.device())?.reshape(x.shape())?;
        let log_probabilities = candle_nn::ops::log_softmax(&x.reshape(((), BINS))?, D::Minus1)?;
        (log_probabilities.reshape(x.shape())? * targets)?.sum_keepdim(1)
    }
}
