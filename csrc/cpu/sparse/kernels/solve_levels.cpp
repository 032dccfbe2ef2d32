// Substitution in the order of a schedule. There, neighbouring rows are mostly independent and
// equally long, so the CPU overlaps them and predicts where their loops end. Threads divide the
// matrices and the columns of b among them.
#include "csrc/cpu/kernels/simd.h"
#include "csrc/cpu/sparse/csr.h"
#include "csrc/cpu/sparse/solve_kernel.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {
namespace {

// Keeps `Vectors` vectors of a row in registers. The last vector starts at column `last`, so that
// it can overlap the one before instead of being masked.
template <int Width, int Vectors, class T>
__attribute__((noinline)) void solve_panel(const SparseSolve solve, const T* values, const T* b,
                                           T* x, int64_t last) {
  const auto offset = [=](int v) TSA_INLINE { return v + 1 < Vectors ? v * Width : last; };
  const int64_t last_entry = solve.crow[solve.m] - 1;
  const bool is_beyond_cache = last_entry * int64_t{sizeof(T)} > 4 << 20;
  const auto run = [&](auto pitch) TSA_INLINE {
    for (int64_t i = 0, p = 0; i < solve.m; ++i) {
      const int64_t row = solve.rows[i] * int64_t{pitch}, stop = solve.crow[i + 1] - !solve.unit;
      if (is_beyond_cache) {
        // The hardware cannot guess which row comes next.
        __builtin_prefetch(values +
                           solve.order[std::min(p + tuning::kSolvePrefetchEntries, last_entry)]);
        __builtin_prefetch(b + solve.rows[std::min(i + tuning::kSolvePrefetchRows, solve.m - 1)] *
                                   int64_t{pitch});
      }
      Pack<T, Width> rest[Vectors], other[Vectors] = {};
      const auto subtract = [&](Pack<T, Width>* sums, int64_t entry) TSA_INLINE {
        const T value = values[solve.order[entry]], *known = x + solve.col[entry] * int64_t{pitch};
        TSA_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[v] -= value * load<Width>(known + offset(v));
      };
      TSA_UNROLL
      for (int v = 0; v < Vectors; ++v) rest[v] = load<Width>(b + row + offset(v));
      if (p + 4 <= stop) {
        for (; p + 3 <= stop; p += 2) subtract(rest, p), subtract(other, p + 1);
        TSA_UNROLL
        for (int v = 0; v < Vectors; ++v) rest[v] += other[v];
      }
      TSA_UNROLL
      for (int tail = 0; tail < 3; ++tail) {
        if (p == stop) break;
        subtract(rest, p++);
      }
      if (!solve.unit) {
        const T pivot = values[solve.order[p++]];
        TSA_UNROLL
        for (int v = 0; v < Vectors; ++v) rest[v] = rest[v] / pivot;
      }
      TSA_UNROLL
      for (int v = 0; v < Vectors; ++v) store(x + row + offset(v), rest[v]);
    }
  };
  if constexpr (Width * Vectors == 1) {
    if (solve.width == 1) return run(std::integral_constant<int64_t, 1>());
  }
  run(solve.width);
}

template <int Width, class T>
void solve_columns(const SparseSolve& solve, const T* values, const T* b, T* x, int64_t columns) {
  if constexpr (Width > 1) {
    if (columns < Width) return solve_columns<Width / 2>(solve, values, b, x, columns);
  }
  constexpr int kMaxVectors = Width == kFullWidth<T> ? 4 : 2;
  static constexpr auto kPanels = []<int... V>(std::integer_sequence<int, V...>) {
    return std::array{&solve_panel<Width, V + 1, T>...};
  }(std::make_integer_sequence<int, kMaxVectors>());

  // A short last panel starts early, and solves some columns of the one before again.
  for (int64_t start = 0; start < columns; start += kMaxVectors * Width) {
    if (start > 0) stop_if_interrupted();
    start = std::min(start, columns - Width);
    const int64_t count = std::min<int64_t>(columns - start, kMaxVectors * Width);
    kPanels[(count - 1) / Width](solve, values, b + start, x + start, count - Width);
  }
}

template <class T>
void run(const SparseSolve& solve) {
  // Threads take columns in shares of 128 bytes, so that they do not contend for a cache line.
  constexpr int64_t kShare = 128 / sizeof(T);
  const int64_t size = solve.m * solve.width, shares = std::max<int64_t>(solve.width / kShare, 1);
  const int64_t threads =
      threads_for(solve.groups * (solve.m + solve.crow[solve.m]) * (1 + solve.width / 16));
  const int64_t parts = std::min(threads / std::gcd(threads, solve.groups), shares);
  const auto first_column = [&](int64_t part) {
    return part == parts ? solve.width : shares * part / parts * kShare;
  };
  const int64_t tasks = solve.groups * parts;
  parallel_for(0, tasks, at::divup(tasks, threads), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      if (task > begin) stop_if_interrupted();
      const int64_t group = task / parts, first = first_column(task % parts);
      solve_columns<kFullWidth<T>>(
          solve, static_cast<const T*>(solve.values) + group * solve.nnz,
          static_cast<const T*>(solve.b) + (solve.b_is_shared ? 0 : group * size) + first,
          static_cast<T*>(solve.x) + group * size + first, first_column(task % parts + 1) - first);
    }
  });
}

}  // namespace

template <>
void sparse_solve<Isa::CPU_CAPABILITY>(const SparseSolve& solve) {
  with_compute_type(solve.dtype, [&]<class T>() { run<T>(solve); });
}

}  // namespace tsa::cpu
