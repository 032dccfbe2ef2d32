#include "global_memory.h"

#include <algorithm>

#include "device.h"

namespace stand_in {
namespace {

// Of the spans seen so far, the one that reaches furthest.
void keep_furthest(const Span*& furthest, const Span& span) {
  if (furthest == nullptr || span.end > furthest->end) furthest = &span;
}

}  // namespace

void check_bounds(const Global& at, size_t bytes) {
  if (at.address < at.begin || at.address + bytes > at.end) {
    const ptrdiff_t offset = at.address - at.begin;
    fail("gm-bounds", "bytes %td to %td are outside the %zu given to SetGlobalBuffer", offset,
         offset + ptrdiff_t(bytes), at.end - at.begin);
  }
  if (!is_allocated(at.address, at.address + bytes)) {
    fail("gm-bounds", "%zu bytes at %#zx are outside allocated device memory", bytes, at.address);
  }
}

void check_cores_apart(std::vector<Span>& spans) {
  std::sort(spans.begin(), spans.end(),
            [](const Span& a, const Span& b) { return a.begin < b.begin; });
  // A core's own spans are disjoint, so any overlap is between two cores.
  const Span *touched = nullptr, *written = nullptr;
  for (const Span& span : spans) {
    const Span* rival = span.writes ? touched : written;
    if (rival != nullptr && rival->end > span.begin) {
      fail("cross-core", "core %zu %s GM at %#zx, which core %zu %s", span.core,
           span.writes ? "writes" : "reads", span.begin, rival->core,
           rival->writes ? "writes" : "reads");
    }
    keep_furthest(touched, span);
    if (span.writes) keep_furthest(written, span);
  }
}

GlobalHistory::Intervals::iterator GlobalHistory::split_at(uintptr_t address) {
  const auto next = intervals_.lower_bound(address);
  if (next == intervals_.begin()) return next;
  Interval& before = std::prev(next)->second;
  if (before.end <= address) return next;
  const auto tail = intervals_.emplace_hint(next, address, before);
  before.end = address;
  return tail;
}

void GlobalHistory::access(const Ordering& ordering, uintptr_t begin, size_t bytes) {
  const uintptr_t end = begin + bytes;
  const pipe_t pipe = ordering.pipe();
  const bool writes = pipe == PIPE_MTE3 || pipe == PIPE_FIX;
  if (writes) store_pipe_ = pipe;

  split_at(end);
  for (auto it = split_at(begin); begin < end; begin = it++->second.end) {
    if (it == intervals_.end() || it->first > begin) {
      const uintptr_t gap_end = it == intervals_.end() ? end : std::min(end, it->first);
      it = intervals_.emplace_hint(it, begin, Interval{gap_end});
    }
    Interval& interval = it->second;

    if (pipe == PIPE_S && interval.writes) {
      fail("scalar-gm", "reads GM that this launch wrote, through a cache that may be stale");
    }
    if (ordering.races_with(store_pipe_, interval.last_store)) {
      ordering.fail_hazard("GM", writes, store_pipe_, /*other_wrote=*/true);
    }
    if (writes && ordering.races_with(PIPE_MTE2, interval.last_load)) {
      ordering.fail_hazard("GM", writes, PIPE_MTE2, /*other_wrote=*/false);
    }

    if (pipe == PIPE_MTE2) interval.last_load = ordering.now();
    if (writes) interval.last_store = ordering.now();
    ++(writes ? interval.writes : interval.reads);
  }
}

void GlobalHistory::append_spans(uint64_t core, std::vector<Span>& spans) const {
  for (const auto& [begin, interval] : intervals_) {
    spans.push_back({begin, interval.end, core, interval.reads, interval.writes});
  }
}

}  // namespace stand_in
