// The threads of the SIMT function that is running.
#pragma once

#include <exception>

namespace stand_in {

constexpr int kNoThread = -1;
extern int running_thread;

// Ends all threads, and throws from asc_vf_call: an exception cannot leave a fiber.
[[noreturn]] void abandon_threads(std::exception_ptr error);

}  // namespace stand_in
