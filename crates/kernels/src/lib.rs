//! Fused blocks for candle, on the CPU and on CUDA. Imports no other crate of this workspace.
//!
//! A [`Block`] has a hand-written forward and backward pass, and a reference implementation in
//! candle ops, which the tests compare it with and which runs on Metal. A [`Chain`] of blocks is
//! one node of candle's autograd graph. Sequences are packed, without padding.
//! Results are the same at any thread count.

#![allow(unsafe_code)]

mod adam;
mod allocator;
#[cfg(target_arch = "x86_64")]
mod bf16;
mod block;
mod blocks;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "cuda")]
mod cuda_state;
mod layout;
mod matrix;
mod muon;
mod param;
mod precision;
mod segments;
mod simd;
#[cfg(test)]
mod tests;
mod threads;
mod view;

pub use adam::Adam;
pub use allocator::{enable_malloc_trimming, limit_malloc_arenas};
pub use block::{Block, Tape};
pub use blocks::*;
#[cfg(feature = "cuda")]
pub use cuda::open_cuda;
pub use layout::{read_values, reverse_axes};
pub use matrix::{Matrix, get_flop_count, measure_gemm_rate};
pub use param::Param;
pub use precision::Precision;
pub use segments::Segments;
pub use threads::claim_threads;
