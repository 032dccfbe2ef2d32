#include "csrc/banded.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_strided.h>

#include "csrc/checks.h"
#include "csrc/library.h"

namespace tsa::banded {
namespace {

// Checks operands of one rank, m, device and dtype, and returns the shape that they broadcast to.
c10::SymDimVector check_operands(const char* op, c10::ArrayRef<Argument> operands) {
  const Argument& last = operands.back();
  const auto others = operands.slice(0, operands.size() - 1);
  for (const Argument& operand : others) check_same_kind(op, operand, last);
  TORCH_CHECK_VALUE(last.tensor.dim() > 0, op, ": ", last.name,
                    " has no axes; it must have shape [m, *batch]");
  c10::SymDimVector shape(last.tensor.sym_sizes());
  for (const Argument& operand : others) {
    const c10::SymIntArrayRef sizes = operand.tensor.sym_sizes();
    TORCH_CHECK_VALUE(sizes.size() == shape.size() && is_expected(sizes[0], shape[0]), op, ": ",
                      operand.name, " has shape ", sizes, " but ", last.name, " has ",
                      last.tensor.sym_sizes(),
                      "; both must be [m, *batch], with one rank and one m");
    for (size_t axis = 1; axis < shape.size(); ++axis) {
      const auto size = broadcast_size(shape[axis], sizes[axis]);
      TORCH_CHECK_VALUE(size, op, ": ", operand.name, " has shape ", sizes, "; its batch axis ",
                        axis, " must have size 1 or ", shape[axis], ", as in the other arguments");
      shape[axis] = *size;
    }
  }
  check_floating(op, last);
  return shape;
}

// Dense strides for `shape` in the axis order of `like`. Axes that have no order there, because
// their size is 1 or they are expanded, keep their place.
c10::SymDimVector dense_strides(c10::SymIntArrayRef shape, const at::Tensor& like) {
  const c10::SymIntArrayRef sizes = like.sym_sizes(), strides = like.sym_strides();
  const auto is_ordered = [&](int64_t axis) {
    return !TORCH_GUARD_OR_FALSE(sizes[axis].sym_le(1)) &&
           !TORCH_GUARD_OR_FALSE(strides[axis].sym_eq(0));
  };
  at::DimVector order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = 0; i < order.size(); ++i) {
    for (size_t j = i + 1; j < order.size(); ++j) {
      if (is_ordered(order[i]) && is_ordered(order[j]) &&
          TORCH_GUARD_OR_FALSE(strides[order[i]].sym_lt(strides[order[j]]))) {
        std::swap(order[i], order[j]);
      }
    }
  }

  c10::SymDimVector dense(shape.size());
  c10::SymInt stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    dense[*axis] = stride;
    stride *= shape[*axis].max(1);
  }
  return dense;
}

void check_algo(const char* op, int64_t algo) {
  TORCH_CHECK_NOT_IMPLEMENTED(algo != 1 && algo != 2, op, ": algo is ", algo,
                              ", which is not implemented; it must be 0 (QR)");
  TORCH_CHECK_VALUE(algo == 0, op, ": algo is ", algo, "; it must be 0 (QR)");
}

at::Tensor gpsv_meta(const at::Tensor& ds, const at::Tensor& dl, const at::Tensor& d,
                     const at::Tensor& du, const at::Tensor& dw, const at::Tensor& b, int64_t algo,
                     bool /*transpose*/) {
  return check_gpsv(ds, dl, d, du, dw, b, algo);
}

// A composite, so that autograd and the compilers see the write.
void gpsv_in_place(const at::Tensor& ds, const at::Tensor& dl, const at::Tensor& d,
                   const at::Tensor& du, const at::Tensor& dw, const at::Tensor& x, int64_t algo) {
  constexpr const char* op = "gpsv_interleaved_batch_";
  check_algo(op, algo);
  const c10::SymDimVector shape =
      check_operands(op, {{"ds", ds}, {"dl", dl}, {"d", d}, {"du", du}, {"dw", dw}, {"x", x}});
  TORCH_CHECK_VALUE(x.sym_sizes().equals(shape), op, ": x has shape ", x.sym_sizes(),
                    "; to hold the solution it must have shape ", c10::SymIntArrayRef(shape));
  static const auto solve = c10::Dispatcher::singleton()
                                .findSchemaOrThrow("sparse_ascend::gpsv_interleaved_batch", "")
                                .typed<decltype(gpsv_meta)>();
  x.copy_(solve.call(ds, dl, d, du, dw, x, algo, /*transpose=*/false));
}

}  // namespace

at::Tensor check_gpsv(const at::Tensor& ds, const at::Tensor& dl, const at::Tensor& d,
                      const at::Tensor& du, const at::Tensor& dw, const at::Tensor& b,
                      int64_t algo) {
  constexpr const char* op = "gpsv_interleaved_batch";
  check_algo(op, algo);
  const c10::SymDimVector shape =
      check_operands(op, {{"ds", ds}, {"dl", dl}, {"d", d}, {"du", du}, {"dw", dw}, {"b", b}});
  return at::empty_strided_symint(shape, dense_strides(shape, b), b.options());
}

at::Tensor check_band_gradients(const at::Tensor& u, const at::Tensor& v, at::IntArrayRef offsets) {
  TORCH_CHECK_VALUE(offsets.size() <= 5, "_band_gradients: offsets is ", offsets,
                    "; it may name at most 5 bands");
  c10::SymDimVector shape = check_operands("_band_gradients", {{"u", u}, {"v", v}});
  c10::SymDimVector strides = dense_strides(shape, v);
  c10::SymInt band_stride = 1;
  for (const c10::SymInt& size : shape) band_stride *= size.max(1);
  shape.insert(shape.begin(), static_cast<int64_t>(offsets.size()));
  strides.insert(strides.begin(), band_stride);
  return at::empty_strided_symint(shape, strides, v.options());
}

TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) {
  define_differentiable(library,
                        "gpsv_interleaved_batch(Tensor ds, Tensor dl, Tensor d, Tensor du, "
                        "Tensor dw, Tensor b, int algo=0, *, bool transpose=False) -> Tensor");
  define_differentiable(library, "_band_gradients(Tensor u, Tensor v, int[] offsets) -> Tensor");
  library.def(
      "gpsv_interleaved_batch_(Tensor ds, Tensor dl, Tensor d, Tensor du, Tensor dw, "
      "Tensor(a!) x, int algo=0) -> ()",
      {at::Tag::pt2_compliant_tag});
  library.impl("gpsv_interleaved_batch_", gpsv_in_place);
}

TORCH_LIBRARY_IMPL(sparse_ascend, Meta, library) {
  library.impl("gpsv_interleaved_batch", gpsv_meta);
  library.impl("_band_gradients", check_band_gradients);
}

}  // namespace tsa::banded
