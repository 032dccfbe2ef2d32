// Solves long systems by cutting their rows into partitions that are worked on in parallel. Without
// that, a batch of a few long systems would leave most lanes and cores idle.
#include <ATen/OpMathType.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "csrc/banded/ops.h"

namespace tsa::banded {
namespace {

// The largest half-bandwidth that is partitioned. Beyond it, the reduced system has too many bands.
constexpr int64_t kMaxPartitionedWidth = 4;

// The system of one level: the original, or the reduced system of the level before. A reduced
// system has 3K - 1 bands below its diagonal and, like the original, K above.
struct System {
  at::TensorList bands;
  at::Tensor b;
  bool transpose;

  int64_t lower() const { return bands.size() / 2; }
  // The band at `offset` from the diagonal, and a shift: row i has its entry in slot i + shift.
  std::pair<const at::Tensor&, int64_t> band(int64_t offset) const {
    return {bands[lower() + (transpose ? -offset : offset)], transpose ? offset : 0};
  }
};

// [rows, count, *batch]: `count` runs of rows, which start `step` apart from row `first` on.
at::Tensor runs(const at::Tensor& tensor, int64_t first, int64_t rows, int64_t count,
                int64_t step) {
  at::DimVector sizes(tensor.sizes()), strides(tensor.strides());
  sizes[0] = count;
  strides[0] *= step;
  sizes.insert(sizes.begin(), rows);
  strides.insert(strides.begin(), tensor.stride(0));
  return tensor.as_strided(sizes, strides, tensor.storage_offset() + first * tensor.stride(0));
}

void copy_rows(const at::Tensor& from, int64_t from_row, const at::Tensor& to, int64_t to_row,
               int64_t rows) {
  to.slice(0, to_row, to_row + rows).copy_(from.slice(0, from_row, from_row + rows));
}

at::DimVector with_rows(std::initializer_list<int64_t> leading, const at::Tensor& x) {
  at::DimVector sizes(leading);
  sizes.append(x.sizes().begin() + 1, x.sizes().end());
  return sizes;
}

class PartitionedSolver {
 public:
  PartitionedSolver(const Backend& backend, const Solve& solve)
      : backend_(backend),
        op_(solve.op),
        k_(solve.bands.size() / 2),
        separator_(2 * k_),
        edge_(3 * k_),
        options_(solve.x.options().dtype(at::toOpMathType(solve.x.scalar_type()))) {}

  // Returns a tensor that is nonzero for the systems that are too badly scaled for this method, or
  // an undefined one if the system was not partitioned and x is not yet written.
  at::Tensor solve(const System& system, const at::Tensor& x, int level) const {
    // A reduced system can be cut only between the rows of two partitions.
    const int64_t wanted = backend_.partition_rows(x, level), m = x.size(0);
    const int64_t n = std::max(level == 0 ? wanted : wanted - wanted % separator_, 5 * separator_);
    const int64_t count = wanted == 0 ? 0 : (m - 2 * edge_) / n;
    if (count < 2) return {};

    // The rows at both edges stay in the reduced system, whose solver copes with any scaling.
    const int64_t removed = count * (n - separator_), tail = edge_ + count * n, middle = edge_ - 1;
    const at::Tensor bands =
        at::zeros(with_rows({m - removed, 2 * middle + 1}, x), options_).transpose(0, 1);
    const at::Tensor b = at::empty(with_rows({m - removed}, x), options_);
    const auto keep_edges = [&](const at::Tensor& from, int64_t shift, const at::Tensor& to) {
      const int64_t rows = m - tail, first = std::max<int64_t>(-shift, 0),
                    last = rows - std::max<int64_t>(shift, 0);
      copy_rows(from, first + shift, to, first, edge_ - first);
      copy_rows(from, tail + shift, to, tail - removed, last);
    };
    const std::vector<at::Tensor> reduced_bands = bands.unbind();
    Partitions parts{{}, runs(system.b, edge_, n, count, n), static_cast<int>(separator_)};
    keep_edges(system.b, 0, b);
    for (int64_t offset = -system.lower(); offset <= k_; ++offset) {
      const auto [band, shift] = system.band(offset);
      keep_edges(band, shift, reduced_bands[middle + offset]);
      parts.bands.push_back(runs(band, edge_ + shift, n, count, n));
    }

    parts.reduced_rows = sheared(bands, count);
    parts.reduced_b = runs(b, edge_, separator_, count, separator_);
    parts.doubt = at::empty(with_rows({1, count}, x), options_);
    backend_.reduce(parts);

    const at::Tensor reduced_x = at::empty(b.sizes(), options_);
    const at::Tensor deeper = solve({reduced_bands, b, false}, reduced_x, level + 1);
    if (!deeper.defined())
      backend_.solve({.op = op_, .bands = reduced_bands, .b = b, .x = reduced_x, .needs_qr = true});

    parts.separators = runs(reduced_x, edge_ - k_, 2 * separator_, count, separator_);
    parts.x = runs(x, edge_ + k_, n, count, n);
    backend_.expand(parts);
    copy_rows(reduced_x, 0, x, 0, edge_ + k_);
    copy_rows(reduced_x, tail + k_ - removed, x, tail + k_, m - tail - k_);
    return parts.doubt.sum(1);
  }

 private:
  // Views the reduced system's bands as each partition's dense block, [column, row, ...]. Entry
  // (column, row) lies in band S - 1 + column - row, so the next row is one band back. The bands of
  // a row are adjacent in memory, which keeps that stride positive, as torch requires.
  at::Tensor sheared(const at::Tensor& bands, int64_t count) const {
    const at::Tensor first = runs(bands[separator_ - 1], edge_, separator_, count, separator_);
    at::DimVector sizes(first.sizes()), strides(first.strides());
    strides[0] -= bands.stride(0);
    sizes.insert(sizes.begin(), 2 * separator_);
    strides.insert(strides.begin(), bands.stride(0));
    return first.as_strided(sizes, strides, first.storage_offset());
  }

  const Backend& backend_;
  const char* op_;
  const int64_t k_, separator_, edge_;
  const at::TensorOptions options_;
};

}  // namespace

bool solve_in_partitions(const Backend& backend, const Solve& solve) {
  if (static_cast<int64_t>(solve.bands.size()) / 2 > kMaxPartitionedWidth) return false;
  Solve check = solve;
  check.doubt =
      PartitionedSolver(backend, solve).solve({solve.bands, solve.b, solve.transpose}, solve.x, 0);
  if (check.doubt.defined()) backend.solve(check);
  return check.doubt.defined();
}

}  // namespace tsa::banded
