//! A bidirectional GRU over each segment, with PyTorch's gates: reset, update, new.

use candle_core::{Result, Tensor};

use super::recurrent::{Bidirectional, Direction, SAVED_MATRIX_COUNT};
use crate::simd::{add_scaled, sigmoid, tanh, vectorised};
use crate::view::View;
use crate::{Block, Linear, Matrix, Precision, Tape};

/// One direction's weights.
#[derive(Clone)]
pub struct Gru {
    pub input: Linear,
    pub hidden: Linear,
}

pub type BiGru = Bidirectional<Gru>;

#[inline(always)]
fn split_gates(row: &mut [f32]) -> [&mut [f32]; 3] {
    let width = row.len() / 3;
    let (reset, rest) = row.split_at_mut(width);
    let (update, candidate) = rest.split_at_mut(width);
    [reset, update, &mut candidate[..width]]
}

impl Direction for Gru {
    const GATES: usize = 3;
    const STATES: usize = 1;

    fn get_projections(&self) -> [&Linear; 2] {
        [&self.input, &self.hidden]
    }

    fn scan_forward(&self, x: &Matrix, steps: &[Vec<usize>], tape: &mut Tape) -> Matrix {
        let width = self.width();
        let mut gates = self.input.project(x, tape.precision);
        let mut y = Matrix::zeros(x.rows(), width);
        let saved_row_count = if tape.is_recording() { x.rows() } else { 0 };
        let (mut previous, mut projected) = (
            Matrix::zeros(saved_row_count, width),
            Matrix::zeros(saved_row_count, 3 * width),
        );
        let mut state = Matrix::zeros(steps[0].len(), width);
        for rows in steps {
            state.values.truncate(rows.len() * width);
            let mut hidden = self.hidden.project(&state, Precision::F32);
            vectorised! {
                for (slot, &row) in rows.iter().enumerate() {
                    if saved_row_count > 0 {
                        previous.row_mut(row).copy_from_slice(state.row(slot));
                        projected.row_mut(row).copy_from_slice(hidden.row(slot));
                    }
                    step_forward(gates.row_mut(row), hidden.row_mut(slot), state.row_mut(slot));
                    y.row_mut(row).copy_from_slice(state.row(slot));
                }
            }
        }
        let saved: [Matrix; SAVED_MATRIX_COUNT] = [gates, projected, previous];
        for matrix in saved {
            tape.save(matrix);
        }
        y
    }

    fn scan_backward(&self, dy: &Matrix, steps: &[Vec<usize>], mut tape: Tape) -> Matrix {
        let width = self.width();
        let (previous, mut projected, mut gates) = (tape.take(), tape.take(), tape.take());
        let transposed = View::new(&self.hidden.weight.values(), 3 * width)
            .t()
            .to_matrix();
        let mut d_state = Matrix::zeros(steps[0].len(), width);
        let mut step_gradient = Matrix::zeros(steps[0].len(), 3 * width);
        for rows in steps.iter().rev() {
            vectorised! {
                for (slot, &row) in rows.iter().enumerate() {
                    add_scaled(d_state.row_mut(slot), 1.0, dy.row(row));
                    step_backward(gates.row_mut(row), projected.row_mut(row), previous.row(row), d_state.row_mut(slot));
                    step_gradient.row_mut(slot).copy_from_slice(projected.row(row));
                }
            }
            step_gradient.view().rows(0..rows.len()).add_matmul(
                transposed.view(),
                &mut d_state.values,
                width,
            );
        }
        self.hidden
            .accumulate_gradients(&previous, &projected, tape.precision);
        gates
    }

    fn run_reference_step(&self, input: &[Tensor], previous: &[Tensor]) -> Result<Vec<Tensor>> {
        let hidden = self.hidden.forward_reference(&previous[0])?.chunk(3, 1)?;
        let gate = |gate_index: usize| {
            candle_nn::ops::sigmoid(&(&input[gate_index] + &hidden[gate_index])?)
        };
        let candidate = (&input[2] + (gate(0)? * &hidden[2])?)?.tanh()?;
        Ok(vec![
            (&candidate + (gate(1)? * (&previous[0] - &candidate)?)?)?,
        ])
    }
}

/// One step of one sequence. `gates` holds the input's projection on entry, and the activations on return.
#[inline(always)]
fn step_forward(gates: &mut [f32], hidden: &mut [f32], state: &mut [f32]) {
    for (gate, hidden) in gates[..2 * state.len()].iter_mut().zip(&*hidden) {
        *gate = sigmoid(*gate + hidden);
    }
    let ([reset, update, candidate], [_, _, projected]) = (split_gates(gates), split_gates(hidden));
    for ((candidate, reset), projected) in candidate.iter_mut().zip(reset).zip(projected) {
        *candidate = tanh(reset.mul_add(*projected, *candidate));
    }
    for ((state, update), candidate) in state.iter_mut().zip(update).zip(candidate) {
        *state = update.mul_add(*state - *candidate, *candidate);
    }
}

/// The backward pass of [`step_forward`]: `gates` and `hidden` become the gradients of the two projections, and
/// `d_state` the part of the state's gradient that bypasses them.
#[inline(always)]
fn step_backward(gates: &mut [f32], hidden: &mut [f32], previous: &[f32], d_state: &mut [f32]) {
    let [reset, update, candidate] = split_gates(gates);
    for ((update, candidate), (previous, d_state)) in update
        .iter_mut()
        .zip(&mut *candidate)
        .zip(previous.iter().zip(d_state))
    {
        let (z, n, d_candidate) = (*update, *candidate, *d_state * (1.0 - *update));
        *candidate = d_candidate * n.mul_add(-n, 1.0);
        *update = d_candidate * z * (previous - n);
        *d_state *= z;
    }
    let [hidden_reset, hidden_update, projected] = split_gates(hidden);
    for ((reset, projected), candidate) in reset.iter_mut().zip(projected).zip(candidate) {
        let d_projected = *candidate * *reset;
        *reset = d_projected * *projected * (1.0 - *reset);
        *projected = d_projected;
    }
    hidden_reset.copy_from_slice(reset);
    hidden_update.copy_from_slice(update);
}
