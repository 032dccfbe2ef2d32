// What the smoother's kernels and their callers share.
#pragma once

#include <cstdint>

namespace tsa::banded {

constexpr int kMaxOrder = 3;

// smoother_jobs.h says what each computes.
enum class SmootherJob : int32_t { kValues, kResponse, kGradients, kScore };

// The most arrays with a row for each point that a job writes.
constexpr int kSmootherOutputs = 3;

// How many numbers a job keeps for each point, between its sweep down and its sweep up.
constexpr int kept_words(SmootherJob job, int order) {
  return job == SmootherJob::kScore ? 0 : job == SmootherJob::kValues ? order + 2 : 6 * order + 2;
}

// Past this many points, float32 needs compensated sums.
constexpr int64_t kLongSeries = 512;

}  // namespace tsa::banded
