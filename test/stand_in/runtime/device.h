// The one device: which chip it is, its memory, and the error that it has yet to report.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "model/machine.h"

namespace stand_in {

struct Chip {
  int arch;
  int64_t l2_bytes;
  size_t memory_bytes[kMemories];  // without the part of UB that Ascend C reserves
};
const Chip& chip();

// Changed from Python, by configure(); _runtime.py has the same layout.
struct Settings {
  char soc_name[64];
  int32_t vector_cores, cube_cores;
  bool flush_subnormals;
  bool perturb_ulp;
};
extern "C" Settings stand_in_settings;

constexpr size_t kDeviceBytes = size_t{64} << 30;
void* allocate_device(size_t bytes);
void free_device(void* data);
size_t allocated_bytes();
bool is_allocated(uintptr_t begin, uintptr_t end);

// The storages of tensors. A queued launch may use one that the host has freed since, so a freed
// storage counts until the queue is known to be empty.
struct Extent {
  uintptr_t begin, end;
};
void add_tensor(uintptr_t begin, size_t bytes);
void retire_tensor(uintptr_t begin);
void forget_retired_tensors();
std::vector<Extent> tensor_extents();  // sorted, with those that overlap joined

bool is_task_queue_thread();

// Launches return nothing, so their first error waits here for the next synchronisation.
void post_error(const std::string& message);
std::string take_error();

}  // namespace stand_in
