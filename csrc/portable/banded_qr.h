// Givens QR of a band matrix, one row at a time, for many systems in lockstep.
//
// With D the row scales and Q' the product of the rotations, Q' D A = P U, where P holds the pivots
// and U is unit upper triangular with 2K bands above its diagonal. Then
//
//   A x = b    is   x = U^-1 P^-1 Q' D b       (down: rotate_rhs;         up: back_substitute)
//   A^T x = b  is   x = D Q'^T P^-1 U^-T b     (down: forward_substitute; up: unrotate)
//
// Step t takes in row t of A and gives out row t - K of U, so a sweep has m + K steps. It starts on
// K virtual identity rows and ends on K virtual zero rows, which leaves no special case for short
// systems. The back end supplies zeros for those rows and for the slots outside the matrix.
//
// `Lanes` is the arithmetic. Its Value and Real hold one number per system: SIMD registers on the
// CPU, handles to on-chip tiles on Ascend. So every operation names its destination, nothing is
// assigned with `=`, and temporaries live in structs that the back end provides.
//
//   fill(d, number)   copy(d, x)        sub(d, x, y)        mul(d, x, y)
//   add_product(d, x, y)                sub_product(d, x, y)
//   add(d, x, y)                        mul_number(d, x, number)
//   dot(d, a, x, b, y)                  d = a x + b y; d may be x
//   cross(d, a, x, b, y)                d = a x - b y; d may be x or y
//   conj(x), as_value(real)             views, not operations
//   square(d, x), add_square(d, x)      |x|^2
//   magnitude(d, x)                     |x|, or max(|re|, |im|)
//   max(d, x, y)                        rsqrt(d, x)
//   inverse_scale(d, x)                 the power of two that brings a normal x into [2, 4)
//   at_least(mask, x, number)           false for NaN
//   keep(d, mask, number)               d = mask ? d : number
#pragma once

#include "csrc/portable/banded_factor.h"
#include "csrc/portable/portable.h"

namespace tsa::banded {

template <class Number>
struct Range;

// Scaled rows cannot overflow, but the square of a small entry can underflow. Rotation inputs are
// multiplied by kBoost first: as much as leaves room for the sum of their squares.
template <>
struct Range<float> {
  static constexpr float kBoost = 0x1p58f;
  static constexpr float kSmallest = 0x1p-126f;
  static constexpr float kRoundoff = 0x1p-24f;
};

template <>
struct Range<double> {
  static constexpr double kBoost = 0x1p506;
  static constexpr double kSmallest = 0x1p-1022;
  static constexpr double kRoundoff = 0x1p-53;
};

// How many bands a matrix has below its diagonal and above it. Most have K of each.
template <int Lower, int Upper = Lower>
struct FixedWidth {
  static constexpr bool kIsFixed = true;
  static constexpr int lower = Lower, upper = Upper, kMaxLower = Lower, kMaxSpan = Lower + Upper;
};

struct AnyWidth {
  static constexpr bool kIsFixed = false;
  static constexpr int kMaxLower = kMaxHalfBandwidth, kMaxSpan = 2 * kMaxHalfBandwidth;
  int lower, upper;
};

template <class Width, class Lanes>
struct GivensQr {
  using Value = typename Lanes::Value;
  using Real = typename Lanes::Real;
  using Limits = Range<typename Lanes::Number>;

  static constexpr int kMaxLower = Width::kMaxLower, kMaxSpan = Width::kMaxSpan;

  Width width;

  // A row of A has span() + 1 entries, and a row of U has span() after its 1.
  TSA_KERNEL_FN int span() const { return width.lower + width.upper; }

  // The rows that are partly rotated, from the pivot column on. Row i has width.upper + 1 + i
  // entries.
  struct Window {
    Value rows[kMaxLower][kMaxSpan];
  };

  // The transformation of one step.
  struct Step {
    Real scale, size;  // what the incoming row is scaled by, and its largest entry before scaling
    Value cos[kMaxLower], sin[kMaxLower];
    Real inverse_pivot;
  };

  struct Scratch {
    Value lead, below, cos, sin;
    Real norm, inverse_norm;
    typename Lanes::Mask is_regular;
  };

  // The part of a sweep's vector that later steps still need. It starts as zeros. Rotations use
  // width.lower entries, and substitutions span().
  struct Carry {
    Value entries[kMaxSpan];
  };

