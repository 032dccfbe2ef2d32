// What a kernel can compute with smoother_filter.h. A back end runs every job in the same way:
//
//   job.start(largest)
//   job.down(point, kept)          for each point, first to last
//   job.turn()
//   job.up(point, kept, outputs)   for each point, last to first, if the job keeps anything
//   job.total(total)               if the caller wants one number for the series
//
// A job, its `Kept` and its `Scratch` consist of Values and Masks alone, so that a back end can
// store them, or give them tiles, word by word.
#pragma once

#include "csrc/portable/smoother.h"
#include "csrc/portable/smoother_filter.h"

namespace tsa::banded {

// The job that smooths: output 0 is z, the smoothed series.
template <int Order, class Lanes>
struct SmoothedValues {
  using Filter = SmootherFilter<Order, Lanes>;
  using Value = typename Lanes::Value;
  using Point = typename Filter::Point;
  static constexpr SmootherJob kJob = SmootherJob::kValues;
  static constexpr int kWords = kept_words(kJob, Order);

  struct Kept {
    Value finished[Order + 1], level;
  };
  struct Scratch : Filter::Scratch {
    typename Filter::Step step;
  };

  Filter filter;
  typename Filter::Sum state[Order];

  TSA_KERNEL_FN void start(Lanes& lanes, const Value& largest) { filter.start(lanes, largest); }

  TSA_KERNEL_FN void down(Lanes& lanes, const Point& point, Kept& kept, Scratch& s,
                          SmootherOptions options) {
    lanes.copy(kept.level, filter.level);
    filter.read(lanes, point, s, options.is_scaled);
    filter.take_penalty(lanes, point, s.step, kept.finished, s, options.is_long);
    filter.take_sample(lanes, s.step, s, options.is_long);
  }

  // Solves the window for the state at the last point. With fewer samples than Order, the last
  // equations are still 0 = 0, so z is the polynomial of least degree through the samples.
  TSA_KERNEL_FN void turn(Lanes& lanes, Scratch& s) {
    filter.spoil_if_negative(lanes, s);
    for (int k = Order - 1; k >= 0; --k) {
      Filter::clear(lanes, state[k]);
      lanes.copy(state[k].value, filter.rows[k][Filter::kRhs].value);
      for (int j = k + 1; j < Order; ++j)
        lanes.sub_product(state[k].value, filter.rows[k][j].value, state[j].value);
    }
    lanes.at_least(s.mask, filter.weights[0].value, Filter::kSmallest);
    lanes.keep(state[0].value, s.mask, Filter::kNan);
  }

  TSA_KERNEL_FN void up(Lanes& lanes, const Point& point, const Kept& kept, Value* outputs,
                        Scratch& s, SmootherOptions options) {
    lanes.add(outputs[0], filter.level, state[0].value);
    lanes.sub(s.term, filter.level, kept.level);
    lanes.copy(filter.level, kept.level);
    Filter::add(lanes, state[0], s.term, options.is_long);

    Value& difference = s.spare;
    lanes.copy(difference, kept.finished[Filter::kRhs]);
    TSA_UNROLL
    for (int j = Order - 1; j >= 0; --j)
      lanes.sub_product(difference, kept.finished[j], state[j].value);
    TSA_UNROLL
    for (int k = 0; k < Order; ++k) {
      lanes.mul(s.term, point.spans[k], k + 1 < Order ? state[k + 1].value : difference);
      Filter::add(lanes, state[k], s.term, options.is_long);
    }
  }

  TSA_KERNEL_FN void total(Lanes&, Value&, Scratch&) {}
};

// What derivatives need. With u the penalised differences of z, let (q, p) be how (z, u) move when
// -2 sum(force z + pull u) joins the sum that is minimised. Then
//
//   the response is    z - y + q,  u + p
//   the gradients of sum(force z) with respect to y, the weights and lam are
//                      weight q,   -q (z - y),   -p u
//
// z - y and u can be far smaller than z, so neither is taken from z. Each is the residual of an
// equation that the filter took in, and undoing the rotations gives it to its own precision.
template <int Order, class Lanes>
struct SmootherResponse {
  using Filter = SmootherFilter<Order, Lanes>;
  using Value = typename Lanes::Value;
  using Point = typename Filter::Point;
  using Rotation = typename Filter::Rotation;
  static constexpr SmootherJob kJob = SmootherJob::kResponse;
  static constexpr int kWords = kept_words(kJob, Order);

