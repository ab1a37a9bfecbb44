//! Normalisation of each row.

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use crate::simd::{add_scaled, dot, scale, sum, vectorised};
use crate::{Block, Matrix, Param, Tape};

#[derive(Clone)]
pub struct LayerNorm {
    pub gain: Param,
    pub bias: Param,
    pub epsilon: f32,
}

impl Block for LayerNorm {
    fn get_params(&self) -> Vec<&Param> {
        vec![&self.gain, &self.bias]
    }

    fn forward(&self, mut x: Matrix, tape: &mut Tape) -> Matrix {
        let (gain, bias): (&[f32], &[f32]) = (&self.gain.values(), &self.bias.values());
        let (cols, tile_rows) = (x.cols, x.get_tile_row_count());
        let (mut y, mut scales) = (Matrix::zeros(x.rows(), cols), Matrix::zeros(x.rows(), 1));
        let tiles = (
            x.split_tiles(),
            y.split_tiles(),
            scales.values.par_chunks_mut(tile_rows),
        );
        tiles.into_par_iter().for_each(|((_, x), (_, y), scales)| {
            vectorised! {
                for ((x, y), scale) in x.chunks_exact_mut(cols).zip(y.chunks_exact_mut(cols)).zip(scales) {
                    let mean = sum(x) / cols as f32;
                    for x in x.iter_mut() {
                        *x -= mean;
                    }
                    let factor = 1.0 / (dot(x, x) / cols as f32 + self.epsilon).sqrt();
                    for ((x, y), (gain, bias)) in x.iter_mut().zip(y).zip(gain.iter().zip(bias)) {
                        *x *= factor;
                        *y = x.mul_add(*gain, *bias);
                    }
                    *scale = factor;
                }
            }
        });
        tape.save(x);
        tape.save(scales);
        y
    }

    fn backward(&self, mut dy: Matrix, tape: &mut Tape, _: bool) -> Matrix {
        let (scales, normalized, cols) = (tape.take(), tape.take(), dy.cols);
        self.bias
            .accumulate_gradient(|gradient| dy.add_rows_to(gradient));
        self.gain.accumulate_gradient(|gradient| {
            vectorised! {
                for row in 0..dy.rows() {
                    for ((total, dy), x) in gradient.iter_mut().zip(dy.row(row)).zip(normalized.row(row)) {
                        *total = dy.mul_add(*x, *total);
                    }
                }
            }
        });
        let gain: &[f32] = &self.gain.values();
        dy.split_tiles().for_each(|(offset, tile)| {
            vectorised! {
                for (dy, row) in tile.chunks_exact_mut(cols).zip(offset / cols..) {
                    let (x, scale) = (normalized.row(row), scales.values[row]);
                    for (dy, gain) in dy.iter_mut().zip(gain) {
                        *dy *= gain;
                    }
                    let (mean, projection) = (sum(dy) / cols as f32, dot(dy, x) / cols as f32);
                    for (dy, x) in dy.iter_mut().zip(x) {
                        *dy = (*dy - x.mul_add(projection, mean)) * scale;
                    }
                }
            }
        });
        dy
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        candle_nn::ops::layer_norm_slow(x, self.gain.tensor(), self.bias.tensor(), self.epsilon)
    }
}

/// Scales each row to unit L2 norm.
pub struct L2Normalize;

impl L2Normalize {
    pub(crate) const EPSILON: f32 = 1e-12;
}

impl Block for L2Normalize {
    fn forward(&self, mut x: Matrix, tape: &mut Tape) -> Matrix {
        let mut scales = Matrix::zeros(x.rows(), 1);
        vectorised! {
            for (row, factor) in x.values.chunks_exact_mut(x.cols).zip(&mut scales.values) {
                *factor = 1.0 / (dot(row, row) + Self::EPSILON).sqrt();
                scale(row, *factor);
            }
        }
        tape.save(x.clone());
        tape.save(scales);
        x
    }

    fn backward(&self, mut dy: Matrix, tape: &mut Tape, _: bool) -> Matrix {
        let (scales, unit) = (tape.take(), tape.take());
        vectorised! {
            for (row, dy) in dy.values.chunks_exact_mut(unit.cols).enumerate() {
                add_scaled(dy, -dot(dy, unit.row(row)), unit.row(row));
                scale(dy, scales.values[row]);
            }
        }
        dy
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        x.broadcast_div(&(x.sqr()?.sum_keepdim(1)? + f64::from(Self::EPSILON))?.sqrt()?)
    }
}
