// The CPU's back end for the triangular ops: chooses a kernel, and describes the operands to it.
#include "csrc/cpu/copy.h"
#include "csrc/cpu/memory.h"
#include "csrc/cpu/triangular/kernels.h"
#include "csrc/cpu/tuning.h"
#include "csrc/triangular/ops.h"

namespace tsa::cpu {
namespace {

// The vector kernel is for a large triangle with one vector of its own. Vectors that share a
// triangle are better taken together, as a matrix, by the general kernel.
bool suits_vector_kernel(const triangular::Problem& problem) {
  const at::Tensor& a = problem.a;
  const int64_t m = a.size(-1);
  int64_t triangles = 1;
  for (int64_t axis = 0; axis < a.dim() - 2; ++axis) triangles *= a.stride(axis) ? a.size(axis) : 1;
  return m >= tuning::kMinVectorKernelRows && problem.out.numel() == triangles * m &&
         (a.stride(-1) == 1 || a.stride(-2) == 1);
}

void apply(const triangular::Problem& problem) {
  const at::Tensor& out = problem.out;
  map_huge_pages(out.data_ptr(), out.nbytes());
  const TriangularOptions options{problem.solve, problem.upper, problem.unit,
                                  problem.alpha.toComplexDouble()};
  const bool is_vector = suits_vector_kernel(problem);
  const at::Tensor a = is_vector ? problem.a : widened(copy, problem.a);
  const BatchLayout layout(BatchLayout::Items::kMatrices, {&a, &problem.b, &out});
  with_active_isa([&]<Isa isa>() {
    is_vector ? triangular_vector<isa>(layout, options)
              : triangular_apply<isa>(layout, out.size(-1), options);
  });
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
  static constexpr triangular::Backend backend{apply, product, copy, /*takes_half_triangles=*/true};
  triangular::register_ops(library, &backend);
}

}  // namespace tsa::cpu
