//! A block on the GPU as one node of candle's autograd.

use std::sync::Mutex;

use candle_core::cuda::cudarc::driver::DevicePtr;
use candle_core::{CpuStorage, CudaStorage, CustomOp2, Layout, Result, Shape, Tensor, bail};

use super::{GpuMatrix, Pass};
use crate::Block;
use crate::block::{find_anchor, take_once};

pub fn apply_block(block: impl Block, x: &Tensor) -> Result<Tensor> {
    let (x, anchor) = (x.contiguous()?, find_anchor(&block, x));
    x.dims2()?;
    let is_training = anchor.track_op() || x.track_op();
    let mut pass = Pass::new(x.device(), is_training);
    if !is_training {
        return block.forward_cuda(x.into(), &mut pass)?.to_tensor();
    }
    let node = Node {
        output: block.forward_cuda(x.detach().into(), &mut pass)?,
        block: Box::new(block),
        pass: Mutex::new(Some(pass)),
    };
    x.apply_op2(&anchor, node)
}

struct Node {
    block: Box<dyn Block>,
    output: GpuMatrix,
    pass: Mutex<Option<Pass>>,
}

impl CustomOp2 for Node {
    fn name(&self) -> &'static str {
        "fused-cuda-block"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        bail!("a CUDA block got an input on the CPU")
    }

    fn cuda_fwd(
        &self,
        x: &CudaStorage,
        _: &Layout,
        _: &CudaStorage,
        _: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        let (rows, cols) = self.output.get_shape();
        // SAFETY: the kernel fills a buffer of the output's shape.
        let values = unsafe {
            let values = x.device.alloc::<f32>(rows * cols)?;
            let address = values.device_ptr(values.stream()).0;
            self.output.evaluate_into(&[address, 0])?;
            values
        };
        let storage = CudaStorage::wrap_cuda_slice(values, x.device.clone());
        Ok((storage, (rows, cols).into()))
    }

    fn bwd(
        &self,
        x: &Tensor,
        _anchor: &Tensor,
        _y: &Tensor,
        dy: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let (dy, mut pass) = (dy.contiguous()?.into(), take_once(&self.pass)?);
        let dx = self.block.backward_cuda(dy, &mut pass, x.track_op())?;
        Ok((x.track_op().then(|| dx.to_tensor()).transpose()?, None))
    }
}
