//! Row indexing for the reference implementations.

use candle_core::{Device, Result, Tensor};

pub(super) fn create_index_tensor(
    indices: impl IntoIterator<Item = usize>,
    device: &Device,
) -> Result<Tensor> {
    Tensor::from_iter(indices.into_iter().map(|index| index as u32), device)
}

/// Gathers rows of `x`. The index one past the last row selects a row of zeros.
pub(super) fn gather_rows_or_zeros(
    x: &Tensor,
    indices: impl IntoIterator<Item = usize>,
) -> Result<Tensor> {
    x.pad_with_zeros(0, 0, 1)?
        .index_select(&create_index_tensor(indices, x.device())?, 0)
}
