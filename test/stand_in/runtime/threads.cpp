// Runs a block warp by warp. Each thread of a warp runs to its next stop: a warp operation, a
// barrier or its end. A thread that never waits leaves its fiber to the next one.
#include "threads.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "core.h"
#include "device.h"
#include "fibers.h"
#include "thread_memory.h"
#include "warp_requests.h"

namespace stand_in {

extern "C" {
Index3 stand_in_thread_index, stand_in_block_shape, stand_in_block_index, stand_in_grid_shape;
}

int running_thread = kNoThread;

namespace {

enum class Waits { kForWarp, kForBlock, kForNothing };
constexpr Stop kEnd{"its end", 0};

struct Block {
  void (*body)(const void*);
  const void* arguments;
  int size, warp_begin, warp_end;
  bool is_simt_function;
  Stop warp_stop, block_stop;  // of the first thread of each
  // Lanes read one row while those that have moved on fill the other.
  uint64_t words[2][kWarpSize];
  int filling;
  Fiber* fibers[kMaxThreads];  // null until a thread starts
  Fiber caller;
  std::exception_ptr error;
} block;

std::string describe(Stop stop) {
  return stop.line == 0 ? stop.call : stop.call + (" on line " + std::to_string(stop.line));
}

void check_same_stop(Stop stop, Stop first, int first_thread) {
  if (stop.line == first.line &&
      (stop.call == first.call || std::strcmp(stop.call, first.call) == 0)) {
    return;
  }
  fail("divergence", "reaches %s, but thread %d reaches %s", describe(stop).c_str(), first_thread,
       describe(first).c_str());
}

void enter(int thread) {
  running_thread = thread;
  const Index3 shape = stand_in_block_shape;
  const unsigned t = thread;
  stand_in_thread_index = t < shape.x
                              ? Index3{t, 0, 0}
                              : Index3{t % shape.x, t / shape.x % shape.y, t / shape.x / shape.y};
  stamps.thread = stamps.phase + thread;
}

void enter_warp(int begin) {
  block.warp_begin = begin;
  block.warp_end = std::min(begin + kWarpSize, block.size);
  enter(begin);
}

// Makes the next thread the running one. Returns false when all have ended.
bool advance(Stop stop, Waits waits) {
  if (running_thread == block.warp_begin) block.warp_stop = stop;
  check_same_stop(stop, block.warp_stop, block.warp_begin);
  if (running_thread + 1 < block.warp_end) {
    enter(running_thread + 1);
    return true;
  }

  if (counts_requests) close_requests(block.warp_begin / kWarpSize);
  if (waits == Waits::kForWarp) {
    ++core.counts.warp_operations;
    block.filling ^= 1;
    enter(block.warp_begin);
    return true;
  }
  if (block.warp_begin == 0) block.block_stop = stop;
  check_same_stop(stop, block.block_stop, 0);
  if (block.warp_end < block.size) {
    enter_warp(block.warp_end);
    return true;
  }
  if (waits == Waits::kForNothing) return false;
  ++core.counts.barriers;
  begin_phase(block.size);
  enter_warp(0);
  return true;
}

void run_fiber() {
  for (;;) {
    Fiber& own = *block.fibers[running_thread];
    block.body(block.arguments);
    if (!block.is_simt_function) fail("threads", "asc_vf_call needs a __simt_vf__ function");
    const bool goes_on = advance(kEnd, Waits::kForNothing);
    if (goes_on && block.fibers[running_thread] == nullptr) {
      block.fibers[running_thread] = &own;
    } else {
      release_fiber(own);
      switch_fiber(own, goes_on ? *block.fibers[running_thread] : block.caller, run_fiber);
    }
  }
}

void switch_to_running_thread(Fiber& from) {
  Fiber*& to = block.fibers[running_thread];
  if (to == nullptr) to = &take_fiber();
  switch_fiber(from, *to, run_fiber);
}

void check_in_thread(const char* call) {
  if (running_thread == kNoThread) fail("threads", "%s runs only under asc_vf_call", call);
}

void wait(Stop stop, Waits waits) {
  Fiber& own = *block.fibers[running_thread];
  advance(stop, waits);
  switch_to_running_thread(own);
}

uint64_t* exchange(Stop stop, uint64_t value) {
  check_in_thread(stop.call);
  uint64_t* const words = block.words[block.filling];
  words[lane_index()] = value;
  wait(stop, Waits::kForWarp);
  return words;
}

// While it lives, the host's arithmetic takes subnormals as zero if the settings ask for that.
class SubnormalMode {
 public:
  SubnormalMode() { write(before_ | (flushes_subnormals() ? kFlush : 0)); }
  ~SubnormalMode() { write(before_); }

