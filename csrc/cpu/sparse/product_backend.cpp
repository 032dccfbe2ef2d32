// The CPU's back end for the sparse products, and its ops that pack and transpose a matrix.
#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>
#include <c10/util/TypeCast.h>

#include "csrc/cpu/copy.h"
#include "csrc/cpu/fresh.h"
#include "csrc/cpu/sparse/kernels.h"
#include "csrc/cpu/sparse/transpose_pattern.h"
#include "csrc/cpu/tuning.h"
#include "csrc/sparse/product_ops.h"

namespace tsa::cpu {
namespace {

AnyCsr arrays_of(const char* op, const sparse::Csr& pattern) {
  const auto typed = [&]<class Index>() -> AnyCsr {
    return CsrArrays<Index>{op,
                            pattern.crow.const_data_ptr<Index>(),
                            pattern.col.const_data_ptr<Index>(),
                            pattern.rows,
                            pattern.columns,
                            pattern.col.numel()};
  };
  return pattern.crow.scalar_type() == at::kInt ? typed.operator()<int32_t>()
                                                : typed.operator()<int64_t>();
}

// A packed matrix holds its values in CSR order, for products with many columns, and then the
// layout of kernels/packed_csr.h, for products with a vector. This is the byte at which that layout
// starts.
int64_t layout_offset(const at::Tensor& values) { return at::divup(values.nbytes(), 64) * 64; }

bool has_packed_layout(const sparse::Csr& pattern, const at::Tensor& values) {
  return pattern.crow.scalar_type() == at::kInt && values.is_floating_point();
}

at::Tensor pack(const at::Tensor& crow, const at::Tensor& col, const at::Tensor& values,
                int64_t columns) {
  const sparse::Csr pattern = sparse::checked_pattern("packed", crow, col, columns);
  TORCH_INTERNAL_ASSERT(values.sizes() == col.sizes());
  at::Tensor packed;
  const auto allocate = [&](int64_t layout_bytes) {
    packed = fresh(layout_offset(values) + layout_bytes, at::kByte);
    packed.narrow(0, 0, values.nbytes()).view(values.scalar_type()).copy_(values);
    return static_cast<std::byte*>(packed.data_ptr()) + layout_offset(values);
  };
  if (!has_packed_layout(pattern, values)) {
    allocate(0);
    return packed;
  }
  const at::Tensor wide = values.to(at::toOpMathType(values.scalar_type())).contiguous();
  with_active_isa([&]<Isa isa>() {
    sparse_pack<isa>(std::get<0>(arrays_of("packed", pattern)), wide.scalar_type(),
                     wide.const_data_ptr(), allocate);
  });
  return packed;
}

// An empty output can still have a huge number of groups. The kernel is given 0 instead, and then
// only checks the pattern.
int64_t groups_to_fill(int64_t groups, const at::Tensor& out) { return out.numel() ? groups : 0; }

void multiply(const sparse::Product& product) {
  map_huge_pages(product.out.data_ptr(), product.out.nbytes());
  SparseProduct raw{arrays_of(product.op, product.pattern),
                    product.transpose,
                    product.values.scalar_type(),
                    product.values.const_data_ptr(),
                    /*order=*/nullptr,
                    product.x.const_data_ptr(),
                    product.out.data_ptr(),
                    groups_to_fill(product.groups, product.out),
                    product.width,
                    product.x_is_shared};

  if (product.packed.defined()) {
    const auto* packed = static_cast<const std::byte*>(product.packed.const_data_ptr());
    if (product.width == 1 && has_packed_layout(product.pattern, product.values)) {
      return with_active_isa([&]<Isa isa>() {
        packed_spmv<isa>(packed + layout_offset(product.values), product.out.scalar_type(), raw.x,
                         raw.out);
      });
    }
    raw.values = packed;
  } else if (product.by_columns && product.width < tuning::kWidthWorthGathering) {
    raw.pattern = arrays_of(product.op, *product.by_columns);
    raw.transpose = true;
  } else if (product.order.defined()) {
    raw.order = product.order.const_data_ptr();
  }
  with_active_isa([&]<Isa isa>() { sparse_multiply<isa>(raw); });
}

void scale_and_add(const at::Tensor& sums, const at::Scalar& alpha, const at::Tensor& y,
                   const at::Scalar& beta) {
  AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES(sums.scalar_type(), "scale_and_add", [&] {
    const auto a = c10::convert<scalar_t>(alpha.toComplexDouble()),
               b = c10::convert<scalar_t>(beta.toComplexDouble());
    scalar_t* const out = sums.data_ptr<scalar_t>();
    const scalar_t* const term = y.const_data_ptr<scalar_t>();
    parallel_for(0, sums.numel(), 2 * tuning::kElementsPerThread, [=](int64_t begin, int64_t end) {
      std::transform(out + begin, out + end, term + begin, out + begin,
                     [=](scalar_t sum, scalar_t other) { return a * sum + b * other; });
    });
  });
}

void sample(const sparse::Sample& sample) {
  map_huge_pages(sample.out.data_ptr(), sample.out.nbytes());
  const SparseSample raw{arrays_of("sddmm", sample.pattern),
                         sample.out.scalar_type(),
                         sample.a.const_data_ptr(),
                         sample.b.const_data_ptr(),
                         sample.out.data_ptr(),
                         groups_to_fill(sample.groups, sample.out),
                         sample.depth};
  with_active_isa([&]<Isa isa>() { sparse_sample<isa>(raw); });
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> transposed(const at::Tensor& crow,
                                                          const at::Tensor& col, int64_t columns) {
  const sparse::Csr pattern = sparse::checked_pattern("SparseMatrix", crow, col, columns);
  const auto as = [&]<class Index>() {
    constexpr at::ScalarType dtype = c10::CppTypeToScalarType<Index>::value;
    const at::Tensor crow_t = fresh(columns + 1, dtype), col_t = fresh(col.numel(), dtype),
                     order = fresh(col.numel(), dtype);
    std::visit(
        [&](const auto& arrays) {
          transpose_pattern(arrays, crow_t.data_ptr<Index>(), col_t.data_ptr<Index>(),
                            order.data_ptr<Index>());
        },
        arrays_of("SparseMatrix", pattern));
    return std::tuple{crow_t, col_t, order};
  };
  return sparse::narrowest_index_type(pattern.rows, columns, col.numel()) == at::kInt
             ? as.operator()<int32_t>()
             : as.operator()<int64_t>();
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, CPU, library) {
  static constexpr sparse::Backend backend{multiply, sample, copy, scale_and_add};
  sparse::register_products(library, &backend);
  library.impl("_transpose_pattern", transposed);
  library.impl("_pack", pack);
}

}  // namespace tsa::cpu
