// Stacks on which threads can wait for one another.
#pragma once

#include <cstddef>
#include <cstdint>

#include "model/simt_machine.h"

namespace stand_in {

struct Fiber {
  void* registers[5];
  bool started = false;
};

constexpr size_t kStackBytes = 128 << 10;
extern std::byte* const fiber_stacks;

inline bool is_on_a_fiber_stack(uintptr_t address) {
  return address - reinterpret_cast<uintptr_t>(fiber_stacks) < kMaxThreads * kStackBytes;
}

// Address space that takes memory only where it is touched.
std::byte* reserve_addresses(size_t bytes);

// The most recently released fiber, whose stack is likely to be in the cache.
Fiber& take_fiber();
void release_fiber(Fiber& fiber);
// Makes every fiber free and not started, whatever it was running.
void abandon_fibers();

// Suspends `from`. If `to` has not started, it begins with `entry`, which must never return.
void switch_fiber(Fiber& from, Fiber& to, void (*entry)());

}  // namespace stand_in