  struct Kept {
    typename Filter::Step step;
    Value rest, finished_move;
  };
  struct Scratch : Filter::Scratch {
    Value finished[Order + 1], misfit, u, q, p;
  };

  Filter filter;
  // Going down, the force on each equation of the window. Going up, how far forces move it.
  Value moves[Order];
  Value residuals[Order];
  // Two ways to sum the gradient of a lam that the whole series shares, each with the sum of its
  // terms' magnitudes. `total` chooses between them.
  Value by_penalty, by_penalty_size, by_samples, by_samples_size, lam;

  TSA_KERNEL_FN void start(Lanes& lanes, const Value& largest) {
    filter.start(lanes, largest);
    for (int k = 0; k < Order; ++k) {
      lanes.fill(moves[k], 0);
      lanes.fill(residuals[k], 0);
    }
    lanes.fill(by_penalty, 0);
    lanes.fill(by_penalty_size, 0);
    lanes.fill(by_samples, 0);
    lanes.fill(by_samples_size, 0);
  }

  TSA_KERNEL_FN void down(Lanes& lanes, const Point& point, Kept& kept, Scratch& s,
                          SmootherOptions options) {
    filter.read(lanes, point, s, options.is_scaled);
    // A finite y is kept even if its weight is 0: it changes no z, but the gradient of that weight
    // depends on it.
    find_finite(lanes, point.y, s);
    lanes.select(s.y, s.mask, point.y, s.y);
    lanes.copy(lam, s.lam);

    filter.take_penalty(lanes, point, kept.step, s.finished, s, options.is_long);
    lanes.copy(s.p, point.pull);
    TSA_UNROLL
    for (int k = Order - 1; k >= 0; --k) turn_forces(lanes, kept.step.penalty[k], s.p, moves[k], s);
    lanes.mul(kept.finished_move, s.p, s.inverse);

    filter.take_sample(lanes, kept.step, s, options.is_long);
    lanes.copy(s.q, point.force);
    TSA_UNROLL
    for (int k = 0; k < Order; ++k) turn_forces(lanes, kept.step.sample[k], moves[k], s.q, s);
    lanes.sub(kept.rest, s.zero, s.low[Filter::kRhs]);
  }

  TSA_KERNEL_FN void turn(Lanes& lanes, Scratch& s) {
    filter.spoil_if_negative(lanes, s);
    lanes.fill(s.zero, 0);
    for (int k = 0; k < Order; ++k) {
      lanes.reciprocal(s.inverse, filter.weights[k].value);
      lanes.mul(moves[k], moves[k], s.inverse);
      lanes.below(s.mask, filter.weights[k].value, Filter::kSmallest);
      lanes.select(moves[k], s.mask, s.zero, moves[k]);
    }
  }

  TSA_KERNEL_FN void up(Lanes& lanes, const Point& point, const Kept& kept, Value* outputs,
                        Scratch& s, SmootherOptions options) {
    filter.read(lanes, point, s, options.is_scaled);
    lanes.copy(s.misfit, kept.rest);
    lanes.fill(s.u, 0);
    undo(lanes, kept.step, residuals, s.misfit, s.u, s);
    lanes.fill(s.q, 0);
    lanes.copy(s.p, kept.finished_move);
    undo(lanes, kept.step, moves, s.q, s.p, s);

    // A series without samples does not respond, even to a force that is NaN.
    lanes.below(s.mask, filter.weights[0].value, Filter::kSmallest);
    lanes.select(s.q, s.mask, s.zero, s.q);
    lanes.select(s.p, s.mask, s.zero, s.p);
    if (options.wants_gradients) return multiply_out(lanes, point, outputs, s, options);
    lanes.copy(outputs[0], s.misfit);
    lanes.add_product(outputs[0], s.q, filter.scale);
    lanes.copy(outputs[1], s.u);
    lanes.add_product(outputs[1], s.p, filter.scale);
  }

