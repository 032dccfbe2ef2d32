// Chooses the instruction set at run time. Files in the kernels/ folders are compiled once for each
// set, and each specialises a function template for `Isa::CPU_CAPABILITY`. The set that runs is the
// one that ATen itself uses.
#pragma once

namespace tsa::cpu {

enum class Isa { DEFAULT, AVX2, AVX512 };

Isa active_isa();

// Calls `kernel.operator()<isa>()`.
template <class Kernel>
auto with_active_isa(const Kernel& kernel) {
#ifdef __x86_64__
  if (active_isa() == Isa::AVX512) return kernel.template operator()<Isa::AVX512>();
  if (active_isa() == Isa::AVX2) return kernel.template operator()<Isa::AVX2>();
#endif
  return kernel.template operator()<Isa::DEFAULT>();
}

}  // namespace tsa::cpu
