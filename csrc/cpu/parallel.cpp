#include "csrc/cpu/parallel.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <time.h>
#include <torch/library.h>
#include <unistd.h>

#include <atomic>
#include <thread>

namespace tsa::cpu {
namespace {

constexpr int64_t kMillisecondsBetweenLooks = 100;

int64_t coarse_milliseconds() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
}

// The threads of one parallel loop.
struct Team {
  std::atomic<int64_t> unfinished;
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure = nullptr;
};
// Thrown to end a thread's share of a loop after another thread has failed.
struct Abandoned {};

thread_local Team* own_team = nullptr;
thread_local int64_t next_look = 0;

// Python notes a signal when it comes, but runs the handler only when its main thread asks.
void run_signal_handlers() {
  static const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow("sparse_ascend::_run_signal_handlers", "");
  c10::Stack stack;
  if (gettid() == getpid()) op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
}

// Only the calling thread can run signal handlers. So once its own share is done, it keeps looking
// for signals here, instead of waiting blindly at OpenMP's barrier.
void watch_until_finished(const Team& team) {
  while (team.unfinished > 0 && !team.has_failed) {
    stop_if_interrupted();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

}  // namespace

void stop_if_interrupted() {
  const int64_t now = coarse_milliseconds();
  if (now < next_look) return;
  next_look = now + kMillisecondsBetweenLooks;
  if (own_team && own_team->has_failed) throw Abandoned();
  run_signal_handlers();
}

void parallel_for(int64_t begin, int64_t end, int64_t grain_size,
                  c10::function_ref<void(int64_t, int64_t)> run) {
  if (end - begin <= grain_size || own_team) return at::parallel_for(begin, end, grain_size, run);

  // Watching sleeps between looks, which would slow a short call noticeably, so it is done only
  // after a share that took this long.
  constexpr int64_t kLongShareMilliseconds = 20;
  const int64_t start = coarse_milliseconds();
  Team team{end - begin};
  at::parallel_for(begin, end, grain_size, [&](int64_t first, int64_t last) {
    own_team = &team;
    try {
      run(first, last);
      team.unfinished -= last - first;
      // The calling thread has the first share.
      if (first == begin && coarse_milliseconds() - start > kLongShareMilliseconds)
        watch_until_finished(team);
    } catch (...) {
      if (!team.has_failed.exchange(true)) team.failure = std::current_exception();
    }
    own_team = nullptr;
  });
  if (team.failure) std::rethrow_exception(team.failure);
  stop_if_interrupted();
}

TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) { library.def("_run_signal_handlers() -> int"); }

}  // namespace tsa::cpu
