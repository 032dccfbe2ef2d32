// Threads for the CPU kernels, and the way in which a long call answers Ctrl-C.
#pragma once

#include <ATen/Parallel.h>
#include <c10/util/FunctionRef.h>

namespace tsa::cpu {

// Like at::parallel_for, but not a template: that one compiles each loop twice, once for one thread
// and once for several. If one thread throws, the others stop when they next look for an interrupt.
void parallel_for(int64_t begin, int64_t end, int64_t grain_size,
                  c10::function_ref<void(int64_t, int64_t)> run);

// Throws what a signal handler of Python's raises, such as KeyboardInterrupt. Every loop that can
// run for seconds calls this, on any thread. It nearly always takes a few nanoseconds.
void stop_if_interrupted();

// Looks only once in `Period` steps, for a loop whose steps are too short to afford a call each.
template <int64_t Period>
C10_ALWAYS_INLINE void stop_if_interrupted(int64_t step) {
  if (C10_UNLIKELY(uint64_t(step + 1) % Period == 0)) stop_if_interrupted();
}

}  // namespace tsa::cpu
