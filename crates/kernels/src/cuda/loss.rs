//! [`CrossEntropy`] and [`LogLikelihood`] on the GPU.

use candle_core::{Result, Tensor};

use super::launch::Grid;
use super::{CudaBlock, GpuMatrix, Pass};
use crate::{CrossEntropy, LogLikelihood};

impl CudaBlock for CrossEntropy {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        let (rows, cols) = x.get_shape();
        assert!(self.labels.len() == rows && self.labels.iter().all(|&label| label < cols));
        let labels = pass.upload(self.labels.iter().map(|&label| label as u32).collect())?;
        let (losses, dx) = (pass.allocate((rows, 1))?, pass.allocate((rows, cols))?);
        // SAFETY: the labels were just checked.
        unsafe {
            Grid::for_rows(rows, cols).launch(
                &pass.device,
                "cross_entropy",
                &[&x, &labels, &self.scale, &self.margin, &losses, &dx],
            )?;
        }
        pass.save(dx);
        Ok(losses.sum_keepdim(0)?.into())
    }

    fn backward_cuda(&self, dy: GpuMatrix, pass: &mut Pass, _: bool) -> Result<GpuMatrix> {
        scale_saved_gradient(&dy, pass)
    }
}

impl<const BINS: usize> CudaBlock for LogLikelihood<BINS> {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        let (rows, cols) = x.get_shape();
        let target_row_count = self.targets.len() / cols;
        assert!(cols.is_multiple_of(BINS) && target_row_count > 0);
        let targets = Tensor::from_slice(&self.targets, (target_row_count, cols), &pass.device)?;
        let (y, dx) = (pass.allocate((rows, 1))?, pass.allocate((rows, cols))?);
        // SAFETY: the shapes were just checked.
        unsafe {
            Grid::for_values(32 * rows).launch(
                &pass.device,
                "log_likelihood",
                &[&x, &targets, &target_row_count, &BINS, &y, &dx],
            )?;
        }
        pass.save(dx);
        Ok(y.into())
    }

    fn backward_cuda(&self, dy: GpuMatrix, pass: &mut Pass, _: bool) -> Result<GpuMatrix> {
        scale_saved_gradient(&dy, pass)
    }
}

/// Both forward kernels save the gradient of their output, which `dy` then scales.
fn scale_saved_gradient(dy: &GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
    Ok(pass.take_tensor()?.broadcast_mul(&dy.to_tensor()?)?.into())
}
