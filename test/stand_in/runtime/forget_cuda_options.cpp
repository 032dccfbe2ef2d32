// torch_npu expects a CPU build of torch. A CUDA build has already claimed the names of some
// allocator options, and torch aborts when torch_npu claims them again.
#if __has_include(<c10/core/AllocatorConfig.h>)
#include <c10/core/AllocatorConfig.h>

extern "C" void stand_in_forget_cuda_options() {
  c10::CachingAllocator::AcceleratorAllocatorConfig::getMutableKeys().clear();
}
#else
extern "C" void stand_in_forget_cuda_options() {}
#endif
