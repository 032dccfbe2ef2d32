// The back end for the sparse triangular solve on the A2 and A3.
#include <ATen/ops/index_select.h>

#include "ascend_kernels/sparse/solve.h"
#include "csrc/npu/sparse/pattern.h"
#include "csrc/sparse/solve_ops.h"

namespace tsa::npu {
namespace {

// Vector code cannot scatter, so the unknowns are renumbered in the order in which they are solved.
void solve(const sparse::Solve& solve) {
  const Launcher launch(solve.op, solve.out.device());
  check_size(solve.op, solve.pattern);
  const int64_t m = solve.pattern.rows, groups = solve.groups, width = solve.width;
  const at::Tensor places = sparse::places_of_rows(solve);
  const at::Tensor col = places.index_select(0, solve.pattern.col);
  const at::Tensor values =
      solve.values.view({groups, solve.values.size(-1)}).index_select(1, solve.order);
  const at::Tensor y = dense_input(solve.x.view({-1, m, width}).mT().index_select(2, solve.rows),
                                   {groups, width, m});

  const ascend::SolveShape shape{static_cast<int32_t>(m),
                                 static_cast<int32_t>(col.numel()),
                                 static_cast<int32_t>(solve.levels.numel() - 1),
                                 solve.unit,
                                 groups,
                                 width};
  launch([shape, levels = solve.levels.data_ptr(), crow = solve.pattern.crow.data_ptr(),
          col = col.data_ptr(), values = values.data_ptr(), y = y.data_ptr(),
          device = launch.device()](void* stream) {
    ascend::tsa_solve_levels(levels, crow, col, values, y, shape, device, stream);
  });
  at::Tensor out = solve.out.view({groups, m, width});
  at::index_select_out(out, y.mT(), 1, places);
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, PrivateUse1, library) {
  static constexpr sparse::SolveBackend backend{solve};
  sparse::register_solve(library, &backend);
}

}  // namespace tsa::npu
