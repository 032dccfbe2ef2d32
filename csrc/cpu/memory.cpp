#include "csrc/cpu/memory.h"

#include <ATen/Parallel.h>
#include <sys/mman.h>

namespace tsa::cpu {

void map_huge_pages(void* uninitialised, size_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const auto address = reinterpret_cast<uintptr_t>(uninitialised);
  const uintptr_t begin = (address + kHugePage - 1) & -kHugePage;
  const int64_t pages = (address + bytes - begin) / kHugePage;
  char* const memory = reinterpret_cast<char*>(begin);
  madvise(memory, pages * kHugePage, MADV_HUGEPAGE);
  at::parallel_for(0, pages, 1, [&](int64_t first, int64_t end) {
    for (int64_t page = first; page < end; ++page) memory[page * kHugePage] = 0;
  });
}

}  // namespace tsa::cpu
