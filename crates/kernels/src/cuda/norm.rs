//! [`LayerNorm`] and [`L2Normalize`] on the GPU. They share their kernels.

use candle_core::{Result, Tensor};

use super::launch::Grid;
use super::rows::sum_columns;
use super::{CudaBlock, GpuMatrix, Pass};
use crate::{L2Normalize, LayerNorm};

/// Writes into `y`, a newly allocated matrix. Without `norm`, rows are scaled to unit length.
pub(super) fn normalize_rows(
    norm: Option<&LayerNorm>,
    x: &GpuMatrix,
    y: GpuMatrix,
    pass: &mut Pass,
) -> Result<GpuMatrix> {
    let (rows, cols) = x.get_shape();
    assert!(y.get_shape() == (rows, cols) && norm.is_none_or(|norm| norm.gain.width() == cols));
    let (normalized, scales) = (pass.allocate((rows, cols))?, pass.allocate((rows, 1))?);
    // SAFETY: the shapes were just checked.
    unsafe {
        Grid::for_rows(rows, cols).launch(
            &pass.device,
            "norm_forward",
            &[
                x,
                &norm.map(|norm| norm.gain.tensor()),
                &norm.map(|norm| norm.bias.tensor()),
                &norm.map_or(L2Normalize::EPSILON, |norm| norm.epsilon),
                &normalized,
                &scales,
                &y.as_output(),
            ],
        )?;
    }
    pass.save(normalized);
    pass.save(scales);
    Ok(y)
}

/// The backward pass of [`normalize_rows`], written into `dx`.
pub(super) fn backpropagate_norm(
    norm: Option<&LayerNorm>,
    dy: &GpuMatrix,
    dx: Tensor,
    pass: &mut Pass,
) -> Result<GpuMatrix> {
    let (scales, normalized) = (pass.take_tensor()?, pass.take_tensor()?);
    let (rows, cols) = normalized.dims2()?;
    assert!(dy.get_shape() == (rows, cols) && dx.shape() == normalized.shape());
    let (gain, grid) = (
        norm.map(|norm| norm.gain.tensor()),
        Grid::for_rows(rows, cols),
    );
    // SAFETY: the shapes were just checked.
    unsafe {
        grid.launch(
            &pass.device,
            "norm_backward",
            &[dy, &gain, &normalized, &scales, &dx],
        )?
    };
    if let Some(norm) = norm {
        sum_columns(dy, &norm.bias, Some((&normalized, &norm.gain)), pass)?;
    }
    Ok(dx.into())
}

impl CudaBlock for LayerNorm {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        normalize_rows(Some(self), &x, pass.allocate_output(x.get_shape())?, pass)
    }

    fn backward_cuda(&self, dy: GpuMatrix, pass: &mut Pass, _: bool) -> Result<GpuMatrix> {
        backpropagate_norm(Some(self), &dy, pass.allocate(dy.get_shape())?, pass)
    }
}

impl CudaBlock for L2Normalize {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        normalize_rows(None, &x, pass.allocate(x.get_shape())?.into(), pass)
    }

    fn backward_cuda(&self, dy: GpuMatrix, pass: &mut Pass, _: bool) -> Result<GpuMatrix> {
        backpropagate_norm(None, &dy, pass.allocate(dy.get_shape())?, pass)
    }
}
