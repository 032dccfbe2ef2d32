// The Whittaker smoother as a least-squares problem, solved point by point for many series at once.
//
// The normal equations lose the weights to rounding once lam is large, and any method that takes
// differences of z loses L^Order roundoffs across a gap of L points. So the unknowns here are the
// differences themselves. The state at point i is t = (z, its first difference, ...), with Order
// entries, and t[Order] is the difference that lam penalises. They look backwards:
//
//   t[k] at point i - 1  =  t[k] + spans[k] t[k + 1]  at point i
//
// The points before the first are a gap like any other, so the start needs no special case.
//
// All that the points so far say about t is a window of Order weighted equations, in a unit upper
// triangle. Each point takes two sets of Givens rotations, in the form that has no square roots.
// The first set takes the penalised difference out of the window, which finishes an equation for
// it. The second takes the sample in, and leaves a rest: an equation with no unknown in it.
//
// `Lanes` is the arithmetic of banded_qr.h, and:
//
//   reciprocal(d, x)   min(d, x, y)   add_number(d, x, number)
//   below(mask, x, number)             false for NaN
//   is_number(mask, x)                 false for NaN, and true for an infinity
//   select(d, mask, x, y)              d = mask ? x : y
#pragma once

#include "csrc/portable/banded_qr.h"

namespace tsa::banded {

// The weights and lam of a series are scaled so that the largest is about kTop, which leaves room
// for sums above and for light weights below. kLeastLam is then added to lam, so that even a lam of
// 0 determines z in a gap between samples.
template <class Number>
struct WeightRange;

template <>
struct WeightRange<float> {
  static constexpr float kTop = 0x1p40f, kLeastLam = 0x1p-48f;
};

template <>
struct WeightRange<double> {
  static constexpr double kTop = 0x1p100, kLeastLam = 0x1p-400;
};

struct SmootherOptions {
  bool is_long;    // sums are compensated
  bool is_scaled;  // false promises that `largest` was kTop, which spares multiplying by 1
  bool wants_gradients, wants_weights_gradient;
};

template <int Order, class Lanes>
struct SmootherFilter {
  using Value = typename Lanes::Value;
  using Mask = typename Lanes::Mask;
  using Number = typename Lanes::Number;

  static constexpr Number kSmallest = Range<Number>::kSmallest, kNan = __builtin_nanf("");
  // The column of an equation that holds its right-hand side.
  static constexpr int kRhs = Order;

  // The inputs at one point. `force` and `pull` are explained in smoother_jobs.h.
  struct Point {
    Value y, weight, lam, spans[Order], force, pull;
  };

  // Turns the equations `top` and `low` into cos top + sin low, and low - lead top.
  struct Rotation {
    Value lead, cos, sin;
  };

  // Rotation k of each set involves equation k of the window.
  struct Step {
    Rotation penalty[Order], sample[Order];
  };

  // A number that every point changes a little. In a long series float32 would round the changes
  // away, or always to the same side, so `error` collects what `value` has missed (Kahan's sum).
  struct Sum {
    Value value, error;
  };

  struct Scratch {
    Value zero, weight, y, lam, finished_weight, inverse, low[Order + 1], term, factor, spare;
    Mask mask, is_fast;
  };

  Sum weights[Order];
  // Equation k has a 1 in column k, and the entries after it are stored.
  Sum rows[Order][Order + 1];
  // z and the right-hand sides are relative to this level, which follows the data, so that a large
  // offset costs no digits.
  Value level;
  Value scale, least_input;

  // For a pass before all others, which finds the `largest` that `start` takes.
  static TSA_KERNEL_FN void measure(Lanes& lanes, Value& largest, const Point& point, Scratch& s) {
    weight_of(lanes, point, s);
    lanes.max(largest, largest, s.weight);
    lanes.max(largest, largest, point.lam);
  }

  TSA_KERNEL_FN void start(Lanes& lanes, const Value& largest) {
    constexpr Number kTop = WeightRange<Number>::kTop;
    lanes.add_number(scale, largest, kSmallest * kTop);
    lanes.inverse_scale(scale, scale);
    lanes.mul_number(scale, scale, kTop / 2);
    for (int k = 0; k < Order; ++k) {
      clear(lanes, weights[k]);
      for (int j = k + 1; j <= kRhs; ++j) clear(lanes, rows[k][j]);
    }
    lanes.fill(level, 0);
    lanes.fill(least_input, 0);
  }

