// Groups the GM accesses of a warp's threads into requests: the n-th time that each of them runs
// one load or store between two stops.
#pragma once

#include <cstddef>
#include <cstdint>

namespace stand_in {

extern bool counts_requests;  // only in recorded launches, because it is slow

void forget_requests();
void add_to_request(uintptr_t site, uintptr_t address, size_t bytes);
// Adds the requests since the warp's last stop to the core's counts.
void close_requests(int warp);

}  // namespace stand_in
