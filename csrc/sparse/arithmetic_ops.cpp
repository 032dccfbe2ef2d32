#include "csrc/sparse/arithmetic_ops.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>

#include "csrc/core/library.h"
#include "csrc/sparse/checks.h"

namespace tsa::sparse {

using In = const at::Tensor&;

// Returns the shape of the result's values. Only the lengths of the three `entries_` arrays are
// used: they give the number of entries of a, of b and of the result.
static c10::SymDimVector check_values(const char* op, In a, In entries_a, In b, In entries_b,
                                      In entries_out) {
  check_same_kind(op, {"b", b}, {"a", a});
  check_last_sizes(op, {"a", a}, {entries_a.sym_size(0)}, "one value per entry");
  check_last_sizes(op, {"b", b}, {entries_b.sym_size(0)}, "one value per entry");
  c10::SymDimVector shape;
  broadcast_batch(op, {"a", a}, 1, shape);
  broadcast_batch(op, {"b", b}, 1, shape);
  shape.push_back(entries_out.sym_size(0));
  return shape;
}

c10::SymDimVector check_sum(In a, In b, const SumPlaces& places) {
  return check_values("SparseMatrix sum", a, places.of_a, b, places.of_b, places.col);
}

c10::SymDimVector check_product(In a, In b, const ProductPatterns& patterns) {
  const c10::SymDimVector shape =
      check_values(kProductOp, a, patterns.a.rows.col, b, patterns.b.rows.col, patterns.c.rows.col);
  check_value_dtype(kProductOp, {"a", a});
  return shape;
}

at::Tensor add_by_places(In a, In b, const SumPlaces& places, bool repeats) {
  static const auto sum_at = c10::Dispatcher::singleton()
                                 .findSchemaOrThrow("sparse_ascend::_sum_at", "")
                                 .typed<at::Tensor(In, In, c10::SymIntArrayRef, bool)>();
  check_sum(a, b, places);
  const auto placed = [&](In values, In at) {
    const bool is_half = at::isReducedFloatingType(values.scalar_type());
    return sum_at.call(is_half ? values.to(at::kFloat) : values, at, places.col.sym_sizes(),
                       repeats);
  };
  return placed(a, places.of_a).add(placed(b, places.of_b)).to(a.scalar_type());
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
  // Gives five arrays: crow and col of the sum, with sorted rows; for each entry of the sum, which
  // entry of a and which of b goes there, or -1; and for each of a and b, where its entries go.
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

  // Adds values[..., i] to element places[i] of a zero tensor [*, *shape], in a fixed order.
  // `places` index the flattened shape, and `repeats` tells whether a place can occur twice.
  define_differentiable(
      library, "_sum_at(Tensor values, Tensor places, SymInt[] shape, bool repeats) -> Tensor");
  // The values of a + b. `repeats` tells whether an operand has an entry twice.
  define_differentiable(
      library, "_add_entries(Tensor a, Tensor b, Tensor?[] places, bool repeats) -> Tensor");
  // The values of the product a b, at the entries of the pattern c.
  define_differentiable(library,
                        "_multiply_entries(Tensor a, Tensor b, Tensor?[] patterns) -> Tensor");
}

TORCH_LIBRARY_IMPL(sparse_ascend, Meta, library) {
  library.impl("_entry_places", [](In, In col, c10::SymInt, c10::SymInt) {
    return at::empty_symint(col.sym_sizes(), col.options().dtype(at::kLong));
  });
  library.impl("_sum_at", [](In values, In places, c10::SymIntArrayRef shape, bool) {
    return at::empty_symint(check_places(values, places, shape), values.options());
  });
  library.impl("_add_entries", [](In a, In b, const IndexList& places, bool) {
    return at::empty_symint(check_sum(a, b, decode<SumPlaces>(places)), a.options());
  });
  library.impl("_multiply_entries", [](In a, In b, const IndexList& patterns) {
    return at::empty_symint(check_product(a, b, decode<ProductPatterns>(patterns)), a.options());
  });
}

TORCH_LIBRARY_IMPL(sparse_ascend, CompositeExplicitAutograd, library) {
  library.impl("_add_entries", [](In a, In b, const IndexList& places, bool repeats) {
    return add_by_places(a, b, decode<SumPlaces>(places), repeats);
  });
}

}  // namespace tsa::sparse