  // Leaves the scaled weight, lam and y of the point in the scratch. A y without weight is 0.
  TSA_KERNEL_FN void read(Lanes& lanes, const Point& point, Scratch& s, bool is_scaled) const {
    weight_of(lanes, point, s);
    if (is_scaled) lanes.mul(s.weight, s.weight, scale);
    lanes.at_least(s.mask, s.weight, kSmallest);
    lanes.select(s.y, s.mask, point.y, s.zero);
    if (is_scaled) lanes.mul(s.lam, point.lam, scale);
    lanes.add_number(s.lam, is_scaled ? s.lam : point.lam, WeightRange<Number>::kLeastLam);
  }

  // Moves the window on to the next point. The equation that this finishes is
  // t[Order] + sum(finished[j] t[j]) = finished[kRhs], and its weight is left in the scratch.
  TSA_KERNEL_FN void take_penalty(Lanes& lanes, const Point& point, Step& step, Value* finished,
                                  Scratch& s, bool is_long) {
    lanes.min(least_input, least_input, s.weight);
    lanes.min(least_input, least_input, point.lam);
    lanes.min(least_input, least_input, point.spans[0]);
    TSA_UNROLL
    for (int k = Order - 1; k >= 0; --k) {
      Rotation& r = step.penalty[k];
      const bool is_first = k == Order - 1;
      TSA_UNROLL
      for (int j = Order; j > k; --j) {
        Value& change = j == Order ? r.lead : s.term;
        j == k + 1 ? lanes.copy(change, point.spans[k])
                   : lanes.mul(change, point.spans[j - 1], rows[k][j - 1].value);
        if (j < Order) add(lanes, rows[k][j], change, is_long);
      }

      const Value& top_weight = is_first ? s.lam : s.finished_weight;
      lanes.mul(r.sin, weights[k].value, r.lead);
      lanes.copy(s.spare, top_weight);
      lanes.add_product(s.spare, r.sin, r.lead);
      lanes.reciprocal(s.inverse, s.spare);
      lanes.mul(r.cos, top_weight, s.inverse);
      lanes.copy(s.finished_weight, s.spare);
      if (is_long) lanes.sub(s.spare, s.zero, r.sin);
      lanes.mul(r.sin, r.sin, s.inverse);
      if (is_long) choose_form(lanes, r, s);
      shrink(lanes, weights[k], r, s.spare, s, is_long);

      lanes.copy(finished[k], r.sin);
      if (is_first) {
        lanes.mul(finished[kRhs], r.sin, rows[k][kRhs].value);
        continue;
      }
      TSA_UNROLL
      for (int j = k + 1; j <= kRhs; ++j) {
        lanes.mul(s.term, r.lead, finished[j]);
        lanes.dot(finished[j], r.cos, finished[j], r.sin, rows[k][j].value);
        subtract(lanes, rows[k][j], s.term, s, is_long);
      }
    }
  }

  // Takes in the sample that `read` left in the scratch. What remains of its equation, the rest, is
  // 0 = s.low[kRhs], with the weight s.weight.
  TSA_KERNEL_FN void take_sample(Lanes& lanes, Step& step, Scratch& s, bool is_long) {
    lanes.fill(s.low[0], 1);
    TSA_UNROLL
    for (int k = 0; k < Order; ++k) {
      Rotation& r = step.sample[k];
      lanes.copy(r.lead, s.low[k]);
      lanes.copy(r.cos, weights[k].value);
      lanes.mul(r.sin, s.weight, r.lead);
      lanes.mul(s.term, r.sin, r.lead);
      add(lanes, weights[k], s.term, is_long);
      // Where neither equation has a weight, the rotation is the identity.
      lanes.at_least(s.mask, weights[k].value, kSmallest);
      lanes.reciprocal(s.inverse, weights[k].value);
      lanes.mul(r.cos, r.cos, s.inverse);
      lanes.mul(r.sin, r.sin, s.inverse);
      lanes.keep(r.cos, s.mask, 1);
      lanes.keep(r.sin, s.mask, 0);
      lanes.mul(s.weight, s.weight, r.cos);

      if (k == 0) move_level(lanes, r, s, is_long);
      if (is_long) choose_form(lanes, r, s);
      TSA_UNROLL
      for (int j = k + 1; j <= kRhs; ++j) {
        if (k == 0 && j < kRhs) {
          // The sample's equation has a 0 here.
          lanes.sub(s.low[j], s.zero, rows[k][j].value);
          shrink(lanes, rows[k][j], r, s.low[j], s, is_long);
        } else {
          lanes.copy(s.spare, s.low[j]);
          lanes.sub_product(s.low[j], r.lead, rows[k][j].value);
          blend(lanes, rows[k][j], r, s.spare, s.low[j], s, is_long);
        }
      }
    }
  }

