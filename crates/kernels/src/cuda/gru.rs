//! [`BiGru`] on the GPU: one launch runs every step of every segment in both directions.

use candle_core::{Result, Tensor, bail};

use super::launch::{Grid, get_address};
use super::linear::backpropagate_projections;
use super::{CudaBlock, GpuMatrix, Pass};
use crate::blocks::Direction;
use crate::{BiGru, BiLstm, Gru, Unidirectional};

/// One direction's buffers, with a row per key: see `GruDirection` in `cuda/gru.cuh`.
struct Activations {
    gates: Tensor,
    projected: Tensor,
    previous: Tensor,
}

impl Activations {
    fn allocate(rows: usize, width: usize, pass: &Pass) -> Result<Self> {
        Ok(Self {
            gates: pass.allocate((rows, 3 * width))?,
            projected: pass.allocate((rows, 3 * width))?,
            previous: pass.allocate((rows, width))?,
        })
    }

    fn save(self, pass: &mut Pass) {
        for tensor in [self.previous, self.projected, self.gates] {
            pass.save(tensor);
        }
    }

    fn take(pass: &mut Pass) -> Result<Self> {
        Ok(Self {
            gates: pass.take_tensor()?,
            projected: pass.take_tensor()?,
            previous: pass.take_tensor()?,
        })
    }

    fn encode(&self, gru: &Gru, weight: &Tensor) -> [u64; 5] {
        let bias = gru.hidden.bias.as_ref().map(|bias| bias.tensor());
        let Self {
            gates,
            projected,
            previous,
        } = self;
        [
            Some(weight),
            bias,
            Some(gates),
            Some(projected),
            Some(previous),
        ]
        .map(get_address)
    }
}

impl BiGru {
    fn get_grid(&self) -> Grid {
        let (segment_count, width) = (self.steps[0][0].len(), self.directions[0].width());
        Grid {
            shared_floats: 7 * width,
            ..Grid::new(
                [segment_count, 2, 1],
                (3 * width).next_multiple_of(32).min(1024),
            )
        }
    }
}

impl CudaBlock for BiGru {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        let [forward, reverse] = &self.directions;
        let (rows, width) = (x.get_shape().0, forward.width());
        let (first_rows, last_rows) = (&self.steps[0][0], &self.steps[1][0]);
        assert!(reverse.width() == width && last_rows.iter().all(|&row| row < rows));
        let bounds = first_rows.iter().zip(last_rows);
        let bounds = pass.upload(
            bounds
                .flat_map(|(&first, &last)| [first as u32, last as u32])
                .collect(),
        )?;
        let x = x.to_operand(pass.precision)?;
        let saved = [
            Activations::allocate(rows, width, pass)?,
            Activations::allocate(rows, width, pass)?,
        ];
        let y = pass.allocate_output((rows, 2 * width))?;
        // SAFETY: the segments lie within `rows`, and every buffer has `rows` rows.
        unsafe {
            self.get_grid().launch(
                &pass.device,
                "gru_forward",
                &[
                    &bounds,
                    &width,
                    &forward.input.project_cuda(&x, pass)?,
                    &reverse.input.project_cuda(&x, pass)?,
                    &saved[0].encode(forward, forward.hidden.weight.tensor()),
                    &saved[1].encode(reverse, reverse.hidden.weight.tensor()),
                    &y.as_output(),
                ],
            )?;
        }
        for activations in saved.into_iter().rev() {
            activations.save(pass);
        }
        pass.save(x);
        pass.save(bounds);
        Ok(y)
    }

    fn backward_cuda(
        &self,
        dy: GpuMatrix,
        pass: &mut Pass,
        requires_grad: bool,
    ) -> Result<GpuMatrix> {
        let [forward, reverse] = &self.directions;
        let (bounds, x) = (pass.take_tensor()?, pass.take_tensor()?);
        let saved = [Activations::take(pass)?, Activations::take(pass)?];
        let transpose = |gru: &Gru| gru.hidden.weight.tensor().detach().t()?.force_contiguous();
        let transposed = [transpose(forward)?, transpose(reverse)?];
        // SAFETY: the shapes are those of the forward pass.
        unsafe {
            self.get_grid().launch(
                &pass.device,
                "gru_backward",
                &[
                    &bounds,
                    &forward.width(),
                    &dy,
                    &saved[0].encode(forward, &transposed[0]),
                    &saved[1].encode(reverse, &transposed[1]),
                ],
            )?;
        }
        let mut projections = Vec::new();
        for (gru, saved) in self.directions.iter().zip(saved) {
            let previous = GpuMatrix::from(saved.previous).to_operand(pass.precision)?;
            gru.hidden
                .backpropagate_cuda(&previous, &saved.projected.into(), None, pass)?;
            projections.push((&gru.input, saved.gates.into()));
        }
        backpropagate_projections(&x, projections, pass, requires_grad)
    }
}

impl Unidirectional<Gru> {
    /// The kernel runs two directions. The reverse one's output is dropped, so it gets no gradient.
    fn to_bidirectional(&self) -> BiGru {
        let first_rows = &self.steps[0];
        let mut last_rows = first_rows.clone();
        for rows in &self.steps {
            last_rows[..rows.len()].copy_from_slice(rows);
        }
        BiGru {
            directions: [self.direction.clone(), self.direction.clone()],
            steps: [vec![first_rows.clone()], vec![last_rows]],
        }
    }
}

impl CudaBlock for Unidirectional<Gru> {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix> {
        let states = self.to_bidirectional().forward_cuda(x, pass)?.to_tensor()?;
        Ok(states
            .narrow(1, 0, self.direction.width())?
            .force_contiguous()?
            .into())
    }

    fn backward_cuda(
        &self,
        dy: GpuMatrix,
        pass: &mut Pass,
        requires_grad: bool,
    ) -> Result<GpuMatrix> {
        let dy = dy
            .to_tensor()?
            .pad_with_zeros(1, 0, self.direction.width())?;
        self.to_bidirectional()
            .backward_cuda(dy.contiguous()?.into(), pass, requires_grad)
    }
}

/// Only the paper's baselines use an LSTM, and they run on the CPU.
impl CudaBlock for BiLstm {
    fn forward_cuda(&self, _: GpuMatrix, _: &mut Pass) -> Result<GpuMatrix> {
        bail!("the LSTM has no CUDA kernel; put its input on the CPU")
    }

    fn backward_cuda(&self, dy: GpuMatrix, pass: &mut Pass, _: bool) -> Result<GpuMatrix> {
        self.forward_cuda(dy, pass)
    }
}
