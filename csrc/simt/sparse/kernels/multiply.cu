// Products of a tiled pattern. Every sum has a fixed order, and there are no atomics.
#include "csrc/simt/sparse/kernels/tiles.h"

namespace tsa::simt {

// One tile, for one set of values and one column of x. It writes the rows that end in the tile, and
// one carry: its partial sum of the row that goes on.
template <class Index, class Stored>
struct ProductTask {
  using T = Widened<Stored>;

  Tile<Index> tile;
  TSA_GLOBAL const Stored* values;
  TSA_GLOBAL const Index* order;
  TSA_GLOBAL const T* x;
  TSA_GLOBAL T *out, *carry;
  int64_t width;
  bool has_order;

  static TSA_KERNEL_FN ProductTask of(TSA_ARGUMENT ProductArgs& args, int64_t task) {
    TSA_ARGUMENT TiledPattern& pattern = args.pattern;
    const int64_t width = args.width, column = task % width, group = task / width / pattern.tiles;
    const Tile<Index> tile = Tile<Index>::of(pattern, task / width % pattern.tiles);
    return {
        tile,
        array_at<Stored>(args.values) + group * pattern.nnz + (args.order ? 0 : tile.first_entry),
        array_at<Index>(args.order) + tile.first_entry,
        array_at<T>(args.x) + (args.x_is_shared ? 0 : group) * pattern.columns * width + column,
        array_at<T>(args.out) + (group * pattern.rows + tile.first_row) * width + column,
        array_at<T>(args.carries) + task,
        width,
        args.order != 0};
  }

  // The products of `Count` entries, `step` apart. The loads of each stage are under way together.
  template <int Count>
  TSA_KERNEL_FN void multiply(int first, int step, T* products) {
    Index columns[Count], places[Count];
    TSA_UNROLL
    for (int i = 0; i < Count; ++i) {
      const int entry = first + i * step;
      places[i] = entry;
      if (has_order && entry < tile.entries) places[i] = order[entry];
      columns[i] = tile.column_of(entry);
    }
    Stored factors[Count] = {};
    TSA_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (first + i * step < tile.entries) factors[i] = values[places[i]];
    }
    TSA_UNROLL
    for (int i = 0; i < Count; ++i) {
      products[i] = T{};
      if (columns[i] >= 0) products[i] = x[columns[i] * width];
    }
    TSA_UNROLL
    for (int i = 0; i < Count; ++i) products[i] = widen(factors[i]) * products[i];
  }

  TSA_KERNEL_FN void finish_row(int row, T sum) {
    tile.check_row(row);
    *(row < tile.ends ? out + row * width : carry) = sum;
  }
};

template <class Stored>
constexpr int kNarrowWork = narrow_tile_work(sizeof(Widened<Stored>));

// A block multiplies the entries of a tile in their order, whatever their rows, and keeps the
// products on chip. Then each row is summed by a team of threads, as large as the tile's rows leave
// room for; a row that is long for its team is summed by the whole warp.
template <class Index, class Stored>
struct MultiplyNarrow
    : Kernel<ProductArgs, Widened<Stored>, kNarrowWork<Stored> + kNarrowWork<Stored> / kWarp> {
  using T = Widened<Stored>;
  using Task = ProductTask<Index, Stored>;

  static constexpr int kThreads = ProductArgs::kThreads, kEach = kNarrowWork<Stored> / kThreads;
  static constexpr int kMostTermsPerThread = 32;

  // Leaves a gap after every kWarp products, so that threads that sum rows of an even length do not
  // all read the same bank of shared memory.
  static TSA_KERNEL_FN int slot_of(int entry) { return entry + entry / kWarp; }

  static TSA_KERNEL_FN T sum(TSA_SHARED const T* products, int begin, int end, int team) {
    T total{};
    for (int entry = begin + (threadIdx.x & (team - 1)); entry < end; entry += team) {
      const T product = products[slot_of(entry)];
      total = total + product;
    }
    return team_sum(total, team);
  }

  static TSA_KERNEL_FN void sum_rows(Task& task, TSA_SHARED const T* products) {
    const Tile<Index>& tile = task.tile;
    const int thread = threadIdx.x, lane = thread % kWarp;
    int shift = 0;
    while (2 << shift <= kWarp && (tile.ends + 1) << (shift + 1) <= kThreads) ++shift;
    const int team = 1 << shift;
    const bool leads = (lane & (team - 1)) == 0;

    for (int first = (thread - lane) >> shift; first <= tile.ends; first += kThreads >> shift) {
      const int row = first + (lane >> shift);
      const int begin = tile.end_of(row - 1), end = tile.end_of(row);
      const bool is_long = end - begin > kMostTermsPerThread * team;
      T total = sum(products, begin, is_long ? begin : end, team);
      uint32_t waiting = ballot(is_long && leads);
      for (int leader = 0; waiting != 0; ++leader, waiting >>= 1) {
        if (waiting % 2 == 0) continue;
        const int other = first + (leader >> shift);
        const T whole = sum(products, tile.end_of(other - 1), tile.end_of(other), kWarp);
        if (lane == leader) total = whole;
      }
      if (leads && row <= tile.ends) task.finish_row(row, total);
    }
  }

  static TSA_KERNEL_FN void run(TSA_ARGUMENT ProductArgs& args, TSA_SHARED T* products) {
    const int64_t tasks = args.groups * args.pattern.tiles * args.width;
    for (int64_t index = blockIdx.x; index < tasks; index += gridDim.x) {
      Task task = Task::of(args, index);
      // Checking the rows now also brings crow into the cache, so that the sums below need not wait
      // for memory.
      task.tile.check_row(threadIdx.x);
      task.tile.check_row(threadIdx.x + kThreads);
      T own[kEach];
      task.template multiply<kEach>(threadIdx.x, kThreads, own);
      TSA_UNROLL
      for (int i = 0; i < kEach; ++i) products[slot_of(threadIdx.x + i * kThreads)] = own[i];
      sync_block();
      sum_rows(task, products);
      sync_block();
      stop_unless(task.tile.is_sound);
    }
  }
};

