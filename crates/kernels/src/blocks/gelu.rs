//! BERT's activation, in its exact form.

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use crate::simd::{compute_normal_cdf_pdf, vectorised};
use crate::{Block, Matrix, Tape};

pub struct Gelu;

impl Block for Gelu {
    fn forward(&self, mut x: Matrix, tape: &mut Tape) -> Matrix {
        if tape.is_recording() {
            tape.save(x.clone());
        }
        x.split_tiles().for_each(|(_, tile)| {
            vectorised! {
                for x in tile {
                    *x *= compute_normal_cdf_pdf(*x).0;
                }
            }
        });
        x
    }

    fn backward(&self, mut dy: Matrix, tape: &mut Tape, _: bool) -> Matrix {
        let x = tape.take();
        dy.split_tiles().for_each(|(offset, tile)| {
            vectorised! {
                for (dy, &x) in tile.iter_mut().zip(&x.values[offset..]) {
                    let (cdf, density) = compute_normal_cdf_pdf(x);
                    *dy *= x.mul_add(density, cdf);
                }
            }
        });
        dy
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        x.gelu_erf()
    }
}
