// swapcontext makes a system call each time, so contexts only start a fiber.
#include "fibers.h"

#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace stand_in {
namespace {

Fiber fibers[kMaxThreads];
Fiber* released[kMaxThreads];
int used_count = 0, released_count = 0;

[[noreturn, gnu::noinline]] void resume(Fiber& fiber) { __builtin_longjmp(fiber.registers, 1); }

[[gnu::noinline]] void start(Fiber& fiber, void (*entry)()) {
  const size_t index = &fiber - fibers;
  std::byte* const stack = fiber_stacks + index * kStackBytes;
  mprotect(stack, getpagesize(), PROT_NONE);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = kStackBytes - index * 576 % (32 << 10);  // spreads over cache sets
  makecontext(&context, entry, 0);
  fiber.started = true;
  setcontext(&context);
}

}  // namespace

std::byte* reserve_addresses(size_t bytes) {
  void* const data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) {
    std::perror("the stand-in cannot reserve address space");
    std::abort();
  }
  madvise(data, bytes, MADV_NOHUGEPAGE);
  return static_cast<std::byte*>(data);
}

std::byte* const fiber_stacks = reserve_addresses(kMaxThreads * kStackBytes);

Fiber& take_fiber() {
  return released_count > 0 ? *released[--released_count] : fibers[used_count++];
}

void release_fiber(Fiber& fiber) { released[released_count++] = &fiber; }

void abandon_fibers() {
  for (Fiber& fiber : fibers) fiber.started = false;
  used_count = released_count = 0;
}

void switch_fiber(Fiber& from, Fiber& to, void (*entry)()) {
  if (__builtin_setjmp(from.registers) != 0) return;
  if (to.started) resume(to);
  start(to, entry);
}

}  // namespace stand_in
