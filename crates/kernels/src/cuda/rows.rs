//! Row lookups and pooling on the GPU: each pass is a product with a sparse matrix.

use candle_core::{Result, Tensor};

use super::launch::Grid;
use super::{CudaBlock, GpuMatrix, Pass};
use crate::{AddEmbedding, CombineRows, GatherRows, Param};

/// A target row, a source row, and the source's weight.
pub(super) type Entry = (usize, usize, f32);

pub(super) fn transpose_entry((target, source, weight): Entry) -> Entry {
    (source, target, weight)
}

/// Writes into `y` the weighted sums of rows of `x` that `entries` list, plus `base`.
pub(super) fn combine_rows(
    x: &GpuMatrix,
    entries: impl Iterator<Item = Entry>,
    base: Option<&Tensor>,
    y: GpuMatrix,
    pass: &Pass,
) -> Result<GpuMatrix> {
    let ((source_count, cols), (target_count, _)) = (x.get_shape(), y.get_shape());
    assert!(y.get_shape().1 == cols && base.is_none_or(|base| base.dims() == [target_count, cols]));
    // A counting sort by target row gives the CSR form.
    let entries: Vec<_> = entries.collect();
    let mut sparse = vec![0; target_count + 1 + 2 * entries.len()];
    let (offsets, pairs) = sparse.split_at_mut(target_count + 1);
    for &(target, source, _) in &entries {
        assert!(target < target_count && source < source_count);
        offsets[target] += 1;
    }
    for target in 0..target_count {
        offsets[target + 1] += offsets[target];
    }
    for &(target, source, weight) in entries.iter().rev() {
        offsets[target] -= 1;
        pairs[2 * offsets[target] as usize..][..2]
            .copy_from_slice(&[source as u32, weight.to_bits()]);
    }
    let (sparse, grid) = (pass.upload(sparse)?, Grid::for_rows(target_count, cols));
    // SAFETY: the shapes and every index were just checked.
    unsafe {
        grid.launch(
            &pass.device,
            "combine_rows",
            &[x, &sparse, &base, &y.as_output()],
        )?
    };
    Ok(y)
}

/// [`combine_rows`] into a new matrix of `rows` rows.
fn map_rows(
    x: &GpuMatrix,
    entries: impl Iterator<Item = Entry>,
    rows: usize,
    pass: &Pass,
) -> Result<GpuMatrix> {
    let y = pass.allocate((rows, x.get_shape().1))?;
    combine_rows(x, entries, None, y.into(), pass)
}

/// Adds the sum of `dy`'s rows to the gradient of `bias`. With `scaled` as `(x, gain)`, it also adds
/// that of `dy * x` to the gradient of `gain`.
pub(super) fn sum_columns(
    dy: &GpuMatrix,
    bias: &Param,
    scaled: Option<(&Tensor, &Param)>,
    pass: &Pass,
) -> Result<()> {
    let (x, gain) = scaled.unzip();
    let (sums, products) = (
        bias.get_accumulator()?,
        gain.map_or(Ok(None), Param::get_accumulator)?,
    );
    if sums.is_none() && products.is_none() {
        return Ok(());
    }
    let cols = dy.get_shape().1;
    assert_eq!(bias.width(), cols);
    let grid = Grid::new([cols.div_ceil(8), 1, 1], 1024);
    // SAFETY: the gradients have a value per column, and `x` is the input that `dy` belongs to.
    unsafe {
        grid.launch(
            &pass.device,
            "sum_columns",
            &[dy, &sums.as_ref(), &x, &products.as_ref()],
        )
    }
}

fn list_lookups(indices: &[usize]) -> impl Iterator<Item = Entry> {
    indices
        .iter()
        .enumerate()
        .map(|(row, &index)| (row, index, 1.0))
}

impl CudaBlock for AddEmbedding {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        let (table, y) = (self.table.to_matrix()?, pass.allocate(x.get_shape())?);
        combine_rows(
            &table,
            list_lookups(&self.indices),
            Some(&x.to_tensor()?),
            y.into(),
            pass,
        )
    }

    fn backward_cuda(&self, dy: GpuMatrix, pass: &mut Pass, _: bool) -> Result<GpuMatrix> {
        if let Some(gradient) = self.table.get_accumulator()? {
            let entries = list_lookups(&self.indices).map(transpose_entry);
            combine_rows(&dy, entries, Some(&gradient), gradient.clone().into(), pass)?;
        }
        Ok(dy)
    }
}

impl CudaBlock for GatherRows {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        map_rows(&x, list_lookups(&self.indices), self.indices.len(), pass)?
            .reshape(x.get_shape().1 * self.group_size)
    }

    fn backward_cuda(&self, dy: GpuMatrix, pass: &mut Pass, _: bool) -> Result<GpuMatrix> {
        let dy = dy.reshape(dy.get_shape().1 / self.group_size)?;
        map_rows(
            &dy,
            list_lookups(&self.indices).map(transpose_entry),
            self.input_row_count,
            pass,
        )
    }
}

impl CudaBlock for CombineRows {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        map_rows(
            &x,
            self.entries.iter().copied(),
            self.output_row_count,
            pass,
        )
    }

    fn backward_cuda(&self, dy: GpuMatrix, pass: &mut Pass, _: bool) -> Result<GpuMatrix> {
        let entries = self.entries.iter().copied().map(transpose_entry);
        map_rows(&dy, entries, self.input_row_count, pass)
    }
}
