//! [`Attention`] on the GPU.

use candle_core::{Result, Tensor};

use super::launch::Grid;
use super::linear::backpropagate_projections;
use super::{CudaBlock, GpuMatrix, Pass};
use crate::Attention;

impl Attention {
    /// A `Head` of `cuda/attention.cuh` for each segment and head, and the size of all their squares.
    fn upload_heads(&self, pass: &Pass) -> Result<(Tensor, usize)> {
        let (mut words, mut offset) = (Vec::new(), 0);
        for index in 0..self.segments.ranges().len() * self.head_count {
            let head = self.get_head(index / self.head_count, index % self.head_count);
            let (rows, cols) = (head.rows, head.cols);
            let fields = [
                rows.start,
                rows.len(),
                cols.start,
                cols.len(),
                offset,
                head.stride,
            ];
            words.extend(fields.map(|field| field as u32));
            words.push(head.logit_scale.to_bits());
            words.extend(head.dropout.encode_mask());
            offset += rows.len() * head.stride;
        }
        Ok((pass.upload(words)?, offset))
    }

    fn get_grid(&self, depth: usize) -> Grid {
        let head_count = self.segments.ranges().len() * self.head_count;
        Grid::new(
            [head_count, self.segments.max_length().div_ceil(32), depth],
            256,
        )
    }
}

impl CudaBlock for Attention {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        let (shape, x) = (x.get_shape(), x.to_operand(pass.precision)?);
        let [q, k, v] = self
            .projections
            .each_ref()
            .map(|linear| linear.project_cuda(&x, pass));
        let (q, k, v) = (q?, k?, v?);
        assert!(
            shape.0 == self.segments.row_count()
                && [&q, &k, &v].iter().all(|m| m.get_shape() == shape)
        );
        let (heads, square_size) = self.upload_heads(pass)?;
        let (probabilities, y) = (
            pass.allocate((1, square_size))?,
            pass.allocate_output(shape)?,
        );
        // SAFETY: the heads lie within the matrices, whose shapes were just checked.
        unsafe {
            self.get_grid(1).launch(
                &pass.device,
                "attention_forward",
                &[&heads, &q, &k, &v, &probabilities, &y.as_output()],
            )?;
        }
        for matrix in [x.into(), q, k, v, probabilities.into(), heads.into()] {
            pass.save(matrix);
        }
        Ok(y)
    }

    fn backward_cuda(
        &self,
        dy: GpuMatrix,
        pass: &mut Pass,
        requires_grad: bool,
    ) -> Result<GpuMatrix> {
        let (heads, probabilities) = (pass.take_tensor()?, pass.take_tensor()?);
        let (v, k, q, x) = (pass.take(), pass.take(), pass.take(), pass.take_tensor()?);
        let ds = pass.allocate(probabilities.dims2()?)?;
        let [dq, dk, dv] = [(); 3].map(|()| pass.allocate_output(q.get_shape()));
        let gradients = [dq?, dk?, dv?];
        let [dq, dk, dv] = gradients.each_ref().map(GpuMatrix::as_output);
        // SAFETY: the shapes are those of the forward pass.
        unsafe {
            self.get_grid(1).launch(
                &pass.device,
                "attention_backward_logits",
                &[&heads, &v, &dy, &probabilities, &ds],
            )?;
            self.get_grid(3).launch(
                &pass.device,
                "attention_backward_projections",
                &[&heads, &q, &k, &dy, &probabilities, &ds, &dq, &dk, &dv],
            )?;
        }
        backpropagate_projections(
            &x,
            self.projections.iter().zip(gradients),
            pass,
            requires_grad,
        )
    }
}
