// Hands out rows whose cost is not known in advance. Each row's result must not depend on which
// thread takes it.
#pragma once

#include <atomic>

#include "csrc/cpu/sparse/csr.h"
#include "csrc/cpu/sparse/oriented.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {

class RowQueue {
 public:
  RowQueue(int64_t rows, int64_t work)
      : rows_(rows),
        threads_(threads_for(work)),
        chunk_(rows / std::max(threads_ * tuning::kChunksPerThread, work / kWorkBetweenInterrupts) +
               1) {}

  // `run` makes a thread's scratch memory, and then calls `drain`.
  template <class Run>
  void run_threads(const Run& run) const {
    for_each_part(threads_, [&](int64_t) { run(); });
  }

  template <class Visit>
  void drain(const Visit& visit) {
    for (int64_t first; (first = next_.fetch_add(chunk_)) < rows_;) {
      for (int64_t row = first, end = std::min(first + chunk_, rows_); row < end; ++row) visit(row);
      stop_if_interrupted();
    }
  }

 private:
  static constexpr int64_t kWorkBetweenInterrupts = 1 << 24;
  const int64_t rows_, threads_, chunk_;
  std::atomic<int64_t> next_ = 0;
};

// Estimates the work of the product a b, as if all rows of b were equally long.
inline int64_t product_work(const Oriented<int32_t>& a, const Oriented<int32_t>& b) {
  return a.rows + a.nnz * (1 + b.nnz / (b.rows + 1));
}

}  // namespace tsa::cpu
