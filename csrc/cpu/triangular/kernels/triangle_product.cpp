// One triangle of u v^T. Each panel of columns computes only the rows that reach the triangle.
#include "csrc/cpu/parallel.h"
#include "csrc/cpu/triangular/kernels.h"
#include "csrc/cpu/triangular/kernels/block_update.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {
namespace {

template <class T>
class TriangleProduct {
 public:
  TriangleProduct(const BatchLayout& layout, int64_t depth, bool upper, bool strict)
      : layout_(layout), m_(layout.m), depth_(depth), upper_(upper), strict_(strict), cuts_{m_} {}

  void run() const {
    if (cuts_.count() == 1 && depth_ <= tuning::kBlockDepth) return run_small();
    const int64_t blocks = at::divup(cuts_.count(), tuning::kTaskPanels);
    const int64_t work = (m_ + 8) * (depth_ + 8) * at::divup(cuts_.vectors(), blocks);
    parallel_for(0, layout_.groups * layout_.lanes * blocks, 1 + 40'000 / work,
                 [&](int64_t begin, int64_t end) {
                   Scratch<T> packed, scratch;
                   for (int64_t task = begin; task < end; ++task) {
                     // Long and short blocks alternate, so that equal ranges of tasks are equal
                     // work.
                     const int64_t turn = task % blocks,
                                   block = turn % 2 ? blocks - 1 - turn / 2 : turn / 2;
                     run_block(task / blocks, block * tuning::kTaskPanels, packed, scratch);
                   }
                 });
  }

 private:
  // For small matrices: computes the full product of many in one call, and then zeroes the unwanted
  // triangle.
  void run_small() const {
    const int64_t size = m_ * m_, at_once = 1 + 2048 / (m_ * (m_ + depth_));
    std::array<int32_t, kPanelColumns<T> * kPanelColumns<T>> is_used;
    for (int64_t i = 0; i < size; ++i)
      is_used[i] = (upper_ ? i % m_ - i / m_ : i / m_ - i % m_) >= strict_;

    parallel_for(0, layout_.groups * layout_.lanes, 1 + 20'000 / (m_ * (depth_ + 4)),
                 [&](int64_t item, int64_t end) {
                   Scratch<T> packed, scratch;
                   for (int64_t count; item < end; item += count) {
                     count = std::min({at_once, end - item, layout_.lanes - item % layout_.lanes});
                     const Panel<T> panel{{packed.reserve(count * depth_ * m_), m_, 1, depth_ * m_},
                                          operand(2, item),
                                          m_};
                     copy_matrix(operand(1, item).transposed(), panel.x, depth_, m_, count);
                     update_rows<T>(operand(0, item), 0, m_, depth_, {&panel, 1}, /*sign=*/0,
                                    scratch, count);
                     for (int64_t i = 0; i < count; ++i) {
                       T* out = panel.out.item(i).data;
                       for (int64_t j = 0; j < size; ++j) out[j] = is_used[j] ? out[j] : T(0);
                     }
                     if (item + count < end) stop_if_interrupted();
                   }
                 });
  }

  Matrix<T> operand(int index, int64_t item) const {
    return matrix_of<T>(layout_.at(index, item / layout_.lanes, item % layout_.lanes));
  }

  void run_block(int64_t item, int64_t first_panel, Scratch<T>& packed, Scratch<T>& scratch) const {
    const Matrix<T> u = operand(0, item), v = operand(1, item), out = operand(2, item);
    const int64_t count = std::min(tuning::kTaskPanels, cuts_.count() - first_panel);
    const int64_t first = cuts_.start(first_panel), end = cuts_.start(first_panel + count);
    const int64_t panel_size = std::min(depth_, tuning::kBlockDepth) * kPanelColumns<T>;
    T* const memory = packed.reserve(count * panel_size);

    for (int64_t k = 0; k < depth_; k += tuning::kBlockDepth) {
      stop_if_interrupted();
      const int64_t depth = std::min(tuning::kBlockDepth, depth_ - k);
      const auto update = [&](int64_t row, int64_t end_row, std::span<const Panel<T>> panels) {
        update_rows(u.from(row, k), row, end_row - row, depth, panels, /*sign=*/k > 0, scratch);
      };
      std::array<Panel<T>, tuning::kTaskPanels> panels;
      for (int64_t i = 0; i < count; ++i) {
        const int64_t start = cuts_.start(first_panel + i), width = cuts_.width(first_panel + i);
        panels[i] = {{memory + i * panel_size, kPanelColumns<T>, 1}, out.from(0, start), width};
        copy_matrix(v.from(start, k).transposed(), panels[i].x, depth, width);
        update(upper_ ? first : start, upper_ ? start + width : end, {&panels[i], 1});
      }
      update(upper_ ? 0 : end, upper_ ? first : m_, {panels.data(), size_t(count)});
    }

    for (int64_t row = upper_ ? first : 0; row < (upper_ ? m_ : end); ++row) {
      const int64_t from = upper_ ? first : std::max(first, row + !strict_);
      std::fill(&out(row, from), &out(row, upper_ ? std::min(end, row + strict_) : end), T(0));
    }
  }

  const BatchLayout& layout_;
  const int64_t m_, depth_;
  const bool upper_, strict_;
  const Panels<T> cuts_;
};

}  // namespace

template <>
void triangle_product<Isa::CPU_CAPABILITY>(const BatchLayout& layout, int64_t depth, bool upper,
                                           bool strict) {
  with_compute_type(layout.dtype,
                    [&]<class T>() { TriangleProduct<T>(layout, depth, upper, strict).run(); });
}

}  // namespace tsa::cpu
