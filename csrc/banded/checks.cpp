#include "csrc/banded/checks.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/empty_strided.h>

#include <numeric>

#include "csrc/core/versions.h"
#include "csrc/portable/banded_factor.h"

namespace tsa::banded {
namespace {

// An expanded operand takes no memory, so its shape can be too large to index. The limit leaves
// room in int64 for strides and for a factor's extra rows.
void check_addressable(const char* op, c10::SymIntArrayRef shape) {
  double span = 1;
  for (const c10::SymInt& size : shape)
    span *= std::max<int64_t>(size.maybe_as_int().value_or(1), 1);
  TORCH_CHECK_VALUE(span < 0x1p62, op, ": the arguments broadcast to shape ", shape,
                    "; it must have fewer than 2^62 entries to be indexed");
}

}  // namespace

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
                      "; both must be [m, *batch], with equally many axes and one m");
    for (size_t axis = 1; axis < shape.size(); ++axis) {
      const auto size = broadcast_size(shape[axis], sizes[axis]);
      TORCH_CHECK_VALUE(size, op, ": ", operand.name, " has shape ", sizes, "; its batch axis ",
                        axis, " must have size 1 or ", shape[axis], ", as in the other arguments");
      shape[axis] = *size;
    }
  }
  check_floating(op, last);
  check_addressable(op, shape);
  return shape;
}

c10::SymDimVector dense_strides(c10::SymIntArrayRef shape, const at::Tensor& like) {
  const c10::SymIntArrayRef sizes = like.sym_sizes(), strides = like.sym_strides();
  const auto is_ordered = [&](int64_t axis) {
    return !is_known_to_hold(sizes[axis].sym_le(1)) && !is_known_to_hold(strides[axis].sym_eq(0));
  };
  at::DimVector order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = 0; i < order.size(); ++i) {
    for (size_t j = i + 1; j < order.size(); ++j) {
      if (is_ordered(order[i]) && is_ordered(order[j]) &&
          is_known_to_hold(strides[order[i]].sym_lt(strides[order[j]]))) {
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

at::Tensor dense_planes(int64_t count, c10::SymIntArrayRef shape, const at::Tensor& like,
                        const at::TensorOptions& options) {
  c10::SymDimVector sizes(shape), strides = dense_strides(shape, like);
  c10::SymInt plane_stride = 1;
  for (const c10::SymInt& size : shape) plane_stride *= size.max(1);
  sizes.insert(sizes.begin(), count);
  strides.insert(strides.begin(), plane_stride);
  return at::empty_strided_symint(sizes, strides, options);
}

void check_algo(const char* op, int64_t algo) {
  TORCH_CHECK_NOT_IMPLEMENTED(algo != 1 && algo != 2, op, ": algo is ", algo,
                              ", which is not implemented; it must be 0 (QR)");
  TORCH_CHECK_VALUE(algo == 0, op, ": algo is ", algo, "; it must be 0 (QR)");
}

c10::SymDimVector check_bands(const char* op, at::TensorList bands, const Argument* last) {
  static const auto names = [] {
    std::array<std::string, 2 * kMaxHalfBandwidth + 1> all;
    for (size_t j = 0; j < all.size(); ++j) all[j] = c10::str("bands[", j, "]");
    return all;
  }();
  TORCH_CHECK_VALUE(bands.size() % 2 == 1 && bands.size() >= 3 && bands.size() <= names.size(), op,
                    ": there are ", bands.size(), " bands; it must be an odd number from 3 to ",
                    names.size());
  c10::SmallVector<Argument, 8> operands;
  for (size_t j = 0; j < bands.size(); ++j) operands.push_back({names[j].c_str(), bands[j]});
  if (last) operands.push_back(*last);
  return check_operands(op, operands);
}

c10::SymDimVector factor_shape(size_t bands, c10::SymIntArrayRef shape) {
  c10::SymDimVector sizes(shape);
  sizes[0] += static_cast<int64_t>(bands / 2 + 1);
  sizes.insert(sizes.begin(), static_cast<int64_t>(2 * bands));
  return sizes;
}

void check_factor(const char* op, const at::Tensor& factor, at::TensorList bands,
                  c10::SymIntArrayRef shape) {
  check_same_device(op, {"the factor", factor}, {"bands[0]", bands[0]});
  const c10::SymDimVector full = factor_shape(bands.size(), shape);
  bool fits = factor.dim() == static_cast<int64_t>(full.size()) &&
              factor.scalar_type() == at::toOpMathType(bands[0].scalar_type());
  for (size_t axis = 0; fits && axis < full.size(); ++axis) {
    fits = (axis >= 2 && is_known_to_hold(factor.sym_size(axis).sym_eq(1))) ||
           is_expected(factor.sym_size(axis), full[axis]);
  }
  TORCH_CHECK_VALUE(fits, op, ": the factor, of shape ", factor.sym_sizes(),
                    ", is not of these bands");
}

}  // namespace tsa::banded
