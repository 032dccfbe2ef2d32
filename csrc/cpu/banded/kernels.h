// The CPU's banded kernels. csrc/banded/ops.h says what they compute.
//
// A tensor [planes, m, *batch], such as a factor, is given to the BatchLayout as its first plane
// only. The kernel reaches the other planes by `plane_stride`, which counts elements.
#pragma once

#include "csrc/core/batch_layout.h"
#include "csrc/cpu/isa.h"
#include "csrc/portable/smoother.h"

namespace tsa::cpu {

// Operands: 2k + 1 bands, b and x. Returns the systems that it rejects, each as its group times the
// layout's lanes plus its lane. Their x may hold anything.
template <Isa>
std::vector<int64_t> banded_eliminate(const BatchLayout& layout, int k, bool transpose);

// Operands: 2k + 1 bands, b, the factor if its plane stride is not 0, and x.
template <Isa>
void banded_solve(const BatchLayout& layout, int k, bool transpose, int64_t plane_stride);

// Operands: 2k + 1 bands and the factor.
template <Isa>
void banded_factor(const BatchLayout& layout, int k, int64_t plane_stride);

// Operands: the factor and the output.
template <Isa>
void banded_invert(const BatchLayout& layout, int k, int64_t factor_plane_stride,
                   int64_t plane_stride);

// log|det A| of each system, from the first two words of a contiguous factor.
template <Isa>
void log_magnitudes(at::ScalarType dtype, const void* factor, int64_t m, int k, int64_t systems,
                    void* out);

struct SmootherLayout {
  // The members of banded::Smoothing.
  enum Operand {
    kY,
    kLam,
    kWeights,
    kSpans,
    kForce = kSpans + banded::kMaxOrder,
    kPull,
    kOutputs,
    kTotal = kOutputs + banded::kSmootherOutputs,
    kOperands
  };

  BatchLayout batch;
  std::array<int, kOperands> indices;  // in `batch`, or -1
  banded::SmootherJob job;
  int order;
};

// Returns false if an input is negative.
template <Isa>
bool smooth(const SmootherLayout& layout);

// Operands: 2k + 1 bands, x and the output.
template <Isa>
void banded_multiply(const BatchLayout& layout, int k, bool transpose);

// Operands: u, v, the output, and then any tensor of their full shape.
template <Isa>
void band_gradients(const BatchLayout& layout, c10::IntArrayRef offsets, int64_t plane_stride,
                    bool sums);

// Operands: `lower` + 1 bands, b, the reduced rows, the reduced b and the doubt.
template <Isa>
void partitions_reduce(const BatchLayout& layout, int64_t rows, int lower, int separator,
                       int64_t plane_stride);

// Operands: `lower` + 1 bands, b, the separators and x.
template <Isa>
void partitions_expand(const BatchLayout& layout, int lower, int separator);

}  // namespace tsa::cpu
