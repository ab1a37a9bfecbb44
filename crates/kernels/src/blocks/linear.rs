//! `x W + b`

use candle_core::{Result, Tensor};

use crate::view::View;
use crate::{Block, Matrix, Param, Precision, Tape};

/// The weight's last axis is the output, the reverse of PyTorch's order: `gemm` then reads it without
/// a transpose, in the forward pass and for its gradient.
#[derive(Clone)]
pub struct Linear {
    pub weight: Param,
    pub bias: Option<Param>,
}

impl Linear {
    pub(crate) fn project(&self, x: &Matrix, precision: Precision) -> Matrix {
        let (weight, cols) = (self.weight.values(), self.weight.width());
        let (input, weight) = (x.view().with_precision(precision), View::new(&weight, cols));
        let Some(bias) = &self.bias else {
            return input.matmul(weight);
        };
        let mut values = bias.values().repeat(x.rows());
        input.add_matmul(weight, &mut values, cols);
        Matrix { values, cols }
    }

    pub(crate) fn accumulate_gradients(&self, x: &Matrix, dy: &Matrix, precision: Precision) {
        let input = x.view().with_precision(precision);
        self.weight
            .accumulate_gradient(|gradient| input.t().add_matmul(dy.view(), gradient, dy.cols));
        if let Some(bias) = &self.bias {
            bias.accumulate_gradient(|gradient| dy.add_rows_to(gradient));
        }
    }

    /// Accumulates the weights' gradients, and returns the input's if `requires_grad`.
    pub(crate) fn backpropagate(
        &self,
        x: &Matrix,
        dy: &Matrix,
        precision: Precision,
        requires_grad: bool,
    ) -> Matrix {
        let compute_dx = || match requires_grad {
            true => dy
                .view()
                .with_precision(precision)
                .matmul(View::new(&self.weight.values(), dy.cols).t()),
            false => Matrix::default(),
        };
        rayon::join(compute_dx, || self.accumulate_gradients(x, dy, precision)).0
    }
}

impl Block for Linear {
    fn get_params(&self) -> Vec<&Param> {
        std::iter::once(&self.weight).chain(&self.bias).collect()
    }

    fn forward(&self, x: Matrix, tape: &mut Tape) -> Matrix {
        let y = self.project(&x, tape.precision);
        tape.save(x);
        y
    }

    fn backward(&self, dy: Matrix, tape: &mut Tape, requires_grad: bool) -> Matrix {
        self.backpropagate(&tape.take(), &dy, tape.precision, requires_grad)
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        let weight = self.weight.tensor().reshape(((), self.weight.width()))?;
        let y = x.contiguous()?.matmul(&weight)?;
        match &self.bias {
            Some(bias) => y.broadcast_add(bias.tensor()),
            None => Ok(y),
        }
    }
}
