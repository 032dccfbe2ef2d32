// What is kept of a banded QR factorisation. The terms are those of banded_qr.h.
#pragma once

namespace tsa::banded {

// Enough for the second derivative of a log-determinant at half-bandwidth 8.
constexpr int kMaxHalfBandwidth = 17;

// A stored factor of half-bandwidth K is [words, m + K + 1, *batch], in the compute type. Row t
// holds step t. The last row holds zeros, but for the extremes that refinement starts from.
struct FactorWords {
  static constexpr int kScale = 0, kInversePivot = 1, kCos = 2;  // then K sines, and 2K of U
  static constexpr int kLargestRow = 0, kLargestScale = 1, kLargestInversePivot = 2;
};

}  // namespace tsa::banded
