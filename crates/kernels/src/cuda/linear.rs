//! [`Linear`] on the GPU.

use candle_core::{Result, Tensor};

use super::pass::Factor::{Plain, Transposed};
use super::rows::sum_columns;
use super::{CudaBlock, GpuMatrix, Pass};
use crate::Linear;

impl Linear {
    /// `x` is an operand in the pass's precision, here and below.
    pub(super) fn project_cuda(&self, x: &Tensor, pass: &Pass) -> Result<GpuMatrix> {
        let y = pass.allocate((x.dim(0)?, self.weight.width()))?;
        let weight = self.weight.to_operand(pass.precision)?;
        pass.multiply(Plain(x), Plain(&weight), 0.0, &y)?;
        let bias = self.bias.as_ref().map(|bias| bias.tensor().clone());
        Ok(GpuMatrix::add_bias(y, bias))
    }

    /// Adds to the weights' gradients. With `dx` as `(beta, target)`, `target` becomes the input's
    /// gradient plus `beta` times itself.
    pub(super) fn backpropagate_cuda(
        &self,
        x: &Tensor,
        dy: &GpuMatrix,
        dx: Option<(f32, &Tensor)>,
        pass: &Pass,
    ) -> Result<()> {
        let operand = dy.to_operand(pass.precision)?;
        if let Some((beta, target)) = dx {
            let weight = self.weight.to_operand(pass.precision)?;
            pass.multiply(Plain(&operand), Transposed(&weight), beta, target)?;
        }
        if let Some(gradient) = self.weight.get_accumulator()? {
            pass.multiply(Transposed(x), Plain(&operand), 1.0, &gradient)?;
        }
        match &self.bias {
            Some(bias) => sum_columns(dy, bias, None, pass),
            None => Ok(()),
        }
    }
}

/// The backward pass of several projections of one input. Returns the sum of their input gradients.
pub(super) fn backpropagate_projections<'a>(
    x: &Tensor,
    projections: impl IntoIterator<Item = (&'a Linear, GpuMatrix)>,
    pass: &Pass,
    requires_grad: bool,
) -> Result<GpuMatrix> {
    let dx = pass.allocate(x.dims2()?)?;
    for (index, (linear, dy)) in projections.into_iter().enumerate() {
        let beta = if index == 0 { 0.0 } else { 1.0 };
        linear.backpropagate_cuda(x, &dy, requires_grad.then_some((beta, &dx)), pass)?;
    }
    Ok(dx.into())
}

impl CudaBlock for Linear {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        let x = x.to_operand(pass.precision)?;
        pass.save(x.clone());
        self.project_cuda(&x, pass)
    }

    fn backward_cuda(
        &self,
        dy: GpuMatrix,
        pass: &mut Pass,
        requires_grad: bool,
    ) -> Result<GpuMatrix> {
        backpropagate_projections(&pass.take_tensor()?, [(self, dy)], pass, requires_grad)
    }
}
