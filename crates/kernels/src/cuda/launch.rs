//! Launches the kernels of `cuda/kernels.cu`, and encodes their arguments.

use candle_core::cuda::cudarc::driver::{DevicePtr, DeviceRepr, LaunchConfig, PushKernelArg};
use candle_core::cuda::{CudaStorageSlice, WrapErr};
use candle_core::{Device, Result, Storage, Tensor};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

/// The bytes of one argument. The driver copies as many as the kernel declares.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Encoded([u64; 6]);

// SAFETY: plain words with a C layout.
unsafe impl DeviceRepr for Encoded {}

pub trait Argument {
    fn encode(&self) -> Encoded;
}

/// A struct of pointers, or of pairs of 32-bit fields.
impl<const N: usize> Argument for [u64; N] {
    fn encode(&self) -> Encoded {
        let mut words = [0; 6];
        words[..N].copy_from_slice(self);
        Encoded(words)
    }
}

impl Argument for usize {
    fn encode(&self) -> Encoded {
        [*self as u64].encode()
    }
}

impl Argument for f32 {
    fn encode(&self) -> Encoded {
        [self.to_bits().into()].encode()
    }
}

impl Argument for Tensor {
    fn encode(&self) -> Encoded {
        Some(self).encode()
    }
}

impl Argument for Option<&Tensor> {
    fn encode(&self) -> Encoded {
        [get_address(*self)].encode()
    }
}

/// The device address of a contiguous tensor's first value; null for `None`.
pub fn get_address(tensor: Option<&Tensor>) -> u64 {
    let Some(tensor) = tensor else { return 0 };
    let (storage, layout) = tensor.storage_and_layout();
    let (start, _) = layout.contiguous_offsets().expect("a contiguous tensor");
    let Storage::Cuda(storage) = &*storage else {
        panic!("a CUDA kernel got a tensor on {:?}", tensor.device());
    };
    let base = match &storage.slice {
        CudaStorageSlice::F32(slice) => slice.device_ptr(slice.stream()).0,
        CudaStorageSlice::BF16(slice) => slice.device_ptr(slice.stream()).0,
        CudaStorageSlice::U32(slice) => slice.device_ptr(slice.stream()).0,
        _ => panic!("a CUDA kernel got a tensor of {:?}", tensor.dtype()),
    };
    base + (start * tensor.dtype().size_in_bytes()) as u64
}

pub struct Grid {
    pub blocks: [usize; 3],
    pub threads: usize,
    pub shared_floats: usize,
}

impl Grid {
    pub fn new(blocks: [usize; 3], threads: usize) -> Self {
        Self {
            blocks,
            threads,
            shared_floats: 0,
        }
    }

    /// One thread per value.
    pub fn for_values(count: usize) -> Self {
        Self::new([count.div_ceil(256), 1, 1], 256)
    }

    /// One thread block per row.
    pub fn for_rows(rows: usize, cols: usize) -> Self {
        Self::new([rows, 1, 1], cols.next_multiple_of(32).min(256))
    }

    /// # Safety
    /// `arguments` must match the kernel's parameters, and their tensors the sizes that it is given.
    pub unsafe fn launch(
        self,
        device: &Device,
        kernel: &str,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let function = device
            .as_cuda_device()?
            .get_or_load_custom_func(kernel, "fed", PTX)?;
        let encoded: Vec<_> = arguments.iter().map(|value| value.encode()).collect();
        let mut builder = function.builder();
        for argument in &encoded {
            builder.arg(argument);
        }
        let config = LaunchConfig {
            grid_dim: self.blocks.map(|count| count as u32).into(),
            block_dim: (self.threads as u32, 1, 1),
            shared_mem_bytes: (self.shared_floats * size_of::<f32>()) as u32,
        };
        // SAFETY: the caller vouches for the arguments. Frees are ordered after this launch.
        unsafe { builder.launch(config) }.w().map(drop)
    }
}
