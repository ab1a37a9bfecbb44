// The one CUDA module of this crate. No kernel uses atomics, so results repeat bit for bit.

#include "adam.cuh"
#include "attention.cuh"
#include "elementwise.cuh"
#include "gru.cuh"
#include "loss.cuh"
#include "norm.cuh"
#include "rows.cuh"
