// Triangular products and solves. An upper triangle is a lower one read backwards, so there is one
// case. Small matrices with dense rows are worked on where they lie. Otherwise a block of columns
// of b is packed into panels, and goes through the triangle a block of tuning::kBlockDepth rows at
// a time.
#include <c10/util/TypeCast.h>

#include "csrc/cpu/parallel.h"
#include "csrc/cpu/triangular/kernels.h"
#include "csrc/cpu/triangular/kernels/block_update.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {
namespace {

// One panel of each of `count` small problems, evenly spaced.
template <class T>
struct Sweep {
  Matrix<T> a, b, out;
  int64_t m, columns;
  bool solve, unit;
  T alpha = T(1);
  int64_t count = 1;
};

// A solve goes from the top row down. A product goes from the bottom up, so that it overwrites only
// rows that it no longer needs, and can also be done in place.
template <class T, int Width, int Vectors, bool Solve>
__attribute__((noinline)) void sweep_panel(const Sweep<T>& sweep) {
  auto [a, b, out, m, columns, solve, unit, alpha, count] = sweep;
  for (; count > 0; --count, a.data += a.step, b.data += b.step, out.data += out.step) {
    for_each_row_tile(m, /*upwards=*/!Solve, [&]<int Rows>(int64_t row) TSA_INLINE {
      RegisterTile<T, Rows, Width, Vectors> tile(columns - Width);
      tile.accumulate(a.from(row, 0), Solve ? out : b, row);
      if constexpr (Solve) {
        tile.solve(a.from(row, row), unit, alpha, b.from(row, 0), out.from(row, 0));
      } else {
        tile.multiply(a.from(row, row), unit, alpha, b.from(row, 0), out.from(row, 0));
      }
    });
  }
}

template <class T>
void run(const Sweep<T>& sweep) {
  with_panel_shape<T>(sweep.columns, [&]<int Width, int Vectors>() {
    sweep.solve ? sweep_panel<T, Width, Vectors, true>(sweep)
                : sweep_panel<T, Width, Vectors, false>(sweep);
  });
}

template <class T>
class Applier {
  struct Operands {
    Matrix<T> a, b, out;
  };

 public:
  Applier(const BatchLayout& layout, int64_t columns, const TriangularOptions& options)
      : layout_(layout),
        options_(options),
        m_(layout.m),
        n_(columns),
        alpha_(c10::convert<T>(options.alpha)) {}

  void apply() const {
    const Operands first = operands(0, 0);
    const auto is_near = [&](Matrix<T> matrix) {
      // Rows that lie far apart would compete for the same cache sets.
      return n_ == 1 ||
             (matrix.column_stride == 1 && std::abs(matrix.row_stride) * sizeof(T) <= 1024);
    };
    const bool shares_a = layout_.lanes > 1 && first.a.step == 0;
    const bool is_staged = !is_near(first.b) || !is_near(first.out);
    const bool folding_pays = shares_a && (is_staged || n_ % kFullWidth<T> != 0);
    if (m_ <= tuning::kMaxDirectRows && !folding_pays &&
        !(is_staged && m_ * n_ > tuning::kCachedElements)) {
      apply_directly(is_staged);
    } else {
      apply_packed(shares_a ? layout_.lanes : 1);
    }
  }

 private:
  static constexpr int64_t kElementsBetweenInterrupts = 1 << 20;

  Matrix<T> oriented(Matrix<T> matrix) const {
    return options_.upper ? matrix.upside_down(m_) : matrix;
  }

  Operands operands(int64_t group, int64_t lane) const {
    const auto operand = [&](int index) {
      return oriented(matrix_of<T>(layout_.at(index, group, lane)));
    };
    return {options_.upper ? operand(0).mirrored(m_) : operand(0), operand(1), operand(2)};
  }

  // How many tasks of this many columns make a thread worth waking.
  int64_t grain(int64_t columns) const {
    return 1 + tuning::kTriangularWorkPerThread /
                   ((m_ + 8) * (m_ + 8) / 2 * at::divup(columns, kFullWidth<T>));
  }

  // Staged matrices pass through a dense buffer, several at a time.
  void apply_directly(bool is_staged) const {
    const Panels<T> panels{n_};
    const int64_t count = layout_.groups * layout_.lanes;
    // How many matrices go to one call of the kernel. With one panel and no staging each is read
    // once, so only interrupts limit that. Otherwise they must stay in cache between passes.
    const int64_t at_once = 1 + (panels.count() == 1 && !is_staged ? kElementsBetweenInterrupts
                                                                   : tuning::kCachedElements) /
                                    (m_ * n_);
    const bool splits_columns = !is_staged && count < at::get_num_threads();
    const int64_t tasks = splits_columns ? panels.count() : count;

    parallel_for(0, tasks, grain(splits_columns ? kPanelColumns<T> * count : n_),
                 [&](int64_t begin, int64_t end) {
                   Scratch<T> staging;
                   for (int64_t item = splits_columns ? 0 : begin,
                                last = splits_columns ? count : end;
                        item < last;) {
                     const int64_t lane = item % layout_.lanes;
                     const int64_t taken = std::min({at_once, last - item, layout_.lanes - lane});
                     const Operands given = operands(item / layout_.lanes, lane);
                     Operands p = given;
                     if (is_staged) {
                       p.b = p.out = oriented({staging.reserve(taken * m_ * n_), n_, 1, m_ * n_});
                       copy_matrix(given.b, p.b, m_, n_, taken);
                     }
                     for (int64_t panel = splits_columns ? begin : 0;
                          panel < (splits_columns ? end : panels.count()); ++panel) {
                       stop_if_interrupted<256>(panel);
                       const int64_t start = panels.start(panel);
                       run<T>({p.a, p.b.from(0, start), p.out.from(0, start), m_,
                               panels.width(panel), options_.solve, options_.unit, alpha_, taken});
                     }
                     if (is_staged) copy_matrix(p.out, given.out, m_, n_, taken);
                     item += taken;
                     if (item < last) stop_if_interrupted();
                   }
                 });
  }

