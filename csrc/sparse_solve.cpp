#include "csrc/sparse_solve.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include "csrc/checks.h"
#include "csrc/library.h"

namespace tsa::sparse {
namespace {

constexpr const char* kOp = "solve_triangular";

// Returns the shape of the output.
c10::SymDimVector check(const at::Tensor& values, const at::Tensor& b, const at::Tensor& rows) {
  check_same_kind(kOp, {"b", b}, {"values", values});
  check_same_device(kOp, {"values", values}, {"the pattern", rows});
  check_floating(kOp, {"values", values});
  const int64_t own_axes = std::min<int64_t>(b.dim(), 2);
  const c10::SymInt m = rows.sym_size(0);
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
  using Unused = const std::optional<at::Tensor>&;
  library.impl("_scheduled_solve", [=](In values, In b, bool unit, In rows, In levels, In crow,
                                       In col, In order, Unused, Unused, Unused, Unused, Unused) {
    const c10::SymDimVector shape = check(values, b, rows);
    if (!backend) return at::empty_symint(shape, b.options());

    const at::ScalarType compute_type = at::toOpMathType(b.scalar_type());
    const at::Tensor x = at::empty_symint(shape, b.options().dtype(compute_type));
    if (x.numel() > 0) {
      Solve solve{{.op = kOp,
                   .pattern = {crow, col, rows.size(0), rows.size(0)},
                   .values = dense_as(backend->copy, values, compute_type),
                   .order = order},
                  rows,
                  levels,
                  unit};
      run_on_operands(solve, b, /*x_is_vector=*/b.dim() == 1, x, backend->copy,
                      [&] { backend->solve(solve); });
    }
    return dense_as(backend->copy, x, b.scalar_type());
  });
}

TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) {
  // b is one vector or [*, m, n]. The schedule of the transpose is there for the derivative.
  define_differentiable(library,
                        "_scheduled_solve(Tensor values, Tensor b, bool unit, "
                        "Tensor rows, Tensor levels, Tensor crow, Tensor col, Tensor order, "
                        "Tensor? rows_t, Tensor? levels_t, Tensor? crow_t, Tensor? col_t, Tensor? "
                        "order_t) -> Tensor");
  // The level analysis of one triangle of a checked, square pattern with no repeated entries. Rows
  // change places only within blocks of `block_rows`. Gives the five arrays above.
  define_op(library,
            "_schedule_solve(Tensor crow, Tensor col, Tensor? order, bool is_sorted, bool upper, "
            "bool unit, int block_rows) -> Tensor[]");
  // One solve with one vector, for which an analysis would cost more than it saves. It needs
  // sorted rows and checked operands, and has no derivatives.
  define_op(
      library,
      "_substitute(Tensor values, Tensor b, Tensor crow, Tensor col, Tensor? order, bool upper, "
      "bool unit) -> Tensor");
}

TORCH_LIBRARY_IMPL(sparse_ascend, Meta, library) { register_solve(library, nullptr); }

}  // namespace tsa::sparse
