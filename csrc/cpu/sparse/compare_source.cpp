// Tells whether a torch sparse tensor still holds what a SparseMatrix took from it. Its version
// counter cannot: writes through `.data`, through the arrays that it was built from, or in
// inference mode leave that alone.
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/ops/equal.h>

#include <atomic>
#include <cstring>

#include "csrc/core/library.h"
#include "csrc/cpu/parallel.h"

namespace tsa::sparse {
namespace {

// The tensor's own arrays rather than views of them, with the values last.
c10::SmallVector<at::Tensor, 3> stored_arrays(const at::Tensor& source) {
  c10::TensorImpl* const impl = source.unsafeGetTensorImpl();
  if (source.is_sparse()) {
    const auto* coo = static_cast<at::SparseTensorImpl*>(impl);
    return {coo->indices(), coo->values()};
  }
  const auto* csr = static_cast<at::SparseCsrTensorImpl*>(impl);
  return {csr->compressed_indices(), csr->plain_indices(), csr->values()};
}

bool are_alike(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && a.dtype() == b.dtype() && a.device() == b.device();
}

// Compares bits rather than numbers, so that a NaN equals itself.
bool have_equal_bits(const at::Tensor& array, const at::Tensor& copy) {
  if (!are_alike(array, copy)) return false;
  if (array.numel() == 0) return true;
  if (!array.is_cpu() || array.strides() != copy.strides()) {
    const auto bytes = [](const at::Tensor& tensor) {
      return tensor.clone(at::MemoryFormat::Contiguous).view(-1).view(at::kByte);
    };
    return at::equal(bytes(array), bytes(copy));
  }
  const auto *a = static_cast<const char*>(array.const_data_ptr()),
             *b = static_cast<const char*>(copy.const_data_ptr());
  std::atomic<bool> are_equal = true;
  cpu::parallel_for(0, copy.nbytes(), /*grain_size=*/1 << 17, [&](int64_t begin, int64_t end) {
    if (std::memcmp(a + begin, b + begin, end - begin) != 0) are_equal = false;
  });
  return are_equal;
}

// Memory that cannot be resized is borrowed, as from NumPy, and its owner may write to it.
bool has_other_owners(const at::Tensor& array) {
  // One reference is the sparse tensor's, and one is this caller's.
  return array.use_count() > 2 || array.storage().use_count() > 1 || !array.storage().resizable();
}

std::tuple<bool, bool> compare_source(const at::Tensor& source, const at::Tensor& values,
                                      at::TensorList copies) {
  const auto arrays = stored_arrays(source);
  TORCH_INTERNAL_ASSERT(copies.size() <= arrays.size());
  const at::Tensor& stored = arrays.back();
  bool is_same = are_alike(stored, values) && stored.strides() == values.strides() &&
                 stored.const_data_ptr() == values.const_data_ptr();
  bool is_shared = false;
  for (size_t i = 0; i < copies.size(); ++i) {
    is_shared |= has_other_owners(arrays[i]);
    is_same = is_same && have_equal_bits(arrays[i], copies[i]);
  }
  return {is_same, is_shared};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) {
  // Whether the source's values are still `values` and its leading arrays equal `copies`, and
  // whether anything but the source could still write to those arrays.
  library.def("_compare_source(Tensor source, Tensor values, Tensor[] copies) -> (bool, bool)",
              compare_source);
  // Both raise if the source that `token` stands for has changed. A compiler would drop a check
  // that has no effect, so the first returns True for the graph to use, and the second claims to
  // write to the token.
  define_op(library, "_check_source(Tensor token) -> Tensor", {at::Tag::pt2_compliant_tag});
  define_op(library, "_check_source_(Tensor(a!) token) -> ()", {at::Tag::pt2_compliant_tag});
}

}  // namespace tsa::sparse
