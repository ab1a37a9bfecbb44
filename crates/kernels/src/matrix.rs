//! Row-major matrices, and matrix multiplication.

use std::ops::Range;
use std::time::Instant;

use rayon::prelude::*;

use crate::Precision;
use crate::simd::{LANES, TILE, add_scaled, vectorised};
use crate::view::View;

#[derive(Clone, Default)]
pub struct Matrix {
    pub(crate) values: Vec<f32>,
    pub(crate) cols: usize,
}

impl Matrix {
    pub(crate) fn zeros(rows: usize, cols: usize) -> Self {
        let values = vec![0.0; rows * cols];
        Self { values, cols }
    }

    pub(crate) fn rows(&self) -> usize {
        self.values.len() / self.cols
    }

    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.cols..][..self.cols]
    }

    #[inline(always)]
    pub(crate) fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.cols..][..self.cols]
    }

    pub(crate) fn view(&self) -> View<'_> {
        View::new(&self.values, self.cols)
    }

    /// Returns parallel tiles of whole rows, each with the offset of its first value.
    pub(crate) fn split_tiles(
        &mut self,
    ) -> impl IndexedParallelIterator<Item = (usize, &mut [f32])> {
        let size = self.get_tile_row_count() * self.cols;
        let tiles = self.values.par_chunks_mut(size).enumerate();
        tiles.map(move |(index, tile)| (index * size, tile))
    }

    pub(crate) fn get_tile_row_count(&self) -> usize {
        TILE.div_ceil(self.cols)
    }

    pub(crate) fn add(&mut self, other: &[f32]) {
        self.split_tiles()
            .for_each(|(offset, tile)| vectorised!(add_scaled(tile, 1.0, &other[offset..])));
    }

    /// Adds the sum of the rows to `total`.
    pub(crate) fn add_rows_to(&self, total: &mut [f32]) {
        vectorised! {
            for row in self.values.chunks_exact(self.cols) {
                add_scaled(total, 1.0, row);
            }
        }
    }

    pub(crate) fn concat_columns(&self, right: &Self) -> Self {
        let mut values = Vec::with_capacity(self.values.len() + right.values.len());
        for row in 0..self.rows() {
            values.extend_from_slice(self.row(row));
            values.extend_from_slice(right.row(row));
        }
        let cols = self.cols + right.cols;
        Self { values, cols }
    }

    pub(crate) fn copy_columns(&self, range: Range<usize>) -> Self {
        let cols = range.len();
        let mut values = Vec::with_capacity(self.rows() * cols);
        for row in self.values.chunks_exact(self.cols) {
            values.extend_from_slice(&row[range.clone()]);
        }
        Self { values, cols }
    }

    pub(crate) fn concat_rows(mut self, below: Self) -> Self {
        self.values.extend(below.values);
        self
    }

    /// Splits the rows into an upper and a lower half.
    pub(crate) fn split_halves(mut self) -> (Self, Self) {
        let values = self.values.split_off(self.values.len() / 2);
        let cols = self.cols;
        (self, Self { values, cols })
    }
}

