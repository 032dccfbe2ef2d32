// Mmad, and Fixpipe, which stores its result. L0C holds columns of 16 floats, one after another.
#include <algorithm>
#include <cstring>

#include "device.h"
#include "fractals.h"
#include "model/cube_machine.h"

namespace stand_in {
namespace {

constexpr int64_t kColumnFloats = 16;

// An operand in L0A or L0B. Its lines are the rows of A or the columns of B.
struct Fractals {
  float at(int64_t line, int64_t p) const {
    const int64_t fractal = line / kFractalLines * line_step + p / kLineFloats * depth_step;
    return data[fractal * kFractalFloats + line % kFractalLines * kLineFloats + p % kLineFloats];
  }

  const float* data;
  int64_t line_step, depth_step;
};

Fractals read_operand(Memory memory, Local tensor, int64_t lines, int64_t depth) {
  const int64_t down = divide_up(lines, kFractalLines), along = divide_up(depth, kLineFloats);
  const float* data =
      access_floats(memory, tensor, 0, down * along * kFractalFloats, kFractalBytes, false);
  return memory == kL0A && chip().arch == 2201 ? Fractals{data, along, 1} : Fractals{data, 1, down};
}

// No document gives the order of the sum or promises a fused multiply-add.
void add_products(float* __restrict sums, const float* __restrict row,
                  const float* __restrict column, int64_t depth) {
  using Floats = float __attribute__((vector_size(kColumnFloats * sizeof(float)), aligned(4)));
  Floats total = *reinterpret_cast<Floats*>(sums);
  for (int64_t p = 0; p < depth; ++p) total += row[p] * reinterpret_cast<const Floats*>(column)[p];
  *reinterpret_cast<Floats*>(sums) = total;
}

}  // namespace

void multiply(Local c, Local a, Local b, const AscendC::MmadParams& params) {
  const Call call("Mmad");
  const int64_t m = params.m, n = params.n, k = params.k;
  check_field("m", m, 0, 4095);
  check_field("n", n, 0, 4095);
  check_field("k", k, 0, 4095);
  if (params.unitFlag != 0) fail("mode", "unitFlag is not modelled");
  if (m == 1 && !(params.disableGemv && chip().arch == 3510)) {
    fail("mode", "an m of 1 reads A in another layout, which is not modelled");
  }
  if (params.kDirectionAlign && chip().arch == 3510)
    fail("mode", "this chip lacks kDirectionAlign");
  if (m == 0 || n == 0 || k == 0) return;

  core.ordering.issue(PIPE_M);
  const int64_t height = round_up(m, kFractalLines), width = round_up(n, kColumnFloats);
  float* const sums = access_floats(kL0C, c, 0, height * width, /*alignment=*/1024, true);
  const Fractals left = read_operand(kL0A, a, m, params.kDirectionAlign ? round_up(k, 16) : k);
  const Fractals right = read_operand(kL0B, b, n, k);
  if (params.cmatrixInitVal) std::fill_n(sums, height * width, 0.0f);

  // Lines past m and n give whatever they hold, and entries past k are ignored.
  std::vector<float> rows(height * k), column(k * kColumnFloats);
  for (int64_t i = 0; i < height; ++i) {
    for (int64_t p = 0; p < k; ++p) rows[i * k + p] = left.at(i, p);
  }
  for (int64_t first = 0; first < n; first += kColumnFloats) {
    for (size_t i = 0; i < column.size(); ++i) {
      column[i] = right.at(first + i % kColumnFloats, i / kColumnFloats);
    }
    for (int64_t i = 0; i < height; ++i) {
      add_products(sums + first * height + i * kColumnFloats, &rows[i * k], column.data(), k);
    }
  }
  core.counts.cube_multiply_adds += height * width * round_up(k, kLineFloats);

  // The chip orders a product of this size before the next by itself.
  if ((m / 16) * (n / 16) >= 10) core.ordering.barrier(PIPE_M);
}

void store_l0c(Global dst, Local src, const AscendC::FixpipeParamsV220& params) {
  const Call call("Fixpipe");
  const int64_t rows = params.mSize, columns = params.nSize;
  check_field("mSize", rows, 0, 8192);
  check_field("nSize", columns, 0, 4095);
  check_field("srcStride", params.srcStride, 0, 65535);
  check_field("dstStride", params.dstStride, 1, UINT32_MAX);
  if (params.ndNum != 1 || params.unitFlag != 0 || params.reluEn) {
    fail("mode", "only a plain store of one matrix is modelled");
  }
  if (rows > 1 && params.dstStride < columns) fail("overlap", "one row writes over another");
  if (rows == 0 || columns == 0) return;

  core.ordering.issue(PIPE_FIX);
  check_bounds(dst, ((rows - 1) * params.dstStride + columns) * sizeof(float));
  const int64_t lines = (divide_up(columns, kColumnFloats) - 1) * params.srcStride + rows;
  const float* in = access_floats(kL0C, src, 0, lines * kColumnFloats, /*alignment=*/64, false);
  for (int64_t i = 0; i < rows; ++i) {
    float* out = reinterpret_cast<float*>(dst.address) + i * params.dstStride;
    core.gm.access(core.ordering, uintptr_t(out), columns * sizeof(float));
    for (int64_t j = 0; j < columns; ++j) {
      const float sum =
          in[(j / kColumnFloats * params.srcStride + i) * kColumnFloats + j % kColumnFloats];
      out[j] = core.adds_atomically ? out[j] + sum : sum;
    }
  }
  core.counts.gm_bytes_written += rows * columns * sizeof(float);
}

void set_atomic_add(bool adds) {
  if (!core.is_cube) fail("mode", "atomic stores are modelled on cube cores only");
  core.adds_atomically = adds;
}

}  // namespace stand_in
