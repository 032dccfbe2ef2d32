#include "csrc/banded/ops.h"

#include <ATen/OpMathType.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include "csrc/banded/checks.h"
#include "csrc/core/library.h"

namespace tsa::banded {
namespace {

using at::Tensor;

at::TensorOptions compute_options(const Tensor& like) {
  return like.options().dtype(at::toOpMathType(like.scalar_type()));
}

Tensor dense_like(c10::SymIntArrayRef shape, const Tensor& like) {
  return at::empty_strided_symint(shape, dense_strides(shape, like), like.options());
}

Tensor factor(const Backend* backend, at::TensorList bands, c10::SymIntArrayRef shape) {
  const Tensor out = at::empty_symint(factor_shape(bands.size(), shape), compute_options(bands[0]));
  if (backend && out.numel() > 0) backend->factor(bands, out);
  return out;
}

Tensor solve(const Backend* backend, const char* op, at::TensorList bands, const Tensor& b,
             c10::SymIntArrayRef shape, bool transpose, const Tensor& factor = {}) {
  const Solve solve{op, bands, b, dense_like(shape, b), transpose, factor};
  if (backend && solve.x.numel() > 0 && !solve_in_partitions(*backend, solve))
    backend->solve(solve);
  return solve.x;
}

Tensor gradients(const Backend* backend, const Tensor& u, const Tensor& v, at::IntArrayRef offsets,
                 at::IntArrayRef summed_axes) {
  constexpr const char* op = "_band_gradients";
  c10::SymDimVector shape = check_operands(op, {{"u", u}, {"v", v}});
  for (const int64_t axis : summed_axes) {
    TORCH_CHECK_VALUE(axis > 0 && axis < v.dim(), op, ": axis ", axis, " is not a batch axis");
    shape[axis] = 1;
  }
  const Tensor out = dense_planes(offsets.size(), shape, v,
                                  summed_axes.empty() ? v.options() : compute_options(v));
  if (backend && (u.numel() == 0 || v.numel() == 0)) {
    out.zero_();
  } else if (backend && out.numel() > 0) {
    backend->gradients(u, v, offsets, out);
  }
  return out.scalar_type() == v.scalar_type() ? out : out.to(v.scalar_type());
}

// Written as the out-of-place op and a copy, so that autograd and the compilers see the write to x.
void gpsv_in_place(const Tensor& ds, const Tensor& dl, const Tensor& d, const Tensor& du,
                   const Tensor& dw, const Tensor& x, int64_t algo) {
  constexpr const char* op = "gpsv_interleaved_batch_";
  check_algo(op, algo);
  const c10::SymDimVector shape =
      check_operands(op, {{"ds", ds}, {"dl", dl}, {"d", d}, {"du", du}, {"dw", dw}, {"x", x}});
  TORCH_CHECK_VALUE(x.sym_sizes().equals(shape), op, ": x has shape ", x.sym_sizes(),
                    "; to hold the solution it must have shape ", c10::SymIntArrayRef(shape));
  using In = const Tensor&;
  static const auto solve = c10::Dispatcher::singleton()
                                .findSchemaOrThrow("sparse_ascend::gpsv_interleaved_batch", "")
                                .typed<Tensor(In, In, In, In, In, In, int64_t, bool)>();
  x.copy_(solve.call(ds, dl, d, du, dw, x, algo, /*transpose=*/false));
}

}  // namespace

void register_ops(torch::Library& library, const Backend* backend) {
  using In = const Tensor&;
  library.impl("gpsv_interleaved_batch",
               [=](In ds, In dl, In d, In du, In dw, In b, int64_t algo, bool transpose) {
                 constexpr const char* op = "gpsv_interleaved_batch";
                 check_algo(op, algo);
                 const auto shape = check_operands(
                     op, {{"ds", ds}, {"dl", dl}, {"d", d}, {"du", du}, {"dw", dw}, {"b", b}});
                 return solve(backend, op, {ds, dl, d, du, dw}, b, shape, transpose);
               });

  library.impl("gtsv_interleaved_batch", [=](In dl, In d, In du, In b, bool transpose) {
    constexpr const char* op = "gtsv_interleaved_batch";
    const auto shape = check_operands(op, {{"dl", dl}, {"d", d}, {"du", du}, {"b", b}});
    return solve(backend, op, {dl, d, du}, b, shape, transpose);
  });

  library.impl("_banded_solve", [=](at::TensorList bands, In b, const std::optional<Tensor>& factor,
                                    bool transpose) {
    constexpr const char* op = "solve_banded";
    const Argument rhs{"b", b};
    const auto shape = check_bands(op, bands, &rhs);
    if (factor) check_factor(op, *factor, bands, shape);
    return solve(backend, op, bands, b, shape, transpose, factor.value_or(Tensor()));
  });

  library.impl("_banded_matvec", [=](at::TensorList bands, In x, bool transpose) {
    const Argument vector{"x", x};
    const Tensor out = dense_like(check_bands("banded_matvec", bands, &vector), x);
    if (backend && out.numel() > 0) backend->multiply(bands, x, out, transpose);
    return out;
  });

  library.impl("_banded_factor", [=](at::TensorList bands) {
    return factor(backend, bands, check_bands("factor_banded", bands));
  });

  library.impl("_banded_inverse", [=](at::TensorList bands, In factor) {
    c10::SymDimVector shape = check_bands("slogdet", bands);
    check_factor("slogdet", factor, bands, shape);
    shape.insert(shape.begin(), static_cast<int64_t>(bands.size()));
    const Tensor out = at::empty_symint(shape, factor.options());
    if (backend && out.numel() > 0) backend->invert(factor, out);
    return out;
  });

  library.impl("_band_gradients",
               [=](In u, In v, at::IntArrayRef offsets, at::IntArrayRef summed_axes) {
                 return gradients(backend, u, v, offsets, summed_axes);
               });
}

TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) {
  for (const char* schema : {
           "gpsv_interleaved_batch(Tensor ds, Tensor dl, Tensor d, Tensor du, Tensor dw, Tensor b, "
           "int algo=0, *, bool transpose=False) -> Tensor",
           "gtsv_interleaved_batch(Tensor dl, Tensor d, Tensor du, Tensor b, *, "
           "bool transpose=False) -> Tensor",
           "_banded_solve(Tensor[] bands, Tensor b, Tensor? factor=None, *, bool transpose=False) "
           "-> Tensor",
           "_banded_matvec(Tensor[] bands, Tensor x, *, bool transpose=False) -> Tensor",
           "_band_gradients(Tensor u, Tensor v, int[] offsets, int[] summed_axes) -> Tensor",
           // A factor argument only saves work: derivatives are taken with respect to the bands.
           "_banded_inverse(Tensor[] bands, Tensor factor) -> Tensor",
           "_banded_log_det(Tensor[] bands, Tensor factor) -> Tensor",
       }) {
    define_differentiable(library, schema);
  }
  define_constant(library, "_banded_factor(Tensor[] bands) -> Tensor");
  // log|det A| from a factor, with no derivatives.
  define_op(library, "_log_magnitude(Tensor factor) -> Tensor");
  define_op(library,
            "gpsv_interleaved_batch_(Tensor ds, Tensor dl, Tensor d, Tensor du, Tensor dw, "
            "Tensor(a!) x, int algo=0) -> ()",
            {at::Tag::pt2_compliant_tag});
  library.impl("gpsv_interleaved_batch_", gpsv_in_place);
}

TORCH_LIBRARY_IMPL(sparse_ascend, Meta, library) { register_ops(library, nullptr); }

}  // namespace tsa::banded
