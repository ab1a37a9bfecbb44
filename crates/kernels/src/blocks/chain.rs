//! Blocks that compose other blocks.

use candle_core::{Result, Tensor};

use crate::{Block, Matrix, Param, Tape};

/// Blocks in sequence. Intermediate activations are not converted to tensors.
#[derive(Default)]
pub struct Chain(pub(crate) Vec<Box<dyn Block>>);

impl Chain {
    pub fn from_block(first: impl Block) -> Self {
        Self::default().then(first)
    }

    #[must_use]
    pub fn then(mut self, next: impl Block) -> Self {
        self.0.push(Box::new(next));
        self
    }

    /// The blocks that the backward pass visits, in its order, each with whether its input requires
    /// a gradient. Frozen blocks at the start are skipped if the chain's input requires none.
    pub(crate) fn plan_backward(
        &self,
        requires_grad: bool,
    ) -> impl Iterator<Item = (&dyn Block, bool)> {
        let blocks = self.0.iter().map(Box::as_ref);
        let is_frozen =
            |block: &&dyn Block| !block.get_params().into_iter().any(Param::is_trainable);
        let first = blocks
            .clone()
            .take_while(|block| !requires_grad && is_frozen(block))
            .count();
        let visited = blocks.enumerate().skip(first).rev();
        visited.map(move |(index, block)| (block, requires_grad || index > first))
    }
}

impl Block for Chain {
    fn get_params(&self) -> Vec<&Param> {
        self.0.iter().flat_map(|block| block.get_params()).collect()
    }

    fn forward(&self, x: Matrix, tape: &mut Tape) -> Matrix {
        self.0.iter().fold(x, |x, block| block.forward(x, tape))
    }

    fn backward(&self, dy: Matrix, tape: &mut Tape, requires_grad: bool) -> Matrix {
        self.plan_backward(requires_grad)
            .fold(dy, |dy, (block, requires_grad)| {
                block.backward(dy, tape, requires_grad)
            })
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        self.0
            .iter()
            .try_fold(x.clone(), |x, block| block.forward_reference(&x))
    }
}

/// `x + block(x)`
pub struct Residual<B>(pub B);

impl<B: Block> Block for Residual<B> {
    fn get_params(&self) -> Vec<&Param> {
        self.0.get_params()
    }

    fn forward(&self, x: Matrix, tape: &mut Tape) -> Matrix {
        let mut y = self.0.forward(x.clone(), tape);
        y.add(&x.values);
        y
    }

    fn backward(&self, mut dy: Matrix, tape: &mut Tape, requires_grad: bool) -> Matrix {
        let dx_block = self.0.backward(dy.clone(), tape, requires_grad);
        if requires_grad {
            dy.add(&dx_block.values);
        }
        dy
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        x + self.0.forward_reference(x)?
    }
}

/// The column-wise concatenation of `x` and `block(x)`, which must have the same width.
pub struct ConcatInput<B>(pub B);

impl<B: Block> Block for ConcatInput<B> {
    fn get_params(&self) -> Vec<&Param> {
        self.0.get_params()
    }

    fn forward(&self, x: Matrix, tape: &mut Tape) -> Matrix {
        x.concat_columns(&self.0.forward(x.clone(), tape))
    }

    fn backward(&self, dy: Matrix, tape: &mut Tape, requires_grad: bool) -> Matrix {
        let half = dy.cols / 2;
        let dx_block = self
            .0
            .backward(dy.copy_columns(half..dy.cols), tape, requires_grad);
        let mut dx = dy.copy_columns(0..half);
        if requires_grad {
            dx.add(&dx_block.values);
        }
        dx
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        Tensor::cat(&[x, &self.0.forward_reference(x)?], 1)?.contiguous()
    }
}

/// A block for each run of rows, with the run's row count. All outputs have one width.
pub struct ByRows<B>(pub Vec<(usize, B)>);

impl<B: Block> ByRows<B> {
    fn split_rows(&self, matrix: &Matrix) -> Vec<(&B, Matrix)> {
        let (mut rest, cols) = (&matrix.values[..], matrix.cols);
        let runs = self.0.iter().map(|(row_count, block)| {
            let values = rest
                .split_off(..row_count * cols)
                .expect("the runs fit")
                .to_vec();
            (block, Matrix { values, cols })
        });
        runs.collect()
    }
}

impl<B: Block> Block for ByRows<B> {
    fn get_params(&self) -> Vec<&Param> {
        self.0
            .iter()
            .flat_map(|(_, block)| block.get_params())
            .collect()
    }

    fn forward(&self, x: Matrix, tape: &mut Tape) -> Matrix {
        let runs = self.split_rows(&x).into_iter();
        let outputs = runs.map(|(block, x)| block.forward(x, tape));
        outputs.reduce(Matrix::concat_rows).expect("there is a run")
    }

    fn backward(&self, dy: Matrix, tape: &mut Tape, requires_grad: bool) -> Matrix {
        let runs = self.split_rows(&dy).into_iter().rev();
        let gradients: Vec<_> = runs
            .map(|(block, dy)| block.backward(dy, tape, requires_grad))
            .collect();
        gradients
            .into_iter()
            .rev()
            .reduce(Matrix::concat_rows)
            .expect("there is a run")
    }

    fn forward_reference(&self, x: &Tensor) -> Result<Tensor> {
        let mut end = 0;
        let outputs = self.0.iter().map(|(row_count, block)| {
            end += row_count;
            block.forward_reference(&x.narrow(0, end - row_count, *row_count)?)
        });
        Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 0)
    }
}
