// Weighted sums of rows.

#pragma once

#include "arguments.cuh"
#include "reduce.cuh"

// `y = base + S x` for a sparse `S` in CSR form: `gridDim.x + 1` offsets, then a source row and a weight
// for each entry. `base` may be null, or `y` itself. One thread block per row of `y`.
KERNEL combine_rows(Input x, const unsigned *sparse, const float *base, Output y) {
  unsigned row = blockIdx.x, first = sparse[row], end = sparse[row + 1];
  const unsigned *entries = sparse + gridDim.x + 1;
  if (first == end && base && base == y.values) return;
  for (unsigned col = threadIdx.x; col < x.cols; col += blockDim.x) {
    float sum = base ? base[row * x.cols + col] : 0.0f;
#pragma unroll 8
    for (unsigned entry = first; entry < end; entry++)
      sum += __uint_as_float(entries[2 * entry + 1]) * x.load(entries[2 * entry], col);
    y.store(row * x.cols + col, sum);
  }
}

// Adds each column's sum to `sums`, and its dot product with the column of `factors` to `products`.
// Either may be null. A thread block of 1,024 takes 8 columns.
KERNEL sum_columns(Input x, float *sums, const float *factors, float *products) {
  __shared__ float partials[2][32][9];
  unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32, col = blockIdx.x * 8 + threadIdx.x % 8;
  float totals[2] = {};
#pragma unroll 4
  for (unsigned row = threadIdx.x / 8; col < x.cols && row < x.rows; row += 128) {
    float value = x.load(row, col);
    totals[0] += value;
    if (products) totals[1] += value * factors[row * x.cols + col];
  }
  for (int kind = 0; kind < 2; kind++) {
    totals[kind] += __shfl_xor_sync(0xffffffff, totals[kind], 8);
    totals[kind] += __shfl_xor_sync(0xffffffff, totals[kind], 16);
    if (lane < 8) partials[kind][warp][lane] = totals[kind];
  }
  __syncthreads();
  if (warp >= 16) return;
  float total = reduce_warp<Sum>(partials[warp / 8][lane][warp % 8]), *target = warp < 8 ? sums : products;
  col = blockIdx.x * 8 + warp % 8;
  if (lane == 0 && target && col < x.cols) target[col] += total;
}
