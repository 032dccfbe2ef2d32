// Starting threads, their indices, barriers and traps.
#pragma once

#include <type_traits>

#include "simt_machine.h"

#define __simt_callee__
#define __callee__
// bisheng.py rewrites this, __simt_vf__ and __ubuf__.
#define __launch_bounds__(...) __bounds_begin__ __VA_ARGS__ __bounds_end__

struct dim3 {
  constexpr dim3(unsigned x, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

// Constant for as long as a thread can tell, which also keeps their loads uninstrumented.
extern const stand_in::Index3 threadIdx asm("stand_in_thread_index");
extern const stand_in::Index3 blockDim asm("stand_in_block_shape");
extern const stand_in::Index3 blockIdx asm("stand_in_block_index");
extern const stand_in::Index3 gridDim asm("stand_in_grid_shape");
constexpr int32_t warpSize = stand_in::kWarpSize;

namespace stand_in {

template <auto Function, typename = decltype(+Function)>
struct SimtCall;

template <auto Function, typename... Parameters>
struct SimtCall<Function, void (*)(Parameters...)> {
  static_assert(((std::is_trivially_copyable_v<Parameters> && !std::is_reference_v<Parameters>) &&
                 ...),
                "a SIMT function takes scalars, pointers or plain structs, by value");

  template <typename T>
  static void check(int position, const T& argument) {
    // Only a C cast can drop an address space.
    if constexpr (std::is_pointer_v<T>) check_pointer_argument(position, (const void*)argument);
  }

  static void run(dim3 shape, Parameters... arguments) {
    [[maybe_unused]] int position = 0;
    (check(++position, arguments), ...);
    // Not instrumented, since it alone may read the kernel's locals.
    const auto body = [=]() __attribute__((no_sanitize_thread)) { Function(arguments...); };
    run_threads({shape.x, shape.y, shape.z}, &call<decltype(body)>, &body);
  }

  template <typename Body>
  __attribute__((no_sanitize_thread)) static void call(const void* body) {
    (*static_cast<Body*>(body))();
  }
};

}  // namespace stand_in

template <auto funcPtr, typename... Args>
void asc_vf_call(dim3 threadNums, Args&&... args) {
  stand_in::SimtCall<funcPtr>::run(threadNums, args...);
}

inline void asc_syncthreads(int line = __builtin_LINE()) {
  stand_in::block_barrier({"asc_syncthreads", line});
}

// A fence makes no thread wait, so it excuses no race.
inline void asc_threadfence() {}
inline void asc_threadfence_block() {}

namespace __asc_simt_vf {
inline void __trap() { stand_in::fail("trap", "a device-side assertion failed"); }
}  // namespace __asc_simt_vf
using namespace __asc_simt_vf;
