// A bidirectional GRU. A thread block runs one segment (`blockIdx.x`) in one direction (`blockIdx.y`) from
// end to end, with the state in shared memory. `bounds` has each segment's first and last row.

#pragma once

#include "arguments.cuh"

struct GruDirection {
  // The hidden projection: width x 3 width forward, and its transpose backward.
  const float *weight, *bias;
  // Per row: the activated gates, the hidden projection and the previous state. The backward pass
  // replaces the first two with the gradients of the input's and of the hidden projection.
  float *gates, *projected, *previous;
};

__device__ inline float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

// The dot product of `vector` with a column of a matrix.
__device__ inline float multiply_column(const float *vector, const float *__restrict__ column, unsigned length,
                                        unsigned stride) {
  float sum = 0.0f;
#pragma unroll 32
  for (unsigned index = 0; index < length; index++) sum += vector[index] * __ldg(column + index * stride);
  return sum;
}

KERNEL __launch_bounds__(1024, 1) gru_forward(const unsigned *bounds, unsigned width, Input forward_input,
                                           Input reverse_input, GruDirection forward, GruDirection reverse, Output y) {
  extern __shared__ float shared[];
  float *state = shared, *inputs = shared + width, *hidden = shared + 4 * width;
  const Input input = blockIdx.y ? reverse_input : forward_input;
  const GruDirection gru = blockIdx.y ? reverse : forward;
  unsigned first = bounds[2 * blockIdx.x], last = bounds[2 * blockIdx.x + 1];
  for (unsigned unit = threadIdx.x; unit < width; unit += blockDim.x) state[unit] = 0.0f;
  for (unsigned step = 0; step <= last - first; step++) {
    unsigned row = blockIdx.y ? last - step : first + step;
    __syncthreads();
    for (unsigned col = threadIdx.x; col < 3 * width; col += blockDim.x) {
      float value = input.load(row, col), bias = gru.bias ? gru.bias[col] : 0.0f;
      hidden[col] = bias + multiply_column(state, gru.weight + col, width, 3 * width);
      inputs[col] = value;
      gru.projected[row * 3 * width + col] = hidden[col];
    }
    __syncthreads();
    for (unsigned unit = threadIdx.x; unit < width; unit += blockDim.x) {
      float reset = sigmoid(inputs[unit] + hidden[unit]);
      float update = sigmoid(inputs[width + unit] + hidden[width + unit]);
      float candidate = tanhf(inputs[2 * width + unit] + reset * hidden[2 * width + unit]);
      float *gates = gru.gates + row * 3 * width + unit;
      gates[0] = reset, gates[width] = update, gates[2 * width] = candidate;
      gru.previous[row * width + unit] = state[unit];
      state[unit] = candidate + update * (state[unit] - candidate);
      y.store((2 * row + blockIdx.y) * width + unit, state[unit]);
    }
  }
}

KERNEL __launch_bounds__(1024, 1) gru_backward(const unsigned *bounds, unsigned width, Input dy, GruDirection forward,
                                            GruDirection reverse) {
  extern __shared__ float shared[];
  // The state's gradient is `bypass` plus three `terms`, one through each gate.
  float *bypass = shared, *terms = shared + width, *hidden = shared + 4 * width;
  const GruDirection gru = blockIdx.y ? reverse : forward;
  unsigned first = bounds[2 * blockIdx.x], last = bounds[2 * blockIdx.x + 1];
  for (unsigned index = threadIdx.x; index < 4 * width; index += blockDim.x) shared[index] = 0.0f;
  for (unsigned step = 0; step <= last - first; step++) {
    unsigned row = blockIdx.y ? first + step : last - step;
    __syncthreads();
    for (unsigned unit = threadIdx.x; unit < width; unit += blockDim.x) {
      float *gates = gru.gates + row * 3 * width + unit, *projected = gru.projected + row * 3 * width + unit;
      float reset = gates[0], update = gates[width], candidate = gates[2 * width];
      float recurrent = projected[2 * width], previous = gru.previous[row * width + unit];
      float gradient = dy.load(row, blockIdx.y * width + unit) + bypass[unit] + terms[unit] + terms[width + unit] +
                       terms[2 * width + unit];
      float d_candidate = gradient * (1.0f - update) * (1.0f - candidate * candidate);
      float d_update = gradient * (1.0f - update) * update * (previous - candidate);
      float d_reset = d_candidate * reset * recurrent * (1.0f - reset);
      gates[0] = projected[0] = hidden[unit] = d_reset;
      gates[width] = projected[width] = hidden[width + unit] = d_update;
      gates[2 * width] = d_candidate;
      projected[2 * width] = hidden[2 * width + unit] = d_candidate * reset;
      bypass[unit] = gradient * update;
    }
    __syncthreads();
    for (unsigned index = threadIdx.x; index < 3 * width; index += blockDim.x) {
      unsigned start = index / width * width;
      terms[index] = multiply_column(hidden + start, gru.weight + start * width + index % width, width, width);
    }
  }
}
