#pragma once

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

namespace tsa::cpu {

// Faulting in fresh memory 4 KiB at a time can cost more than the kernel that fills it.
inline void prefer_huge_pages(void* data, size_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const auto address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (address + kHugePage - 1) & -kHugePage;
  const uintptr_t end = (address + bytes) & -kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}

// Uninitialised scratch memory from torch's allocator, aligned for any vector.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count) : memory_(c10::GetCPUAllocator()->allocate(count * sizeof(T))) {
    prefer_huge_pages(memory_.get(), count * sizeof(T));
  }

  T* get() const { return static_cast<T*>(memory_.get()); }

 private:
  c10::DataPtr memory_;
};

}  // namespace tsa::cpu
