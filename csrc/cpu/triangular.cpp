#include "csrc/triangular.h"

#include "csrc/cpu/memory.h"
#include "csrc/cpu/triangular_kernels.h"

namespace tsa::cpu {
namespace {

void apply(const triangular::Problem& problem) {
  const at::Tensor& out = problem.out;
  map_huge_pages(out.data_ptr(), out.nbytes());
  const BatchLayout layout(BatchLayout::Items::kMatrices, {&problem.a, &problem.b, &out});
  const TriangularOptions options{problem.solve, problem.upper, problem.unit,
                                  problem.alpha.toComplexDouble()};
  with_active_isa([&]<Isa isa>() { triangular_apply<isa>(layout, out.size(-1), options); });
}

void product(const triangular::TriangleProduct& problem) {
  map_huge_pages(problem.out.data_ptr(), problem.out.nbytes());
  const BatchLayout layout(BatchLayout::Items::kMatrices, {&problem.u, &problem.v, &problem.out});
  with_active_isa([&]<Isa isa>() {
    triangle_product<isa>(layout, problem.u.size(-1), problem.upper, problem.strict);
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, CPU, library) {
  static constexpr triangular::Backend backend{apply, product};
  triangular::register_ops(library, &backend);
}

}  // namespace tsa::cpu
