// Copies between a storage type and its compute type. at::vec::convert is not used, because it
// converts float16 one number at a time.
#pragma once

#include <ATen/cpu/vec/functional.h>
#include <ATen/cpu/vec/vec.h>

#include "csrc/cpu/kernels/simd.h"

namespace tsa::cpu {
inline namespace CPU_CAPABILITY {

template <class From, class To>
TSA_KERNEL_FN void convert(const From* from, To* to, int64_t count) {
  using at::vec::Vectorized;
  constexpr int64_t kFloats = Vectorized<float>::size();
  int64_t i = 0;
  if constexpr (std::is_same_v<From, To>) {
    // Nothing to convert.
  } else if constexpr (c10::is_reduced_floating_point_v<From>) {
    // On aarch64 load_to_float is not vectorised, but the std::copy below is, so that does it all.
#ifndef __aarch64__
    for (Vectorized<float> wide; i + kFloats <= count; i += kFloats) {
      at::vec::load_to_float(from + i, wide);
      wide.store(to + i);
    }
#endif
  } else if constexpr (c10::is_reduced_floating_point_v<To>) {
    for (; i + 2 * kFloats <= count; i += 2 * kFloats) {
      at::vec::convert_from_float<To>(Vectorized<float>::loadu(from + i),
                                      Vectorized<float>::loadu(from + i + kFloats))
          .store(to + i);
    }
  }
  std::copy(from + i, from + count, to + i);
}

// Loads `Width` numbers and converts them to their compute type.
template <int Width, class Stored>
TSA_KERNEL_FN Pack<at::opmath_type<Stored>, Width> load_wide(const Stored* data) {
  if constexpr (!c10::is_reduced_floating_point_v<Stored>) {
    return load<Width>(data);
  } else if constexpr (Width == 1) {
    return *data;
  } else {
    // Only whole vectors convert quickly.
    Stored padded[kFullWidth<float>] = {};
    float wide[kFullWidth<float>];
    if constexpr (Width < kFullWidth<float>) std::memcpy(padded, data, Width * sizeof(Stored));
    convert(Width < kFullWidth<float> ? padded : data, wide, kFullWidth<float>);
    return load<Width>(wide);
  }
}

// Calls `kernel.operator()<Stored>()` with the type of `dtype`, given that it computes in Scalar.
template <class Scalar, class Kernel>
auto with_storage_type(at::ScalarType dtype, const Kernel& kernel) {
  if constexpr (std::is_same_v<Scalar, float>) {
    if (dtype == at::kHalf) return kernel.template operator()<at::Half>();
    if (dtype == at::kBFloat16) return kernel.template operator()<at::BFloat16>();
  }
  return kernel.template operator()<Scalar>();
}

}  // namespace CPU_CAPABILITY
}  // namespace tsa::cpu
