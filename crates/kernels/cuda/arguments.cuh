// Kernel arguments, laid out as src/cuda/launch.rs encodes them.

#pragma once

#include <cuda_bf16.h>

#define KERNEL extern "C" __global__ void

// The dropout mask of src/blocks/dropout.rs.
struct Mask {
  unsigned start, key, dropped_below;
  float gain;

  __device__ float get_factor(unsigned index) const {
    if (dropped_below == 0) return 1.0f;
    unsigned hash = start + index;
    hash = ((hash ^ hash >> 16) * 0x7feb352du) ^ key;
    hash = (hash ^ hash >> 15) * 0x846ca68bu;
    return hash < dropped_below ? 0.0f : gain;
  }
};

// The matrix `(values + bias) * mask + addend`, where `bias` and `addend` may be null.
struct Input {
  const float *values, *bias, *addend;
  Mask mask;
  unsigned rows, cols;

  __device__ float load(unsigned row, unsigned col) const {
    unsigned index = row * cols + col;
    float value = values[index];
    if (bias) value += bias[col];
    value *= mask.get_factor(index);
    return addend ? value + addend[index] : value;
  }
};

// A result in f32, in bf16 for the next matrix product, or in both.
struct Output {
  float *values;
  __nv_bfloat16 *rounded;

  __device__ void store(unsigned index, float value) const {
    if (values) values[index] = value;
    if (rounded) rounded[index] = __float2bfloat16(value);
  }
};
