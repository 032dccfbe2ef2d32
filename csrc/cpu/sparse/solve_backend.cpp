// The CPU's back end for the sparse triangular solve, and the op that finds its schedule.
#include <ATen/Dispatch.h>

#include "csrc/cpu/copy.h"
#include "csrc/cpu/fresh.h"
#include "csrc/cpu/sparse/csr.h"
#include "csrc/cpu/sparse/levels.h"
#include "csrc/cpu/sparse/solve_kernel.h"
#include "csrc/cpu/tuning.h"
#include "csrc/sparse/solve_ops.h"

namespace tsa::cpu {
namespace {

// Walks each sorted row from its outer end to the diagonal.
template <int Step, class T>
void substitute_rows(const Oriented<int32_t> pattern, const T* values, const T* b, T* x,
                     bool unit) {
  for (int64_t i = 0; i < pattern.rows; ++i) {
    const int32_t row = Step > 0 ? i : pattern.rows - 1 - i;
    const int64_t first = pattern.crow[row], last = pattern.crow[row + 1] - 1;
    int64_t p = Step > 0 ? first : last;
    const int64_t stop = (Step > 0 ? last : first) + Step;
    T rest = b[row];
    for (; p != stop && Step * pattern.col[p] < Step * row; p += Step) {
      rest -= values[pattern.source(p)] * x[pattern.col[p]];
    }
    if (!unit && (p == stop || pattern.col[p] != row)) refuse_row(row);
    x[row] = unit ? rest : rest / values[pattern.source(p)];
  }
}

void solve(const sparse::Solve& solve);

// Solves a matrix that came without a schedule. One vector is substituted directly, since making a
// schedule would cost more than it saves.
void solve_whole_matrix(sparse::Solve whole) {
  const Oriented<int32_t> pattern(whole.pattern.crow, whole.pattern.col, whole.order);
  if (whole.groups * whole.width == 1) {
    return AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES(whole.out.scalar_type(), "substitute", [&] {
      (whole.upper ? substitute_rows<-1, scalar_t>
                   : substitute_rows<1, scalar_t>)(pattern, whole.values.const_data_ptr<scalar_t>(),
                                                   whole.x.const_data_ptr<scalar_t>(),
                                                   whole.out.data_ptr<scalar_t>(), whole.unit);
    });
  }
  const auto arrays = find_levels(pattern, /*is_sorted=*/true, whole.upper, whole.unit, 1);
  std::tie(whole.rows, whole.levels, whole.pattern.crow, whole.pattern.col, whole.order) =
      std::tie(arrays[0], arrays[1], arrays[2], arrays[3], arrays[4]);
  solve(whole);
}

void solve(const sparse::Solve& solve) {
  if (!solve.rows.defined()) return solve_whole_matrix(solve);
  map_huge_pages(solve.out.data_ptr(), solve.out.nbytes());
  const SparseSolve raw{solve.rows.const_data_ptr<int32_t>(),
                        solve.pattern.crow.const_data_ptr<int32_t>(),
                        solve.pattern.col.const_data_ptr<int32_t>(),
                        solve.order.const_data_ptr<int32_t>(),
                        solve.unit,
                        solve.out.scalar_type(),
                        solve.values.const_data_ptr(),
                        solve.x.const_data_ptr(),
                        solve.out.data_ptr(),
                        solve.pattern.rows,
                        solve.values.size(-1),
                        solve.groups,
                        solve.width,
                        solve.x_is_shared};
  with_active_isa([&]<Isa isa>() { sparse_solve<isa>(raw); });
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, CPU, library) {
  static constexpr sparse::SolveBackend backend{solve, copy};
  sparse::register_solve(library, &backend);
  library.impl("_find_levels", [](const at::Tensor& crow, const at::Tensor& col,
                                  const std::optional<at::Tensor>& order, bool is_sorted,
                                  bool upper, bool unit, std::string_view purpose) {
    const int64_t block_rows = purpose == "once"      ? 1
                               : purpose == "repeats" ? tuning::kLevelBlockRows
                                                      : crow.numel();
    return find_levels({crow, col, order}, is_sorted, upper, unit, block_rows);
  });
}

}  // namespace tsa::cpu
