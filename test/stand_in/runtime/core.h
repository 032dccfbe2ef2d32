// The state of the core that is running. The cores of a launch run one after another.
#pragma once

#include <deque>
#include <vector>

#include "global_memory.h"
#include "local_memory.h"
#include "ordering.h"

namespace stand_in {

// _counts.py has the same layout.
struct Counts {
  uint64_t gm_bytes_read, gm_bytes_written, scalar_gm_reads, vector_instructions, vector_elements;
  uint64_t cube_multiply_adds;
  uint64_t threads, warp_requests, busiest_warp_requests, transactions, warp_operations, barriers;
};

struct Queue {
  enum class State { kFree, kHeld, kQueued };
  static constexpr int kNoEvent = -1;

  struct Buffer {
    Local place;
    State state = State::kFree;
    int event_id = kNoEvent;  // the flag that its next user waits for
  };

  Event filled;  // set by EnQue; FreeTensor sets the reverse
  size_t depth;
  std::vector<Buffer> buffers;
  std::deque<Buffer*> queued;
  size_t next = 0;
};

struct Core {
  int64_t index = 0, count = 0;
  bool is_cube = false, adds_atomically = false;
  const char* call = nullptr;  // the Ascend C call being checked, for messages
  Counts counts{};
  Ordering ordering;
  GlobalHistory gm;

  void* pipe = nullptr;
  int buffer_count = 0;
  int library_flags = 0;  // M_MTE1 flags that TPipe holds, from id 0 on
  std::deque<Queue> queues;
  uint8_t taken_event_ids[kPipes][kPipes]{};  // one bit per id
};

extern Core core;

// Names the current call in any violation found while it lives.
struct Call {
  explicit Call(const char* name) { core.call = name; }
  ~Call() { core.call = nullptr; }
};

void check_queues_returned();

}  // namespace stand_in
