// The CPU's sparse kernels, on raw arrays. The fields mean what they do in
// csrc/sparse/product_ops.h.
#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/FunctionRef.h>

#include <variant>

#include "csrc/cpu/isa.h"
#include "csrc/cpu/sparse/csr.h"

namespace tsa::cpu {

using AnyCsr = std::variant<CsrArrays<int32_t>, CsrArrays<int64_t>>;

struct SparseProduct {
  AnyCsr pattern;
  bool transpose;
  at::ScalarType dtype;  // of the values
  const void *values, *order, *x;
  void* out;
  int64_t groups, width;
  bool x_is_shared;
};

struct SparseSample {
  AnyCsr pattern;
  at::ScalarType dtype;
  const void *a, *b;
  void* out;
  int64_t groups, depth;
};

template <Isa>
void sparse_multiply(const SparseProduct& product);

template <Isa>
void sparse_sample(const SparseSample& sample);

// Writes the layout of packed_csr.h into what `allocate(bytes)` returns. `values` are float or
// double.
template <Isa>
void sparse_pack(const CsrArrays<int32_t>& pattern, at::ScalarType dtype, const void* values,
                 c10::function_ref<std::byte*(int64_t)> allocate);

template <Isa>
void packed_spmv(const std::byte* packed, at::ScalarType dtype, const void* x, void* out);

}  // namespace tsa::cpu
