// Normalisation, with one thread block per row. Without `gain`, rows are scaled to unit length.

#pragma once

#include "arguments.cuh"
#include "reduce.cuh"

KERNEL norm_forward(Input x, const float *gain, const float *bias, float epsilon, float *normalized,
                    float *scales, Output y) {
  unsigned row = blockIdx.x;
  float *values = normalized + row * x.cols, sum = 0.0f, squares = 0.0f;
  for (unsigned col = threadIdx.x; col < x.cols; col += blockDim.x) sum += values[col] = x.load(row, col);
  float mean = gain ? reduce_block<Sum>(sum) / x.cols : 0.0f;
  for (unsigned col = threadIdx.x; col < x.cols; col += blockDim.x)
    squares += (values[col] - mean) * (values[col] - mean);
  float scale = 1.0f / sqrtf(reduce_block<Sum>(squares) / (gain ? x.cols : 1) + epsilon);
  for (unsigned col = threadIdx.x; col < x.cols; col += blockDim.x) {
    float value = values[col] = (values[col] - mean) * scale;
    y.store(row * x.cols + col, gain ? value * gain[col] + bias[col] : value);
  }
  if (threadIdx.x == 0) scales[row] = scale;
}

KERNEL norm_backward(Input dy, const float *gain, const float *normalized, const float *scales, float *dx) {
  unsigned row = blockIdx.x;
  const float *x = normalized + row * dy.cols;
  float *gradient = dx + row * dy.cols, sum = 0.0f, product = 0.0f;
  for (unsigned col = threadIdx.x; col < dy.cols; col += blockDim.x) {
    float value = gradient[col] = dy.load(row, col) * (gain ? gain[col] : 1.0f);
    sum += value;
    product += value * x[col];
  }
  float mean = gain ? reduce_block<Sum>(sum) / dy.cols : 0.0f;
  float projection = reduce_block<Sum>(product) / (gain ? dy.cols : 1);
  for (unsigned col = threadIdx.x; col < dy.cols; col += blockDim.x)
    gradient[col] = (gradient[col] - x[col] * projection - mean) * scales[row];
}
