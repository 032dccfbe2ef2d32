// What the real compiler provides without any #include: qualifiers, 16-bit floats and launches.
#pragma once

#include <type_traits>

#include "machine.h"
#include "types.h"

#define __global__
#define __vector__
#define __aicore__
#ifdef STAND_IN_ADDRESS_SPACES  // for scripts/check_address_spaces.py, since only clang has them
#define __gm__ __attribute__((address_space(1)))
#else
#define __gm__
#endif
#define GM_ADDR __gm__ uint8_t*

namespace stand_in {

// Not __NPU_ARCH__, which the host pass lacks.
constexpr int kArch = STAND_IN_ARCH;

// The host has no address spaces, so it passes a plain pointer for one to GM.
template <typename T>
struct OnHost {
  using Type = T;
};
template <typename T>
struct OnHost<__gm__ T*> {
  using Type = T*;
};

namespace {

// Names a kernel, template arguments included, in the same way in both passes.
template <auto Kernel>
const char* signature() {
  return __PRETTY_FUNCTION__;
}

template <auto Kernel>
const bool registered =
    register_kernel(STAND_IN_UNIT, signature<Kernel>(), reinterpret_cast<Entry>(Kernel));

// `kernel<<<blocks, ub, stream>>>(args)` becomes `Launcher<kernel>(blocks, ub, stream)(args)`.
// The device pass registers the kernel; the host pass calls that copy, never its own.
template <auto Kernel, typename = decltype(+Kernel)>
class Launcher;

template <auto Kernel, typename... Args>
class Launcher<Kernel, void (*)(Args...)> {
  static_assert(((std::is_trivially_copyable_v<Args> && !std::is_reference_v<Args>) && ...),
                "kernel arguments must be scalars, pointers or plain structs");

 public:
  template <typename Bytes>
  Launcher(uint32_t blocks, Bytes dynamic_ub, void* /*stream*/)
      : launch_{STAND_IN_UNIT, signature<Kernel>(), kArch, blocks, (uint64_t)dynamic_ub} {}

  void operator()([[maybe_unused]] typename OnHost<Args>::Type... args) const {
#ifdef __NPU_ARCH__
    static_cast<void>(registered<Kernel>);
#else
    auto call = [&](Entry entry) { reinterpret_cast<void (*)(Args...)>(entry)(args...); };
    run_launch(
        launch_, [](Entry entry, void* bound) { (*static_cast<decltype(call)*>(bound))(entry); },
        &call);
#endif
  }

 private:
  Launch launch_;
};

}  // namespace
}  // namespace stand_in
