// A host model of the Ascend C calls that this project uses. Each header is one group of calls.
#pragma once

#include "model/arithmetic.h"
#include "model/cast.h"
#include "model/compare.h"
#include "model/copy.h"
#include "model/cube.h"
#include "model/gather.h"
#include "model/pipe.h"
#include "model/repeats.h"
#include "model/sync.h"
#include "model/tensor.h"
#include "model/trap.h"
