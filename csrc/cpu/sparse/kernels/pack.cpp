// Builds the layout of packed_csr.h.
#include <ATen/cpu/vec/intrinsics.h>

#include <bit>

#include "csrc/cpu/kernels/simd.h"
#include "csrc/cpu/sparse/kernels.h"
#include "csrc/cpu/sparse/kernels/packed_csr.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {
namespace {

// The room that is reserved for padded values relies on these.
static_assert(tuning::kMinWindowEntries >= 6 && tuning::kMinRunEntries >= 6);

using namespace packed;

// About the most rows plus entries in a block: few enough to fit L2, and for a slice to number the
// block's rows in 16 bits.
constexpr int64_t kMaxBlockWork = 1 << 15;

using PerRow = Pack<int32_t, kBandRows>;

// A bit for each row where a comparison holds.
TSA_KERNEL_FN uint32_t rows_of(const PerRow& holds) {
#ifdef CPU_CAPABILITY_AVX512
  return _mm512_movepi32_mask(__m512i(holds));
#else
  uint32_t rows = 0;
  for (int i = 0; i < kBandRows; ++i) rows |= holds[i] & (1 << i);
  return rows;
#endif
}

TSA_KERNEL_FN int32_t smallest(const PerRow& numbers) {
  return reduce_lanes<int32_t>(numbers, [](auto a, auto b) TSA_INLINE { return a < b ? a : b; });
}

// out[i] = source[at[i]] for the given rows, and `otherwise` for the rest.
template <class T>
TSA_KERNEL_FN void gather_rows(const T* source, const PerRow& at, uint32_t rows, T otherwise,
                               void* out) {
#ifdef CPU_CAPABILITY_AVX512
  if constexpr (sizeof(T) == 4) {
    const __m512i fallback = _mm512_set1_epi32(std::bit_cast<int32_t>(otherwise));
    return _mm512_storeu_si512(out,
                               _mm512_mask_i32gather_epi32(fallback, rows, __m512i(at), source, 4));
  }
#endif
  for (int i = 0; i < kBandRows; ++i)
    static_cast<T*>(out)[i] = rows >> i & 1 ? source[at[i]] : otherwise;
}

template <class T>
class BlockPacker {
  // Windows pay only where one vector holds a whole band, which is float32 with AVX-512. Elsewhere
  // their permutation costs more than a gather.
  static constexpr bool kUsesWindows = kFullWidth<T> == kBandRows;

 public:
  BlockPacker(const CsrArrays<int32_t>& pattern, const T* values)
      : pattern_(pattern), values_(values) {}

  // Appends rows [first, end) to the two streams, and returns how many slices they have.
  int64_t pack(int64_t first, int64_t end, T*& values, std::byte*& records) {
    values_out_ = values;
    records_out_ = records;
    rest_.resize(std::max<size_t>(rest_.size(), pattern_.crow[end] - pattern_.crow[first]));
    rest_count_ = 0;
    for (int64_t row = first; row < end; row += kBandRows) {
      pack_band(row, std::min<int64_t>(kBandRows, end - row), row - first);
    }
    const int64_t slices = pack_slices();
    values = values_out_;
    records = records_out_;
    return slices;
  }

 private:
  struct Piece {
    int32_t start;  // in rest_
    uint16_t row;
  };

  template <class Record>
  void append(const Record* records, size_t count) {
    records_out_ = std::copy_n(reinterpret_cast<const std::byte*>(records), count * sizeof(Record),
                               records_out_);
  }

