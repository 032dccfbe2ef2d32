// A host model of the SIMT calls that this project uses. Only the 950 has them.
#pragma once

#if STAND_IN_ARCH == 3510
#include "model/simt_math.h"
#include "model/simt_threads.h"
#include "model/simt_warp.h"
#endif
