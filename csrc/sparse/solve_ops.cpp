#include "csrc/sparse/solve_ops.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include "csrc/core/checks.h"
#include "csrc/core/library.h"
#include "csrc/sparse/index_lists.h"

namespace tsa::sparse {
namespace {

constexpr const char* kOp = "solve_triangular";

// Returns the shape of the output.
c10::SymDimVector check(const at::Tensor& values, const at::Tensor& b, const at::Tensor& crow) {
  check_same_kind(kOp, {"b", b}, {"values", values});
  check_same_device(kOp, {"values", values}, {"the pattern", crow});
  check_floating(kOp, {"values", values});
  const int64_t own_axes = std::min<int64_t>(b.dim(), 2);
  const c10::SymInt m = crow.sym_size(0) - 1;
  TORCH_CHECK_VALUE(own_axes > 0 && is_expected(b.sym_size(-own_axes), m), kOp, ": b has shape ",
                    b.sym_sizes(), "; it must be [", m, "] or [*, ", m, ", n]");
  c10::SymDimVector shape;
  broadcast_batch(kOp, {"values", values}, 1, shape);
  broadcast_batch(kOp, {"b", b}, own_axes, shape);
  shape.append(b.sym_sizes().end() - own_axes, b.sym_sizes().end());
  return shape;
}

}  // namespace

at::Tensor places_of_rows(const Solve& solve) {
  const at::Tensor places = at::arange(solve.rows.numel(), solve.rows.options());
  return places.index_put({solve.rows}, places);
}

void register_solve(torch::Library& library, const SolveBackend* backend) {
  using In = const at::Tensor&;
  library.impl("_sparse_solve",
               [=](In values, In b, const IndexList& schedules, bool upper, bool unit) {
                 const Schedule schedule = decode<Schedule>(schedules);
                 const c10::SymDimVector shape = check(values, b, schedule.crow);
                 if (!backend) return at::empty_symint(shape, b.options());

                 const at::ScalarType compute_type = at::toOpMathType(b.scalar_type());
                 const at::Tensor x = at::empty_symint(shape, b.options().dtype(compute_type));
                 if (x.numel() > 0) {
                   const int64_t m = schedule.crow.size(0) - 1;
                   Solve solve{{.op = kOp,
                                .pattern = {schedule.crow, schedule.col, m, m},
                                .values = dense_as(backend->copy, values, compute_type),
                                .order = schedule.order},
                               schedule.rows,
                               schedule.levels,
                               upper,
                               unit};
                   run_on_operands(solve, b, /*x_is_vector=*/b.dim() == 1, x, backend->copy,
                                   [&] { backend->solve(solve); });
                 }
                 return dense_as(backend->copy, x, b.scalar_type());
               });
}

TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) {
  // b is one vector or [*, m, n].
  define_differentiable(library,
                        "_sparse_solve(Tensor values, Tensor b, Tensor?[] schedules, bool upper, "
                        "bool unit) -> Tensor");
  // Gives the Schedule of one triangle of a checked, square pattern with no repeated entries.
  // `purpose` decides how far rows are reordered: "accelerator" sorts them all by level, "repeats"
  // sorts within blocks, for many solves on the CPU, and "once" does not sort.
  define_op(library,
            "_find_levels(Tensor crow, Tensor col, Tensor? order, bool is_sorted, bool upper, "
            "bool unit, str purpose) -> Tensor[]");
}

TORCH_LIBRARY_IMPL(sparse_ascend, Meta, library) { register_solve(library, nullptr); }

}  // namespace tsa::sparse
