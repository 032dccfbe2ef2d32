// Gaussian elimination without pivoting, one row at a time, for many systems in lockstep. It takes
// a quarter of the arithmetic of banded_qr.h, and tests along the way whether it was stable.
//
// A = L U, where U has ones on its diagonal and the pivots are the diagonal of L. Then
//
//   A x = b    is   down: y = L^-1 b,     up: x = U^-1 y
//   A^T x = b  is   down: y = U^-T b,     up: x = L^-T y
//
// so both use the same factor.
//
// A system is accepted if on every row the terms that were taken from the diagonal entry add up to
// at most 4 times that entry, and the row of U adds up to at most 4. Together these keep |L| |U|
// near |A|, and neither is enough alone. Scaling the rows changes neither.
//
// A small entry beside the diagonal may still be swamped by what is taken from it. That shows in
// the residual only where its term outweighs the diagonal's, as it can in a transposed solve if
// the rows differ in size. So a transposed system is also rejected if it has both.
//
// The back end supplies zeros for the rows before the first, and for slots outside the matrix.
// `Lanes` is the arithmetic of banded_qr.h, and:
//
//   reciprocal(d, x)     add_number(d, x, number)     min(d, x, y)
//   minus_product(d, a, x, y), for d = a - x y
#pragma once

#include "csrc/portable/banded_qr.h"

namespace tsa::banded {

template <class Width, class Lanes>
struct Elimination {
  using Value = typename Lanes::Value;
  using Real = typename Lanes::Real;
  using Number = typename Lanes::Number;

  static constexpr int kMaxK = Width::kMaxLower;
  static constexpr Number kMaxGrowth = 4, kMaxEntryGrowth = 32, kMaxRowSpread = 32;

  Width width;

  // The rows of U before this one, oldest first, each from the entry after its 1.
  struct Window {
    Value upper[kMaxK][kMaxK];
  };

  // One row of L, from its first entry up to the pivot, and one of U.
  struct Step {
    Value lower[kMaxK], inverse_pivot, upper[kMaxK];
  };

  struct Scratch {
    Value term;
    Real size, sum, given;
  };

  // Maxima over the rows, which start as 0. The last three are only for a transposed solve.
  struct Tests {
    Real excess, entry_excess, diagonal, inverse_pivot;
  };

  static TSA_KERNEL_FN void start(Lanes& lanes, Tests& tests) {
    lanes.fill(tests.excess, 0);
    lanes.fill(tests.entry_excess, 0);
    lanes.fill(tests.diagonal, 0);
    lanes.fill(tests.inverse_pivot, 0);
  }

  template <bool Transpose>
  TSA_KERNEL_FN void factor(Lanes& lanes, const Window& window, const Value* row, Step& step,
                            Tests& tests, Scratch& s) const {
    const int k = width.lower;
    Value& pivot = step.inverse_pivot;
    lanes.copy(step.lower[0], row[0]);
    TSA_UNROLL_BANDS
    for (int r = 0; r < k; ++r) {
      TSA_UNROLL_BANDS
      for (int j = 0; j < k; ++j) {
        const int c = r + 1 + j;
        Value& entry = c < k ? step.lower[c] : c == k ? pivot : step.upper[c - k - 1];
        const bool is_first_change = r == 0 || j == k - 1;
        lanes.minus_product(entry, is_first_change ? row[c] : entry, step.lower[r],
                            window.upper[r][j]);
      }
      lanes.mul(s.term, step.lower[r], window.upper[r][k - 1 - r]);
      lanes.magnitude(r == 0 ? s.sum : s.size, s.term);
      if (r > 0) lanes.add(s.sum, s.sum, s.size);
    }
    lanes.reciprocal(step.inverse_pivot, pivot);
    lanes.magnitude(s.size, row[k]);
    if (Transpose && k > 1) lanes.max(tests.diagonal, tests.diagonal, s.size);
    lanes.mul_number(s.size, s.size, kMaxGrowth);
    lanes.sub(s.sum, s.sum, s.size);
    lanes.max(tests.excess, tests.excess, s.sum);

    if (Transpose && k > 1) test_entries(lanes, row, step, tests, s);

    // The diagonal counts here only if it is so large that its inverse could underflow.
    lanes.mul_number(s.sum, s.size, 8 * Range<Number>::kSmallest);
    TSA_UNROLL_BANDS
    for (int j = 0; j < k; ++j) {
      lanes.mul(step.upper[j], j + 1 < k ? step.upper[j] : row[2 * k], step.inverse_pivot);
      lanes.magnitude(s.size, step.upper[j]);
      lanes.add(s.sum, s.sum, s.size);
    }
    lanes.add_number(s.sum, s.sum, -kMaxGrowth);
    lanes.max(tests.excess, tests.excess, s.sum);
  }