  // The columns of `folded` neighbouring problems, which share their triangle, count as one matrix.
  void apply_packed(int64_t folded) const {
    const int64_t problems = layout_.groups * layout_.lanes / folded, columns = n_ * folded;
    const int64_t threads = at::get_num_threads(), vectors = at::divup(columns, kFullWidth<T>);
    // If there are too few columns to give every thread some, the threads share rows instead.
    const int64_t multiple = threads / std::gcd(threads, problems);
    const int64_t needed = at::divup(
        columns, kPanelColumns<T> * (m_ <= tuning::kMaxDirectRows
                                         ? std::clamp<int64_t>(128 / m_, 1, tuning::kBlockPanels)
                                         : tuning::kBlockPanels));
    const bool shares_rows = problems * std::max<int64_t>(vectors / 2, 1) < threads;
    const int64_t blocks =
        shares_rows ? needed : std::min(vectors, at::divup(needed, multiple) * multiple);
    const auto start = [&](int64_t block) {
      return std::min(vectors * block / blocks * kFullWidth<T>, columns);
    };

    const auto work = [&](int64_t begin, int64_t end) {
      Scratch<T> packed;
      for (int64_t task = begin; task < end; ++task) {
        if (task > begin) stop_if_interrupted();
        const int64_t item = task / blocks * folded, block = task % blocks;
        apply_block(operands(item / layout_.lanes, item % layout_.lanes), start(block),
                    start(block + 1), packed);
      }
    };
    if (shares_rows) return work(0, problems * blocks);
    parallel_for(0, problems * blocks, grain(columns / blocks), work);
  }

  // Copies the folded columns from `first` on to or from a panel.
  template <bool Pack>
  void transfer(Matrix<T> outside, int64_t first, const Panel<T>& panel) const {
    const bool is_one_matrix = n_ == 1 || outside.step == n_ * outside.column_stride;
    const int64_t n = is_one_matrix ? INT64_MAX : n_;
    if (n_ == 1) outside.column_stride = outside.step;
    for (int64_t done = 0; done < panel.columns;) {
      const int64_t column = (first + done) % n, width = std::min(panel.columns - done, n - column);
      const int64_t count = width == n ? (panel.columns - done) / n : 1;
      Matrix<T> part = outside.item((first + done) / n).from(0, column),
                inside = panel.out.from(0, done);
      inside.step = width;
      copy_matrix(Pack ? part : inside, Pack ? inside : part, m_, width, count);
      done += count * width;
    }
  }

  void apply_block(const Operands& p, int64_t first, int64_t end, Scratch<T>& packed) const {
    const Panels<T> cuts{end - first};
    const int64_t count = cuts.count(), pitch = std::min(kPanelColumns<T>, end - first);
    T* const memory = packed.reserve(count * m_ * pitch);
    std::array<Panel<T>, tuning::kBlockPanels + 1> panels;
    for (int64_t i = 0; i < count; ++i) {
      panels[i].out = oriented({memory + i * m_ * pitch, pitch, 1});
      panels[i].columns = cuts.width(i);
      transfer</*Pack=*/true>(p.b, first + cuts.start(i), panels[i]);
    }
    if (alpha_ != T(1))
      std::for_each(memory, memory + count * m_ * pitch, [&](T& x) { x *= alpha_; });

    // With a single panel each entry of the triangle is read only once, so reading it in long rows
    // matters most. A block then collects its terms from all columns to its left, instead of
    // updating the rows below it.
    const bool looks_left = count == 1 && std::abs(p.a.column_stride) == 1;
    const std::span<Panel<T>> used(panels.data(), count);
    const int64_t steps = at::divup(m_, tuning::kBlockDepth);
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t row = (options_.solve ? step : steps - 1 - step) * tuning::kBlockDepth;
      const int64_t depth = std::min(tuning::kBlockDepth, m_ - row);
      const auto diagonal = [&] {
        for (const Panel<T>& panel : used) {
          const Matrix<T> block = panel.out.from(row, 0);
          run<T>({p.a.from(row, row), block, block, depth, panel.columns, options_.solve,
                  options_.unit});
        }
      };
      const auto update = [&](int64_t first_row, int64_t end_row, int64_t column, int64_t columns) {
        for (Panel<T>& panel : used) panel.x = panel.out.from(column, 0);
        parallel_for(first_row, end_row, /*grain_size=*/64, [&](int64_t begin, int64_t end) {
          Scratch<T> scratch;
          update_rows<T>(p.a.from(begin, column), begin, end - begin, columns, used,
                         options_.solve ? -1 : 1, scratch);
        });
      };
      if (options_.solve != looks_left) diagonal();
      if (!looks_left) update(row + depth, m_, row, depth);
      if (looks_left && row > 0) update(row, row + depth, 0, row);
      if (options_.solve == looks_left) diagonal();
    }

    for (int64_t i = 0; i < count; ++i)
      transfer</*Pack=*/false>(p.out, first + cuts.start(i), panels[i]);
  }

  const BatchLayout& layout_;
  const TriangularOptions options_;
  const int64_t m_, n_;
  const T alpha_;
};

}  // namespace

template <>
void triangular_apply<Isa::CPU_CAPABILITY>(const BatchLayout& layout, int64_t columns,
                                           const TriangularOptions& options) {
  with_compute_type(layout.dtype, [&]<class T>() { Applier<T>(layout, columns, options).apply(); });
}

}  // namespace tsa::cpu
