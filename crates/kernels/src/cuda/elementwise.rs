//! [`Gelu`] and [`Dropout`] on the GPU.

use candle_core::Result;

use super::launch::Grid;
use super::{CudaBlock, GpuMatrix, Pass};
use crate::{Dropout, Gelu};

impl CudaBlock for Gelu {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        let (rows, cols) = x.get_shape();
        let (y, grid) = (
            pass.allocate_output((rows, cols))?,
            Grid::for_values(rows * cols),
        );
        // SAFETY: both matrices have one shape.
        unsafe { grid.launch(&pass.device, "gelu_forward", &[&x, &y.as_output()])? };
        pass.save(x);
        Ok(y)
    }

    fn backward_cuda(&self, dy: GpuMatrix, pass: &mut Pass, _: bool) -> Result<GpuMatrix> {
        let (x, (rows, cols)) = (pass.take(), dy.get_shape());
        let (dx, grid) = (
            pass.allocate_output((rows, cols))?,
            Grid::for_values(rows * cols),
        );
        // SAFETY: all three matrices have one shape.
        unsafe { grid.launch(&pass.device, "gelu_backward", &[&x, &dy, &dx.as_output()])? };
        Ok(dx)
    }
}

impl CudaBlock for Dropout {
    fn forward_cuda(&self, x: GpuMatrix, _: &mut Pass) -> Result<GpuMatrix> {
        if self.is_active() {
            x.apply_dropout(*self)
        } else {
            Ok(x)
        }
    }

    fn backward_cuda(&self, dy: GpuMatrix, pass: &mut Pass, _: bool) -> Result<GpuMatrix> {
        self.forward_cuda(dy, pass)
    }
}
