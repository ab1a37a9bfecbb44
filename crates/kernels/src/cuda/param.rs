//! Weight tensors as operands of GPU kernels, and Adam's step on the GPU.

use candle_core::{Result, Tensor};

use super::GpuMatrix;
use super::launch::Grid;
use super::matrix::Output;
use crate::adam::{BETAS, Coefficients, EPSILON};
use crate::cuda_state::{get_or_create, lock};
use crate::{Param, Precision};

impl Param {
    /// With the last axis as its columns.
    pub(super) fn to_matrix(&self) -> Result<GpuMatrix> {
        Ok(self.tensor().detach().reshape(((), self.width()))?.into())
    }

    pub(super) fn to_operand(&self, precision: Precision) -> Result<Tensor> {
        match precision {
            Precision::F32 => Ok(self.tensor().clone()),
            Precision::Bf16 => get_or_create(&self.cuda.rounded, || {
                self.to_matrix()?.to_operand(precision)
            }),
        }
    }

    /// The buffer that kernels add the gradient to. Frozen weights have none.
    pub(super) fn get_accumulator(&self) -> Result<Option<Tensor>> {
        let create = || get_or_create(&self.cuda.gradient, || self.tensor().zeros_like());
        self.is_trainable().then(create).transpose()
    }
}

impl Coefficients {
    /// `composed` is the part of the gradient that came from candle's own ops.
    pub(crate) fn apply_cuda(
        self,
        param: &Param,
        moments: &[Tensor; 2],
        composed: Option<&Tensor>,
    ) -> Result<()> {
        let gradient = match (param.cuda.get_gradient(), composed) {
            (None, None) => return Ok(()),
            (Some(fused), None) => fused,
            (None, Some(composed)) => composed.detach().force_contiguous()?,
            (Some(fused), Some(composed)) => {
                param.cuda.clear_gradient();
                (fused + composed.detach())?
            }
        };
        let (weights, rounded) = (param.tensor(), lock(&param.cuda.rounded));
        let count = weights.elem_count();
        assert!(moments.iter().all(|moment| moment.elem_count() == count));
        // SAFETY: every tensor has `count` values.
        unsafe {
            Grid::for_values(count).launch(
                weights.device(),
                "adam",
                &[
                    &count,
                    &Output(Some(weights), rounded.as_ref()),
                    &gradient,
                    &moments[0],
                    &moments[1],
                    &BETAS[0],
                    &BETAS[1],
                    &EPSILON,
                    &self.step_size,
                    &self.sqrt_bias_correction,
                    &self.decay_factor,
                ],
            )
        }
    }
}