  // Finds the runs and windows of a band by looking, in each step, at the next entry of every row.
  // Unsorted rows give fewer of them, but still the right product.
  void pack_band(int64_t first_row, int rows, int row_in_block) {
    const int32_t* crow = pattern_.crow + first_row;
    // Row i's skipped entries go to rest_ from rest[i] on; it has room for all its entries.
    PerRow next, end, rest, row_number;
    for (int i = 0; i < kBandRows; ++i) {
      next[i] = crow[std::min(i, rows)];
      end[i] = crow[std::min(i + 1, rows)];
      rest[i] = rest_count_ + next[i] - crow[0];
      row_number[i] = i;
    }

    runs_.clear(), windows_.clear(), window_values_.clear();
    // A band without structure is given up on early, to keep packing cheap.
    for (int patience = 6; patience > 0 && pattern_.columns >= kWindowColumns;) {
      const uint32_t live = rows_of(next < end);
      if (std::popcount(live) < (kUsesWindows ? tuning::kMinWindowEntries : tuning::kMinRunEntries))
        break;
      PerRow column;
      gather_rows(pattern_.col, next, live, INT32_MAX, &column);
      const int32_t diagonal = smallest(column - row_number);
      const int32_t lowest = std::min<int32_t>(smallest(column), pattern_.columns - kWindowColumns);
      const PerRow offsets = column - lowest < kWindowColumns ? column - lowest : -1;
      const uint32_t on_run = live & rows_of(column - row_number == diagonal);
      uint32_t taken = kUsesWindows ? live & rows_of(offsets >= 0) : on_run;

      if (std::popcount(on_run) >= tuning::kMinRunEntries && diagonal >= 0 &&
          diagonal <= pattern_.columns - kBandRows) {
        runs_.push_back({diagonal, taken = on_run});
        gather_rows(values_, next, taken, T{}, std::exchange(values_out_, values_out_ + kBandRows));
        ++patience;
      } else if (kUsesWindows && std::popcount(taken) >= tuning::kMinWindowEntries) {
        store(windows_.emplace_back(Window{lowest, {}}).offsets,
              __builtin_convertvector(next < end ? offsets : -1, Pack<int8_t, kBandRows>));
        gather_rows(values_, next, taken, T{}, window_values_.emplace_back().data());
        ++patience;
      } else {
        for (uint32_t left = taken; left; left &= left - 1) {
          const int i = std::countr_zero(left);
          rest_[rest[i]++] = next[i];
        }
        --patience;
      }
      next += (int32_t(taken) >> row_number) & 1;
    }

    const Band band{int32_t(runs_.size()), int32_t(windows_.size())};
    append(&band, 1);
    append(runs_.data(), runs_.size());
    append(windows_.data(), windows_.size());
    for (const auto& step : window_values_) values_out_ = std::ranges::copy(step, values_out_).out;

    for (int i = 0; i < rows; ++i) {
      std::iota(rest_.data() + rest[i], rest_.data() + rest[i] + (end[i] - next[i]), next[i]);
      const int32_t stop = rest[i] + end[i] - next[i];
      for (int64_t start = rest_count_ + crow[i] - crow[0]; start < stop;
           start += kMaxPieceLength) {
        pieces_[std::min<int64_t>(stop - start, kMaxPieceLength)].push_back(
            {int32_t(start), uint16_t(row_in_block + i)});
      }
    }
    rest_count_ += crow[rows] - crow[0];
  }

  // Goes from the longest pieces to the shortest. Those of one length that are too few to fill a
  // slice are each cut in two shorter ones, so that slices stay full.
  int64_t pack_slices() {
    int64_t slices = 0;
    for (int length = kMaxPieceLength; length > 0; --length) {
      std::vector<Piece>& pieces = pieces_[length];
      size_t done = 0;
      for (; done + (length == 1 ? 1 : kSlicePieces) <= pieces.size(); done += kSlicePieces) {
        pack_slice(&pieces[done], std::min<size_t>(kSlicePieces, pieces.size() - done), length);
        ++slices;
      }
      int shorter = length - 1;
      while (shorter > (length + 1) / 2 && pieces_[shorter].empty()) --shorter;
      for (; done < pieces.size(); ++done) {
        pieces_[shorter].push_back(pieces[done]);
        pieces_[length - shorter].push_back({pieces[done].start + shorter, pieces[done].row});
      }
      pieces.clear();
    }
    return slices;
  }

  void pack_slice(const Piece* pieces, int count, int length) {
    Slice slice{0, uint8_t(length), uint8_t(count), false, {}};
    int32_t columns[kMaxPieceLength * kSlicePieces];
    for (int i = 0; i < kSlicePieces; ++i) {
      const Piece piece = pieces[i < count ? i : 0];
      slice.rows[i] = piece.row;
      for (int step = 0; step < length; ++step) {
        const int32_t entry = rest_[piece.start + step];
        columns[step * kSlicePieces + i] = pattern_.col[entry];
        values_out_[step * kSlicePieces + i] = values_[entry];
      }
    }
    const int size = length * kSlicePieces;
    values_out_ += size;

    int32_t lowest = INT32_MAX, highest = 0;
    for (int i = 0; i < size; ++i)
      lowest = std::min(lowest, columns[i]), highest = std::max(highest, columns[i]);
    slice.is_narrow = highest - lowest <= UINT16_MAX;
    slice.first_column = slice.is_narrow ? lowest : 0;
    append(&slice, 1);
    if (!slice.is_narrow) return append(columns, size);
    uint16_t narrow[kMaxPieceLength * kSlicePieces];
    for (int i = 0; i < size; ++i) narrow[i] = columns[i] - lowest;
    append(narrow, size);
  }