// A thread walks a short tile for one column of x. Its neighbours have the next columns.
template <class Index, class Stored>
struct MultiplyWide : Kernel<ProductArgs> {
  using T = Widened<Stored>;
  using Task = ProductTask<Index, Stored>;

  static constexpr int kAtOnce = 4;

  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    const int64_t tasks = args.groups * args.pattern.tiles * args.width;
    for (int64_t index = thread_in_grid(); index < tasks; index += threads_in_grid()) {
      Task task = Task::of(args, index);
      int row = 0, end = task.tile.end_of(0);
      T sum{};
      for (int first = 0; first < task.tile.entries; first += kAtOnce) {
        T products[kAtOnce];
        task.template multiply<kAtOnce>(first, 1, products);
        TSA_UNROLL
        for (int i = 0; i < kAtOnce; ++i) {
          for (; end <= first + i && row < task.tile.ends; sum = T{}) {
            task.finish_row(row, sum);
            end = task.tile.end_of(++row);
          }
          sum = sum + products[i];
        }
      }
      for (; row <= task.tile.ends; ++row, sum = T{}) task.finish_row(row, sum);
      stop_unless(task.tile.is_sound);
    }
  }
};

// The thread that has the first carry of a row adds them all to the result.
template <class Index, class T>
struct AddCarries : Kernel<ProductArgs> {
  static constexpr int kAtOnce = 8;

  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    TSA_ARGUMENT TiledPattern& pattern = args.pattern;
    TSA_GLOBAL const int64_t* bounds = array_at<int64_t>(pattern.bounds);
    const int64_t width = args.width, tiles = pattern.tiles, tasks = args.groups * tiles * width;
    for (int64_t task = thread_in_grid(); task < tasks; task += threads_in_grid()) {
      const int64_t tile = task / width % tiles, row = bounds[tile + 1];
      if (row == pattern.rows || (tile > 0 && bounds[tile] == row)) continue;
      const int64_t end = array_at<Index>(pattern.crow)[row + 1];
      const int64_t count =
          is_within(end, pattern.nnz + 1) ? (end + row) / pattern.tile_work - tile : 0;

      T sums[kAtOnce] = {};
      for (int64_t first = 0; first < count; first += kAtOnce) {
        TSA_UNROLL
        for (int i = 0; i < kAtOnce; ++i) {
          T carry{};
          if (first + i < count) carry = array_at<T>(args.carries)[task + (first + i) * width];
          sums[i] = sums[i] + carry;
        }
      }
      const int64_t place = (task / width / tiles * pattern.rows + row) * width + task % width;
      T total = array_at<T>(args.out)[place];
      TSA_UNROLL
      for (int i = 0; i < kAtOnce; ++i) total = total + sums[i];
      array_at<T>(args.out)[place] = total;
    }
  }
};

template <class Index, class Stored>
using AddCarriesOf = AddCarries<Index, Widened<Stored>>;

template <template <class, class> class Body>
void launch_product(const ProductArgs& args, Grid grid) {
  with_index_type(args.pattern.has_long_indices, [&](auto* index) {
    using Index = Pointee<decltype(index)>;
    with_stored_type(args.dtype,
                     [&](auto* type) { launch<Body<Index, Pointee<decltype(type)>>>(args, grid); });
  });
}

void multiply_narrow(const ProductArgs& args, Grid grid) {
  launch_product<MultiplyNarrow>(args, grid);
}

void multiply_wide(const ProductArgs& args, Grid grid) { launch_product<MultiplyWide>(args, grid); }

void add_carries(const ProductArgs& args, Grid grid) { launch_product<AddCarriesOf>(args, grid); }

}  // namespace tsa::simt
