// What is kept of a banded QR factorisation. The terms are those of banded_qr.h.
#pragma once

namespace tsa::banded {

// Derivatives need wider bands than their matrix has. This is enough for the second derivative of a
// log-determinant at half-bandwidth 8.
constexpr int kMaxHalfBandwidth = 17;

// A stored factor of half-bandwidth K is [words, m + K + 1, *batch], in the compute type, where a
// word is one number for each row and system. Row t holds step t, in the words of the first line
// below. The last row holds the maxima of the second line, from which refinement judges the
// scaling, and zeros in its other words.
struct FactorWords {
  static constexpr int kScale = 0, kInversePivot = 1, kCos = 2;  // then K sines, and 2K of U
  static constexpr int kLargestRow = 0, kLargestScale = 1, kLargestInversePivot = 2;
};

}  // namespace tsa::banded
