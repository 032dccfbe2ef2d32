// Scratch memory for the CPU kernels, and huge pages for large arrays.
#pragma once

#include <c10/core/CPUAllocator.h>

namespace tsa::cpu {

// Faulting in fresh memory 4 KiB at a time can cost more than the kernel that fills it. This asks
// for huge pages, and has one thread touch each: if several fault on a page, they all clear it.
void map_huge_pages(void* uninitialised, size_t bytes);

// Zeroes fresh memory, also asking for huge pages. Each is written right after its page fault,
// while it is still in cache.
void fill_with_zeros(void* uninitialised, size_t bytes);

// Uninitialised memory from torch's allocator, aligned for any vector. Kernels call this in many
// places, so it is not inline.
c10::DataPtr allocate_scratch(size_t bytes);

template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count) : memory_(allocate_scratch(count * sizeof(T))) {}

  T* get() const { return static_cast<T*>(memory_.get()); }

 private:
  c10::DataPtr memory_;
};

// A Buffer that grows on demand, and forgets its contents when it does.
template <class T>
class Scratch {
 public:
  T* reserve(int64_t count) {
    if (count > capacity_) grow(count);
    return buffer_.get();
  }

 private:
  __attribute__((noinline)) void grow(int64_t count) {
    buffer_ = Buffer<T>(capacity_ = std::max(count, capacity_ * 3 / 2));
  }

  Buffer<T> buffer_;
  int64_t capacity_ = 0;
};

}  // namespace tsa::cpu
