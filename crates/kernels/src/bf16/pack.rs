//! Rounds a factor to bf16, in the order in which the microkernel reads it.

use std::arch::x86_64::*;
use std::mem::{MaybeUninit, transmute};

use rayon::prelude::*;

use crate::simd::{LANES, TILE};
use crate::view::View;

/// Panels that are packed together, so that a column-major factor is read in runs of 512 bytes.
const GROUP: usize = 8;

/// A panel has [`LANES`] rows of the factor, and a vector for each pair of its columns.
pub struct Panels {
    vectors: Box<[MaybeUninit<__m512i>]>,
    pub pair_count: usize,
}

/// The lanes of a vector that starts at `start` and lie below `length`.
#[inline(always)]
pub fn get_mask(length: usize, start: usize) -> __mmask16 {
    ((1u32 << length.saturating_sub(start).min(LANES)) - 1) as __mmask16
}

impl Panels {
    /// # Safety
    /// The CPU must pass [`super::is_supported`], and `factor` must fit its slice.
    pub unsafe fn pack(factor: View) -> Self {
        let [rows, depth] = factor.shape;
        let pair_count = depth.div_ceil(2);
        let mut vectors = Box::new_uninit_slice(rows.div_ceil(LANES) * pair_count);
        let groups = vectors.par_chunks_mut(GROUP * pair_count).enumerate();
        let task_size = (4 * TILE).div_ceil(GROUP * LANES * depth);
        // SAFETY: the caller guarantees CPU support and the factor's bounds.
        groups
            .with_min_len(task_size)
            .for_each(|(group, vectors)| unsafe {
                let factor = factor.rows(group * GROUP * LANES..rows);
                match factor.strides {
                    [_, 1] => pack_row_major(factor, vectors),
                    [1, _] => pack_column_major(factor, vectors),
                    strides => unreachable!("a view with strides {strides:?}"),
                }
            });
        Self {
            vectors,
            pair_count,
        }
    }

    #[inline(always)]
    pub fn get_panel(&self, index: usize) -> *const __m512i {
        self.vectors[index * self.pair_count].as_ptr()
    }
}

/// The masked lanes at each of two offsets into the factor, as the low and high half of a vector.
#[inline]
#[target_feature(enable = "avx512f,avx512bf16")]
unsafe fn load_rounded(factor: View, offsets: [usize; 2], masks: [__mmask16; 2]) -> __m512i {
    let values = factor.values.as_ptr();
    // Packing jumps between runs, which defeats the hardware's prefetcher.
    let distance = LANES * factor.strides[0].max(factor.strides[1]);
    for offset in offsets {
        _mm_prefetch::<_MM_HINT_T1>(values.wrapping_add(offset + distance).cast());
    }
    // SAFETY: a masked load touches no memory in the other lanes.
    unsafe {
        let low = _mm512_maskz_loadu_ps(masks[0], values.wrapping_add(offsets[0]));
        let high = _mm512_maskz_loadu_ps(masks[1], values.wrapping_add(offsets[1]));
        transmute(_mm512_cvtne2ps_pbh(high, low))
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
unsafe fn pack_column_major(factor: View, vectors: &mut [MaybeUninit<__m512i>]) {
    let ([rows, depth], stride) = (factor.shape, factor.strides[1]);
    let pair_count = depth.div_ceil(2);
    let order: [u16; 32] = std::array::from_fn(|index| (index / 2 + index % 2 * LANES) as u16);
    // SAFETY: both types are 64 plain bytes.
    let order = unsafe { transmute::<[u16; 32], __m512i>(order) };
    for pair in 0..pair_count {
        for panel in 0..vectors.len() / pair_count {
            let (start, mask) = (
                2 * pair * stride + panel * LANES,
                get_mask(rows, panel * LANES),
            );
            let masks = [mask, if 2 * pair + 1 < depth { mask } else { 0 }];
            // SAFETY: the masks keep to the factor's shape.
            let halves = unsafe { load_rounded(factor, [start, start + stride], masks) };
            vectors[panel * pair_count + pair].write(_mm512_permutexvar_epi16(order, halves));
        }
    }
}

#[target_feature(enable = "avx512f,avx512bf16")]
unsafe fn pack_row_major(factor: View, vectors: &mut [MaybeUninit<__m512i>]) {
    let ([rows, depth], stride) = (factor.shape, factor.strides[0]);
    for (panel, vectors) in vectors.chunks_mut(depth.div_ceil(2)).enumerate() {
        for (block, vectors) in vectors.chunks_mut(LANES).enumerate() {
            let col = 2 * LANES * block;
            let masks = [get_mask(depth, col), get_mask(depth, col + LANES)];
            let mut square = [_mm512_setzero_si512(); LANES];
            for (row, pairs) in (panel * LANES..).zip(&mut square) {
                let (start, masks) = (row * stride + col, if row < rows { masks } else { [0; 2] });
                // SAFETY: the masks keep to the factor's shape.
                *pairs = unsafe { load_rounded(factor, [start, start + LANES], masks) };
            }
            for (vector, pairs) in vectors.iter_mut().zip(transpose(square)) {
                vector.write(pairs);
            }
        }
    }
}

/// Four perfect shuffles transpose a square of 16 x 16 words.
#[inline]
#[target_feature(enable = "avx512f")]
fn transpose(mut square: [__m512i; LANES]) -> [__m512i; LANES] {
    let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    for _ in 0..4 {
        let before = square;
        for row in 0..LANES / 2 {
            square[2 * row] = _mm512_permutex2var_epi32(before[row], low, before[row + 8]);
            square[2 * row + 1] = _mm512_permutex2var_epi32(before[row], high, before[row + 8]);
        }
    }
    square
}
