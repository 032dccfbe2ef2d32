// Finds, on the host, the runs of x that each tile needs, so that a product loads only those.
//
// A packed matrix is int32 words: the tiles' bounds, their runs, col and the values. Its shape is
// [tiles, *], which tells the host where each part is without a read from the device.
#include <ATen/Parallel.h>
#include <ATen/ops/zeros.h>

#include <cstring>
#include <span>

#include "csrc/npu/sparse/pattern.h"

namespace tsa::npu {
namespace {

using ascend::kTileRuns;

struct Run {
  int32_t first, length;
};

// Covers the columns with at most kTileRuns runs, leaving out the widest gaps.
std::vector<Run> find_runs(std::span<const int32_t> col) {
  constexpr int32_t kGapWorthACopy = 128;  // device memory is read in units of up to 512 bytes
  std::vector<int32_t> sorted(col.begin(), col.end());
  std::ranges::sort(sorted);
  const auto gap_before = [&](size_t i) { return sorted[i] - sorted[i - 1]; };
  std::vector<size_t> cuts;
  for (size_t i = 1; i < sorted.size(); ++i) {
    if (gap_before(i) > kGapWorthACopy) cuts.push_back(i);
  }
  std::ranges::stable_sort(cuts, std::greater(), gap_before);
  cuts.resize(std::min<size_t>(cuts.size(), kTileRuns - 1));
  std::ranges::sort(cuts);
  cuts.push_back(sorted.size());

  std::vector<Run> runs;
  size_t begin = 0;
  for (const size_t end : cuts) {
    runs.push_back({sorted[begin], sorted[end - 1] - sorted[begin] + 1});
    begin = end;
  }
  return runs;
}

// Writes a tile's runs to `table`, and turns its columns into byte offsets into the window. It
// changes nothing if runs would not help.
void pack_tile(std::span<int32_t> col, int64_t columns, int32_t* table) {
  if (col.empty()) return;
  const std::vector<Run> runs = find_runs(col);
  std::vector<int64_t> places{0};
  for (const Run& run : runs) {
    constexpr int64_t kBlock = ascend::kBlockWords;
    places.push_back(places.back() + (run.length + kBlock - 1) / kBlock * kBlock);
  }
  // The runs must fit the window. If all of x fits, they must also be at most half of it, because
  // without runs a core loads x only once for all its tiles.
  const int64_t most = columns <= ascend::kWindowWords ? columns / 2 : ascend::kWindowWords;
  if (places.back() > most) return;

  std::memcpy(table, runs.data(), runs.size() * sizeof(Run));
  for (int32_t& column : col) {
    const size_t run = std::ranges::upper_bound(runs, column, {}, &Run::first) - runs.begin() - 1;
    column = (places[run] + column - runs[run].first) * sizeof(float);
  }
}

int64_t index_words(int64_t tiles, int64_t nnz) {
  return 2 * (tiles + 1 + tiles * kTileRuns) + nnz;
}

}  // namespace

Packed::Packed(const at::Tensor& packed, int64_t nnz) {
  const int64_t tiles = packed.size(0);
  const std::vector<at::Tensor> parts = packed.view(-1).split_with_sizes(
      {2 * (tiles + 1), 2 * kTileRuns * tiles, nnz, packed.numel() - index_words(tiles, nnz)});
  bounds = parts[0].view({tiles + 1, 2});
  runs = parts[1];
  col = parts[2];
  values = parts[3];
}

at::Tensor pack(const at::Tensor& crow, const at::Tensor& col, const at::Tensor& values,
                int64_t columns) {
  const sparse::Csr csr = sparse::checked_pattern("packed", crow, col, columns);
  TORCH_INTERNAL_ASSERT(values.sizes() == col.sizes());
  const Launcher launch("packed", col.device());
  const Pattern pattern = tiled(launch, "packed", csr);
  const int64_t tiles = pattern.shape.tiles, nnz = pattern.shape.nnz;
  const int64_t words = index_words(tiles, nnz) + (values.nbytes() + 3) / 4;

  const at::Tensor packed = at::zeros({tiles, (words + tiles - 1) / tiles}, at::kInt);
  const Packed parts(packed, nnz);
  parts.bounds.copy_(pattern.bounds.cpu());
  parts.col.copy_(pattern.col.cpu());
  std::copy_n(static_cast<const std::byte*>(values.cpu().contiguous().const_data_ptr()),
              values.nbytes(), static_cast<std::byte*>(parts.values.data_ptr()));

  const auto bounds = parts.bounds.accessor<int32_t, 2>();
  int32_t *const offsets = parts.col.data_ptr<int32_t>(), *const runs =
                                                              parts.runs.data_ptr<int32_t>();
  at::parallel_for(0, tiles, 1, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      pack_tile({offsets + bounds[tile][1], offsets + bounds[tile + 1][1]}, columns,
                runs + 2 * kTileRuns * tile);
    }
  });
  return packed.to(col.device());
}

}  // namespace tsa::npu
