#include "csrc/cpu/isa.h"

#include <ATen/Version.h>
#include <torch/library.h>

namespace tsa::cpu {

Isa active_isa() {
  static const Isa isa = [] {
    const std::string name = at::get_cpu_capability();
    return name == "AVX512" ? Isa::AVX512 : name == "AVX2" ? Isa::AVX2 : Isa::DEFAULT;
  }();
  return isa;
}

TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) {
  library.def("_cpu_instruction_set() -> str", [] {
    return with_active_isa([]<Isa isa>() -> std::string {
      return isa == Isa::AVX512 ? "AVX512" : isa == Isa::AVX2 ? "AVX2" : "DEFAULT";
    });
  });
}

}  // namespace tsa::cpu
