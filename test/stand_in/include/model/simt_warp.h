// Shuffles, votes and reductions, which every thread of a warp must reach.
#pragma once

#include "elementwise.h"
#include "simt_threads.h"

namespace stand_in {

template <typename T>
using BitsOf = std::conditional_t<sizeof(T) == 8, uint64_t,
                                  std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>>;

template <typename T>
uint64_t to_word(T value) {
  return __builtin_bit_cast(BitsOf<T>, value);
}

template <typename T>
T from_word(uint64_t word) {
  return __builtin_bit_cast(T, BitsOf<T>(word));
}

// `source` maps a lane's place in its group of `width` to the place that it reads.
template <typename T, typename Source>
T shuffle(Stop stop, T value, int32_t width, Source source) {
  static_assert(kOneOf<T, int32_t, uint32_t, int64_t, uint64_t, float, half, bfloat16_t>,
                "asc_shfl: unsupported type");
  if (width < 1 || width > kWarpSize || (width & (width - 1)) != 0) {
    fail("field-limit", "%s: a width of %d is not a power of two up to 32", stop.call, width);
  }
  const int lane = lane_index(), own = lane & (width - 1);
  const int64_t place = source(int64_t{own});
  const int from = place < 0 || place >= width ? lane : lane - own + place;
  return from_word<T>(warp_shuffle(stop, to_word(value), from));
}

template <typename T, T (*combine)(T, T)>
T reduce(Stop stop, T value) {
  static_assert(kOneOf<T, int32_t, uint32_t, float, half>, "asc_reduce: unsupported type");
  return from_word<T>(warp_reduce(stop, to_word(value), [](uint64_t a, uint64_t b) {
    return to_word(combine(from_word<T>(a), from_word<T>(b)));
  }));
}

template <typename T>
T sum(T a, T b) {
  return a + b;
}

inline uint32_t ballot(Stop stop, bool vote) {
  return reduce<uint32_t, sum>(stop, uint32_t{vote} << lane_index());
}

}  // namespace stand_in

inline int32_t laneid() { return stand_in::lane_index(); }

template <typename T>
T asc_shfl(T var, int32_t src_lane, int32_t width = warpSize, int line = __builtin_LINE()) {
  if (src_lane < 0) stand_in::fail("field-limit", "asc_shfl: src_lane is %d", src_lane);
  return stand_in::shuffle({"asc_shfl", line}, var, width,
                           [=](int64_t) { return src_lane & (width - 1); });
}

template <typename T>
T asc_shfl_up(T var, uint32_t delta, int32_t width = warpSize, int line = __builtin_LINE()) {
  return stand_in::shuffle({"asc_shfl_up", line}, var, width,
                           [=](int64_t own) { return own - delta; });
}

template <typename T>
T asc_shfl_down(T var, uint32_t delta, int32_t width = warpSize, int line = __builtin_LINE()) {
  return stand_in::shuffle({"asc_shfl_down", line}, var, width,
                           [=](int64_t own) { return own + delta; });
}

template <typename T>
T asc_shfl_xor(T var, int32_t lane_mask, int32_t width = warpSize, int line = __builtin_LINE()) {
  stand_in::check_field("asc_shfl_xor's lane_mask", lane_mask, 0, width - 1);
  return stand_in::shuffle({"asc_shfl_xor", line}, var, width,
                           [=](int64_t own) { return own ^ lane_mask; });
}

inline uint32_t asc_ballot(int32_t predicate, int line = __builtin_LINE()) {
  return stand_in::ballot({"asc_ballot", line}, predicate != 0);
}

inline int32_t asc_any(int32_t predicate, int line = __builtin_LINE()) {
  return stand_in::ballot({"asc_any", line}, predicate != 0) != 0;
}

inline int32_t asc_all(int32_t predicate, int line = __builtin_LINE()) {
  return stand_in::ballot({"asc_all", line}, predicate == 0) == 0;
}

template <typename T>
T asc_reduce_add(T val, int line = __builtin_LINE()) {
  return stand_in::reduce<T, stand_in::sum>({"asc_reduce_add", line}, val);
}

template <typename T>
T asc_reduce_max(T val, int line = __builtin_LINE()) {
  return stand_in::reduce<T, stand_in::maximum>({"asc_reduce_max", line}, val);
}

template <typename T>
T asc_reduce_min(T val, int line = __builtin_LINE()) {
  return stand_in::reduce<T, stand_in::minimum>({"asc_reduce_min", line}, val);
}
