// How a kernel stops itself.
#pragma once

#include "machine.h"

namespace AscendC {

inline void Trap() { stand_in::fail("trap", "a device-side assertion failed"); }

}  // namespace AscendC
