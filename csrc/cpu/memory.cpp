#include "csrc/cpu/memory.h"

#include <sys/mman.h>

#include <span>

#include "csrc/cpu/parallel.h"

namespace tsa::cpu {

namespace {

constexpr uintptr_t kHugePage = 2 << 20;

// Returns the whole huge pages within the block that it asked for. A small block gets none.
std::span<char> ask_for_huge_pages(void* memory, size_t bytes) {
  if (bytes < 2 * kHugePage) return {};
  const auto address = reinterpret_cast<uintptr_t>(memory);
  const uintptr_t begin = (address + kHugePage - 1) & -kHugePage;
  const std::span pages(reinterpret_cast<char*>(begin), (address + bytes - begin) & -kHugePage);
  madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
  return pages;
}

}  // namespace

void map_huge_pages(void* uninitialised, size_t bytes) {
  const std::span<char> pages = ask_for_huge_pages(uninitialised, bytes);
  parallel_for(0, pages.size() / kHugePage, 1, [&](int64_t first, int64_t end) {
    for (int64_t page = first; page < end; ++page) {
      stop_if_interrupted<64>(page);
      pages[page * kHugePage] = 0;
    }
  });
}

c10::DataPtr allocate_scratch(size_t bytes) {
  c10::DataPtr memory = c10::GetCPUAllocator()->allocate(bytes);
  map_huge_pages(memory.get(), bytes);
  return memory;
}

void fill_with_zeros(void* uninitialised, size_t bytes) {
  ask_for_huge_pages(uninitialised, bytes);
  char* const memory = static_cast<char*>(uninitialised);
  parallel_for(0, bytes, /*grain_size=*/1 << 18,
               [=](int64_t begin, int64_t end) { std::fill(memory + begin, memory + end, 0); });
}

}  // namespace tsa::cpu
