// log|det A| from a stored factor. Exponents add up and significands multiply, so a system needs
// just one logarithm.
#include <bit>
#include <numbers>

#include "csrc/cpu/banded/kernels.h"
#include "csrc/cpu/kernels/simd.h"
#include "csrc/cpu/parallel.h"
#include "csrc/cpu/tuning.h"
#include "csrc/portable/banded_factor.h"

namespace tsa::cpu {
namespace {

TSA_KERNEL_FN int64_t exponent_of(double x) { return (std::bit_cast<uint64_t>(x) >> 52) - 1023; }

TSA_KERNEL_FN double significand_of(double x) {
  return std::bit_cast<double>((std::bit_cast<uint64_t>(x) << 12 >> 12) |
                               std::bit_cast<uint64_t>(1.0));
}

template <class T>
void sum_logarithms(const RealOf<T>* scales, const RealOf<T>* inverse_pivots, int64_t m,
                    int64_t pitch, int64_t lanes, RealOf<T>* out) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  double product[tuning::kDeterminantLanes], zero_or_nan[tuning::kDeterminantLanes] = {};
  int64_t exponent[tuning::kDeterminantLanes] = {}, is_singular[tuning::kDeterminantLanes] = {};
  std::fill_n(product, lanes, 1);
  for (int64_t row = 0; row < m; ++row, scales += pitch, inverse_pivots += pitch) {
#pragma omp simd
    for (int64_t lane = 0; lane < lanes; ++lane) {
      // A scale is a power of two, so only its exponent counts.
      const double scale = scales[lane * kRealsIn<T>], inverse = inverse_pivots[lane * kRealsIn<T>];
      const double next = product[lane] * significand_of(inverse);
      exponent[lane] += exponent_of(scale) + exponent_of(inverse) + exponent_of(next);
      product[lane] = significand_of(next);
      zero_or_nan[lane] += 0 * inverse;
      is_singular[lane] |= inverse == kInfinity;
    }
  }
  // The steps after a zero pivot are NaN, so a singular system is known by its flag instead.
  for (int64_t lane = 0; lane < lanes; ++lane) {
    out[lane] =
        is_singular[lane]
            ? -kInfinity
            : zero_or_nan[lane] - (std::log(product[lane]) + exponent[lane] * std::numbers::ln2);
  }
}

}  // namespace

template <>
void log_magnitudes<Isa::CPU_CAPABILITY>(at::ScalarType dtype, const void* factor, int64_t m, int k,
                                         int64_t systems, void* out) {
  using Words = banded::FactorWords;
  with_compute_type(dtype, [&]<class T>() {
    const auto word = [&](int index, int64_t row, int64_t system) {
      return static_cast<const RealOf<T>*>(factor) +
             ((index * (m + k + 1) + row) * systems + system) * kRealsIn<T>;
    };
    parallel_for(0, systems, 16 + 16384 / (m + 1), [&](int64_t begin, int64_t end) {
      for (; begin < end; begin += tuning::kDeterminantLanes) {
        sum_logarithms<T>(word(Words::kScale, 0, begin), word(Words::kInversePivot, k, begin), m,
                          systems * kRealsIn<T>, std::min(tuning::kDeterminantLanes, end - begin),
                          static_cast<RealOf<T>*>(out) + begin);
      }
    });
  });
}

}  // namespace tsa::cpu
