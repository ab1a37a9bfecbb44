//! Matrix products with bf16 factors and f32 sums, on AVX-512 BF16. The `gemm` crate has none.
//!
//! Each sum runs over the whole depth in one order, so no result depends on the thread count.

mod pack;

use std::arch::x86_64::*;

use rayon::prelude::*;

use crate::simd::LANES;
use crate::view::View;
use pack::{Panels, get_mask};

/// The microkernel keeps `ROWS` x `PANELS` vectors of sums in 24 of the 32 registers.
const ROWS: usize = 8;
const PANELS: usize = 3;
const TILE_ROWS: usize = 256;
const TILE_COLS: usize = PANELS * LANES;

/// Multiplications in one parallel task: enough to amortise the scheduling overhead.
const TASK_SIZE: usize = 1 << 21;

pub fn is_supported() -> bool {
    is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512bw")
}

struct Product {
    left: Panels,
    right: Panels,
    shape: [usize; 2],
    target: *mut f32,
    stride: usize,
    accumulate: bool,
}

// SAFETY: threads write disjoint tiles of `target`.
unsafe impl Sync for Product {}

/// # Safety
/// The CPU must pass [`is_supported`], and both factors must fit their slices. `target` must hold
/// the product's rows, `stride` apart, initialised if `accumulate`.
pub unsafe fn multiply(left: View, right: View, target: *mut f32, stride: usize, accumulate: bool) {
    let ([rows, depth], [_, cols]) = (left.shape, right.shape);
    // SAFETY: the caller guarantees CPU support and the factors' bounds.
    let (left, right) = unsafe { (Panels::pack(left), Panels::pack(right.t())) };
    let product = &Product {
        left,
        right,
        shape: [rows, cols],
        target,
        stride,
        accumulate,
    };
    let row_tiles = rows.div_ceil(TILE_ROWS);
    let tiles = (0..row_tiles * cols.div_ceil(TILE_COLS)).into_par_iter();
    let tile_size = rows.min(TILE_ROWS) * TILE_COLS * depth;
    tiles
        .with_min_len(TASK_SIZE.div_ceil(tile_size))
        .for_each(|tile| {
            let (first_row, col) = (tile % row_tiles * TILE_ROWS, tile / row_tiles * TILE_COLS);
            for row in (first_row..rows.min(first_row + TILE_ROWS)).step_by(ROWS) {
                // SAFETY: `row` and each panel's first column lie within the product.
                unsafe {
                    match (cols - col).div_ceil(LANES) {
                        1 => product.compute_block::<1>(row, col),
                        2 => product.compute_block::<2>(row, col),
                        _ => product.compute_block::<PANELS>(row, col),
                    }
                }
            }
        });
}

impl Product {
    /// Computes [`ROWS`] rows and `N` panels of columns, from `row` and `col` on.
    ///
    /// # Safety
    /// `row` must be a multiple of [`ROWS`], and it and each panel must start within the product.
    #[target_feature(enable = "avx512f,avx512bf16")]
    unsafe fn compute_block<const N: usize>(&self, row: usize, col: usize) {
        let row_count = ROWS.min(self.shape[0] - row);
        let get_target = |i: usize, j: usize| {
            self.target
                .wrapping_add((row + i) * self.stride + col + j * LANES)
        };
        for index in 0..row_count * N {
            _mm_prefetch::<_MM_HINT_T1>(get_target(index / N, index % N).cast());
        }
        let mut sums = [[_mm512_setzero_ps(); N]; ROWS];
        // SAFETY: panels are padded with zeros to whole vectors, and the target's columns are masked.
        unsafe {
            let left = self
                .left
                .get_panel(row / LANES)
                .cast::<i32>()
                .add(row % LANES);
            let right: [_; N] = std::array::from_fn(|j| self.right.get_panel(col / LANES + j));
            for pair in 0..self.left.pair_count {
                for (i, sums) in sums.iter_mut().enumerate() {
                    let factor = _mm512_set1_epi32(*left.add(pair * LANES + i));
                    let factor = std::mem::transmute::<__m512i, __m512bh>(factor);
                    for j in 0..N {
                        sums[j] = _mm512_dpbf16_ps(sums[j], factor, *right[j].add(pair).cast());
                    }
                }
            }
            for (i, sums) in sums.into_iter().enumerate().filter(|(i, _)| *i < row_count) {
                for (j, mut sum) in sums.into_iter().enumerate() {
                    let mask = get_mask(self.shape[1], col + j * LANES);
                    if self.accumulate {
                        sum = _mm512_add_ps(sum, _mm512_maskz_loadu_ps(mask, get_target(i, j)));
                    }
                    _mm512_mask_storeu_ps(get_target(i, j), mask, sum);
                }
            }
        }
    }
}
