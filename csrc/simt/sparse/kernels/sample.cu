// The entries of a dense product at a pattern (sddmm). A warp takes a tile, and a team of its
// threads shares the dot product of each entry.
#include "csrc/simt/sparse/kernels/tiles.h"

namespace tsa::simt {

template <class Index, class T>
struct SampleEntries : Kernel<SampleArgs> {
  // The loads of this many entries are under way together, in each team.
  static constexpr int kAtOnce = 4;

  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    TSA_ARGUMENT TiledPattern& pattern = args.pattern;
    const int lane = threadIdx.x % kWarp, team = args.team, teams = kWarp / team;
    const int own_team = lane / team, member = lane % team;
    const int64_t depth = args.depth;
    for (int64_t task = thread_in_grid() / kWarp; task < args.groups * pattern.tiles;
         task += threads_in_grid() / kWarp) {
      const int64_t group = task / pattern.tiles;
      Tile<Index> tile = Tile<Index>::of(pattern, task % pattern.tiles);
      TSA_GLOBAL const T* a = array_at<T>(args.a) + (group * pattern.rows + tile.first_row) * depth;
      TSA_GLOBAL const T* b = array_at<T>(args.b) + group * pattern.columns * depth;
      TSA_GLOBAL T* out = array_at<T>(args.out) + group * pattern.nnz + tile.first_entry;
      for (int row = lane; row < tile.ends; row += kWarp) tile.check_row(row);

      for (int first = 0, row = 0; first < tile.entries; first += kAtOnce * teams) {
        Index columns[kAtOnce];
        int rows[kAtOnce];
        TSA_UNROLL
        for (int i = 0; i < kAtOnce; ++i) columns[i] = tile.column_of(first + i * teams + own_team);
        TSA_UNROLL
        for (int i = 0; i < kAtOnce; ++i) {
          rows[i] = row = tile.row_of(first + i * teams + own_team, row);
          if (tile.first_row + row == pattern.rows) columns[i] = -1;
        }

        T sums[kAtOnce] = {};
        for (int64_t p = member; p < depth; p += team) {
          TSA_UNROLL
          for (int i = 0; i < kAtOnce; ++i) {
            T left{}, right{};
            if (columns[i] >= 0) left = a[rows[i] * depth + p], right = b[columns[i] * depth + p];
            sums[i] = sums[i] + left * right;
          }
        }
        TSA_UNROLL
        for (int i = 0; i < kAtOnce; ++i) {
          const int entry = first + i * teams + own_team;
          const T sum = team_sum(sums[i], team);
          if (member == 0 && entry < tile.entries) out[entry] = sum;
        }
      }
      stop_unless(tile.is_sound);
    }
  }
};

void sample_entries(const SampleArgs& args, Grid grid) {
  with_index_type(args.pattern.has_long_indices, [&](auto* index) {
    using Index = Pointee<decltype(index)>;
    with_compute_type(args.dtype, [&](auto* type) {
      launch<SampleEntries<Index, Pointee<decltype(type)>>>(args, grid);
    });
  });
}

}  // namespace tsa::simt