  const CsrArrays<int32_t>& pattern_;
  const T* values_;
  T* values_out_;
  std::byte* records_out_;
  std::vector<Run> runs_;
  std::vector<Window> windows_;
  std::vector<std::array<T, kBandRows>> window_values_;
  std::vector<int32_t> rest_;
  int64_t rest_count_;
  std::vector<Piece> pieces_[kMaxPieceLength + 1];
};

template <class T>
void pack(const CsrArrays<int32_t>& pattern, const T* values,
          c10::function_ref<std::byte*(int64_t)> allocate) {
  const int64_t parts = threads_for(pattern.work());
  const int64_t blocks_per_part = at::divup(at::divup(pattern.work(), kMaxBlockWork), parts);
  const Header header{blocks_per_part * parts, pattern.work()};
  const auto first_row = [&](int64_t block) {
    const int64_t row = pattern.first_row_of(block, header.blocks);
    return std::min(at::divup(row, kBandRows) * kBandRows, pattern.rows);
  };
  const auto aligned = [](int64_t bytes) { return at::divup(bytes, 64) * 64; };

  // A block's size is known only once it is packed, so each goes to a buffer of its own first.
  std::vector<Block> blocks(header.blocks);
  std::vector<std::vector<std::byte>> contents(header.blocks);
  for_each_part(parts, [&](int64_t part) {
    BlockPacker<T> packer(pattern, values);
    std::vector<T> value_stream;
    std::vector<std::byte> record_stream;
    for (int64_t b = part * blocks_per_part; b < (part + 1) * blocks_per_part; ++b) {
      const int64_t first = first_row(b), end = first_row(b + 1);
      pattern.for_each_block(first, end, [](int64_t, int64_t) {});
      // At worst a window holds 6 entries in 16 values, and an entry takes 7 bytes of records.
      const size_t work = pattern.crow[end] - pattern.crow[first] + end - first + kBandRows;
      value_stream.resize(std::max(value_stream.size(), 3 * work));
      record_stream.resize(std::max(record_stream.size(), 8 * work));
      T* values_end = value_stream.data();
      std::byte* records_end = record_stream.data();
      const int64_t slices = packer.pack(first, end, values_end, records_end);

      const int64_t value_bytes = (values_end - value_stream.data()) * sizeof(T);
      blocks[b] = {first, end - first, slices, 0, value_bytes};
      contents[b].reserve(value_bytes + (records_end - record_stream.data()));
      contents[b].assign(reinterpret_cast<std::byte*>(value_stream.data()),
                         reinterpret_cast<std::byte*>(values_end));
      contents[b].insert(contents[b].end(), record_stream.data(), records_end);
    }
  });

  int64_t size = aligned(sizeof(Header) + blocks.size() * sizeof(Block));
  for (int64_t b = 0; b < header.blocks; ++b) {
    blocks[b].values_offset += size;
    blocks[b].records_offset += size;
    size += aligned(contents[b].size());
  }
  std::byte* const matrix = allocate(size);
  std::memcpy(matrix, &header, sizeof(Header));
  std::ranges::copy(blocks, reinterpret_cast<Block*>(matrix + sizeof(Header)));
  parallel_for(0, header.blocks, 2, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b)
      std::ranges::copy(contents[b], matrix + blocks[b].values_offset);
  });
}

}  // namespace

template <>
void sparse_pack<Isa::CPU_CAPABILITY>(const CsrArrays<int32_t>& pattern, at::ScalarType dtype,
                                      const void* values,
                                      c10::function_ref<std::byte*(int64_t)> allocate) {
  AT_DISPATCH_FLOATING_TYPES(
      dtype, "sparse_pack", [&] { pack(pattern, static_cast<const scalar_t*>(values), allocate); });
}

}  // namespace tsa::cpu