impl View<'_> {
    pub(crate) fn to_matrix(self) -> Matrix {
        let [rows, cols] = self.shape;
        let mut copy = Matrix::zeros(rows, cols);
        // A transposition reads whole cache lines only if it copies a few rows at a time.
        for (index, band) in copy.values.chunks_mut(LANES * cols).enumerate() {
            for col in 0..cols {
                let source =
                    &self.values[index * LANES * self.strides[0] + col * self.strides[1]..];
                for row in 0..LANES.min(rows - index * LANES) {
                    band[row * cols + col] = source[row * self.strides[0]];
                }
            }
        }
        copy
    }

    pub(crate) fn matmul(self, right: View) -> Matrix {
        let (len, cols) = (self.shape[0] * right.shape[1], right.shape[1]);
        let mut values = Vec::with_capacity(len);
        // SAFETY: the capacity holds the product, and gemm writes all of it without reading any.
        unsafe {
            self.gemm(right, values.as_mut_ptr(), cols, false);
            values.set_len(len);
        }
        Matrix { values, cols }
    }

    /// Adds the product to the rows that start every `stride` values in `target`.
    pub(crate) fn add_matmul(self, right: View, target: &mut [f32], stride: usize) {
        let [rows, cols] = [self.shape[0], right.shape[1]];
        assert!(cols <= stride && (rows - 1) * stride + cols <= target.len());
        if rows == 1
            && self.precision == Precision::F32
            && [self, right].map(|view| view.strides[1]) == [1, 1]
        {
            return self.add_row_product(right, &mut target[..cols]);
        }
        // SAFETY: just checked that the rows lie inside `target` and do not overlap.
        unsafe { self.gemm(right, target.as_mut_ptr(), stride, true) }
    }

    /// A step of one sequence's recurrence. `gemm` would load and store the sums for each row of `right`.
    fn add_row_product(self, right: View, target: &mut [f32]) {
        const TILE_WIDTH: usize = 6 * LANES;
        let [depth, cols] = right.shape;
        count_flops(1, cols, depth);
        let rows = (self.values[..depth].iter()).zip(right.values.chunks(right.strides[0]));
        let (tiles, rest) = target.as_chunks_mut::<TILE_WIDTH>();
        vectorised! {
            for (index, tile) in tiles.iter_mut().enumerate() {
                let mut sums = *tile;
                for (&factor, row) in rows.clone() {
                    add_scaled(&mut sums, factor, &row[index * TILE_WIDTH..][..TILE_WIDTH]);
                }
                *tile = sums;
            }
            if !rest.is_empty() {
                for (&factor, row) in rows {
                    add_scaled(rest, factor, &row[cols - rest.len()..]);
                }
            }
        }
    }

    /// # Safety
    /// `target` must hold the product's rows, `stride` apart, initialised if `accumulate`.
    unsafe fn gemm(self, right: View, target: *mut f32, stride: usize, accumulate: bool) {
        let ([m, k], [depth, n]) = (self.shape, right.shape);
        assert!(k == depth && m * n * k > 0 && self.is_in_bounds() && right.is_in_bounds());
        count_flops(m, n, k);
        #[cfg(target_arch = "x86_64")]
        if self.precision == Precision::Bf16 && crate::bf16::is_supported() {
            // SAFETY: as below, and the CPU was just checked.
            return unsafe { crate::bf16::multiply(self, right, target, stride, accumulate) };
        }
        // SAFETY: both factors fit their slices, and the caller guarantees the size of `target`.
        unsafe {
            gemm::gemm(
                m,
                n,
                k,
                target,
                1,
                stride as isize,
                accumulate,
                self.values.as_ptr(),
                self.strides[1] as isize,
                self.strides[0] as isize,
                right.values.as_ptr(),
                right.strides[1] as isize,
                right.strides[0] as isize,
                1.0,
                1.0,
                false,
                false,
                false,
                gemm::Parallelism::Rayon(0),
            );
        }
    }
}

thread_local! {
    static FLOPS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

pub(crate) fn count_flops(m: usize, n: usize, k: usize) {
    FLOPS.set(FLOPS.get() + 2 * (m * n * k) as u64);
}

/// Returns the FLOP count of every matrix product that this thread has started.
pub fn get_flop_count() -> u64 {
    FLOPS.get()
}

/// Returns the peak rate, in FLOP/s, at which the current pool multiplies large matrices
/// in the precision of training.
pub fn measure_gemm_rate() -> f64 {
    const SIDE: usize = 768;
    let values = vec![0.5; SIDE * SIDE];
    let square = View::new(&values, SIDE).with_precision(Precision::for_pass(true));
    let measure_rate = |_| {
        let started = Instant::now();
        std::hint::black_box(square.matmul(square));
        2.0 * SIDE.pow(3) as f64 / started.elapsed().as_secs_f64()
    };
    (0..20).map(measure_rate).fold(0.0, f64::max)
}
