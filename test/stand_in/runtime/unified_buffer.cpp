#include "unified_buffer.h"

#include <algorithm>
#include <cstring>

#include "device.h"

namespace stand_in {
namespace {

bool any_race(const Ordering& ordering, int pipe, const Tick* ticks, size_t count) {
  const Tick finished = ordering.finished(pipe);
  const Tick own = pipe == ordering.pipe() ? ordering.now() : 0;
  int found = 0;  // no early exit, so that the loop vectorises
  for (size_t i = 0; i < count; ++i) found |= (ticks[i] > finished) & (ticks[i] != own);
  return found;
}

}  // namespace

Local UnifiedBuffer::reserve(size_t bytes) {
  const size_t begin = reserved_, end = begin + round_up(bytes, kBlockBytes);
  if (end > chip().ub_bytes) {
    fail("ub-capacity", "buffers take %zu bytes, and this chip offers %zu", end, chip().ub_bytes);
  }
  reserved_ = end;
  std::memset(data_ + begin, kPoison, end - begin);
  for (int pipe = 0; pipe < kPipes; ++pipe) {
    std::fill(last_read_[pipe] + begin / kBlockBytes, last_read_[pipe] + end / kBlockBytes, 0);
    std::fill(last_write_[pipe] + begin / kBlockBytes, last_write_[pipe] + end / kBlockBytes, 0);
  }
  return {data_ + begin, data_ + end};
}

void UnifiedBuffer::access(const Ordering& ordering, const Operand& operand, bool writes) {
  const auto [data, limit] = operand.at;
  if (limit == nullptr) fail("ub-bounds", "a LocalTensor has no buffer");
  if (data > limit || operand.bytes > size_t(limit - data)) {
    fail("ub-bounds", "an access of %zu bytes ends %zu bytes past its buffer", operand.bytes,
         data - limit + operand.bytes);
  }
  const size_t offset = data - data_;
  if (offset & (operand.alignment - 1)) {
    fail("alignment", "UB address %zu is not a multiple of %zu", offset, operand.alignment);
  }

  const size_t first = offset / kBlockBytes;
  const size_t count = round_up(offset + operand.bytes, kBlockBytes) / kBlockBytes - first;
  for (int pipe = 0; pipe < kPipes; ++pipe) {
    if (ordering.is_drained(pipe)) continue;
    if (any_race(ordering, pipe, last_write_[pipe] + first, count)) {
      ordering.fail_hazard("UB", writes, pipe, /*other_wrote=*/true);
    }
    if (writes && any_race(ordering, pipe, last_read_[pipe] + first, count)) {
      ordering.fail_hazard("UB", writes, pipe, /*other_wrote=*/false);
    }
  }
  std::fill_n((writes ? last_write_ : last_read_)[ordering.pipe()] + first, count, ordering.now());
}

}  // namespace stand_in