  // After the last point: a negative input makes the first weight NaN, and so every result.
  TSA_KERNEL_FN void spoil_if_negative(Lanes& lanes, Scratch& s) {
    lanes.at_least(s.mask, least_input, 0);
    lanes.keep(weights[0].value, s.mask, kNan);
  }

  static TSA_KERNEL_FN void clear(Lanes& lanes, Sum& sum) {
    lanes.fill(sum.value, 0);
    lanes.fill(sum.error, 0);
  }

  // This overwrites `term`.
  static TSA_KERNEL_FN void add(Lanes& lanes, Sum& sum, Value& term, bool is_long) {
    if (is_long) {
      lanes.add(term, term, sum.error);
      lanes.copy(sum.error, sum.value);
    }
    lanes.add(sum.value, sum.value, term);
    if (is_long) {
      lanes.sub(sum.error, sum.error, sum.value);
      lanes.add(sum.error, sum.error, term);
    }
  }

 private:
  static TSA_KERNEL_FN void weight_of(Lanes& lanes, const Point& point, Scratch& s) {
    lanes.fill(s.zero, 0);
    lanes.is_number(s.mask, point.y);
    lanes.select(s.weight, s.mask, point.weight, s.zero);
  }

  static TSA_KERNEL_FN void subtract(Lanes& lanes, Sum& sum, Value& term, Scratch& s,
                                     bool is_long) {
    if (!is_long) return lanes.sub(sum.value, sum.value, term);
    lanes.sub(term, s.zero, term);
    add(lanes, sum, term, is_long);
  }

  // Chooses between two equal forms of a rotation, cos top + sin low and top + sin rest. The second
  // keeps a small change, which a cos near 1 would round away, but it cancels when cos is small.
  // `is_fast` marks the lanes where `top` changes fast enough to use the first.
  static TSA_KERNEL_FN void choose_form(Lanes& lanes, Rotation& r, Scratch& s) {
    lanes.below(s.is_fast, r.cos, 0.875);
    // A cos near 1 is recomputed as 1 - sin lead. As a quotient it would be rounded to the same
    // side at every point, and the errors would add up.
    lanes.fill(s.factor, 1);
    lanes.sub_product(s.factor, r.sin, r.lead);
    lanes.select(r.cos, s.is_fast, r.cos, s.factor);
    lanes.copy(s.factor, r.cos);
    lanes.keep(s.factor, s.is_fast, 1);
  }

  static TSA_KERNEL_FN void blend(Lanes& lanes, Sum& top, const Rotation& r, const Value& low,
                                  const Value& rest, Scratch& s, bool is_long) {
    if (!is_long) return lanes.dot(top.value, r.cos, top.value, r.sin, low);
    lanes.select(s.term, s.is_fast, low, rest);
    lanes.mul(s.term, s.term, r.sin);
    lanes.mul(top.value, top.value, s.factor);
    lanes.mul(top.error, top.error, s.factor);
    add(lanes, top, s.term, is_long);
  }

  // `blend` for a `low` of 0.
  static TSA_KERNEL_FN void shrink(Lanes& lanes, Sum& top, const Rotation& r, const Value& rest,
                                   Scratch& s, bool is_long) {
    is_long ? blend(lanes, top, r, s.zero, rest, s, true) : lanes.mul(top.value, top.value, r.cos);
  }

  // Moves the level to the value that the first right-hand side will have once the sample is in, so
  // that what is stored relative to the level stays near 0.
  TSA_KERNEL_FN void move_level(Lanes& lanes, const Rotation& r, Scratch& s, bool is_long) {
    lanes.sub(s.term, s.y, level);
    lanes.sub(s.term, s.term, rows[0][kRhs].value);
    lanes.copy(s.spare, level);
    lanes.add(level, level, rows[0][kRhs].value);
    lanes.add_product(level, r.sin, s.term);
    lanes.sub(s.term, s.spare, level);
    add(lanes, rows[0][kRhs], s.term, is_long);
    lanes.sub(s.low[kRhs], s.y, level);
  }
};

}  // namespace tsa::banded
