#include "ordering.h"

#include <algorithm>

namespace stand_in {
namespace {

constexpr const char* kPipeNames[kPipes] = {"S", "V", "MTE2", "MTE3", "MTE1", "M", "FIX"};

}  // namespace

// The scalar unit issues everything, so what it has waited for precedes all later instructions.
// Its own accesses to UB still need an event.
void Ordering::learn_from_scalar(pipe_t pipe) {
  for (int other = PIPE_S + 1; other < kPipes; ++other) {
    finished_[pipe][other] = std::max(finished_[pipe][other], finished_[PIPE_S][other]);
  }
}

void Ordering::issue(pipe_t pipe) {
  learn_from_scalar(pipe);
  if (pipe == PIPE_S) barrier(PIPE_S);  // only the scalar unit runs in program order
  pipe_ = pipe;
  ++issued_[pipe];
}

void Ordering::fail_hazard(const char* memory, bool writes, int other, bool other_wrote) const {
  const char* access = writes ? "writes" : "reads";
  const char* earlier = other_wrote ? "writing" : "reading";
  if (other == pipe_) {
    fail("hazard",
         "%s %s that an earlier %s instruction may still be %s; PipeBarrier<PIPE_%s> is missing",
         access, memory, kPipeNames[other], earlier, kPipeNames[other]);
  }
  fail("hazard", "%s %s that %s may still be %s; the event %s_%s is missing", access, memory,
       kPipeNames[other], earlier, kPipeNames[other], kPipeNames[pipe_]);
}

std::optional<Ordering::Clock>& Ordering::flag(Event event, int id) {
  if (id < 0 || id >= kEventIds) fail("flag", "event id %d is outside 0 to %d", id, kEventIds - 1);
  return flags_[event.from][event.to][id];
}

void Ordering::set(Event event, int id) {
  auto& raised = flag(event, id);
  if (raised) {
    fail("flag", "%s_%s id %d is set twice without a wait", kPipeNames[event.from],
         kPipeNames[event.to], id);
  }
  learn_from_scalar(event.from);
  raised = finished_[event.from];
  (*raised)[event.from] = issued_[event.from];
}

void Ordering::wait(Event event, int id) {
  auto& raised = flag(event, id);
  if (!raised) {
    fail("flag", "%s_%s id %d is awaited but not set", kPipeNames[event.from], kPipeNames[event.to],
         id);
  }
  for (int other = 0; other < kPipes; ++other) {
    finished_[event.to][other] = std::max(finished_[event.to][other], (*raised)[other]);
  }
  raised.reset();
}

void Ordering::barrier(pipe_t pipe) {
  if (pipe == PIPE_ALL) {
    finished_.fill(issued_);
  } else {
    finished_[pipe][pipe] = issued_[pipe];
  }
}

void Ordering::check_no_flag_raised() const {
  for (int from = 0; from < kPipes; ++from) {
    for (int to = 0; to < kPipes; ++to) {
      for (int id = 0; id < kEventIds; ++id) {
        if (flags_[from][to][id]) {
          fail("flag", "%s_%s id %d is still set at exit", kPipeNames[from], kPipeNames[to], id);
        }
      }
    }
  }
}

}  // namespace stand_in
