// Flags and barriers between the pipes of a core.
#pragma once

#include "machine.h"

namespace stand_in {

constexpr uint8_t event_code(pipe_t from, pipe_t to) { return from << 4 | to; }

}  // namespace stand_in

namespace AscendC {

using TEventID = int8_t;

enum class HardEvent : uint8_t {
  S_V = stand_in::event_code(PIPE_S, PIPE_V),
  S_MTE2 = stand_in::event_code(PIPE_S, PIPE_MTE2),
  S_MTE3 = stand_in::event_code(PIPE_S, PIPE_MTE3),
  V_S = stand_in::event_code(PIPE_V, PIPE_S),
  V_MTE2 = stand_in::event_code(PIPE_V, PIPE_MTE2),
  V_MTE3 = stand_in::event_code(PIPE_V, PIPE_MTE3),
  MTE2_S = stand_in::event_code(PIPE_MTE2, PIPE_S),
  MTE2_V = stand_in::event_code(PIPE_MTE2, PIPE_V),
  MTE2_MTE3 = stand_in::event_code(PIPE_MTE2, PIPE_MTE3),
  MTE3_S = stand_in::event_code(PIPE_MTE3, PIPE_S),
  MTE3_V = stand_in::event_code(PIPE_MTE3, PIPE_V),
  MTE3_MTE2 = stand_in::event_code(PIPE_MTE3, PIPE_MTE2),
  MTE2_MTE1 = stand_in::event_code(PIPE_MTE2, PIPE_MTE1),
  MTE1_MTE2 = stand_in::event_code(PIPE_MTE1, PIPE_MTE2),
  MTE1_M = stand_in::event_code(PIPE_MTE1, PIPE_M),
  M_MTE1 = stand_in::event_code(PIPE_M, PIPE_MTE1),
  M_FIX = stand_in::event_code(PIPE_M, PIPE_FIX),
  FIX_M = stand_in::event_code(PIPE_FIX, PIPE_M),
};

constexpr stand_in::Event pipes_of(HardEvent event) {
  return {pipe_t(uint8_t(event) >> 4), pipe_t(uint8_t(event) & 15)};
}

template <HardEvent event>
void SetFlag(int32_t eventID) {
  stand_in::set_flag(pipes_of(event), eventID);
}

template <HardEvent event>
void WaitFlag(int32_t eventID) {
  stand_in::wait_flag(pipes_of(event), eventID);
}

template <pipe_t pipe>
void PipeBarrier() {
  static_assert(pipe != PIPE_S, "PipeBarrier: the scalar pipe has no barrier");
  stand_in::pipe_barrier(pipe);
}

}  // namespace AscendC
