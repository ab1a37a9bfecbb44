//! The state of one forward and backward pass on the GPU, and its matrix products.

use std::sync::{Mutex, PoisonError};

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::cublas::{result::gemm_ex, sys};
use candle_core::{DType, Device, Result, Tensor, bail};

use super::GpuMatrix;
use super::launch::get_address;
use crate::Precision;

/// All threads share one cuBLAS handle, and so its workspace.
static CUBLAS_LOCK: Mutex<()> = Mutex::new(());

pub struct Pass {
    pub(super) device: Device,
    pub(super) precision: Precision,
    /// What the backward pass needs, last in, first out. `None` in inference.
    tape: Option<Vec<GpuMatrix>>,
}

/// A contiguous factor of a product, whose last axis is its columns.
#[derive(Clone, Copy)]
pub(super) enum Factor<'a> {
    Plain(&'a Tensor),
    Transposed(&'a Tensor),
}

impl<'a> Factor<'a> {
    /// The tensor, its shape as a factor, its leading dimension and cuBLAS's operation.
    fn describe(self) -> (&'a Tensor, [usize; 2], usize, sys::cublasOperation_t) {
        let (Self::Plain(tensor) | Self::Transposed(tensor)) = self;
        let cols = tensor.dims()[tensor.rank() - 1];
        let rows = tensor.elem_count() / cols;
        let (shape, operation) = match self {
            Self::Plain(_) => ([rows, cols], sys::cublasOperation_t::CUBLAS_OP_N),
            Self::Transposed(_) => ([cols, rows], sys::cublasOperation_t::CUBLAS_OP_T),
        };
        (tensor, shape, cols, operation)
    }
}

impl Pass {
    pub(super) fn new(device: &Device, is_recording: bool) -> Self {
        Self {
            device: device.clone(),
            precision: Precision::for_pass(is_recording),
            tape: is_recording.then(Vec::new),
        }
    }

    pub(super) fn save(&mut self, matrix: impl Into<GpuMatrix>) {
        if let Some(tape) = &mut self.tape {
            tape.push(matrix.into());
        }
    }

    pub(super) fn take(&mut self) -> GpuMatrix {
        let saved = self.tape.as_mut().and_then(Vec::pop);
        saved.expect("the forward pass saved it")
    }

    /// A saved tensor, in the type that it was saved in.
    pub(super) fn take_tensor(&mut self) -> Result<Tensor> {
        self.take().to_tensor()
    }

    fn allocate_as(&self, shape: (usize, usize), dtype: DType) -> Result<Tensor> {
        if shape.0 * shape.1 > i32::MAX as usize {
            bail!("a matrix of {shape:?} has over 2^31 values; lower the batch size");
        }
        // SAFETY: every bit pattern is a valid float, and only kernels read it.
        unsafe { Tensor::empty(shape, dtype, &self.device) }
    }

    /// Uninitialised f32 values.
    pub(super) fn allocate(&self, shape: (usize, usize)) -> Result<Tensor> {
        self.allocate_as(shape, DType::F32)
    }

    /// An uninitialised result that a matrix product may read next.
    pub(super) fn allocate_output(&self, shape: (usize, usize)) -> Result<GpuMatrix> {
        let rounded =
            (self.precision == Precision::Bf16).then(|| self.allocate_as(shape, DType::BF16));
        Ok(GpuMatrix::new(self.allocate(shape)?, rounded.transpose()?))
    }

    pub(super) fn upload(&self, words: Vec<u32>) -> Result<Tensor> {
        Tensor::from_vec(words, (1, ()), &self.device)
    }

    /// `target = left right + beta target`, accumulated in f32.
    pub(super) fn multiply(
        &self,
        left: Factor,
        right: Factor,
        beta: f32,
        target: &Tensor,
    ) -> Result<()> {
        let (left, [m, k], left_stride, left_operation) = left.describe();
        let (right, [depth, n], right_stride, right_operation) = right.describe();
        assert!(k == depth && target.elem_count() == m * n);
        assert!(left.dtype() == right.dtype() && target.dtype() == DType::F32);
        crate::matrix::count_flops(m, n, k);
        let factor_type = match left.dtype() {
            DType::BF16 => sys::cudaDataType::CUDA_R_16BF,
            _ => sys::cudaDataType::CUDA_R_32F,
        };
        let cuda = self.device.as_cuda_device()?;
        cuda.cuda_stream().context().bind_to_thread().w()?;
        let _guard = CUBLAS_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the shapes were just checked. cuBLAS is column-major, so the factors swap.
        unsafe {
            gemm_ex(
                *cuda.cublas_handle().handle(),
                right_operation,
                left_operation,
                n as i32,
                m as i32,
                k as i32,
                std::ptr::from_ref(&1f32).cast(),
                get_address(Some(right)) as _,
                factor_type,
                right_stride as i32,
                get_address(Some(left)) as _,
                factor_type,
                left_stride as i32,
                std::ptr::from_ref(&beta).cast(),
                get_address(Some(target)) as _,
                sys::cudaDataType::CUDA_R_32F,
                n as i32,
                sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
        .w()
    }
}
