// What the SIMT headers ask of the modelled core. runtime/threads.cpp implements it.
#pragma once

#include "machine.h"

namespace stand_in {

constexpr int kWarpSize = 32;
constexpr int kMaxThreads = 2048;

struct Index3 {
  unsigned x, y, z;
};

// Where a thread waits. The compiler may copy a call, so its address would not tell.
struct Stop {
  const char* call;
  int line;
};

void run_threads(Index3 shape, void (*body)(const void*), const void* arguments);
void check_pointer_argument(int position, const volatile void* pointer);

// bisheng.py puts this first in each __simt_vf__ function.
void enter_simt_function(int64_t launch_bounds = 1024);

// bisheng.py turns each __ubuf__ variable into a reference to one of these.
void* static_ub(const void* declaration, size_t bytes);
void* dynamic_ub();

int lane_index();
void block_barrier(Stop stop);
uint64_t warp_shuffle(Stop stop, uint64_t value, int source_lane);
uint64_t warp_reduce(Stop stop, uint64_t value, uint64_t (*combine)(uint64_t, uint64_t));

}  // namespace stand_in
