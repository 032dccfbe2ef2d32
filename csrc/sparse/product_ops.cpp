#include "csrc/sparse/product_ops.h"

#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>
#include <ATen/ops/add.h>
#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>

#include "csrc/core/versions.h"
#include "csrc/sparse/checks.h"
#include "csrc/sparse/index_lists.h"

namespace tsa::sparse {
namespace {

using OptionalTensor = std::optional<at::Tensor>;

at::Tensor expand_batch(const at::Tensor& tensor, at::IntArrayRef batch, int64_t own_axes) {
  if (batch.empty()) return tensor;
  at::DimVector sizes(batch);
  sizes.append(tensor.sizes().end() - own_axes, tensor.sizes().end());
  return tensor.expand(sizes);
}

// Batch axes along which the values vary become groups. The others become more columns of x, so
// that the matrix is read once for all of them.
void run_on_batch(Product& product, at::Tensor x, at::Tensor out, Copy copy,
                  c10::function_ref<void()> run) {
  const int64_t batch_ndim = out.dim() - 2;
  const at::IntArrayRef batch = out.sizes().slice(0, batch_ndim);
  const int64_t missing = batch_ndim - (product.values.dim() - 1);
  at::DimVector order, shared;
  x = expand_batch(x, batch, 2);
  for (int64_t axis = 0; axis < batch_ndim; ++axis) {
    if (axis >= missing && product.values.size(axis - missing) != 1) {
      order.push_back(axis);
      product.groups *= batch[axis];
      product.x_is_shared &= x.stride(axis) == 0;
    } else {
      shared.push_back(axis);
      product.width *= batch[axis];
    }
  }
  if (product.x_is_shared && product.groups > 0) {
    for (const int64_t axis : order) x = x.narrow(axis, 0, 1);
  }
  order.push_back(batch_ndim);
  order.append(shared);
  order.push_back(batch_ndim + 1);

  out = out.permute(order);
  product.x = dense_as(copy, x.permute(order), out.scalar_type());
  product.out = out.is_contiguous() ? out : at::empty(out.sizes(), out.options());
  run();
  if (!product.out.is_same(out)) copy(product.out, out);
}

// For a SparseMatrix, `product` arrives with `order`, `packed` and `by_columns` already set.
at::Tensor multiply(const Backend* backend, const ProductCall& call, Product product = {}) {
  c10::SymDimVector shape = check_product(call);
  shape.push_back(call.transpose ? call.columns : call.rows);
  if (!call.x_is_vector) shape.push_back(call.x.sym_size(-1));
  const at::ScalarType dtype = call.values.scalar_type();
  const at::TensorOptions options = call.x.options().dtype(call.out_dtype.value_or(dtype));
  const auto allocate_output = [&] {
    if (!call.y.defined()) return at::empty_symint(shape, options);
    return at::empty_symint(at::infer_size_symdimvector(shape, call.y.sym_sizes()), options);
  };
  if (!backend) return allocate_output();

  at::Tensor sums = at::empty_symint(shape, options.dtype(at::toOpMathType(dtype)));
  product.op = call.op;
  product.pattern = {call.crow.contiguous(), call.col.contiguous(), call.rows.expect_int(),
                     call.columns.expect_int()};
  product.transpose = call.transpose;
  product.values = dense_as(backend->copy, call.values, dtype);
  run_on_operands(product, call.x, call.x_is_vector, sums, backend->copy,
                  [&] { backend->multiply(product); });

  if (backend->scale_and_add && dtype != at::kInt && call.y.defined() &&
      call.y.sizes() == sums.sizes() && !call.alpha.equal(1) && !call.beta.equal(0)) {
    backend->scale_and_add(sums, call.alpha, dense_as(backend->copy, call.y, sums.scalar_type()),
                           call.beta);
    return dense_as(backend->copy, sums, call.y.scalar_type());
  }
  const auto typed = [&](const at::Scalar& scalar) {
    return dtype == at::kInt ? at::Scalar(scalar.toInt()) : scalar;
  };
  if (!call.alpha.equal(1)) sums.mul_(typed(call.alpha));
  if (!call.y.defined() || (call.beta.equal(0) && call.y.sizes() == sums.sizes()))
    return dense_as(backend->copy, sums, options.dtype().toScalarType());
  at::Tensor out = allocate_output();
  if (call.beta.equal(0)) return out.copy_(sums);
  // On the Ascend A2, `add` takes its factor as a float, which would round a large integer beta. So
  // y is multiplied separately.
  if (dtype == at::kInt) return at::add_out(out, sums, call.y.mul(typed(call.beta)));
  return at::add_out(out, sums, dense_as(backend->copy, call.y, sums.scalar_type()), call.beta);
}

at::Tensor sddmm(const Backend* backend, const at::Tensor& crow, const at::Tensor& col,
                 const at::Tensor& a, const at::Tensor& b) {
  c10::SymDimVector shape = check_sddmm(crow, col, a, b);
  shape.push_back(col.sym_size(0));
  if (!backend) return at::empty_symint(shape, a.options());

  const at::ScalarType compute_type = at::toOpMathType(a.scalar_type());
  const at::Tensor out = at::empty_symint(shape, a.options().dtype(compute_type));
  const at::IntArrayRef batch = out.sizes().slice(0, out.dim() - 1);
  backend->sample(
      {{crow.contiguous(), col.contiguous(), a.size(-2), b.size(-1)},
       dense_as(backend->copy, expand_batch(a, batch, 2), compute_type),
       dense_as(backend->copy, expand_batch(b.transpose(-2, -1), batch, 2), compute_type),
       out,
       c10::multiply_integers(batch),
       a.size(-1)});
  return dense_as(backend->copy, out, a.scalar_type());
}

}  // namespace

void run_on_operands(Product& product, const at::Tensor& x, bool x_is_vector, const at::Tensor& out,
                     Copy copy, c10::function_ref<void()> run) {
  product.groups = 1;
  product.width = x_is_vector ? 1 : x.size(-1);
  product.x_is_shared = true;
  if (out.dim() == (x_is_vector ? 1 : 2)) {
    product.x = dense_as(copy, x, out.scalar_type());
    product.out = out;
    run();
  } else if (x_is_vector) {
    run_on_batch(product, x.unsqueeze(-1), out.unsqueeze(-1), copy, run);
  } else {
    run_on_batch(product, x, out, copy, run);
  }
}

Csr checked_pattern(const char* op, const at::Tensor& crow, const at::Tensor& col,
                    int64_t columns) {
  check_indices(op, crow, col);
  TORCH_CHECK_VALUE(columns >= 0, op, ": the matrix has ", columns, " columns; it needs 0 or more");
  return {crow.contiguous(), col.contiguous(), crow.size(0) - 1, columns};
}

at::ScalarType narrowest_index_type(const c10::SymInt& rows, int64_t columns,
                                    const c10::SymInt& nnz) {
  // A size that depends on data is taken to fit, and the graph asserts that when it runs.
  const auto fits = [](const c10::SymInt& size) {
    return !is_known_to_hold(size.sym_ge(INT32_MAX)) &&
           size.sym_lt(INT32_MAX).expect_true(__FILE__, __LINE__);
  };
  return fits(rows) && fits(columns) && fits(nnz) ? at::kInt : at::kLong;
}

void register_products(torch::Library& library, const Backend* backend) {
  for (const bool is_spmv : {true, false}) {
    const char* op = is_spmv ? "spmv" : "spmm";
    library.impl(op, [=](const at::Tensor& crow, const at::Tensor& col, const at::Tensor& values,
                         c10::SymIntArrayRef size, const at::Tensor& x, const OptionalTensor& y,
                         const at::Scalar& alpha, const at::Scalar& beta, bool transpose,
                         std::optional<at::ScalarType> out_dtype) {
      TORCH_CHECK_VALUE(size.size() == 2, op, ": size is ", size, "; it must be [rows, columns]");
      return multiply(backend, {op, crow, col, values, size[0], size[1], x, is_spmv, out_dtype,
                                transpose, y.value_or(at::Tensor()), alpha, beta});
    });
  }

  library.impl("sddmm", [=](const at::Tensor& crow, const at::Tensor& col, const at::Tensor& a,
                            const at::Tensor& b) { return sddmm(backend, crow, col, a, b); });

  library.impl("_matrix_product",
               [=](const at::Tensor& values, const at::Tensor& x, const IndexList& arrays,
                   const OptionalTensor& y, std::string_view function, const at::Scalar& alpha,
                   const at::Scalar& beta, std::optional<at::ScalarType> out_dtype) {
                 const auto [rows, columns] = decode<Pattern>(arrays);
                 const bool is_spmv = function == "spmv", is_spmm = function == "spmm";
                 // Under vmap the values arrive as a batch. The packed form holds other values, so
                 // it cannot be used.
                 Product shortcuts{.order = rows.order,
                                   .packed = values.dim() == 1 ? rows.packed : at::Tensor()};
                 if (backend && rows.order.defined() && !columns.order.defined()) {
                   shortcuts.by_columns =
                       Csr{columns.crow, columns.col, columns.lines().expect_int(),
                           rows.lines().expect_int()};
                 }
                 return multiply(backend,
                                 {is_spmv   ? "spmv"
                                  : is_spmm ? "spmm"
                                            : "SparseMatrix product",
                                  rows.crow, rows.col, values, rows.lines(), columns.lines(), x,
                                  /*x_is_vector=*/is_spmv || (!is_spmm && x.dim() <= 1), out_dtype,
                                  /*transpose=*/false, y.value_or(at::Tensor()), alpha, beta},
                                 std::move(shortcuts));
               });
}

TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) {
  for (const std::string name : {"spmv", "spmm"}) {
    define_differentiable(
        library, name +
                     "(Tensor crow, Tensor col, Tensor values, SymInt[2] size, Tensor x, "
                     "Tensor? y=None, *, Scalar alpha=1, Scalar beta=1, bool transpose=False, "
                     "ScalarType? out_dtype=None) -> Tensor");
  }
  define_differentiable(library, "sddmm(Tensor crow, Tensor col, Tensor a, Tensor b) -> Tensor");
  // The product for a SparseMatrix, which passes its Pattern (index_lists.h). `function` is "spmv",
  // "spmm", or "matmul" for an x that is either one vector or [*, k, n].
  define_differentiable(
      library,
      "_matrix_product(Tensor values, Tensor x, Tensor?[] pattern, Tensor? y=None, "
      "str function='matmul', Scalar alpha=1, Scalar beta=1, "
      "ScalarType? out_dtype=None) -> Tensor");

  // Checks a pattern. Gives crow and col of its transpose, and where each entry of that came from,
  // all in the narrowest index type that fits.
  define_op(library,
            "_transpose_pattern(Tensor crow, Tensor col, int columns) -> (Tensor, Tensor, Tensor)");
  // Packs a checked pattern and its values, which are [nnz] and in CSR order, into the form that
  // the device multiplies fastest.
  define_op(library, "_pack(Tensor crow, Tensor col, Tensor values, int columns) -> Tensor");
}

TORCH_LIBRARY_IMPL(sparse_ascend, Meta, library) {
  register_products(library, nullptr);
  library.impl("_transpose_pattern",
               [](const at::Tensor& crow, const at::Tensor& col, int64_t columns) {
                 check_indices("SparseMatrix", crow, col);
                 const c10::SymInt nnz = col.sym_size(0);
                 const auto options =
                     col.options().dtype(narrowest_index_type(crow.sym_size(0) - 1, columns, nnz));
                 return std::tuple{at::empty(columns + 1, options), at::empty_symint(nnz, options),
                                   at::empty_symint(nnz, options)};
               });
}

}  // namespace tsa::sparse