  // Scaling lam and all weights alike changes nothing, so the gradient of lam also follows from
  // those of the weights. Either sum can lose its digits to cancellation, so this takes the one
  // whose terms are smaller.
  TSA_KERNEL_FN void total(Lanes& lanes, Value& gradient, Scratch& s) {
    lanes.reciprocal(s.inverse, lam);
    lanes.mul(by_samples, by_samples, s.inverse);
    lanes.mul(by_samples, by_samples, filter.scale);
    lanes.mul(s.term, by_samples_size, s.inverse);
    lanes.mul(s.term, s.term, filter.scale);
    lanes.sub(s.term, s.term, by_penalty_size);
    lanes.at_least(s.mask, s.term, 0);
    lanes.select(gradient, s.mask, by_penalty, by_samples);
  }

 private:
  static TSA_KERNEL_FN void find_finite(Lanes& lanes, const Value& y, Scratch& s) {
    lanes.magnitude(s.term, y);
    lanes.below(s.mask, s.term, __builtin_inff());
  }

  // The forces on the two equations become those on the rotated ones.
  static TSA_KERNEL_FN void turn_forces(Lanes& lanes, const Rotation& r, Value& top, Value& low,
                                        Scratch& s) {
    lanes.copy(s.term, low);
    lanes.cross(low, r.cos, low, r.sin, top);
    lanes.add_product(top, r.lead, s.term);
  }

  // The residuals of the rotated equations become those of the two that went in.
  static TSA_KERNEL_FN void unrotate(Lanes& lanes, const Rotation& r, Value& top, Value& low,
                                     Scratch& s) {
    lanes.copy(s.term, low);
    lanes.dot(low, r.cos, low, r.lead, top);
    lanes.sub_product(top, r.sin, s.term);
  }

  static TSA_KERNEL_FN void undo(Lanes& lanes, const typename Filter::Step& step, Value* window,
                                 Value& sample, Value& penalty, Scratch& s) {
    TSA_UNROLL
    for (int k = Order - 1; k >= 0; --k) unrotate(lanes, step.sample[k], window[k], sample, s);
    TSA_UNROLL
    for (int k = 0; k < Order; ++k) unrotate(lanes, step.penalty[k], penalty, window[k], s);
  }

  static TSA_KERNEL_FN void count_in(Lanes& lanes, Value& sum, Value& size, const Value& term,
                                     Scratch& s) {
    lanes.add(sum, sum, term);
    lanes.magnitude(s.spare, term);
    lanes.add(size, size, s.spare);
  }

  TSA_KERNEL_FN void multiply_out(Lanes& lanes, const Point& point, Value* outputs, Scratch& s,
                                  SmootherOptions options) {
    lanes.mul(outputs[0], s.weight, s.q);
    lanes.mul(s.term, outputs[0], s.misfit);
    count_in(lanes, by_samples, by_samples_size, s.term, s);

    lanes.sub(s.factor, s.zero, filter.scale);
    lanes.mul(outputs[2], s.p, s.factor);
    lanes.mul(outputs[2], outputs[2], s.u);
    count_in(lanes, by_penalty, by_penalty_size, outputs[2], s);

    if (!options.wants_weights_gradient) return;
    lanes.mul(outputs[1], s.q, s.factor);
    lanes.mul(outputs[1], outputs[1], s.misfit);
    find_finite(lanes, point.y, s);
    lanes.keep(outputs[1], s.mask, 0);
  }
};

// The job that scores a lam by generalised cross-validation. Its total is sum(weight (z - y)^2) /
// (n - trace(H))^2, for n samples and z = H y.
//
// Imagine noise of variance 1 / weight on each sample, and none on the penalties. Then n - trace(H)
// is the sum over the rests of weight times variance. The numerator is the variance of one
// combination of the rests, in which each counts by its weight times its value. So following the
// covariances through the rotations gives both, with no sweep up.
template <int Order, class Lanes>
struct SmootherScore {
  using Filter = SmootherFilter<Order, Lanes>;
  using Value = typename Lanes::Value;
  using Point = typename Filter::Point;
  static constexpr SmootherJob kJob = SmootherJob::kScore;
  static constexpr int kWords = kept_words(kJob, Order);
  // Indices into `covariances`. The window's equations come first, then the penalty or sample that
  // is being rotated in, and then the combination of the rests.
  static constexpr int kPassing = Order, kCombination = Order + 1;