 private:
#ifdef __aarch64__
  static constexpr unsigned kFlush = 1 << 24;
  static void write(unsigned mode) { __builtin_aarch64_set_fpcr(mode); }
  const unsigned before_ = __builtin_aarch64_get_fpcr();
#else
  static constexpr unsigned kFlush = 0x8040;
  static void write(unsigned mode) { __builtin_ia32_ldmxcsr(mode); }
  const unsigned before_ = __builtin_ia32_stmxcsr();
#endif
};

}  // namespace

void run_threads(Index3 shape, void (*body)(const void*), const void* arguments) {
  if (running_thread != kNoThread) fail("threads", "a thread cannot call asc_vf_call");
  if (core.is_cube) fail("core-kind", "a cube core has no threads");
  if (core.buffer_count != 0) fail("mode", "threads beside TPipe's buffers are not modelled");
  const double size = double(shape.x) * shape.y * shape.z;
  if (size < 1 || size > kMaxThreads) {
    fail("threads", "%.0f threads is outside 1 to %d", size, kMaxThreads);
  }
  stand_in_block_shape = shape;
  stand_in_block_index = {unsigned(core.index), 0, 0};
  stand_in_grid_shape = {unsigned(core.count), 1, 1};
  block.body = body;
  block.arguments = arguments;
  block.size = size;
  block.is_simt_function = false;
  block.caller.started = true;
  std::fill_n(block.fibers, block.size, nullptr);

  const SubnormalMode mode;
  begin_phase(block.size);
  enter_warp(0);
  switch_to_running_thread(block.caller);
  running_thread = kNoThread;
  if (block.error) {
    abandon_fibers();
    std::rethrow_exception(std::exchange(block.error, nullptr));
  }
}

void abandon_threads(std::exception_ptr error) {
  block.error = std::move(error);
  Fiber abandoned;
  switch_fiber(abandoned, block.caller, nullptr);
  __builtin_unreachable();
}

void enter_simt_function(int64_t launch_bounds) {
  check_in_thread("a __simt_vf__ function");
  if (running_thread != 0) return;
  check_field("__launch_bounds__", launch_bounds, 1, kMaxThreads);
  if (block.size > launch_bounds) {
    fail("threads", "%d threads exceed the launch bounds of %ld", block.size, launch_bounds);
  }
  block.is_simt_function = true;
}

int lane_index() { return unsigned(running_thread) % kWarpSize; }

void block_barrier(Stop stop) {
  check_in_thread(stop.call);
  wait(stop, Waits::kForBlock);
}

uint64_t warp_shuffle(Stop stop, uint64_t value, int source_lane) {
  const uint64_t* const words = exchange(stop, value);
  return block.warp_begin + source_lane < block.warp_end ? words[source_lane] : ~uint64_t{0};
}

// Combines neighbours, then neighbouring pairs, as the vendor describes its sums.
uint64_t warp_reduce(Stop stop, uint64_t value, uint64_t (*combine)(uint64_t, uint64_t)) {
  uint64_t* const words = exchange(stop, value);
  if (lane_index() == 0) {
    const int lanes = block.warp_end - block.warp_begin;
    for (int step = 1; step < lanes; step *= 2) {
      for (int i = 0; i + step < lanes; i += 2 * step)
        words[i] = combine(words[i], words[i + step]);
    }
  }
  return words[0];
}

}  // namespace stand_in
