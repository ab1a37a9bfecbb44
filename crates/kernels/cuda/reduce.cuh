// Reductions in a fixed order. Every thread gets the result.

#pragma once

struct Sum {
  static constexpr float IDENTITY = 0.0f;
  static __device__ float combine(float a, float b) { return a + b; }
};

struct Max {
  static constexpr float IDENTITY = -3e38f;
  static __device__ float combine(float a, float b) { return fmaxf(a, b); }
};

template <class Op> __device__ float reduce_warp(float value) {
  for (int distance = 16; distance > 0; distance /= 2)
    value = Op::combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  return value;
}

// `blockDim.x` must be a multiple of 32.
template <class Op> __device__ float reduce_block(float value) {
  __shared__ float partials[32];
  unsigned lane = threadIdx.x % 32;
  value = reduce_warp<Op>(value);
  __syncthreads();
  if (lane == 0) partials[threadIdx.x / 32] = value;
  __syncthreads();
  return reduce_warp<Op>(lane < blockDim.x / 32 ? partials[lane] : Op::IDENTITY);
}
