// One step of Adam with decoupled weight decay, as in src/adam.rs. It clears the gradient.

#pragma once

#include "arguments.cuh"

KERNEL adam(unsigned count, Output weights, float *gradient, float *first_moments, float *second_moments,
            float beta1, float beta2, float epsilon, float rate, float root_correction, float decay_factor) {
  unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  float value = gradient[index], weight = weights.values[index];
  float first = beta1 * first_moments[index] + (1.0f - beta1) * value;
  float second = beta2 * second_moments[index] + (1.0f - beta2) * value * value;
  first_moments[index] = first;
  second_moments[index] = second;
  if (value != 0.0f) gradient[index] = 0.0f;
  weights.store(index, weight * decay_factor - rate * first / (sqrtf(second) * root_correction + epsilon));
}
