// The triangular ops through cuBLAS. torch's handle carries the current stream, a workspace that
// suits graph capture, and its TF32 switch. Where torch wraps the routine, it is called through
// torch.
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/Exceptions.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <ATen/ops/matmul.h>
#include <c10/core/DeviceGuard.h>

#include "csrc/triangular/ops.h"

namespace tsa::cuda {
namespace {

using at::Tensor;
using triangular::Problem;

// The pitch of a matrix whose columns are contiguous, or else 0.
int64_t column_pitch(const Tensor& matrix) {
  const int64_t rows = matrix.size(-2), pitch = matrix.size(-1) == 1 ? rows : matrix.stride(-1);
  return (rows == 1 || matrix.stride(-2) == 1) && pitch >= rows ? pitch : 0;
}

Tensor with_contiguous_columns(const Tensor& matrix) {
  return column_pitch(matrix) ? matrix : matrix.mT().contiguous().mT();
}

// A row-major matrix is the column-major one of its transpose, so for a row-major output this
// computes out^T = b^T T^T, with the triangle on the right.
template <class Scalar, class BlasScalar, class Trmm>
void multiply_one(const Problem& p, Trmm trmm) {
  const bool is_left = column_pitch(p.out) != 0;
  const Tensor out = is_left ? p.out : p.out.mT();
  const Tensor b = with_contiguous_columns(is_left ? p.b : p.b.mT());
  const bool is_stored_transposed = column_pitch(p.a) == 0;
  const Tensor a = is_stored_transposed ? with_contiguous_columns(p.a.mT()) : p.a;

  const Scalar alpha = p.alpha.to<Scalar>();
  const auto data = [](const Tensor& matrix) {
    return static_cast<const BlasScalar*>(matrix.const_data_ptr());
  };
  TORCH_CUDABLAS_CHECK(
      trmm(at::cuda::getCurrentCUDABlasHandle(), is_left ? CUBLAS_SIDE_LEFT : CUBLAS_SIDE_RIGHT,
           p.upper != is_stored_transposed ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER,
           is_left == is_stored_transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
           p.unit ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT, out.size(-2), out.size(-1),
           reinterpret_cast<const BlasScalar*>(&alpha), data(a), column_pitch(a), data(b),
           column_pitch(b), static_cast<BlasScalar*>(out.data_ptr()), column_pitch(out)));
}

void multiply_each(const Problem& p) {
  if (p.out.dim() > 2) {
    Problem item = p;
    for (int64_t i = 0; i < p.out.size(0); ++i) {
      item.a = p.a.dim() < p.out.dim() ? p.a : p.a[p.a.size(0) == 1 ? 0 : i];
      item.b = p.b[i];
      item.out = p.out[i];
      multiply_each(item);
    }
    return;
  }
  switch (p.out.scalar_type()) {
    case at::kFloat:
      return multiply_one<float, float>(p, cublasStrmm_64);
    case at::kDouble:
      return multiply_one<double, double>(p, cublasDtrmm_64);
    case at::kComplexFloat:
      return multiply_one<c10::complex<float>, cuComplex>(p, cublasCtrmm_64);
    default:
      return multiply_one<c10::complex<double>, cuDoubleComplex>(p, cublasZtrmm_64);
  }
}

void solve(const Problem& p) {
  // Given more columns than this, torch solves them in pieces, and then gets a batch wrong. So they
  // are cut into pieces here.
  constexpr int64_t kMostColumns = 524'280;
  for (int64_t first = 0; first < p.out.size(-1); first += kMostColumns) {
    Tensor out = p.out.slice(-1, first, first + kMostColumns);
    at::linalg_solve_triangular_out(out, p.a, p.b.slice(-1, first, first + kMostColumns), p.upper,
                                    /*left=*/true, p.unit);
  }
}

void apply_as_laid_out(const Problem& p) {
  // cuBLAS has no batched trmm. Below this many multiply-adds per matrix, a call for each costs
  // more than one batched full product with the unused triangle zeroed.
  constexpr int64_t kWorthACall = 1 << 28;
  const int64_t m = p.out.size(-2), n = p.out.size(-1);
  if (p.solve) {
    solve(p);
  } else if (p.out.numel() == m * n || m * m * n >= kWorthACall) {
    return multiply_each(p);
  } else {
    const Tensor triangle = p.upper ? p.a.triu() : p.a.tril();
    if (p.unit) triangle.diagonal(0, -2, -1).fill_(1);
    p.out.copy_(at::matmul(triangle, p.b));
  }
  if (!p.alpha.equal(1)) p.out.mul_(p.alpha);
}

// Selects the device, and turns autocast off: the operands already have the dtype to compute in.
struct CallGuard {
  c10::DeviceGuard device;
  c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
};

void apply(const Problem& problem) {
  const CallGuard guard{c10::DeviceGuard(problem.out.device())};
  Problem p = problem;
  for (int64_t axis = 0; axis < p.a.dim() - 2; ++axis) {
    if (p.a.stride(axis) == 0) p.a = p.a.narrow(axis, 0, 1);
  }
  p.b = p.b.expand_as(p.out);
  const int64_t m = p.out.size(-2), n = p.out.size(-1);
  if (p.a.numel() > m * m || p.out.numel() == m * n) return apply_as_laid_out(p);

  // One triangle for the whole batch is applied once, to all the columns.
  const Tensor columns = p.out.mT();
  const Tensor dense =
      columns.is_contiguous() ? columns : at::empty(columns.sizes(), p.b.options());
  p.a = p.a.reshape({m, m});
  p.b = p.b.mT().reshape({-1, m}).t();
  p.out = dense.view({-1, m}).t();
  apply_as_laid_out(p);
  if (!dense.is_same(columns)) columns.copy_(dense);
}

void triangle_product(const triangular::TriangleProduct& p) {
  const CallGuard guard{c10::DeviceGuard(p.out.device())};
  Tensor out = p.out;
  at::matmul_out(out, p.u, p.v.mT());
  p.upper ? out.triu_(p.strict) : out.tril_(-p.strict);
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, CUDA, library) {
  static constexpr triangular::Backend backend{apply, triangle_product};
  triangular::register_ops(library, &backend);
}

}  // namespace tsa::cuda