  struct Kept {
    Value finished[Order + 1];
  };
  struct Scratch : Filter::Scratch {
    typename Filter::Step step;
  };

  Filter filter;
  Value covariances[kPassing + 1][kCombination + 1];
  typename Filter::Sum squares, freedom;

  TSA_KERNEL_FN void start(Lanes& lanes, const Value& largest) {
    filter.start(lanes, largest);
    for (int i = 0; i <= kPassing; ++i) {
      for (int j = 0; j <= kCombination; ++j) lanes.fill(covariances[i][j], 0);
    }
    Filter::clear(lanes, squares);
    Filter::clear(lanes, freedom);
  }

  TSA_KERNEL_FN void down(Lanes& lanes, const Point& point, Kept& kept, Scratch& s,
                          SmootherOptions options) {
    filter.read(lanes, point, s, options.is_scaled);
    filter.take_penalty(lanes, point, s.step, kept.finished, s, options.is_long);
    clear_passing(lanes);
    TSA_UNROLL
    for (int k = Order - 1; k >= 0; --k) rotate(lanes, s.step.penalty[k], kPassing, k, s);

    clear_passing(lanes);
    Value* const rest = covariances[kPassing];
    lanes.reciprocal(rest[kPassing], s.weight);
    lanes.at_least(s.mask, s.weight, Filter::kSmallest);
    lanes.keep(rest[kPassing], s.mask, 0);
    filter.take_sample(lanes, s.step, s, options.is_long);
    TSA_UNROLL
    for (int k = 0; k < Order; ++k) rotate(lanes, s.step.sample[k], k, kPassing, s);

    lanes.mul(s.term, s.weight, rest[kPassing]);
    Filter::add(lanes, freedom, s.term, options.is_long);
    Value& share = s.spare;
    lanes.mul(share, s.weight, s.low[Filter::kRhs]);
    lanes.mul_number(s.term, rest[kCombination], 2);
    lanes.add_product(s.term, share, rest[kPassing]);
    lanes.mul(s.term, s.term, share);
    Filter::add(lanes, squares, s.term, options.is_long);
    TSA_UNROLL
    for (int k = 0; k < Order; ++k) lanes.add_product(covariances[k][kCombination], share, rest[k]);
  }

  TSA_KERNEL_FN void turn(Lanes& lanes, Scratch& s) { filter.spoil_if_negative(lanes, s); }

  TSA_KERNEL_FN void total(Lanes& lanes, Value& score, Scratch& s) {
    lanes.reciprocal(s.inverse, freedom.value);
    lanes.mul(score, squares.value, s.inverse);
    lanes.mul(score, score, s.inverse);
    lanes.reciprocal(s.inverse, filter.scale);
    lanes.mul(score, score, s.inverse);
    lanes.at_least(s.mask, filter.weights[0].value, Filter::kSmallest);
    lanes.keep(score, s.mask, Filter::kNan);
  }

 private:
  TSA_KERNEL_FN void clear_passing(Lanes& lanes) {
    TSA_UNROLL
    for (int j = 0; j <= kCombination; ++j) {
      lanes.fill(covariances[kPassing][j], 0);
      if (j < Order) lanes.fill(covariances[j][kPassing], 0);
    }
  }

  static TSA_KERNEL_FN void rotate_pair(Lanes& lanes, const typename Filter::Rotation& r,
                                        Value& top, Value& low, Scratch& s) {
    lanes.copy(s.term, low);
    lanes.sub_product(low, r.lead, top);
    lanes.dot(top, r.cos, top, r.sin, s.term);
  }

  TSA_KERNEL_FN void rotate(Lanes& lanes, const typename Filter::Rotation& r, int top, int low,
                            Scratch& s) {
    TSA_UNROLL
    for (int j = 0; j <= kCombination; ++j)
      rotate_pair(lanes, r, covariances[top][j], covariances[low][j], s);
    TSA_UNROLL
    for (int i = 0; i <= kPassing; ++i)
      rotate_pair(lanes, r, covariances[i][top], covariances[i][low], s);
  }
};

}  // namespace tsa::banded
