// Tells the runtime where tensors lie in the segments of torch_npu's allocator.
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>

#include "device.h"

extern "C" void stand_in_watch_tensors() {
  using c10_npu::NPUCachingAllocator::TraceEntry;
  c10_npu::NPUCachingAllocator::attachAllocatorTraceTracker([](const TraceEntry& entry) {
    if (entry.action_ == TraceEntry::ALLOC) stand_in::add_tensor(entry.addr_, entry.size_);
    if (entry.action_ == TraceEntry::FREE_COMPLETED) stand_in::retire_tensor(entry.addr_);
  });
}
