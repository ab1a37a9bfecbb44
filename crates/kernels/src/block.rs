//! The [`Block`] trait, and the custom op that puts a block in candle's autograd graph.

use std::sync::Mutex;

use candle_core::{CpuStorage, CustomOp2, Layout, Result, Shape, Tensor};

#[cfg(feature = "cuda")]
pub(crate) use crate::cuda::{self, CudaBlock};
use crate::param::borrow_values;
use crate::{Matrix, Param, Precision};

/// With the `cuda` feature, this trait has a block's passes on a GPU.
#[cfg(not(feature = "cuda"))]
pub trait CudaBlock {}

#[cfg(not(feature = "cuda"))]
impl<B> CudaBlock for B {}

/// A function from one matrix to another. Blocks are cheap to build, and are rebuilt for each batch.
pub trait Block: CudaBlock + Send + Sync + 'static {
    fn get_params(&self) -> Vec<&Param> {
        Vec::new()
    }

    fn forward(&self, x: Matrix, tape: &mut Tape) -> Matrix;

    /// Accumulates the weights' gradients and returns the input's, which is unspecified unless
    /// `requires_grad`. Pops the activations that `forward` saved on `tape`.
    fn backward(&self, dy: Matrix, tape: &mut Tape, requires_grad: bool) -> Matrix;

    /// The reference implementation, in candle ops.
    fn forward_reference(&self, x: &Tensor) -> Result<Tensor>;

    /// Runs the fused kernels on the CPU and on CUDA, and the reference implementation elsewhere.
    fn apply(self, x: &Tensor) -> Result<Tensor>
    where
        Self: Sized,
    {
        #[cfg(feature = "cuda")]
        if x.device().is_cuda() {
            return cuda::apply_block(self, x);
        }
        if !x.device().is_cpu() {
            return self.forward_reference(x);
        }
        let anchor = find_anchor(&self, x);
        let tape = Tape::new(x.track_op() || anchor.track_op());
        let node = Node {
            block: Box::new(self),
            tape: Mutex::new(Some(tape)),
        };
        x.contiguous()?.apply_op2(&anchor, node)
    }
}

/// One trainable weight as a second input makes autograd visit a block's node.
pub(crate) fn find_anchor(block: &impl Block, x: &Tensor) -> Tensor {
    let anchor = block
        .get_params()
        .into_iter()
        .find(|param| param.is_trainable());
    anchor.map_or(x, Param::tensor).clone()
}

pub(crate) fn take_once<T>(tape: &Mutex<Option<T>>) -> Result<T> {
    match tape.lock().ok().and_then(|mut tape| tape.take()) {
        Some(tape) => Ok(tape),
        None => candle_core::bail!("a fused block can be differentiated only once"),
    }
}

/// A stack of the activations that the backward pass needs.
pub struct Tape {
    is_recording: bool,
    pub(crate) precision: Precision,
    saved: Vec<Matrix>,
}

impl Tape {
    fn new(is_recording: bool) -> Self {
        Self {
            is_recording,
            precision: Precision::for_pass(is_recording),
            saved: Vec::new(),
        }
    }

    pub(crate) fn is_recording(&self) -> bool {
        self.is_recording
    }

    pub(crate) fn save(&mut self, matrix: Matrix) {
        if self.is_recording {
            self.saved.push(matrix);
        }
    }

    pub(crate) fn take(&mut self) -> Matrix {
        self.saved.pop().expect("the forward pass saved it")
    }

    /// Returns an empty tape for another thread, to be passed to `append` afterwards.
    pub(crate) fn branch(&self) -> Self {
        Self {
            saved: Vec::new(),
            ..*self
        }
    }

    pub(crate) fn append(&mut self, branch: Self) {
        self.saved.extend(branch.saved);
    }

    /// Moves the last `count` matrices to a new tape.
    pub(crate) fn take_branch(&mut self, count: usize) -> Self {
        Self {
            saved: self.saved.split_off(self.saved.len() - count),
            ..*self
        }
    }
}

struct Node {
    block: Box<dyn Block>,
    tape: Mutex<Option<Tape>>,
}

impl CustomOp2 for Node {
    fn name(&self) -> &'static str {
        "fused-block"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        layout: &Layout,
        _anchor: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (rows, cols) = layout.shape().dims2()?;
        let values = x.as_slice::<f32>()?[layout.start_offset()..][..rows * cols].to_vec();
        let mut tape = take_once(&self.tape)?;
        let y = self.block.forward(Matrix { values, cols }, &mut tape);
        if let Ok(mut slot) = self.tape.lock() {
            *slot = Some(tape);
        }
        let shape = (y.rows(), y.cols).into();
        Ok((CpuStorage::F32(y.values), shape))
    }

    fn bwd(
        &self,
        x: &Tensor,
        _anchor: &Tensor,
        y: &Tensor,
        dy: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let dy = Matrix {
            values: borrow_values(&dy.contiguous()?).to_vec(),
            cols: y.dim(1)?,
        };
        let dx = self
            .block
            .backward(dy, &mut take_once(&self.tape)?, x.track_op());
        let dx = x
            .track_op()
            .then(|| Tensor::from_vec(dx.values, x.shape(), x.device()));
        Ok((dx.transpose()?, None))
    }
}
