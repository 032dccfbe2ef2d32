// The product of a packed matrix and a vector. The layout is described in packed_csr.h.
#include <ATen/cpu/vec/intrinsics.h>

#include <span>

#include "csrc/cpu/sparse/kernels.h"
#include "csrc/cpu/sparse/kernels/csr_rows.h"
#include "csrc/cpu/sparse/kernels/packed_csr.h"

namespace tsa::cpu {
namespace {

using namespace packed;

template <class T>
class BlockReader {
  static constexpr int kWidth = kFullWidth<T>, kVectors = kBandRows / kWidth;
  using Vector = Pack<T, kWidth>;

 public:
  BlockReader(const std::byte* matrix, const Block& block, const T* x)
      : values_(reinterpret_cast<const T*>(matrix + block.values_offset)),
        records_(matrix + block.records_offset),
        x_(x) {}

  TSA_KERNEL_FN void multiply_band(T* out, int64_t rows) {
    const Band band = *next<Band>();
    Vector even[kVectors] = {}, odd[kVectors] = {};
    add_steps(next<Run>(band.runs), band.runs, even, odd);
    add_steps(next<Window>(band.windows), band.windows, even, odd);
    TSA_UNROLL
    for (int v = 0; v < kVectors; ++v) even[v] += odd[v];
    if (rows >= kBandRows) {
      TSA_UNROLL
      for (int v = 0; v < kVectors; ++v) store(out + v * kWidth, even[v]);
    } else {
      T sums[kBandRows];
      TSA_UNROLL
      for (int v = 0; v < kVectors; ++v) store(sums + v * kWidth, even[v]);
      std::copy_n(sums, rows, out);
    }
  }

  TSA_KERNEL_FN void add_slice(T* out) {
    const Slice& slice = *next<Slice>();
    slice.is_narrow ? add_slice<uint16_t>(slice, out) : add_slice<int32_t>(slice, out);
  }

 private:
  template <class Record>
  TSA_KERNEL_FN const Record* next(int64_t count = 1) {
    return reinterpret_cast<const Record*>(
        std::exchange(records_, records_ + count * sizeof(Record)));
  }

  // Vector `v` of a step's x, with zeros for the rows that have no entry.
  TSA_KERNEL_FN Vector x_of(const Run& run, int v) const {
    const T* x = x_ + run.first_column + v * kWidth;
#ifdef CPU_CAPABILITY_AVX512
    if constexpr (std::is_same_v<T, float>) return _mm512_maskz_loadu_ps(run.rows, x);
#endif
    using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
    Pack<Bits, kWidth> bit_of_lane;
    for (int lane = 0; lane < kWidth; ++lane) bit_of_lane[lane] = 1 << (v * kWidth + lane);
    return (bit_of_lane & Bits(run.rows)) != 0 ? load<kWidth>(x) : Vector{};
  }

  TSA_KERNEL_FN Vector x_of(const Window& window, int v) const {
    const T* x = x_ + window.first_column;
#ifdef CPU_CAPABILITY_AVX512
    if constexpr (std::is_same_v<T, float>) {
      const __m512i offsets = _mm512_cvtepi8_epi32(_mm_loadu_epi8(window.offsets));
      return _mm512_maskz_permutex2var_ps(_mm512_cmpge_epi32_mask(offsets, _mm512_setzero_si512()),
                                          _mm512_loadu_ps(x), offsets, _mm512_loadu_ps(x + 16));
    }
#endif
    // Only AVX-512 packs windows, so this slow path serves a matrix that was packed on another
    // machine.
    Vector picked;
    for (int lane = 0; lane < kWidth; ++lane) {
      const int offset = window.offsets[v * kWidth + lane];
      picked[lane] = offset < 0 ? 0 : x[offset];
    }
    return picked;
  }

  template <class Step>
  TSA_KERNEL_FN void add_steps(const Step* step, int count, Vector* even, Vector* odd) {
    const auto add = [&](Vector* sums) TSA_INLINE {
      TSA_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[v] += load<kWidth>(values_ + v * kWidth) * x_of(*step, v);
      values_ += kBandRows;
      ++step;
    };
    for (; count >= 2; count -= 2) add(even), add(odd);
    if (count) add(even);
  }

  template <class Column>
  TSA_KERNEL_FN void add_slice(const Slice& slice, T* out) {
    constexpr int kShort = kGatherWidth<T>;
    const Column* columns = next<Column>(slice.length * kSlicePieces);
    const T* x = x_ + slice.first_column;
    Pack<T, kShort> sums[kSlicePieces / kShort] = {};
    for (int step = slice.length; step > 0; --step) {
      TSA_UNROLL
      for (auto& sum : sums) {
        sum += load<kShort>(values_) * gather(x, columns);
        values_ += kShort;
        columns += kShort;
      }
    }
    TSA_UNROLL
    for (int piece = 0; piece < kSlicePieces; ++piece) {
      if (piece >= slice.pieces) break;
      out[slice.rows[piece]] += sums[piece / kShort][piece % kShort];
    }
  }

  const T* values_;
  const std::byte* records_;
  const T* x_;
};

template <class T>
void multiply(const std::byte* matrix, const T* x, T* out) {
  const auto& header = *reinterpret_cast<const Header*>(matrix);
  const auto* blocks = reinterpret_cast<const Block*>(&header + 1);
  const int64_t grain = at::divup(header.blocks, threads_for(header.work));
  parallel_for(0, header.blocks, grain, [&](int64_t begin, int64_t end) {
    for (const Block block : std::span(blocks + begin, blocks + end)) {
      BlockReader<T> reader(matrix, block, x);
      T* const rows = out + block.first_row;
      for (int64_t row = 0; row < block.rows; row += kBandRows) {
        reader.multiply_band(rows + row, block.rows - row);
      }
      for (int64_t slice = 0; slice < block.slices; ++slice) reader.add_slice(rows);
    }
  });
}

}  // namespace

template <>
void packed_spmv<Isa::CPU_CAPABILITY>(const std::byte* packed, at::ScalarType dtype, const void* x,
                                      void* out) {
  AT_DISPATCH_FLOATING_TYPES(dtype, "packed_spmv", [&] {
    multiply(packed, static_cast<const scalar_t*>(x), static_cast<scalar_t*>(out));
  });
}

}  // namespace tsa::cpu
