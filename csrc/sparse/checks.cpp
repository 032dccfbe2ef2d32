#include "csrc/sparse/checks.h"

namespace tsa::sparse {
namespace {

void check_y(const ProductCall& call, const c10::SymInt& rows, c10::SymDimVector batch) {
  const Argument y{"y", call.y};
  const at::ScalarType out_dtype = call.out_dtype.value_or(call.values.scalar_type());
  check_same_device(call.op, y, {"values", call.values});
  TORCH_CHECK_TYPE(call.y.scalar_type() == out_dtype, call.op, ": y has dtype ",
                   dtype_name(call.y.scalar_type()), "; it must have the output's, ",
                   dtype_name(out_dtype));
  c10::SymDimVector sizes{rows};
  if (!call.x_is_vector) sizes.push_back(call.x.sym_size(-1));
  check_last_sizes(call.op, y, sizes, "like the product");
  broadcast_batch(call.op, y, sizes.size(), batch);
}

}  // namespace

void check_value_dtype(const char* op, const Argument& values) {
  if (values.tensor.scalar_type() != at::kInt) check_floating(op, values, ", or else int32");
}

void check_indices(const char* op, const at::Tensor& crow, const at::Tensor& col) {
  check_same_kind(op, {"col", col}, {"crow", crow});
  TORCH_CHECK_TYPE(crow.scalar_type() == at::kInt || crow.scalar_type() == at::kLong, op,
                   ": crow and col have dtype ", dtype_name(crow.scalar_type()),
                   "; they must be int32 or int64");
  TORCH_CHECK_VALUE(crow.dim() == 1 && col.dim() == 1 &&
                        crow.sym_size(0).sym_gt(0).expect_true(__FILE__, __LINE__),
                    op, ": crow has shape ", crow.sym_sizes(), " and col ", col.sym_sizes(),
                    "; they must be [rows + 1] and [nnz]");
}

c10::SymDimVector check_product(const ProductCall& call) {
  const char* op = call.op;
  const Argument values{"values", call.values}, x{"x", call.x};
  check_indices(op, call.crow, call.col);
  check_same_device(op, values, {"crow", call.crow});
  check_same_kind(op, x, values);
  check_value_dtype(op, values);
  const at::ScalarType dtype = call.values.scalar_type();
  TORCH_CHECK_TYPE(call.out_dtype.value_or(dtype) == dtype ||
                       (*call.out_dtype == at::kFloat && at::isReducedFloatingType(dtype)),
                   op, ": out_dtype is ", dtype_name(*call.out_dtype), " but values has ",
                   dtype_name(dtype), "; only half types can ask for another, torch.float32");
  check_scalar(op, "alpha", call.alpha, dtype);
  check_scalar(op, "beta", call.beta, dtype);

  TORCH_CHECK_VALUE(is_expected(call.crow.sym_size(0) - 1, call.rows) &&
                        call.columns.sym_ge(0).expect_true(__FILE__, __LINE__),
                    op, ": size is [", call.rows, ", ", call.columns, "] and crow has ",
                    call.crow.sym_size(0),
                    " entries; size must not be negative, and crow must have size[0] + 1");
  check_last_sizes(op, values, {call.col.sym_size(0)}, "one value per entry of col");
  c10::SymDimVector x_sizes{call.transpose ? call.rows : call.columns};
  if (!call.x_is_vector) {
    TORCH_CHECK_VALUE(call.x.dim() >= 2, op, ": x has shape ", call.x.sym_sizes(),
                      "; it must be [*, ", x_sizes[0], ", n]. For a vector, use spmv");
    x_sizes.push_back(call.x.sym_size(-1));
  }
  check_last_sizes(op, x, x_sizes,
                   call.transpose ? "to match the matrix's rows" : "to match the matrix's columns");

  c10::SymDimVector batch;
  broadcast_batch(op, values, 1, batch);
  broadcast_batch(op, x, x_sizes.size(), batch);
  if (call.y.defined()) check_y(call, call.transpose ? call.columns : call.rows, batch);
  return batch;
}

c10::SymDimVector check_sddmm(const at::Tensor& crow, const at::Tensor& col, const at::Tensor& a,
                              const at::Tensor& b) {
  constexpr const char* op = "sddmm";
  check_indices(op, crow, col);
  check_same_device(op, {"a", a}, {"crow", crow});
  check_same_kind(op, {"b", b}, {"a", a});
  check_floating(op, {"a", a});
  TORCH_CHECK_VALUE(a.dim() >= 2 && b.dim() >= 2, op, ": a has shape ", a.sym_sizes(), " and b ",
                    b.sym_sizes(), "; they must be [*, rows, p] and [*, p, columns]");
  check_last_sizes(op, {"a", a}, {crow.sym_size(0) - 1, a.sym_size(-1)}, "with the pattern's rows");
  check_last_sizes(op, {"b", b}, {a.sym_size(-1), b.sym_size(-1)}, "to match the columns of a");

  c10::SymDimVector batch;
  broadcast_batch(op, {"a", a}, 2, batch);
  broadcast_batch(op, {"b", b}, 2, batch);
  return batch;
}

}  // namespace tsa::sparse