  TSA_KERNEL_FN void start(Lanes& lanes, Window& window) const {
    for (int i = 0; i < width.lower; ++i) {
      for (int j = 0; j <= width.upper + i; ++j) lanes.fill(window.rows[i][j], i == j ? 1 : 0);
    }
  }

  static TSA_KERNEL_FN void start(Lanes& lanes, Carry& carry, int entries) {
    for (int j = 0; j < entries; ++j) lanes.fill(carry.entries[j], 0);
  }

  // Finds the scale and the rotations that take in `row`. Its roots and divisions have a long
  // latency, so a back end may overlap it with apply_to_matrix on other systems.
  TSA_KERNEL_FN void find_step(Lanes& lanes, Step& step, const Window& window, const Value* row,
                               const Real& least_size, Scratch& scratch) const {
    // Rows are scaled to a common size. Otherwise, rotating an ordinary row with a huge one, such
    // as a penalty row, would round the ordinary one away.
    TSA_UNROLL_BANDS
    for (int j = 0, n = span(); j <= n; ++j) {
      lanes.magnitude(scratch.norm, row[j]);
      lanes.max(step.size, j == 0 ? least_size : step.size, scratch.norm);
    }
    lanes.inverse_scale(step.scale, step.size);

    // Rotation i folds the first entry of row i + 1 into the pivot.
    lanes.mul_number(scratch.lead, window.rows[0][0], Limits::kBoost);
    lanes.square(scratch.norm, scratch.lead);
    TSA_UNROLL_BANDS
    for (int i = 0; i < width.lower; ++i) {
      const bool is_last = i + 1 == width.lower;
      if (is_last) lanes.mul(scratch.below, row[0], step.scale);
      lanes.mul_number(scratch.below, is_last ? scratch.below : window.rows[i + 1][0],
                       Limits::kBoost);
      lanes.add_square(scratch.norm, scratch.below);
      lanes.rsqrt(scratch.inverse_norm, scratch.norm);
      // If both inputs are 0, the rotation is the identity. The last rotation is not guarded so,
      // because there it means a zero pivot, which must give NaN.
      if (!is_last) {
        lanes.at_least(scratch.is_regular, scratch.norm, Limits::kSmallest);
        lanes.keep(scratch.inverse_norm, scratch.is_regular, 0);
      }
      lanes.mul(step.cos[i], scratch.lead, scratch.inverse_norm);
      lanes.mul(step.sin[i], scratch.below, scratch.inverse_norm);
      if (!is_last) {
        lanes.keep(step.cos[i], scratch.is_regular, 1);
        lanes.mul(scratch.lead, lanes.as_value(scratch.norm), scratch.inverse_norm);
      }
    }
    lanes.mul_number(step.inverse_pivot, scratch.inverse_norm, Limits::kBoost);
  }

  // Takes in `row` and gives out a row of U. The rest of the window moves up and to the left.
  TSA_KERNEL_FN void apply_to_matrix(Lanes& lanes, Window& window, const Step& step,
                                     const Value* row, Value* upper, Scratch& scratch) const {
    TSA_UNROLL_BANDS
    for (int i = 0; i < width.lower; ++i) {
      const bool is_last = i + 1 == width.lower;
      // The last rotation also divides the row that it gives out by the pivot.
      if (is_last) {
        lanes.mul(scratch.cos, step.cos[i], step.inverse_pivot);
        lanes.mul(scratch.sin, step.sin[i], step.inverse_pivot);
      }
      const Value& top_cos = is_last ? scratch.cos : step.cos[i];
      const Value& top_sin = is_last ? scratch.sin : step.sin[i];
      TSA_UNROLL_BANDS
      for (int j = 0; j <= width.upper + i; ++j) {
        if (is_last) lanes.mul(scratch.below, row[j + 1], step.scale);
        const Value& low = is_last ? scratch.below : window.rows[i + 1][j + 1];
        if (j < width.upper + i) {
          const Value& top = i == 0 ? window.rows[0][j + 1] : upper[j];
          lanes.cross(window.rows[i][j], step.cos[i], low, step.sin[i], top);
          lanes.dot(upper[j], lanes.conj(top_cos), top, lanes.conj(top_sin), low);
        } else {
          lanes.mul(window.rows[i][j], step.cos[i], low);
          lanes.mul(upper[j], lanes.conj(top_sin), low);
        }
      }
    }
  }

