//! The fused blocks on a CUDA GPU: matrix products from cuBLAS, and the rest from `cuda/kernels.cu`.
//!
//! A small step is bound by kernel launches, so a bias, a dropout mask and a residual are not
//! launched: the next kernel applies them as it reads its input (see [`GpuMatrix`]).

mod attention;
mod chain;
mod elementwise;
mod gru;
mod interaction;
mod launch;
mod linear;
mod loss;
mod matrix;
mod node;
mod norm;
mod param;
mod pass;
mod rows;

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::{result, sys};
use candle_core::{Device, Result};

pub use matrix::GpuMatrix;
pub(crate) use node::apply_block;
pub use pass::Pass;

/// A [`Block`](crate::Block)'s two passes on a GPU.
pub trait CudaBlock {
    fn forward_cuda(&self, x: GpuMatrix, pass: &mut Pass) -> Result<GpuMatrix>;

    /// Adds to the weights' gradients. Returns the input's, or anything without `requires_grad`.
    fn backward_cuda(
        &self,
        dy: GpuMatrix,
        pass: &mut Pass,
        requires_grad: bool,
    ) -> Result<GpuMatrix>;
}

/// Opens the first GPU.
pub fn open_cuda() -> Result<Device> {
    // candle's default is a stream per thread, which orders nothing when a tensor changes threads.
    let device = Device::new_cuda_with_stream(0)?;
    let cuda = device.as_cuda_device()?;
    let mut release_threshold = u64::MAX;
    // SAFETY: all work on this device goes to one stream, which orders it without events. The
    // attribute takes a u64; by default the pool returns its memory at every synchronisation.
    unsafe {
        cuda.disable_event_tracking();
        let pool = result::device::get_default_mem_pool(cuda.cuda_stream().context().cu_device());
        result::mem_pool::set_attribute(
            pool.w()?,
            sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
            (&raw mut release_threshold).cast(),
        )
        .w()?;
    }
    Ok(device)
}
