#include "csrc/sparse_arithmetic.h"

#include <ATen/ops/empty.h>

#include "csrc/library.h"
#include "csrc/sparse_checks.h"

namespace tsa::sparse {

using In = const at::Tensor&;

c10::SymDimVector check_values(const char* op, In a, In entries_a, In b, In entries_b,
                               In entries_out) {
  check_same_kind(op, {"b", b}, {"a", a});
  check_value_dtype(op, {"a", a});
  check_last_sizes(op, {"a", a}, {entries_a.sym_size(0)}, "one value per entry");
  check_last_sizes(op, {"b", b}, {entries_b.sym_size(0)}, "one value per entry");
  c10::SymDimVector shape;
  broadcast_batch(op, {"a", a}, 1, shape);
  broadcast_batch(op, {"b", b}, 1, shape);
  shape.push_back(entries_out.sym_size(0));
  return shape;
}

c10::SymDimVector check_places(In values, In places, c10::SymIntArrayRef shape) {
  check_same_device("SparseMatrix", {"values", values}, {"the pattern", places});
  check_last_sizes("SparseMatrix", {"values", values}, {places.sym_size(0)}, "one value per entry");
  c10::SymDimVector sizes(values.sym_sizes().slice(0, values.dim() - 1));
  sizes.append(shape.begin(), shape.end());
  return sizes;
}

TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) {
  // Whether the columns of each row increase strictly.
  define_op(library, "_has_sorted_rows(Tensor crow, Tensor col) -> bool");
  // Gives crow and col of the sum, with sorted rows; for each of its entries, one entry of each
  // operand that goes there or -1; and for each operand, where its entries go.
  define_op(library,
            "_sum_pattern(Tensor crow_a, Tensor col_a, Tensor? order_a, bool is_sorted_a, "
            "Tensor crow_b, Tensor col_b, Tensor? order_b, bool is_sorted_b) -> Tensor[]");
  // Gives crow and col of the transpose of the product, with sorted rows, or None if it has too
  // many entries.
  define_op(library,
            "_transposed_product_pattern(Tensor crow_a, Tensor col_a, Tensor crow_b, Tensor col_b, "
            "int columns, int max_entries) -> (Tensor, Tensor)");
  // For each entry, in CSR order and as int64, its row times `row_step` plus its column times
  // `column_step`.
  define_op(library,
            "_entry_places(Tensor crow, Tensor col, SymInt row_step, SymInt column_step) -> Tensor",
            {at::Tag::pt2_compliant_tag});

  // Adds up values, [*, n], into [*, *shape] in a fixed order. `places` index the flattened shape.
  define_differentiable(
      library, "_sum_at(Tensor values, Tensor places, SymInt[] shape, bool repeats) -> Tensor");
  // The last three come from `_sum_pattern`, for operands with no repeated entries.
  define_differentiable(library,
                        "_add_entries(Tensor a, Tensor b, Tensor sources, Tensor places_a, Tensor "
                        "places_b) -> Tensor");
  // The entries of a b at the pattern of c. The transposes are there for the derivatives.
  std::string patterns;
  for (const char* name : {"a", "at", "b", "bt", "c", "ct"}) {
    patterns += c10::str(", Tensor crow_", name, ", Tensor col_", name, ", Tensor? order_", name);
  }
  define_differentiable(library, "_sampled_product(Tensor a, Tensor b" + patterns + ") -> Tensor");
}

TORCH_LIBRARY_IMPL(sparse_ascend, Meta, library) {
  using Order = const std::optional<at::Tensor>&;
  library.impl("_entry_places", [](In, In col, c10::SymInt, c10::SymInt) {
    return at::empty_symint(col.sym_sizes(), col.options().dtype(at::kLong));
  });
  library.impl("_sum_at", [](In values, In places, c10::SymIntArrayRef shape, bool) {
    return at::empty_symint(check_places(values, places, shape), values.options());
  });
  library.impl("_add_entries", [](In a, In b, In sources, In places_a, In places_b) {
    return at::empty_symint(check_values(kSumOp, a, places_a, b, places_b, sources), a.options());
  });
  library.impl("_sampled_product", [](In a, In b, In, In col_a, Order, In, In, Order, In, In col_b,
                                      Order, In, In, Order, In, In col_c, Order, In, In, Order) {
    return at::empty_symint(check_values(kProductOp, a, col_a, b, col_b, col_c), a.options());
  });
}

}  // namespace tsa::sparse