  // Takes b[t] and gives y[t - K] of y = P^-1 Q' D b.
  TSA_KERNEL_FN void rotate_rhs(Lanes& lanes, Carry& carry, const Step& step, const Value& b,
                                Value& y, Scratch& scratch) const {
    lanes.mul(scratch.below, b, step.scale);
    TSA_UNROLL_BANDS
    for (int i = 0; i < width.lower; ++i) {
      const Value& low = i + 1 < width.lower ? carry.entries[i + 1] : scratch.below;
      const Value& top = i == 0 ? carry.entries[0] : i % 2 ? y : scratch.lead;
      Value& new_top = i % 2 ? scratch.lead : y;
      lanes.dot(new_top, lanes.conj(step.cos[i]), top, lanes.conj(step.sin[i]), low);
      lanes.cross(carry.entries[i], step.cos[i], low, step.sin[i], top);
    }
    lanes.mul(y, width.lower % 2 ? y : scratch.lead, step.inverse_pivot);
  }

  // Turns y[i] into x[i], in place. The carry holds x[i + 1] onwards.
  TSA_KERNEL_FN void back_substitute(Lanes& lanes, Carry& carry, const Value* upper,
                                     Value& x) const {
    TSA_UNROLL_BANDS
    for (int j = span() - 1; j >= 0; --j) {
      lanes.sub_product(x, upper[j], carry.entries[j]);
      lanes.copy(carry.entries[j], j > 0 ? carry.entries[j - 1] : x);
    }
  }

  // Takes b[t - K] and gives y[t - K] of y = P^-1 U^-T b. The carry holds what earlier rows add.
  TSA_KERNEL_FN void forward_substitute(Lanes& lanes, Carry& carry, const Step& step,
                                        const Value* upper, const Value& b, Value& y) const {
    lanes.sub(y, b, carry.entries[0]);
    TSA_UNROLL_BANDS
    for (int j = 0, n = span(); j + 1 < n; ++j) {
      lanes.copy(carry.entries[j], carry.entries[j + 1]);
      lanes.add_product(carry.entries[j], upper[j], y);
    }
    lanes.mul(carry.entries[span() - 1], upper[span() - 1], y);
    lanes.mul(y, y, step.inverse_pivot);
  }

  // Takes y[t - K], which it overwrites, and gives x[t] of x = D Q'^T y.
  TSA_KERNEL_FN void unrotate(Lanes& lanes, Carry& carry, const Value* cos, const Value* sin,
                              const Real& scale, Value& y, Value& x) const {
    TSA_UNROLL_BANDS
    for (int i = width.lower - 1; i >= 0; --i) {
      const Value& low = carry.entries[i];
      lanes.dot(i + 1 < width.lower ? carry.entries[i + 1] : x, lanes.conj(sin[i]), y, cos[i], low);
      lanes.cross(i > 0 ? y : carry.entries[0], lanes.conj(cos[i]), y, sin[i], low);
    }
    lanes.mul(x, x, scale);
  }

  // Gives row t of the bands of A^-T, in a sweep up. `inverse` starts as zeros, and holds span() +
  // 1 rows of the inverse with only the rotations from step t + 1 on applied. This serves the
  // gradient of log|det A|: differentiating the rotations instead would be wrong where both inputs
  // of one are near 0.
  TSA_KERNEL_FN void invert(Lanes& lanes, Carry* inverse, const Step& step, const Value* upper,
                            Value* row, Scratch& scratch) const {
    for (int i = 0; i < width.lower; ++i) {
      lanes.fill(scratch.below, 0);
      for (int j = span(); j > 0; --j) {
        lanes.sub_product(scratch.below, upper[j - 1], inverse[j - 1].entries[i]);
        lanes.copy(inverse[j].entries[i], inverse[j - 1].entries[i]);
      }
      lanes.copy(inverse[0].entries[i], scratch.below);
    }
    for (int j = 0, n = span(); j <= n; ++j) {
      lanes.fill(scratch.lead, 0);
      if (j == 0) lanes.copy(scratch.lead, lanes.as_value(step.inverse_pivot));
      unrotate(lanes, inverse[j], step.cos, step.sin, step.scale, scratch.lead, row[j]);
    }
  }
};

}  // namespace tsa::banded
