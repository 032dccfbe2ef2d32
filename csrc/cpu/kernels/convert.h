// Copies between a storage type and its compute type. at::vec::convert takes float16 one by one.
#pragma once

#include <ATen/cpu/vec/functional.h>
#include <ATen/cpu/vec/vec.h>

namespace tsa::cpu {
inline namespace CPU_CAPABILITY {

template <class From, class To>
void convert(const From* from, To* to, int64_t count) {
  using at::vec::Vectorized;
  constexpr int64_t kFloats = Vectorized<float>::size();
  int64_t i = 0;
  if constexpr (c10::is_reduced_floating_point_v<From>) {
    // On aarch64 it is load_to_float that goes one by one, and the copy below that vectorises.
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
