// Products with a band matrix and the gradients of its bands, with one row of a system per thread.
#include "csrc/simt/banded/kernels/sweeps.h"

namespace tsa::simt {

// The loads of this many bands are under way together.
constexpr int kBandsAtOnce = 5;

struct Entry {
  int64_t row;
  Place place;  // with the slot as its lane
};

TSA_KERNEL_FN int64_t pick(int place, int64_t inner, int64_t middle, int64_t outer) {
  return place == 0 ? inner : place == 1 ? middle : outer;
}

TSA_KERNEL_FN Entry entry_of(int64_t index, TSA_ARGUMENT Entries& entries) {
  const int64_t inner = index % entries.inner_size, rest = index / entries.inner_size;
  const int64_t middle = rest % entries.middle_size, outer = rest / entries.middle_size;
  return {pick(entries.row_place, inner, middle, outer),
          {pick(entries.group_place, inner, middle, outer),
           pick(entries.slot_place, inner, middle, outer)}};
}

template <class T>
struct MultiplyBands : Kernel<MatvecArgs> {
  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    const int k = args.systems.lower;
    const int64_t m = args.systems.m, count = m * args.systems.groups * args.systems.lanes;
    for (int64_t index = thread_in_grid(); index < count; index += threads_in_grid()) {
      const Entry entry = entry_of(index, args.entries);
      const Column<T> x = Column<T>::of(args.x, entry.place);
      T sum{};
      for (int first = -k; first <= k; first += kBandsAtOnce) {
        T entries[kBandsAtOnce], factors[kBandsAtOnce];
        TSA_UNROLL
        for (int i = 0; i < kBandsAtOnce; ++i) {
          const int offset = lesser(first + i, k);
          const int64_t other = entry.row + offset;
          const bool exists = first + i <= k && is_within(other, m);
          entries[i] =
              Column<T>::of(args.bands[args.transpose ? k - offset : k + offset], entry.place)
                  .read_if(exists, args.transpose ? other : entry.row);
          factors[i] = x.read_if(exists, other);
        }
        TSA_UNROLL
        for (int i = 0; i < kBandsAtOnce; ++i) sum = sum + entries[i] * factors[i];
      }
      Column<T>::of(args.out, entry.place)[entry.row] = sum;
    }
  }
};

template <class T>
struct BandGradients : Kernel<GradientArgs> {
  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    const int64_t m = args.systems.m, slots = args.entries.slots;
    const int64_t count = m * args.systems.groups * slots;
    for (int64_t index = thread_in_grid(); index < count; index += threads_in_grid()) {
      const Entry entry = entry_of(index, args.entries);
      for (int first = 0; first < args.offset_count; first += kBandsAtOnce) {
        int64_t others[kBandsAtOnce];
        TSA_UNROLL
        for (int i = 0; i < kBandsAtOnce; ++i)
          others[i] = first + i < args.offset_count ? entry.row + args.offsets[first + i] : -1;

        T sums[kBandsAtOnce] = {};
        for (Place place = entry.place; place.lane < args.systems.lanes; place.lane += slots) {
          const T u = Column<T>::of(args.u, place)[entry.row];
          const Column<T> v = Column<T>::of(args.v, place);
          TSA_UNROLL
          for (int i = 0; i < kBandsAtOnce; ++i)
            sums[i] = sums[i] - u * v.read_if(is_within(others[i], m), others[i]);
        }

        const Column<T> out = Column<T>::of(args.out, entry.place);
        TSA_UNROLL
        for (int i = 0; i < kBandsAtOnce; ++i) {
          if (first + i < args.offset_count)
            out.plane(first + i)[entry.row] = is_within(others[i], m) ? sums[i] : T{};
        }
      }
    }
  }
};

void multiply_bands(const MatvecArgs& args, Grid grid) {
  with_compute_type(args.systems.dtype, [&](auto* type) {
    launch<MultiplyBands<Pointee<decltype(type)>>>(args, grid);
  });
}

void band_gradients(const GradientArgs& args, Grid grid) {
  with_compute_type(args.systems.dtype, [&](auto* type) {
    launch<BandGradients<Pointee<decltype(type)>>>(args, grid);
  });
}

}  // namespace tsa::simt
