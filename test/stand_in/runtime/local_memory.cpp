#include "local_memory.h"

#include <algorithm>
#include <cstring>

#include "device.h"

namespace stand_in {
namespace {

struct Names {
  const char *memory, *bounds_rule, *capacity_rule;
};
constexpr Names kNames[kMemories] = {{"UB", "ub-bounds", "ub-capacity"},
                                     {"L1", "cube-bounds", "cube-capacity"},
                                     {"L0A", "cube-bounds", "cube-capacity"},
                                     {"L0B", "cube-bounds", "cube-capacity"},
                                     {"L0C", "cube-bounds", "cube-capacity"}};

bool any_race(const Ordering& ordering, int pipe, const Tick* ticks, size_t count) {
  const Tick finished = ordering.finished(pipe);
  const Tick own = pipe == ordering.pipe() ? ordering.now() : 0;
  int found = 0;  // no early exit, so that the loop vectorises
  for (size_t i = 0; i < count; ++i) found |= (ticks[i] > finished) & (ticks[i] != own);
  return found;
}

}  // namespace

LocalMemory memories[kMemories];

Memory LocalMemory::kind() const { return Memory(this - memories); }

Local LocalMemory::reserve(size_t bytes) {
  const size_t begin = reserved_, end = begin + round_up(bytes, kBlockBytes);
  const size_t capacity = chip().memory_bytes[kind()];
  if (end > capacity) {
    fail(kNames[kind()].capacity_rule, "buffers take %zu bytes of %s, and this chip offers %zu",
         end, kNames[kind()].memory, capacity);
  }
  reserved_ = end;
  std::memset(data_ + begin, kPoison, end - begin);
  for (int pipe = 0; pipe < kPipes; ++pipe) {
    std::fill(last_read_[pipe] + begin / kBlockBytes, last_read_[pipe] + end / kBlockBytes, 0);
    std::fill(last_write_[pipe] + begin / kBlockBytes, last_write_[pipe] + end / kBlockBytes, 0);
  }
  return {data_ + begin, data_ + end};
}

void LocalMemory::access(const Ordering& ordering, const Operand& operand, bool writes) {
  const auto [data, limit] = operand.at;
  const Names& names = kNames[kind()];
  if (limit == nullptr) fail(names.bounds_rule, "a LocalTensor has no buffer");
  if (!holds(operand.at)) fail("position", "an operand is not in %s", names.memory);
  if (data > limit || operand.bytes > size_t(limit - data)) {
    fail(names.bounds_rule, "an access of %zu bytes ends %zu bytes past its buffer", operand.bytes,
         data - limit + operand.bytes);
  }
  const size_t offset = data - data_;
  if (offset & (operand.alignment - 1)) {
    fail("alignment", "%s address %zu is not a multiple of %zu", names.memory, offset,
         operand.alignment);
  }

  const size_t first = offset / kBlockBytes;
  const size_t count = round_up(offset + operand.bytes, kBlockBytes) / kBlockBytes - first;
  for (int pipe = 0; pipe < kPipes; ++pipe) {
    if (ordering.is_drained(pipe)) continue;
    if (any_race(ordering, pipe, last_write_[pipe] + first, count)) {
      ordering.fail_hazard(names.memory, writes, pipe, /*other_wrote=*/true);
    }
    if (writes && any_race(ordering, pipe, last_read_[pipe] + first, count)) {
      ordering.fail_hazard(names.memory, writes, pipe, /*other_wrote=*/false);
    }
  }
  std::fill_n((writes ? last_write_ : last_read_)[ordering.pipe()] + first, count, ordering.now());
}

}  // namespace stand_in
