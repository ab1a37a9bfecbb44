//! [`Interaction`] on the GPU. Both channels stay stacked in one matrix.

use candle_core::Result;

use super::norm::{backpropagate_norm, normalize_rows};
use super::pass::Factor::Plain;
use super::rows::{Entry, combine_rows, transpose_entry};
use super::{CudaBlock, GpuMatrix, Pass};
use crate::Interaction;

impl Interaction {
    /// From the stacked channels to the convolution's windows: six rows for each token.
    fn list_window_entries(&self) -> impl Iterator<Item = Entry> {
        let (rows, taps) = (
            self.segments.row_count(),
            self.list_neighbour_rows().into_iter().enumerate(),
        );
        taps.filter_map(|(tap, row)| Some((tap, row?)))
            .flat_map(move |(tap, row)| [(2 * tap, row, 1.0), (2 * tap + 1, rows + row, 1.0)])
    }

    fn slice_channel(&self, matrix: &GpuMatrix, channel: usize) -> Result<GpuMatrix> {
        let rows = self.segments.row_count();
        matrix.slice_rows(channel * rows..(channel + 1) * rows)
    }
}

impl CudaBlock for Interaction {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        assert!(self.projections.iter().all(|map| map.bias.is_none()));
        let (rows, cols) = x.get_shape();
        let mapped = pass.allocate((rows, cols))?.into();
        for (channel, map) in self.projections.iter().enumerate() {
            let input = self
                .slice_channel(&x, channel)?
                .to_operand(pass.precision)?;
            let weight = map.weight.to_operand(pass.precision)?;
            let target = self.slice_channel(&mapped, channel)?.to_tensor()?;
            pass.multiply(Plain(&input), Plain(&weight), 0.0, &target)?;
            pass.save(input);
        }
        let windows = pass.allocate_output((3 * rows, cols))?;
        let windows = combine_rows(&mapped, self.list_window_entries(), None, windows, pass)?;
        let fused = self.fusion.forward_cuda(windows.reshape(6 * cols)?, pass)?;
        let y = pass.allocate_output((rows, cols))?;
        for (channel, norm) in self.norms.iter().enumerate() {
            let sum = fused.clone().add(&self.slice_channel(&x, channel)?)?;
            normalize_rows(Some(norm), &sum, self.slice_channel(&y, channel)?, pass)?;
        }
        Ok(y)
    }

    fn backward_cuda(&self, dy: GpuMatrix, pass: &mut Pass, _: bool) -> Result<GpuMatrix> {
        let (rows, cols) = dy.get_shape();
        let dx = pass.allocate((rows, cols))?.into();
        for (channel, norm) in self.norms.iter().enumerate().rev() {
            let target = self.slice_channel(&dx, channel)?.to_tensor()?;
            backpropagate_norm(Some(norm), &self.slice_channel(&dy, channel)?, target, pass)?;
        }
        let fused = self
            .slice_channel(&dx, 0)?
            .add(&self.slice_channel(&dx, 1)?)?;
        let windows = self
            .fusion
            .backward_cuda(fused, pass, true)?
            .reshape(cols)?;
        let entries = self.list_window_entries().map(transpose_entry);
        let mapped = combine_rows(
            &windows,
            entries,
            None,
            pass.allocate_output((rows, cols))?,
            pass,
        )?;
        for (channel, map) in self.projections.iter().enumerate().rev() {
            let (input, gradient) = (pass.take_tensor()?, self.slice_channel(&mapped, channel)?);
            let target = self.slice_channel(&dx, channel)?.to_tensor()?;
            map.backpropagate_cuda(&input, &gradient, Some((1.0, &target)), pass)?;
        }
        Ok(dx)
    }
}
