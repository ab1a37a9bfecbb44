//! A bidirectional LSTM over each segment, with PyTorch's gates: input, forget, new, output.

use candle_core::{Result, Tensor};

use super::recurrent::{Bidirectional, Direction, SAVED_MATRIX_COUNT};
use crate::simd::{add_scaled, sigmoid, tanh, vectorised};
use crate::view::View;
use crate::{Block, Linear, Matrix, Precision, Tape};

/// One direction's weights.
#[derive(Clone)]
pub struct Lstm {
    pub input: Linear,
    pub hidden: Linear,
}

pub type BiLstm = Bidirectional<Lstm>;

impl Direction for Lstm {
    const GATES: usize = 4;
    const STATES: usize = 2;

    fn get_projections(&self) -> [&Linear; 2] {
        [&self.input, &self.hidden]
    }

    fn scan_forward(&self, x: &Matrix, steps: &[Vec<usize>], tape: &mut Tape) -> Matrix {
        let mut gates = self.input.project(x, tape.precision);
        let zeros = |rows| Matrix::zeros(rows, self.width());
        let saved_row_count = if tape.is_recording() { x.rows() } else { 0 };
        let [mut y, mut previous_states, mut previous_cells] =
            [x.rows(), saved_row_count, saved_row_count].map(zeros);
        let [mut state, mut cell] = [steps[0].len(); 2].map(zeros);
        for rows in steps {
            state.values.truncate(rows.len() * state.cols);
            let hidden = self.hidden.project(&state, Precision::F32);
            vectorised! {
                for (slot, &row) in rows.iter().enumerate() {
                    if saved_row_count > 0 {
                        previous_states.row_mut(row).copy_from_slice(state.row(slot));
                        previous_cells.row_mut(row).copy_from_slice(cell.row(slot));
                    }
                    add_scaled(gates.row_mut(row), 1.0, hidden.row(slot));
                    step_forward(gates.row_mut(row), cell.row_mut(slot), state.row_mut(slot));
                    y.row_mut(row).copy_from_slice(state.row(slot));
                }
            }
        }
        let saved: [Matrix; SAVED_MATRIX_COUNT] = [gates, previous_cells, previous_states];
        for matrix in saved {
            tape.save(matrix);
        }
        y
    }

    fn scan_backward(&self, dy: &Matrix, steps: &[Vec<usize>], mut tape: Tape) -> Matrix {
        let (width, slots) = (self.width(), steps[0].len());
        let (previous_states, previous_cells, mut gates) = (tape.take(), tape.take(), tape.take());
        let transposed = View::new(&self.hidden.weight.values(), gates.cols)
            .t()
            .to_matrix();
        let [mut state, mut cell, mut step_gradient] =
            [width, width, gates.cols].map(|cols| Matrix::zeros(slots, cols));
        for rows in steps.iter().rev() {
            vectorised! {
                for (slot, &row) in rows.iter().enumerate() {
                    add_scaled(state.row_mut(slot), 1.0, dy.row(row));
                    step_backward(gates.row_mut(row), previous_cells.row(row), cell.row_mut(slot), state.row_mut(slot));
                    step_gradient.row_mut(slot).copy_from_slice(gates.row(row));
                }
            }
            step_gradient.view().rows(0..rows.len()).add_matmul(
                transposed.view(),
                &mut state.values,
                width,
            );
        }
        self.hidden
            .accumulate_gradients(&previous_states, &gates, tape.precision);
        gates
    }

    fn run_reference_step(&self, input: &[Tensor], previous: &[Tensor]) -> Result<Vec<Tensor>> {
        let hidden = self.hidden.forward_reference(&previous[0])?.chunk(4, 1)?;
        let sum = |gate_index: usize| &input[gate_index] + &hidden[gate_index];
        let gate = |gate_index| candle_nn::ops::sigmoid(&sum(gate_index)?);
        let cell = ((gate(1)? * &previous[1])? + (gate(0)? * sum(2)?.tanh()?)?)?;
        Ok(vec![(gate(3)? * cell.tanh()?)?, cell])
    }
}

#[inline(always)]
fn split_gates(row: &mut [f32], width: usize) -> [&mut [f32]; 4] {
    let (input, rest) = row.split_at_mut(width);
    let (forget, rest) = rest.split_at_mut(width);
    let (candidate, output) = rest.split_at_mut(width);
    [input, forget, candidate, &mut output[..width]]
}

/// One step of one sequence. `gates` holds the sum of both projections on entry, and the activations on return.
#[inline(always)]
fn step_forward(gates: &mut [f32], cell: &mut [f32], state: &mut [f32]) {
    let [input, forget, candidate, output] = split_gates(gates, cell.len());
    for gate in [&mut *input, &mut *forget, &mut *output] {
        for value in gate {
            *value = sigmoid(*value);
        }
    }
    for ((cell, candidate), (input, forget)) in
        cell.iter_mut().zip(candidate).zip(input.iter().zip(forget))
    {
        *candidate = tanh(*candidate);
        *cell = forget.mul_add(*cell, input * *candidate);
    }
    for ((state, cell), output) in state.iter_mut().zip(cell).zip(output) {
        *state = *output * tanh(*cell);
    }
}

/// The backward pass of [`step_forward`]: `gates` becomes the gradient of the projections and `cell` that of the
/// `previous` cell. All of the `state`'s gradient goes through the gates, which leaves zeros.
#[inline(always)]
fn step_backward(gates: &mut [f32], previous: &[f32], cell: &mut [f32], state: &mut [f32]) {
    let [input, forget, candidate, output] = split_gates(gates, cell.len());
    let cell_inputs = input
        .iter_mut()
        .zip(forget)
        .zip(candidate.iter_mut().zip(previous));
    let cell_outputs = output.iter_mut().zip(cell.iter_mut().zip(state));
    for (((input, forget), (candidate, previous)), (output, (cell, state))) in
        cell_inputs.zip(cell_outputs)
    {
        let (i, f, n, o) = (*input, *forget, *candidate, *output);
        let cell_tanh = tanh(f.mul_add(*previous, i * n));
        let d_cell_tanh = std::mem::take(state) * o;
        let total = d_cell_tanh.mul_add(cell_tanh.mul_add(-cell_tanh, 1.0), *cell);
        *input = total * n * i * (1.0 - i);
        *forget = total * previous * f * (1.0 - f);
        *candidate = total * i * n.mul_add(-n, 1.0);
        *output = d_cell_tanh * cell_tanh * (1.0 - o);
        *cell = total * f;
    }
}
