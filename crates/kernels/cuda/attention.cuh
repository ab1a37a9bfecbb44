// Self-attention on packed segments. A thread block of 256 takes 32 rows (`blockIdx.y`) of one head of
// one segment (`blockIdx.x`).

#pragma once

#include "arguments.cuh"
#include "reduce.cuh"

constexpr unsigned TILE = 32, TILE_WARPS = 8;

struct Head {
  unsigned first_row, length, first_col, width;
  // Of this head's square in the buffers of probabilities and of their gradients.
  unsigned offset, stride;
  float temperature;
  Mask mask;

  __device__ float load(Input x, unsigned row, unsigned col) const {
    return x.load(first_row + row, first_col + col);
  }

  __device__ void store(Output y, unsigned cols, unsigned row, unsigned col, float value) const {
    y.store((first_row + row) * cols + first_col + col, value);
  }

  __device__ unsigned get_index(unsigned row, unsigned col) const { return offset + row * stride + col; }

  __device__ float get_dropout(unsigned row, unsigned col) const { return mask.get_factor(row * stride + col); }
};

// Fills a tile from `load(row, col)`, whose columns are contiguous, with zeros beyond `rows` and `cols`.
template <class Load>
__device__ void load_tile(float (*tile)[TILE + 1], unsigned first_row, unsigned rows, unsigned first_col,
                          unsigned cols, Load load) {
  unsigned col = threadIdx.x % TILE;
#pragma unroll
  for (unsigned part = 0; part < TILE / TILE_WARPS; part++) {
    unsigned row = part * TILE_WARPS + threadIdx.x / TILE;
    bool is_inside = first_row + row < rows && first_col + col < cols;
    tile[row][col] = is_inside ? load(first_row + row, first_col + col) : 0.0f;
  }
}

// This thread block's rows of the product of `left` (rows x depth) and `right` (depth x cols).
template <bool IS_LEFT_TRANSPOSED, bool IS_RIGHT_TRANSPOSED, class Left, class Right, class Store>
__device__ void multiply_tiles(unsigned rows, unsigned depth, unsigned cols, Left left, Right right, Store store) {
  __shared__ float a[TILE][TILE + 1], b[TILE][TILE + 1];
  unsigned first_row = blockIdx.y * TILE, lane = threadIdx.x % TILE, warp = threadIdx.x / TILE;
  for (unsigned first_col = 0; first_col < cols; first_col += TILE) {
    float sums[TILE / TILE_WARPS] = {};
    for (unsigned start = 0; start < depth; start += TILE) {
      __syncthreads();
      if (IS_LEFT_TRANSPOSED) load_tile(a, start, depth, first_row, rows, left);
      else load_tile(a, first_row, rows, start, depth, left);
      if (IS_RIGHT_TRANSPOSED) load_tile(b, first_col, cols, start, depth, right);
      else load_tile(b, start, depth, first_col, cols, right);
      __syncthreads();
#pragma unroll
      for (unsigned k = 0; k < TILE; k++) {
        float factor = IS_RIGHT_TRANSPOSED ? b[lane][k] : b[k][lane];
#pragma unroll
        for (unsigned part = 0; part < TILE / TILE_WARPS; part++) {
          unsigned row = part * TILE_WARPS + warp;
          sums[part] += (IS_LEFT_TRANSPOSED ? a[k][row] : a[row][k]) * factor;
        }
      }
    }
#pragma unroll
    for (unsigned part = 0; part < TILE / TILE_WARPS; part++) {
      unsigned row = first_row + part * TILE_WARPS + warp;
      if (row < rows && first_col + lane < cols) store(row, first_col + lane, sums[part]);
    }
  }
  __syncthreads();
}

// Gives each of this thread block's rows to one warp.
template <class Visit> __device__ void visit_rows(unsigned rows, Visit visit) {
  unsigned first_row = blockIdx.y * TILE;
  for (unsigned row = first_row + threadIdx.x / TILE; row < min(rows, first_row + TILE); row += TILE_WARPS)
    visit(row, threadIdx.x % TILE);
}

#define LOAD(x) [&](unsigned row, unsigned col) { return head.load(x, row, col); }
#define STORE(y) [&](unsigned row, unsigned col, float value) { head.store(y, q.cols, row, col, value); }
#define LOAD_SQUARE(values) [&](unsigned row, unsigned col) { return values[head.get_index(row, col)]; }
#define LOAD_DROPPED(values) \
  [&](unsigned row, unsigned col) { return values[head.get_index(row, col)] * head.get_dropout(row, col); }

KERNEL attention_forward(const Head *heads, Input q, Input k, Input v, float *probabilities, Output y) {
  const Head head = heads[blockIdx.x];
  unsigned length = head.length;
  if (blockIdx.y * TILE >= length) return;
  multiply_tiles<false, true>(length, head.width, length, LOAD(q), LOAD(k), [&](unsigned row, unsigned col, float value) {
    probabilities[head.get_index(row, col)] = value * head.temperature;
  });
  visit_rows(length, [&](unsigned row, unsigned lane) {
    float *values = probabilities + head.get_index(row, 0), top = Max::IDENTITY, total = 0.0f;
    for (unsigned col = lane; col < length; col += TILE) top = fmaxf(top, values[col]);
    top = reduce_warp<Max>(top);
    for (unsigned col = lane; col < length; col += TILE) total += values[col] = expf(values[col] - top);
    total = reduce_warp<Sum>(total);
    for (unsigned col = lane; col < length; col += TILE) values[col] /= total;
  });
  multiply_tiles<false, false>(length, length, head.width, LOAD_DROPPED(probabilities), LOAD(v), STORE(y));
}

// Writes the gradient of the logits.
KERNEL attention_backward_logits(const Head *heads, Input v, Input dy, const float *probabilities, float *ds) {
  const Head head = heads[blockIdx.x];
  unsigned length = head.length;
  if (blockIdx.y * TILE >= length) return;
  multiply_tiles<false, true>(length, head.width, length, LOAD(dy), LOAD(v), [&](unsigned row, unsigned col, float value) {
    ds[head.get_index(row, col)] = value * head.get_dropout(row, col);
  });
  visit_rows(length, [&](unsigned row, unsigned lane) {
    const float *p = probabilities + head.get_index(row, 0);
    float *values = ds + head.get_index(row, 0), expected = 0.0f;
    for (unsigned col = lane; col < length; col += TILE) expected += values[col] * p[col];
    expected = reduce_warp<Sum>(expected);
    for (unsigned col = lane; col < length; col += TILE)
      values[col] = (values[col] - expected) * p[col] * head.temperature;
  });
}

// `blockIdx.z` selects the gradient of the query, the key or the value.
KERNEL attention_backward_projections(const Head *heads, Input q, Input k, Input dy, const float *probabilities,
                                      const float *ds, Output dq, Output dk, Output dv) {
  const Head head = heads[blockIdx.x];
  unsigned length = head.length;
  if (blockIdx.y * TILE >= length) return;
  if (blockIdx.z == 0) multiply_tiles<false, false>(length, length, head.width, LOAD_SQUARE(ds), LOAD(k), STORE(dq));
  if (blockIdx.z == 1) multiply_tiles<true, false>(length, length, head.width, LOAD_SQUARE(ds), LOAD(q), STORE(dk));
  if (blockIdx.z == 2)
    multiply_tiles<true, false>(length, length, head.width, LOAD_DROPPED(probabilities), LOAD(dy), STORE(dv));
}
