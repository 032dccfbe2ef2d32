#include "device.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <utility>

namespace stand_in {
namespace {

bool is_950() {
  const char* name = std::getenv("STAND_IN_CHIP");
  return name != nullptr && std::strcmp(name, "950") == 0;
}

struct State {
  std::mutex mutex;
  std::map<uintptr_t, size_t> allocations;
  size_t allocated_bytes = 0;
  std::map<uintptr_t, uintptr_t> live_tensors;
  std::set<std::pair<uintptr_t, uintptr_t>> tensors;  // live or retired
  std::vector<Extent> retired_tensors;
  std::string error;
};

// Never destroyed: torch_npu frees memory from its own static destructors.
State& state = *new State;

}  // namespace

Settings stand_in_settings = is_950() ? Settings{"Ascend950PR_9589", 64, 32, false, false}
                                      : Settings{"Ascend910B1", 48, 24, false, false};

const Chip& chip() {
  static const Chip chip =
      is_950() ? Chip{3510, 128 << 20, {248 << 10, 512 << 10, 64 << 10, 64 << 10, 256 << 10}}
               : Chip{2201, 192 << 20, {184 << 10, 512 << 10, 64 << 10, 64 << 10, 128 << 10}};
  return chip;
}

bool flushes_subnormals() { return stand_in_settings.flush_subnormals; }
bool perturbs_ulp() { return stand_in_settings.perturb_ulp; }

void* allocate_device(size_t bytes) {
  constexpr size_t kAlignment = 512;
  const std::lock_guard lock(state.mutex);
  if (bytes > kDeviceBytes - state.allocated_bytes) return nullptr;
  void* data = std::aligned_alloc(kAlignment, round_up(bytes, kAlignment));
  if (data == nullptr) return nullptr;
  state.allocations[reinterpret_cast<uintptr_t>(data)] = bytes;
  state.allocated_bytes += bytes;
  return std::memset(data, kPoison, bytes);
}

void free_device(void* data) {
  const std::lock_guard lock(state.mutex);
  if (const auto allocation = state.allocations.extract(reinterpret_cast<uintptr_t>(data))) {
    state.allocated_bytes -= allocation.mapped();
    std::free(data);
  }
}

size_t allocated_bytes() {
  const std::lock_guard lock(state.mutex);
  return state.allocated_bytes;
}

bool is_allocated(uintptr_t begin, uintptr_t end) {
  const std::lock_guard lock(state.mutex);
  auto found = state.allocations.upper_bound(begin);
  if (found == state.allocations.begin()) return false;
  --found;
  return begin <= end && end <= found->first + found->second;
}

void add_tensor(uintptr_t begin, size_t bytes) {
  const std::lock_guard lock(state.mutex);
  state.live_tensors[begin] = begin + bytes;
  state.tensors.emplace(begin, begin + bytes);
}

void retire_tensor(uintptr_t begin) {
  const std::lock_guard lock(state.mutex);
  if (const auto tensor = state.live_tensors.extract(begin)) {
    state.retired_tensors.push_back({begin, tensor.mapped()});
  }
}

void forget_retired_tensors() {
  const std::lock_guard lock(state.mutex);
  for (const auto& [begin, end] : std::exchange(state.retired_tensors, {})) {
    const auto live = state.live_tensors.find(begin);
    if (live == state.live_tensors.end() || live->second != end) state.tensors.erase({begin, end});
  }
}

std::vector<Extent> tensor_extents() {
  const std::lock_guard lock(state.mutex);
  std::vector<Extent> extents;
  for (const auto& [begin, end] : state.tensors) {
    if (extents.empty() || begin >= extents.back().end) extents.push_back({begin, end});
    extents.back().end = std::max(extents.back().end, end);
  }
  return extents;
}

bool is_task_queue_thread() {
  char name[16];
  pthread_getname_np(pthread_self(), name, sizeof name);
  return std::string(name) == "acl_thread";
}

void post_error(const std::string& message) {
  const std::lock_guard lock(state.mutex);
  if (state.error.empty()) state.error = message;
}

std::string take_error() {
  const std::lock_guard lock(state.mutex);
  return std::exchange(state.error, {});
}

}  // namespace stand_in
