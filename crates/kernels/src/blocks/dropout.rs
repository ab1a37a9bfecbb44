//! Dropout whose mask is a hash of the seed and the position: never stored, and the same on any
//! device and at any thread count.

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use crate::simd::vectorised;
use crate::{Block, Matrix, Tape};

#[derive(Clone, Copy)]
pub struct Dropout {
    rate: f32,
    seed: u64,
}

impl Dropout {
    pub const OFF: Self = Self { rate: 0.0, seed: 0 };

    pub fn new(rate: f32, seed: u64) -> Self {
        Self { rate, seed }
    }

    /// Derives a dropout whose mask is independent for each `site`.
    #[must_use]
    pub fn with_site(self, site: usize) -> Self {
        let mut seed = self.seed ^ (site as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        for factor in [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb] {
            seed = (seed ^ seed >> 29).wrapping_mul(factor);
        }
        Self {
            seed: seed ^ seed >> 32,
            ..self
        }
    }

    pub(crate) fn is_active(self) -> bool {
        self.rate > 0.0
    }

    /// The hash's start and key, the hash below which a value is dropped, and the bits of the
    /// others' gain: `Mask` of `cuda/arguments.cuh`.
    #[inline(always)]
    pub(crate) fn encode_mask(self) -> [u32; 4] {
        let dropped_below = (f64::from(self.rate) * f64::from(u32::MAX)) as u32;
        let gain = 1.0 / (1.0 - self.rate);
        [
            self.seed as u32,
            (self.seed >> 32) as u32,
            dropped_below,
            gain.to_bits(),
        ]
    }

    /// Applies the mask to `values`, which start at position `offset`.
    #[inline(always)]
    pub(crate) fn apply_mask(self, values: &mut [f32], offset: usize) {
        if !self.is_active() {
            return;
        }
        let [start, key, dropped_below, gain] = self.encode_mask();
        let (start, gain) = (start.wrapping_add(offset as u32), f32::from_bits(gain));
        for (index, value) in values.iter_mut().enumerate() {
            let mut hash = start.wrapping_add(index as u32);
            hash = (hash ^ hash >> 16).wrapping_mul(0x7feb_352d) ^ key;
            hash = (hash ^ hash >> 15).wrapping_mul(0x846c_a68b);
            *value *= if hash < dropped_below { 0.0 } else { gain };
        }
    }

    pub(crate) fn compute_mask_factors(self, count: usize) -> Vec<f32> {
        let mut factors = vec![1.0; count];
        vectorised!(self.apply_mask(&mut factors, 0));
        factors
    }
}

impl Block for Dropout {
    fn forward(&self, mut x: Matrix, _: &mut Tape) -> Matrix {
        if self.is_active() {
            x.split_tiles()
                .for_each(|(offset, tile)| vectorised!(self.apply_mask(tile, offset)));
        }
        x
    }

    fn backward(&self, dy: Matrix, tape: &mut Tape, _: bool) -> Matrix {
        self.forward(dy, tape)
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        if !self.is_active() {
            return Ok(x.clone());
        }
        x * Tensor::from_vec(
            self.compute_mask_factors(x.elem_count()),
            x.shape(),
            x.device(),
        )?
    }
}
