// Cross-entropy, and the log likelihood of soft targets.

#pragma once

#include "arguments.cuh"
#include "reduce.cuh"

// One thread block per row. Writes each row's term of the mean loss, and the gradient of that mean.
KERNEL cross_entropy(Input x, const unsigned *labels, float scale, float margin, float *losses, float *dx) {
  unsigned row = blockIdx.x, label = labels[row];
  auto get_logit = [&](unsigned col) { return scale * (x.load(row, col) - (col == label ? margin : 0.0f)); };
  float top = Max::IDENTITY, total = 0.0f;
  for (unsigned col = threadIdx.x; col < x.cols; col += blockDim.x) top = fmaxf(top, get_logit(col));
  top = reduce_block<Max>(top);
  for (unsigned col = threadIdx.x; col < x.cols; col += blockDim.x) total += expf(get_logit(col) - top);
  total = reduce_block<Sum>(total);
  for (unsigned col = threadIdx.x; col < x.cols; col += blockDim.x)
    dx[row * x.cols + col] = (expf(get_logit(col) - top) / total - (col == label)) * scale / x.rows;
  if (threadIdx.x == 0) losses[row] = (top - get_logit(label) + logf(total)) / x.rows;
}

// One warp per row, which holds distributions of `bin_count` logits each. `targets` has `target_row_count`
// rows, which repeat. Writes each row's log likelihood, and its gradient.
KERNEL log_likelihood(Input x, const float *targets, unsigned target_row_count, unsigned bin_count, float *y,
                      float *dx) {
  unsigned row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  if (row >= x.rows) return;
  const float *target = targets + row % target_row_count * x.cols;
  float likelihood = 0.0f;
  for (unsigned start = 0; start < x.cols; start += bin_count) {
    unsigned end = start + bin_count;
    float top = Max::IDENTITY, total = 0.0f, mass = 0.0f, expected_logit = 0.0f;
    for (unsigned col = start + lane; col < end; col += 32) top = fmaxf(top, x.load(row, col));
    top = reduce_warp<Max>(top);
    for (unsigned col = start + lane; col < end; col += 32) {
      float logit = x.load(row, col) - top;
      total += expf(logit), mass += target[col], expected_logit += target[col] * logit;
    }
    total = reduce_warp<Sum>(total), mass = reduce_warp<Sum>(mass);
    likelihood += reduce_warp<Sum>(expected_logit) - mass * logf(total);
    for (unsigned col = start + lane; col < end; col += 32)
      dx[row * x.cols + col] = target[col] - mass * expf(x.load(row, col) - top) / total;
  }
  if (lane == 0) y[row] = likelihood;
}
