// Triangular products and solves. An upper triangle is a lower one read backwards, so there is one
// case. Small matrices with dense rows are worked on where they lie. Otherwise a block of columns
// of b is packed into panels, and goes through the triangle a block of kBlockDepth rows at a time.
#include <ATen/Parallel.h>
#include <c10/util/TypeCast.h>

#include "csrc/cpu/kernels/block_update.h"
#include "csrc/cpu/triangular_kernels.h"

namespace tsa::cpu {
namespace {

// One panel of each of `count` small problems, evenly spaced.
template <class T>
struct Sweep {
  Matrix<T> a, b, out;
  int64_t m, columns;
  bool solve, unit;
  T alpha = T(1);
  int64_t count = 1, a_step = 0, b_step = 0, out_step = 0;
};

// A product goes upwards, so that it too can be done in place.
template <class T, int Width, int Vectors, bool Solve>
__attribute__((noinline)) void sweep_panel(const Sweep<T>& sweep) {
  auto [a, b, out, m, columns, solve, unit, alpha, count, a_step, b_step, out_step] = sweep;
  for (; count > 0; --count, a.data += a_step, b.data += b_step, out.data += out_step) {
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
  // The operands of one problem, and the distances to the next of its group.
  struct Operands {
    Matrix<T> a, b, out;
    int64_t a_step, b_step, out_step;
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
    const bool shares_a = layout_.lanes > 1 && first.a_step == 0;
    const bool fills_vectors = !shares_a || n_ % kTileWidth<T> == 0;
    if (m_ <= kMaxDirectRows && fills_vectors && is_near(first.b) && is_near(first.out)) {
      apply_directly();
    } else {
      apply_packed(shares_a ? layout_.lanes : 1);
    }
  }

 private:
  static constexpr int64_t kMaxDirectRows = 160;

  Operands operands(int64_t group, int64_t lane) const {
    const Strided a = layout_.at(0, group, lane), b = layout_.at(1, group, lane),
                  out = layout_.at(2, group, lane);
    const auto rows = [&](const Strided& operand) {
      const Matrix<T> matrix = matrix_of<T>(operand);
      return options_.upper ? matrix.upside_down(m_) : matrix;
    };
    return {options_.upper ? rows(a).mirrored(m_) : rows(a),
            rows(b),
            rows(out),
            a.lane_stride,
            b.lane_stride,
            out.lane_stride};
  }

  // How many tasks of this many columns make a thread worth waking.
  int64_t grain(int64_t columns) const {
    constexpr int64_t kWorkPerThread = 20'000;
    return 1 + kWorkPerThread / ((m_ + 8) * (m_ + 8) / 2 * at::divup(columns, kTileWidth<T>));
  }

  void apply_directly() const {
    const Panels<T> panels{n_};
    const int64_t count = layout_.groups * layout_.lanes;
    // With one panel, a kernel loops over matrices itself. With more, they stay in cache for all.
    const int64_t at_once = panels.count() == 1 ? count : 1 + 2048 / (m_ * n_);
    const bool splits_columns = count < at::get_num_threads();
    const int64_t tasks = splits_columns ? panels.count() : count;

    at::parallel_for(
        0, tasks, grain(splits_columns ? kPanelColumns<T> * count : n_),
        [&](int64_t begin, int64_t end) {
          for (int64_t item = splits_columns ? 0 : begin, last = splits_columns ? count : end;
               item < last;) {
            const int64_t lane = item % layout_.lanes;
            const int64_t taken = std::min({at_once, last - item, layout_.lanes - lane});
            const Operands p = operands(item / layout_.lanes, lane);
            for (int64_t panel = splits_columns ? begin : 0;
                 panel < (splits_columns ? end : panels.count()); ++panel) {
              const int64_t start = panels.start(panel);
              run<T>({p.a, p.b.from(0, start), p.out.from(0, start), m_, panels.width(panel),
                      options_.solve, options_.unit, alpha_, taken, p.a_step, p.b_step,
                      p.out_step});
            }
            item += taken;
          }
        });
  }

  // The columns of `folded` neighbouring problems, which share their triangle, count as one matrix.
  void apply_packed(int64_t folded) const {
    const int64_t problems = layout_.groups * layout_.lanes / folded, columns = n_ * folded;
    const int64_t threads = at::get_num_threads(), vectors = at::divup(columns, kTileWidth<T>);
    // Too few columns for every thread leave the threads to share rows instead.
    const int64_t multiple = threads / std::gcd(threads, problems);
    const int64_t needed =
        at::divup(columns, kPanelColumns<T> * (m_ <= kMaxDirectRows ? 2 : kBlockPanels));
    const bool shares_rows = problems * std::max<int64_t>(vectors / 2, 1) < threads;
    const int64_t blocks =
        shares_rows ? needed : std::min(vectors, at::divup(needed, multiple) * multiple);
    const auto start = [&](int64_t block) {
      return std::min(vectors * block / blocks * kTileWidth<T>, columns);
    };

    const auto work = [&](int64_t begin, int64_t end) {
      Scratch<T> packed;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t item = task / blocks * folded, block = task % blocks;
        apply_block(operands(item / layout_.lanes, item % layout_.lanes), start(block),
                    start(block + 1), packed);
      }
    };
    if (shares_rows) return work(0, problems * blocks);
    at::parallel_for(0, problems * blocks, grain(columns / blocks), work);
  }

  // Copies the folded columns from `first` on to or from a panel.
  template <bool Pack>
  void transfer(Matrix<T> outside, int64_t step, int64_t first, const Panel<T>& panel) const {
    const int64_t run_length = n_ == 1 || step == n_ * outside.column_stride ? INT64_MAX : n_;
    if (n_ == 1) outside.column_stride = step;
    for (int64_t done = 0, count; done < panel.columns; done += count) {
      const int64_t column = (first + done) % run_length;
      count = std::min(panel.columns - done, run_length - column);
      Matrix<T> part = outside.from(0, column);
      part.data += (first + done) / run_length * step;
      Pack ? copy_matrix(part, panel.out.from(0, done), m_, count)
           : copy_matrix(panel.out.from(0, done), part, m_, count);
    }
  }

  void apply_block(const Operands& p, int64_t first, int64_t end, Scratch<T>& packed) const {
    const Panels<T> cuts{end - first};
    const int64_t count = cuts.count(), pitch = std::min(kPanelColumns<T>, end - first);
    T* const memory = packed.reserve(count * m_ * pitch);
    std::array<Panel<T>, kBlockPanels + 1> panels;
    for (int64_t i = 0; i < count; ++i) {
      // The same direction as the operands' keeps the copies vectorised.
      const Matrix<T> rows{memory + i * m_ * pitch, pitch, 1};
      panels[i].out = options_.upper ? rows.upside_down(m_) : rows;
      panels[i].columns = cuts.width(i);
      transfer</*Pack=*/true>(p.b, p.b_step, first + cuts.start(i), panels[i]);
    }
    if (alpha_ != T(1))
      std::for_each(memory, memory + count * m_ * pitch, [&](T& x) { x *= alpha_; });

    const int64_t steps = at::divup(m_, kBlockDepth);
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t row = (options_.solve ? step : steps - 1 - step) * kBlockDepth;
      const int64_t depth = std::min(kBlockDepth, m_ - row);
      for (int64_t i = 0; i < count; ++i) panels[i].x = panels[i].out.from(row, 0);
      const auto diagonal = [&] {
        for (const Panel<T>& panel : std::span(panels.data(), count)) {
          run<T>({p.a.from(row, row), panel.x, panel.x, depth, panel.columns, options_.solve,
                  options_.unit});
        }
      };
      if (options_.solve) diagonal();
      at::parallel_for(row + depth, m_, /*grain_size=*/64, [&](int64_t begin, int64_t end) {
        Scratch<T> scratch;
        update_rows<T>(p.a.from(begin, row), begin, end - begin, depth,
                       {panels.data(), size_t(count)}, options_.solve ? -1 : 1, scratch);
      });
      if (!options_.solve) diagonal();
    }

    for (int64_t i = 0; i < count; ++i)
      transfer</*Pack=*/false>(p.out, p.out_step, first + cuts.start(i), panels[i]);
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
