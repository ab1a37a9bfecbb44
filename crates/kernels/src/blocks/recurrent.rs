//! The recurrence over packed segments, shared by the GRU and the LSTM.

use std::cmp::Reverse;

use candle_core::{Result, Tensor};

use super::indexing::create_index_tensor;
use crate::block::CudaBlock;
use crate::{Block, Linear, Matrix, Param, Segments, Tape};

/// The number of matrices that [`Direction::scan_forward`] saves on its tape.
pub(super) const SAVED_MATRIX_COUNT: usize = 3;

/// One direction's weights. `steps` lists the rows that each step reads.
pub trait Direction: Send + Sync + 'static {
    const GATES: usize;
    /// The number of state vectors, of which the first is the output.
    const STATES: usize;

    /// The projections of the input and of the state.
    fn get_projections(&self) -> [&Linear; 2];

    fn width(&self) -> usize {
        self.get_projections()[1].weight.width() / Self::GATES
    }

    fn scan_forward(&self, x: &Matrix, steps: &[Vec<usize>], tape: &mut Tape) -> Matrix;

    /// Returns the gradient of the input's projection.
    fn scan_backward(&self, dy: &Matrix, steps: &[Vec<usize>], tape: Tape) -> Matrix;

    /// The reference implementation of one step. `input` has the input's projection for each gate.
    fn run_reference_step(&self, input: &[Tensor], previous: &[Tensor]) -> Result<Vec<Tensor>>;
}

/// Outputs the concatenated forward and reverse state of each row.
pub struct Bidirectional<D> {
    pub(crate) directions: [D; 2],
    /// Per direction and step, the rows read. Longest segment first, so the active segments are
    /// always the first rows of the state.
    pub(crate) steps: [Vec<Vec<usize>>; 2],
}

impl<D> Bidirectional<D> {
    pub fn new(directions: [D; 2], segments: &Segments) -> Self {
        let steps = [false, true].map(|is_reversed| list_steps(segments, is_reversed));
        Self { directions, steps }
    }
}

impl<D: Direction> Block for Bidirectional<D>
where
    Self: CudaBlock,
{
    fn get_params(&self) -> Vec<&Param> {
        let get_projections = self.directions.iter().flat_map(D::get_projections);
        get_projections.flat_map(Linear::get_params).collect()
    }

    fn forward(&self, x: Matrix, tape: &mut Tape) -> Matrix {
        let scan_forward = |direction: usize| {
            let mut branch = tape.branch();
            (
                self.directions[direction].scan_forward(&x, &self.steps[direction], &mut branch),
                branch,
            )
        };
        let ((forward, forward_tape), (reverse, reverse_tape)) =
            rayon::join(|| scan_forward(0), || scan_forward(1));
        tape.append(forward_tape);
        tape.append(reverse_tape);
        tape.save(x);
        forward.concat_columns(&reverse)
    }

    fn backward(&self, dy: Matrix, tape: &mut Tape, requires_grad: bool) -> Matrix {
        let (x, precision) = (tape.take(), tape.precision);
        let [reverse, forward] = std::array::from_fn(|_| tape.take_branch(SAVED_MATRIX_COUNT));
        let scan_backward = |direction: usize, tape| {
            let (cell, width) = (&self.directions[direction], dy.cols / 2);
            let dy = dy.copy_columns(direction * width..(direction + 1) * width);
            cell.get_projections()[0].backpropagate(
                &x,
                &cell.scan_backward(&dy, &self.steps[direction], tape),
                precision,
                requires_grad,
            )
        };
        let (mut dx, dx_reverse) =
            rayon::join(|| scan_backward(0, forward), || scan_backward(1, reverse));
        if requires_grad {
            dx.add(&dx_reverse.values);
        }
        dx
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        let [forward, reverse] = [0, 1].map(|direction| {
            run_reference_direction(&self.directions[direction], x, &self.steps[direction])
        });
        Tensor::cat(&[forward?, reverse?], 1)?.contiguous()
    }
}

/// Outputs the forward state of each row, so no output depends on a later row.
pub struct Unidirectional<D> {
    pub(crate) direction: D,
    pub(crate) steps: Vec<Vec<usize>>,
}

impl<D> Unidirectional<D> {
    pub fn new(direction: D, segments: &Segments) -> Self {
        let steps = list_steps(segments, false);
        Self { direction, steps }
    }
}

impl<D: Direction> Block for Unidirectional<D>
where
    Self: CudaBlock,
{
    fn get_params(&self) -> Vec<&Param> {
        self.direction
            .get_projections()
            .into_iter()
            .flat_map(Linear::get_params)
            .collect()
    }

    fn forward(&self, x: Matrix, tape: &mut Tape) -> Matrix {
        let y = self.direction.scan_forward(&x, &self.steps, tape);
        tape.save(x);
        y
    }

    fn backward(&self, dy: Matrix, tape: &mut Tape, requires_grad: bool) -> Matrix {
        let x = tape.take();
        let gates =
            self.direction
                .scan_backward(&dy, &self.steps, tape.take_branch(SAVED_MATRIX_COUNT));
        self.direction.get_projections()[0].backpropagate(&x, &gates, tape.precision, requires_grad)
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        run_reference_direction(&self.direction, x, &self.steps)
    }
}

fn list_steps(segments: &Segments, is_reversed: bool) -> Vec<Vec<usize>> {
    let mut ranges = segments.ranges().to_vec();
    ranges.sort_by_key(|range| Reverse(range.len()));
    let list_rows = |step| {
        let active = ranges.iter().take_while(|range| step < range.len());
        let rows = active.map(|range| {
            if is_reversed {
                range.end - 1 - step
            } else {
                range.start + step
            }
        });
        rows.collect()
    };
    (0..segments.max_length()).map(list_rows).collect()
}

fn run_reference_direction<D: Direction>(
    direction: &D,
    x: &Tensor,
    steps: &[Vec<usize>],
) -> Result<Tensor> {
    let projected = direction.get_projections()[0].forward_reference(x)?;
    let zeros = Tensor::zeros((steps[0].len(), direction.width()), x.dtype(), x.device())?;
    let mut states = vec![zeros; D::STATES];
    let mut outputs = Vec::new();
    for rows in steps {
        let active = states.iter().map(|state| state.narrow(0, 0, rows.len()));
        let previous = active.collect::<Result<Vec<_>>>()?;
        let row_indices = create_index_tensor(rows.iter().copied(), x.device())?;
        let input = projected
            .index_select(&row_indices, 0)?
            .chunk(D::GATES, 1)?;
        states = direction.run_reference_step(&input, &previous)?;
        outputs.push(states[0].clone());
    }
    let mut output_indices = vec![0; x.dim(0)?];
    for (index, &row) in steps.iter().flatten().enumerate() {
        output_indices[row] = index;
    }
    Tensor::cat(&outputs, 0)?.index_select(&create_index_tensor(output_indices, x.device())?, 0)
}
