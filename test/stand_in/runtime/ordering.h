// Which instructions are certain to have finished when another one starts: a vector clock per pipe.
#pragma once

#include <array>
#include <optional>

#include "model/machine.h"

namespace stand_in {

constexpr int kPipes = PIPE_ALL;
constexpr int kEventIds = 8;

// An instruction's number in its pipe, from 1. Zero stands for none.
using Tick = int32_t;

class Ordering {
 public:
  // Starts an instruction, which is the current one until the next call.
  void issue(pipe_t pipe);
  pipe_t pipe() const { return pipe_; }
  Tick now() const { return issued_[pipe_]; }

  // Instructions of `other` up to this tick have finished before the current one starts.
  Tick finished(int other) const { return finished_[pipe_][other]; }
  bool is_drained(int other) const { return finished(other) >= issued_[other] - (other == pipe_); }
  bool races_with(int other, Tick tick) const {
    return tick > finished(other) && !(other == pipe_ && tick == now());
  }
  [[noreturn]] void fail_hazard(const char* memory, bool writes, int other, bool other_wrote) const;

  void set(Event event, int id);
  void wait(Event event, int id);
  void barrier(pipe_t pipe);
  void check_no_flag_raised() const;

 private:
  using Clock = std::array<Tick, kPipes>;

  void learn_from_scalar(pipe_t pipe);
  std::optional<Clock>& flag(Event event, int id);

  pipe_t pipe_ = PIPE_S;
  Clock issued_{};
  std::array<Clock, kPipes> finished_{};
  std::optional<Clock> flags_[kPipes][kPipes][kEventIds];
};

}  // namespace stand_in