  // After the last row. A maximum may drop a NaN, but a NaN in the factor stays there to the end,
  // where the row of U is otherwise 0.
  static TSA_KERNEL_FN void judge(Lanes& lanes, const Value& last_upper, const Tests& tests,
                                  typename Lanes::Mask& is_accepted, Scratch& s) {
    lanes.mul(s.sum, tests.diagonal, tests.inverse_pivot);
    lanes.add_number(s.sum, s.sum, -kMaxRowSpread);
    lanes.min(s.sum, s.sum, tests.entry_excess);
    lanes.max(s.sum, s.sum, tests.excess);
    lanes.magnitude(s.size, last_upper);
    lanes.add(s.size, s.size, s.sum);
    lanes.mul_number(s.size, s.size, -1);
    lanes.at_least(is_accepted, s.size, 0);
  }

  // Gives y from b. `earlier` holds the K entries of y before it, oldest first.
  template <bool Transpose>
  TSA_KERNEL_FN void go_down(Lanes& lanes, const Window& window, const Step& step, const Value& b,
                             const Value* earlier, Value& y) const {
    TSA_UNROLL_BANDS
    for (int r = 0; r < width.lower; ++r) {
      const Value& factor = Transpose ? window.upper[r][width.lower - 1 - r] : step.lower[r];
      lanes.minus_product(y, r == 0 ? b : y, factor, earlier[r]);
    }
    if (!Transpose) lanes.mul(y, y, step.inverse_pivot);
  }

  // Gives x[i] from y[i]. `later[j]` is x[i + 1 + j]. `factors[j]` is upper[j] of row i or, if
  // transposed, lower[K - 1 - j] of row i + 1 + j. Only then is the pivot read.
  template <bool Transpose>
  TSA_KERNEL_FN void go_up(Lanes& lanes, const Value* factors, const Value& inverse_pivot,
                           const Value& y, const Value* later, Value& x) const {
    TSA_UNROLL_BANDS
    for (int j = width.lower - 1; j >= 0; --j)
      lanes.minus_product(x, j == width.lower - 1 ? y : x, factors[j], later[j]);
    if (Transpose) lanes.mul(x, x, inverse_pivot);
  }

 private:
  // Call it before the row of U is divided by the pivot. It leaves `s.size` alone.
  TSA_KERNEL_FN void test_entries(Lanes& lanes, const Value* row, const Step& step, Tests& tests,
                                  Scratch& s) const {
    const int k = width.lower;
    lanes.magnitude(s.sum, step.inverse_pivot);
    lanes.max(tests.inverse_pivot, tests.inverse_pivot, s.sum);
    TSA_UNROLL_BANDS
    for (int c = 1; c < 2 * k; ++c) {
      if (c == k) continue;
      lanes.magnitude(s.sum, c < k ? step.lower[c] : step.upper[c - k - 1]);
      lanes.magnitude(s.given, row[c]);
      lanes.mul_number(s.given, s.given, kMaxEntryGrowth);
      lanes.sub(s.sum, s.sum, s.given);
      lanes.max(tests.entry_excess, tests.entry_excess, s.sum);
    }
  }
};

}  // namespace tsa::banded
