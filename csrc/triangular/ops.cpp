#include "csrc/triangular/ops.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/empty.h>
#include <c10/util/FunctionRef.h>

#include "csrc/core/checks.h"

namespace tsa::triangular {
namespace {

// Returns the shape of the output.
c10::SymDimVector check(const char* op, const at::Tensor& a, const at::Tensor& b, bool left,
                        const at::Scalar& alpha) {
  check_same_kind(op, {"b", b}, {"a", a});
  check_floating(op, {"a", a});
  check_scalar(op, "alpha", alpha, a.scalar_type());
  TORCH_CHECK_VALUE(a.dim() >= 2 && is_expected(a.sym_size(-2), a.sym_size(-1)), op,
                    ": a has shape ", a.sym_sizes(), "; it must be [*, m, m]");
  const c10::SymInt m = a.sym_size(-1);
  const int64_t own_axes = std::min<int64_t>(b.dim(), 2);
  TORCH_CHECK_VALUE(own_axes > 0 && is_expected(b.sym_size(left ? -own_axes : -1), m), op,
                    ": b has shape ", b.sym_sizes(), "; with a on the ", left ? "left" : "right",
                    " it must be [", m, "] or [*, ",
                    left ? c10::str(m, ", n]") : c10::str("n, ", m, "]"));

  c10::SymDimVector shape;
  broadcast_batch(op, {"a", a}, 2, shape);
  broadcast_batch(op, {"b", b}, own_axes, shape);
  shape.append(b.sym_sizes().end() - own_axes, b.sym_sizes().end());
  return shape;
}

// Lets `fill` write an output in the compute type, and rounds that to the dtype of `like`.
at::Tensor compute(const Backend* backend, c10::SymIntArrayRef shape, const at::Tensor& like,
                   c10::function_ref<void(const at::Tensor&)> fill) {
  if (!backend) return at::empty_symint(shape, like.options());
  const at::Tensor out =
      at::empty_symint(shape, like.options().dtype(at::toOpMathType(like.scalar_type())));
  if (out.numel() > 0) fill(out);
  return dense_as(backend->copy, out, like.scalar_type());
}

at::Tensor triangle_product(const Backend* backend, const at::Tensor& u, const at::Tensor& v,
                            bool upper, bool strict) {
  constexpr const char* op = "_triangle_product";
  check_same_kind(op, {"v", v}, {"u", u});
  check_floating(op, {"u", u});
  TORCH_CHECK_VALUE(u.dim() >= 2, op, ": u has shape ", u.sym_sizes(),
                    "; it must be [*, m, depth]");
  check_last_sizes(op, {"v", v}, u.sym_sizes().slice(u.dim() - 2), "like u");
  c10::SymDimVector shape;
  broadcast_batch(op, {"u", u}, 2, shape);
  broadcast_batch(op, {"v", v}, 2, shape);
  shape.append(2, u.sym_size(-2));

  return compute(backend, shape, u, [&](const at::Tensor& out) {
    if (u.size(-1) == 0) {
      out.zero_();
    } else {
      backend->triangle_product(
          {widened(backend->copy, u), widened(backend->copy, v), out, upper, strict});
    }
  });
}

}  // namespace

void register_ops(torch::Library& library, const Backend* backend) {
  for (const bool solve : {false, true}) {
    const char* op = solve ? "triangular_solve" : "trmm";
    library.impl(op, [=](const at::Tensor& a, const at::Tensor& b, bool upper, bool left,
                         bool transpose, bool unit, const at::Scalar& alpha) {
      return compute(backend, check(op, a, b, left, alpha), b, [&](const at::Tensor& out) {
        // b op(A) is the transpose of op(A)^T b^T.
        const auto columns = [&](const at::Tensor& tensor) {
          return b.dim() == 1 ? tensor.unsqueeze(-1) : left ? tensor : tensor.transpose(-2, -1);
        };
        const bool flips = transpose == left;
        const at::Tensor matrix = backend->takes_half_triangles ? a : widened(backend->copy, a);
        backend->apply({op, flips ? matrix.transpose(-2, -1) : matrix,
                        columns(widened(backend->copy, b)), columns(out), solve, upper != flips,
                        unit, alpha});
      });
    });
  }
  library.impl("_triangle_product",
               [=](const at::Tensor& u, const at::Tensor& v, bool upper, bool strict) {
                 return triangle_product(backend, u, v, upper, strict);
               });
}

TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) {
  for (const std::string name : {"trmm", "triangular_solve"}) {
    define_differentiable(library, name +
                                       "(Tensor a, Tensor b, *, bool upper, bool left=True, "
                                       "bool transpose=False, bool unitriangular=False, "
                                       "Scalar alpha=1) -> Tensor");
  }
  define_differentiable(
      library, "_triangle_product(Tensor u, Tensor v, *, bool upper, bool strict) -> Tensor");
}

TORCH_LIBRARY_IMPL(sparse_ascend, Meta, library) { register_ops(library, nullptr); }

}  // namespace tsa::triangular
