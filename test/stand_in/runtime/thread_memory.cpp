#include "thread_memory.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <string>

#include "core.h"
#include "device.h"
#include "fibers.h"
#include "threads.h"
#include "warp_requests.h"

namespace stand_in {

Stamps stamps;

namespace {

// The last accesses to one granule.
struct Cell {
  Stamp write, read;
};

struct Tally {
  uint32_t reads, writes;
};

// A tensor's storage or a UB array. Its granule is its smallest access so far, up to 4 bytes.
struct Region {
  uintptr_t begin = 0, end = 0;
  bool is_ub = false;
  int granule_log2 = 3;  // until the first access
  Cell* cells = nullptr;
  std::vector<Tally> tallies{};
};

class CellArena {
 public:
  explicit CellArena(size_t capacity)
      : cells_(reinterpret_cast<Cell*>(reserve_addresses(capacity * sizeof(Cell)))),
        capacity_(capacity) {}

  Cell* take(size_t count) {
    if (count > capacity_ - taken_) fail("mode", "threads touch more memory than is modelled");
    taken_ += count;
    return cells_ + taken_ - count;
  }
  void release_all() { taken_ = 0; }
  void zero() { madvise(cells_, capacity_ * sizeof(Cell), MADV_DONTNEED); }

 private:
  Cell* cells_;
  size_t capacity_, taken_ = 0;
};

// What is left of 256 KiB after the reserved 8 KiB and the smallest data cache.
constexpr size_t kUbBytes = 216 << 10;
// Arrays lie far apart, so that a wrong index does not reach the next one.
constexpr size_t kUbArrays = 64, kUbSlotBytes = 1 << 20;
std::byte* const ub_slots = reserve_addresses(kUbArrays * kUbSlotBytes);

struct {
  Region arrays[kUbArrays];
  const void* declarations[kUbArrays];
  size_t count = 0, bytes = 0, dynamic_bytes = 0;
  CellArena cells{2 * kUbBytes};
} ub;

struct {
  std::vector<Region> tensors;  // sorted; listed at a launch's first access
  CellArena cells{kDeviceBytes / 8};
} gm;

// The region that each load or store instruction used last.
constexpr size_t kSites = 1024;
Region no_region;
Region* last_region[kSites];

bool is_in_ub(uintptr_t address) {
  return address - reinterpret_cast<uintptr_t>(ub_slots) < kUbArrays * kUbSlotBytes;
}

void take_ub(size_t bytes) {
  ub.bytes += round_up(bytes, kBlockBytes);
  if (ub.bytes > kUbBytes) {
    fail("ub-capacity", "arrays take %zu bytes of UB, and threads may have %zu", ub.bytes,
         kUbBytes);
  }
}

void* ub_array(const void* declaration, size_t bytes) {
  const size_t slot =
      std::find(ub.declarations, ub.declarations + ub.count, declaration) - ub.declarations;
  if (slot == ub.count) {
    if (slot == kUbArrays) fail("mode", "more than %zu UB arrays are not modelled", kUbArrays);
    if (declaration != nullptr) take_ub(bytes);
    std::byte* const data = ub_slots + slot * kUbSlotBytes + kUbSlotBytes / 2;
    const auto begin = reinterpret_cast<uintptr_t>(data);
    ub.declarations[ub.count++] = declaration;
    ub.arrays[slot] = {begin, begin + bytes, /*is_ub=*/true};
  }
  return reinterpret_cast<void*>(ub.arrays[slot].begin);
}

const char* verb(bool writes) { return writes ? "writes" : "reads"; }

// Null for a constant of the kernel's library.
[[gnu::noinline]] Region* find_region(uintptr_t address, size_t bytes, bool writes) {
  if (is_in_ub(address)) {
    Region& array = ub.arrays[(address - reinterpret_cast<uintptr_t>(ub_slots)) / kUbSlotBytes];
    if (address >= array.begin && address + bytes <= array.end) return &array;
    fail("ub-bounds", "%s %zu bytes at offset %td of an array of %zu", verb(writes), bytes,
         address - array.begin, array.end - array.begin);
  }
  if (gm.tensors.empty()) {
    for (const auto& [begin, end] : tensor_extents()) gm.tensors.push_back({begin, end});
  }
  const auto next = std::partition_point(gm.tensors.begin(), gm.tensors.end(),
                                         [=](const Region& r) { return r.begin <= address; });
  Region* const before = next == gm.tensors.begin() ? nullptr : &next[-1];
  if (before != nullptr && address < before->end && bytes <= before->end - address) return before;

  if (is_allocated(address, address + 1)) {
    if (before == nullptr) fail("gm-bounds", "%s GM before every tensor", verb(writes));
    fail("gm-bounds", "%s %zu bytes at offset %zu of a tensor of %zu", verb(writes), bytes,
         address - before->begin, before->end - before->begin);
  }
  Dl_info library;
  if (!writes && dladdr(reinterpret_cast<void*>(address), &library)) return nullptr;
  fail("pointer", "%s %#zx, which is neither in GM nor in UB", verb(writes), address);
}

[[gnu::noinline]] void refine(Region& region, int granule_log2) {
  const size_t count = ((region.end - region.begin - 1) >> granule_log2) + 1;
  const int finer = region.granule_log2 - granule_log2;
  Cell* const cells = (region.is_ub ? ub.cells : gm.cells).take(count);
  std::vector<Tally> tallies(counts_requests && !region.is_ub ? count : 0);
  if (region.cells != nullptr) {
    for (size_t i = 0; i < count; ++i) cells[i] = region.cells[i >> finer];
    for (size_t i = 0; i < tallies.size(); ++i) tallies[i] = region.tallies[i >> finer];
  }
  region.granule_log2 = granule_log2;
  region.cells = cells;
  region.tallies = std::move(tallies);
}

bool is_other_core(Stamp stamp) { return stamp - stamps.launch < stamps.core - stamps.launch; }
bool is_other_thread(Stamp stamp) { return stamp >= stamps.phase && stamp != stamps.thread; }

[[noreturn, gnu::noinline]] void fail_conflict(const Region& region, uintptr_t address, bool writes,
                                               Stamp other, bool other_wrote) {
  const size_t offset = address - region.begin;
  const char* const did = other_wrote ? "wrote" : "read";
  if (other < stamps.core) {
    fail("cross-core", "%s GM at offset %zu, which another core %s", verb(writes), offset, did);
  }
  const std::string who =
      other == stamps.several ? "other threads" : "thread " + std::to_string(other - stamps.phase);
  fail("race", "%s %s at offset %zu, which %s %s since the last barrier", verb(writes),
       region.is_ub ? "UB" : "GM", offset, who.c_str(), did);
}

template <bool kWrites>
[[gnu::always_inline]] inline void touch(const Region& region, uintptr_t address, Cell& cell) {
  const auto conflicts = [&](Stamp other) {
    return is_other_thread(other) || (!region.is_ub && is_other_core(other));
  };
  if (conflicts(cell.write)) fail_conflict(region, address, kWrites, cell.write, true);
  if constexpr (kWrites) {
    if (conflicts(cell.read)) fail_conflict(region, address, kWrites, cell.read, false);
    cell.write = stamps.thread;
  } else {
    if (region.is_ub && cell.write < stamps.core) {
      fail("uninitialised", "reads UB at offset %zu, which nothing has written",
           address - region.begin);
    }
    if (region.is_ub || !is_other_core(cell.read)) {
      cell.read = is_other_thread(cell.read) ? stamps.several : stamps.thread;
    }
  }
}

[[gnu::noinline]] void count(Region& region, uintptr_t address, size_t bytes, bool writes,
                             uintptr_t site) {
  const size_t first = (address - region.begin) >> region.granule_log2;
  for (size_t i = first; i < first + (bytes >> region.granule_log2); ++i) {
    ++(writes ? region.tallies[i].writes : region.tallies[i].reads);
  }
  (writes ? core.counts.gm_bytes_written : core.counts.gm_bytes_read) += bytes;
  add_to_request(site, address, bytes);
}

// The kernel's own code fills an array for its threads.
[[gnu::noinline]] void write_before_threads(uintptr_t address, size_t bytes) {
  Region& array = *find_region(address, bytes, /*writes=*/true);
  const int granule_log2 = __builtin_ctzl(address | bytes | 4);
  if (granule_log2 < array.granule_log2) refine(array, granule_log2);
  std::fill_n(array.cells + ((address - array.begin) >> array.granule_log2),
              bytes >> array.granule_log2, Cell{stamps.core, 0});
}

template <bool kWrites>
[[gnu::always_inline]] inline void access(uintptr_t address, size_t bytes, size_t alignment,
                                          void* caller) {
  if (is_on_a_fiber_stack(address)) return;
  if (running_thread == kNoThread) {
    if (kWrites && is_in_ub(address)) write_before_threads(address, bytes);
    return;
  }
  const auto site = reinterpret_cast<uintptr_t>(caller);
  Region*& cached = last_region[site / 4 % kSites];
  Region* region = cached;
  if (address < region->begin || address >= region->end || bytes > region->end - address) {
    region = find_region(address, bytes, kWrites);
    if (region == nullptr) return;
    cached = region;
  }
  if (address % alignment != 0) {
    fail("alignment", "%s %zu bytes at offset %zu", verb(kWrites), bytes, address - region->begin);
  }
  const int granule_log2 = __builtin_ctzl(address | bytes | 4);
  if (granule_log2 < region->granule_log2) refine(*region, granule_log2);

  Cell* cell = region->cells + ((address - region->begin) >> region->granule_log2);
  for (size_t n = bytes >> region->granule_log2; n > 0; --n)
    touch<kWrites>(*region, address, *cell++);
  if (counts_requests && !region->is_ub) count(*region, address, bytes, kWrites, site);
}

}  // namespace

void begin_thread_launch(bool is_recorded, size_t dynamic_ub_bytes) {
  if (stamps.several > UINT32_MAX / 2) {
    gm.cells.zero();
    ub.cells.zero();
    stamps.several = 0;
  }
  stamps.launch = stamps.several + 1;
  gm.tensors.clear();
  gm.cells.release_all();
  ub.dynamic_bytes = dynamic_ub_bytes;
  std::fill_n(last_region, kSites, &no_region);
  counts_requests = is_recorded;
}

void begin_thread_core() {
  stamps.core = ++stamps.several;
  std::fill_n(ub.arrays, ub.count, Region{});
  ub.count = ub.bytes = 0;
  ub.cells.release_all();
  take_ub(ub.dynamic_bytes);
  if (counts_requests) forget_requests();
}

void begin_phase(int threads) {
  if (stamps.several > UINT32_MAX - 2 * kMaxThreads) fail("mode", "too many barriers to model");
  stamps.phase = stamps.several + 1;
  stamps.several = stamps.phase + threads;
}

void append_thread_spans(std::vector<Span>& spans) {
  for (const Region& tensor : gm.tensors) {
    const size_t granule = size_t{1} << tensor.granule_log2;
    uintptr_t address = tensor.begin;
    for (const auto [reads, writes] : tensor.tallies) {
      Span* const last = spans.empty() ? nullptr : &spans.back();
      if (last && last->end == address && last->reads == reads && last->writes == writes) {
        last->end += granule;
      } else if (reads != 0 || writes != 0) {
        spans.push_back({address, address + granule, 0, reads, writes});
      }
      address += granule;
    }
  }
}

void* static_ub(const void* declaration, size_t bytes) { return ub_array(declaration, bytes); }
void* dynamic_ub() { return ub_array(nullptr, ub.dynamic_bytes); }

void check_pointer_argument(int position, const volatile void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (address == 0 || is_in_ub(address) || is_allocated(address, address)) return;
  fail("pointer", "argument %d of asc_vf_call points neither to GM nor to UB", position);
}

// What bisheng.py has the compiler call before each load and store.
#define STAND_IN_HOOKS(name, writes)                                \
  void stand_in_##name##_range(uintptr_t address, size_t bytes) {   \
    access<writes>(address, bytes, 1, __builtin_return_address(0)); \
  }                                                                 \
  STAND_IN_HOOK(name, writes, 1, 1)                                 \
  STAND_IN_HOOK(name, writes, 2, 2)                                 \
  STAND_IN_HOOK(name, writes, 4, 4)                                 \
  STAND_IN_HOOK(name, writes, 8, 8) STAND_IN_HOOK(name, writes, 16, 8)
#define STAND_IN_HOOK(name, writes, bytes, alignment)                       \
  void stand_in_##name##bytes(uintptr_t address) {                          \
    access<writes>(address, bytes, alignment, __builtin_return_address(0)); \
  }

extern "C" {
void stand_in_init() {}
STAND_IN_HOOKS(read, false)
STAND_IN_HOOKS(write, true)
}

}  // namespace stand_in
