// Checks the loads and stores of threads, which the host compiler reports one by one.
#pragma once

#include <vector>

#include "global_memory.h"

namespace stand_in {

// Each thread has a new stamp in each phase between barriers. Stamps only grow, so the stamp of an
// earlier access tells whether it came from another launch, core, phase or thread, and no history
// ever needs clearing.
using Stamp = uint32_t;
struct Stamps {
  Stamp launch, core, phase;  // the first of each
  Stamp thread;
  Stamp several;  // the phase's last, which stands for more than one reader
};
extern Stamps stamps;

void begin_thread_launch(bool is_recorded, size_t dynamic_ub_bytes);
void begin_thread_core();
void begin_phase(int threads);

// What the threads of all cores did to GM, if the launch is recorded.
void append_thread_spans(std::vector<Span>& spans);

}  // namespace stand_in
