// The SIMT back end for the sparse triangular solve.
#include <bit>

#include "csrc/simt/backends.h"
#include "csrc/simt/launch.h"
#include "csrc/simt/sparse/kernels/solve_arguments.h"
#include "csrc/sparse/solve_ops.h"

namespace tsa::simt {
namespace {

void solve(const sparse::Solve& solve) {
  const Launcher launch(solve.op, solve.out.device());
  const int64_t m = solve.pattern.rows, nnz = solve.pattern.col.numel();
  const int32_t levels = solve.levels.numel() - 1;

  // Columns are spread over all cores first, and a block takes several only if there are more.
  const int32_t terms = LevelArgs::kTermBytes / solve.out.element_size();
  const int64_t wanted =
      std::min(at::ceil_div(solve.groups * solve.width, launch.cores()), solve.width);
  const int32_t columns =
      std::min<int64_t>(std::bit_ceil<uint64_t>(wanted), terms / LevelArgs::kLeastTileWork);
  const int64_t slabs = at::ceil_div<int64_t>(solve.width, columns), tasks = solve.groups * slabs;
  const int64_t threads =
      std::min<int64_t>(at::round_up<int64_t>((m + nnz) * columns, kWarp), LevelArgs::kThreads);

  const at::Tensor places = sparse::places_of_rows(solve);
  const at::Tensor values = addressable(solve.values), x = addressable(solve.x);
  LevelArgs args{
      .levels = address_of(solve.levels),
      .rows = address_of(solve.rows),
      .places = address_of(places),
      .crow = address_of(solve.pattern.crow),
      .col = address_of(solve.pattern.col),
      .order = address_of(solve.order),
      .values = address_of(values),
      .x = address_of(x),
      .out = address_of(solve.out),
      .groups = solve.groups,
      .width = solve.width,
      .size = m,
      .value_count = values.size(-1),
      .slabs = slabs,
      .split = SolveSplit::first(m, nnz, levels, terms / columns, launch.cores() / tasks),
      .shift = std::countr_zero<uint32_t>(columns),
      .dtype = kernel_dtype(solve.out.scalar_type()),
      .unit = solve.unit,
      .x_is_shared = solve.x_is_shared};
  for (; args.split.first_level < levels; args.split = args.split.next()) {
    launch(solve_levels, args, launch.blocks(tasks * args.split.parts, threads));
  }
}

}  // namespace

void register_sparse_solve(torch::Library& library) {
  static constexpr sparse::SolveBackend backend{solve};
  sparse::register_solve(library, &backend);
}

}  // namespace tsa::simt
