// Makes banded solutions accurate componentwise. `Lanes` is described in banded_qr.h.
//
// Every solution by QR has its residual checked. Row scaling cures badly scaled rows, but a badly
// scaled column then shrinks its neighbours' share of each row. So a system whose residual is too
// large is solved again with one scale for all rows, under which QR is blind to column scales. If
// that fails too, it goes back to row scaling and is refined. No system's result depends on the
// others in its tile.
#pragma once

#include "csrc/portable/banded_qr.h"

namespace tsa::banded {

// The vectors that a sweep can read or write. The last two are the solver's own temporaries.
enum class Vector { kB, kX, kSolution, kCorrection };

enum class Decision { kSuspect, kConfirm, kReconfirm, kUseOneScale, kUseRowScales };

template <class Lanes>
struct Refinement {
  using Value = typename Lanes::Value;
  using Real = typename Lanes::Real;
  using Mask = typename Lanes::Mask;
  using Number = typename Lanes::Number;
  using Limits = Range<Number>;

  // A partition of a long system has no residual of its own. It is suspect if the ratio of its row
  // sizes, or an inverse pivot, reaches its limit here. The backward error is about the roundoff
  // times that quantity.
  static constexpr Number kMaxRowSpread = 64;
  static constexpr Number kMaxInversePivot = 64;
  // The relative residual that is accepted, which is 5.7e-6 in float32, and the one below which it
  // is only the rounding error of computing it.
  static constexpr Number kTolerance = 96 * Limits::kRoundoff, kNoise = 4 * Limits::kRoundoff;
  static constexpr int kOneScaleRounds = 4;
  // A round gains about one mantissa of accuracy. This many are needed because the unknown of a
  // heavily weighted (penalty) row can be 2^-120 of the others.
  static constexpr int kRowScaleRounds = 8;

  struct State {
    Real least_size;  // rows are scaled as if they were at least this large
    Real largest_row, largest_scale, largest_inverse_pivot;
    Real doubt;   // 1 while the system may be inaccurate, then 0
    Real excess;  // of the residual over its tolerance
  };

  struct Scratch {
    Value term;
    Real size, bound;
    Mask matters;
  };

  // Solves one tile. `Solver` provides:
  //   sweep_down(vector), sweep_up(vector)
  //   measure()            puts the solution's residual in the correction, by residual() below
  //   decide(decision)     calls decide() below, and returns whether any system is doubtful
  //   update(restart)      adds the correction to each doubtful solution, or else replaces it
  //   deliver()            copies the solution to x
  template <class Solver>
  static TSA_KERNEL_FN void solve(Solver& solver) {
    solver.sweep_down(Vector::kB);
    solver.sweep_up(Vector::kSolution);
    for (int round = 0; round < kOneScaleRounds + kRowScaleRounds; ++round) {
      solver.measure();
      if (!solver.decide(round == 0 ? Decision::kConfirm : Decision::kReconfirm)) break;
      const bool restart = round == 0 || round == kOneScaleRounds;
      if (restart) solver.decide(round == 0 ? Decision::kUseOneScale : Decision::kUseRowScales);
      solver.sweep_down(restart ? Vector::kB : Vector::kCorrection);
      solver.sweep_up(Vector::kCorrection);
      solver.update(restart);
    }
    solver.deliver();
  }

  static TSA_KERNEL_FN void start(Lanes& lanes, State& state) {
    lanes.fill(state.least_size, Limits::kSmallest);
    lanes.fill(state.largest_row, 0);
    lanes.fill(state.largest_scale, 0);
    lanes.fill(state.largest_inverse_pivot, 0);
    lanes.fill(state.doubt, 1);
    lanes.fill(state.excess, 0);
  }

  // Call it for the steps that take in a real row. That leaves out the last K pivots, which are
  // small in any ill-conditioned matrix, however well it is scaled.
  template <class Step>
  static TSA_KERNEL_FN void observe(Lanes& lanes, State& state, const Step& step) {
    lanes.max(state.largest_row, state.largest_row, step.size);
    lanes.max(state.largest_scale, state.largest_scale, step.scale);
    lanes.max(state.largest_inverse_pivot, state.largest_inverse_pivot, step.inverse_pivot);
  }

  static TSA_KERNEL_FN void decide(Lanes& lanes, Decision decision, State& state, Mask& doubtful,
                                   Real& scratch) {
    if (decision == Decision::kSuspect) {
      // A row's size times its scale is in [2, 4), and the smallest row has the largest scale. So
      // this product is about twice the ratio of the largest row to the smallest.
      lanes.mul(scratch, state.largest_row, state.largest_scale);
      lanes.mul_number(scratch, scratch, kMaxInversePivot / (2 * kMaxRowSpread));
      lanes.max(scratch, scratch, state.largest_inverse_pivot);
      lanes.at_least(doubtful, scratch, kMaxInversePivot);
      lanes.fill(state.doubt, 1);
    } else if (decision == Decision::kConfirm) {
      // A NaN from the first solve means a singular system, so it is accepted as the answer.
      lanes.at_least(doubtful, state.excess, Limits::kSmallest);
    } else if (decision == Decision::kReconfirm) {
      // A NaN from a later attempt means that the attempt failed, so the system stays doubtful.
      Mask& accurate = doubtful;
      lanes.mul_number(scratch, state.excess, -1);
      lanes.at_least(accurate, scratch, -Limits::kSmallest);
      lanes.fill(scratch, -1);
      lanes.keep(scratch, accurate, 0);
      lanes.at_least(doubtful, scratch, 0);
    } else if (decision == Decision::kUseOneScale) {
      lanes.copy(state.least_size, state.largest_row);
      lanes.at_least(doubtful, state.doubt, 1);
    } else {
      lanes.fill(state.least_size, Limits::kSmallest);
      lanes.at_least(doubtful, state.doubt, 1);
    }
    lanes.keep(state.doubt, doubtful, 0);
    lanes.at_least(doubtful, state.doubt, 1);
    lanes.fill(state.excess, 0);
  }

  // One row of b - A x.
  static TSA_KERNEL_FN void residual(Lanes& lanes, State& state, const Value& b, const Value* row,
                                     const Value* x, int bands, Value& residual, Scratch& scratch) {
    lanes.magnitude(scratch.bound, b);
    for (int j = 0; j < bands; ++j) {
      lanes.mul(scratch.term, row[j], x[j]);
      lanes.sub(residual, j == 0 ? b : residual, scratch.term);
      lanes.magnitude(scratch.size, scratch.term);
      lanes.add(scratch.bound, scratch.bound, scratch.size);
    }
    // A residual that is only rounding noise becomes 0, because an ill-conditioned matrix would
    // blow it up into a large correction.
    lanes.magnitude(scratch.size, residual);
    lanes.mul_number(scratch.bound, scratch.bound, kNoise);
    lanes.sub(scratch.size, scratch.size, scratch.bound);
    lanes.at_least(scratch.matters, scratch.size, 0);
    lanes.keep(residual, scratch.matters, 0);

    // The noise was subtracted above, and this subtracts the rest of the tolerance. The excess is
    // summed over the rows because a sum, unlike a maximum, keeps a NaN on every back end.
    lanes.mul_number(scratch.bound, scratch.bound, kTolerance / kNoise - 1);
    lanes.max(scratch.size, scratch.size, scratch.bound);
    lanes.sub(scratch.size, scratch.size, scratch.bound);
    lanes.add(state.excess, state.excess, scratch.size);
  }
};

}  // namespace tsa::banded
