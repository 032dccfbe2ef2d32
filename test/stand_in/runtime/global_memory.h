// What the cores of a launch have done to GM, as intervals of bytes with a common history.
#pragma once

#include <map>
#include <vector>

#include "ordering.h"

namespace stand_in {

// Bytes that one core read `reads` times and wrote `writes` times; _counts.py has the same layout.
struct Span {
  uint64_t begin, end, core, reads, writes;
};

// Fails unless the bytes lie in the tensor's declared range and in one device allocation.
void check_bounds(const Global& at, size_t bytes);

// Sorts the spans of a whole launch, and fails if a byte that one core wrote is touched by another.
void check_cores_apart(std::vector<Span>& spans);

// One core's accesses.
class GlobalHistory {
 public:
  // Checks an access by the current instruction and records it. MTE3 and FIX write.
  void access(const Ordering& ordering, uintptr_t begin, size_t bytes);
  void append_spans(uint64_t core, std::vector<Span>& spans) const;

 private:
  struct Interval {
    uintptr_t end;
    Tick last_load = 0, last_store = 0;
    uint32_t reads = 0, writes = 0;
  };
  using Intervals = std::map<uintptr_t, Interval>;

  // Returns the first interval at or after `address`, cutting the one that straddles it.
  Intervals::iterator split_at(uintptr_t address);

  Intervals intervals_;
  pipe_t store_pipe_ = PIPE_MTE3;  // a core has only one
};

}  // namespace stand_in
