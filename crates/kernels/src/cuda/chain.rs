//! Blocks made of other blocks, on the GPU.

use candle_core::{Result, Tensor};

use super::{CudaBlock, GpuMatrix, Pass};
use crate::{Block, ByRows, Chain, ConcatInput, Residual};

impl CudaBlock for Chain {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        self.0
            .iter()
            .try_fold(x, |x, block| block.forward_cuda(x, pass))
    }

    fn backward_cuda(
        &self,
        dy: GpuMatrix,
        pass: &mut Pass,
        requires_grad: bool,
    ) -> Result<GpuMatrix> {
        self.plan_backward(requires_grad)
            .try_fold(dy, |dy, (block, requires_grad)| {
                block.backward_cuda(dy, pass, requires_grad)
            })
    }
}

impl<B: Block> CudaBlock for Residual<B> {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        self.0.forward_cuda(x.clone(), pass)?.add(&x)
    }

    fn backward_cuda(
        &self,
        dy: GpuMatrix,
        pass: &mut Pass,
        requires_grad: bool,
    ) -> Result<GpuMatrix> {
        let dx = self.0.backward_cuda(dy.clone(), pass, requires_grad)?;
        if requires_grad { dx.add(&dy) } else { Ok(dy) }
    }
}

impl<B: Block> CudaBlock for ConcatInput<B> {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        let halves = [x.to_tensor()?, self.0.forward_cuda(x, pass)?.to_tensor()?];
        Ok(Tensor::cat(&halves, 1)?.contiguous()?.into())
    }

    fn backward_cuda(
        &self,
        dy: GpuMatrix,
        pass: &mut Pass,
        requires_grad: bool,
    ) -> Result<GpuMatrix> {
        let halves = dy.to_tensor()?.chunk(2, 1)?;
        let dx = self
            .0
            .backward_cuda(halves[1].contiguous()?.into(), pass, requires_grad)?;
        if requires_grad {
            dx.add(&halves[0].contiguous()?.into())
        } else {
            Ok(dx)
        }
    }
}

impl<B: Block> ByRows<B> {
    fn slice_runs(&self, matrix: &GpuMatrix) -> Result<Vec<(&B, GpuMatrix)>> {
        let (matrix, mut end) = (GpuMatrix::from(matrix.to_tensor()?), 0);
        let runs = self.0.iter().map(|(row_count, block)| {
            end += row_count;
            Ok((block, matrix.slice_rows(end - row_count..end)?))
        });
        runs.collect()
    }
}

impl<B: Block> CudaBlock for ByRows<B> {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        let runs = self.slice_runs(&x)?.into_iter();
        let outputs = runs.map(|(block, x)| block.forward_cuda(x, pass)?.to_tensor());
        Ok(Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 0)?.into())
    }

    fn backward_cuda(&self, dy: GpuMatrix, pass: &mut Pass, _: bool) -> Result<GpuMatrix> {
        let mut gradients = Vec::new();
        for (block, dy) in self.slice_runs(&dy)?.into_iter().rev() {
            gradients.insert(0, block.backward_cuda(dy, pass, true)?.to_tensor()?);
        }
        Ok(Tensor::cat(&gradients, 0)?.into())
    }
}
