// Kernels with one thread per value.

#pragma once

#include "arguments.cuh"

template <class Function> __device__ void map_values(Input x, Output y, Function function) {
  unsigned index = blockIdx.x * blockDim.x + threadIdx.x, row = index / x.cols, col = index % x.cols;
  if (row < x.rows) y.store(index, function(x.load(row, col), row, col));
}

KERNEL evaluate(Input x, Output y) {
  map_values(x, y, [](float value, unsigned, unsigned) { return value; });
}

KERNEL gelu_forward(Input x, Output y) {
  map_values(x, y, [](float value, unsigned, unsigned) { return value * normcdff(value); });
}

KERNEL gelu_backward(Input x, Input dy, Output dx) {
  map_values(x, dx, [=](float value, unsigned row, unsigned col) {
    float density = 0.3989423f * expf(-0.5f * value * value);
    return dy.load(row, col) * (value * density + normcdff(value));
  });
}
