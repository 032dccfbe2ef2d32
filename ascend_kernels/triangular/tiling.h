// Tiling and entry points of the triangular kernels. Everything is float32.
#pragma once

#include <algorithm>

#include "ascend_kernels/common/device.h"

namespace tsa::ascend {

constexpr int32_t kMaxBatchAxes = 6;
constexpr int32_t kSmallRows = 64;      // the largest triangle that the vector kernel takes
constexpr int32_t kPanelFloats = 8192;  // how many entries of triangles it holds at once
constexpr int32_t kCubeTile = 128;

// The batch axes of a launch, innermost first.
struct BatchShape {
  int64_t sizes[kMaxBatchAxes];
  int64_t matrices;
  int32_t axes;
};

// Where a batch of matrices lies in its tensor. A line is a row, or a column if column-major.
struct MatrixLayout {
  int64_t batch_strides[kMaxBatchAxes];
  int64_t origin, pitch;  // of the first line, and from one line to the next
  int64_t extent;         // of the tensor
  bool column_major;
};

// Applies triangles of up to kSmallRows rows: out = T (alpha b), or T^-1 (alpha b).
struct SmallTriangles {
  BatchShape batch;
  MatrixLayout a, b, out;
  int64_t n;
  int32_t m;
  float alpha;
  bool solve, upper, unit;
  bool subtracts_out;  // starts from alpha b - out instead of alpha b

  // A task is `width` columns of `together` matrices, whose triangles come `panel` columns at a
  // time.
  int64_t tasks;
  int32_t cores, width, together, panel;
};

// Copies the diagonal tiles of `from`, with zeros outside one triangle.
struct DiagonalTiles {
  BatchShape batch;
  MatrixLayout from, to;  // both row-major or both column-major
  int64_t m;
  bool upper;
  bool replaces_diagonal;
  float diagonal;

  int64_t tasks;
  int32_t cores;
};

enum class Triangular : int32_t {
  kNeither,
  kLeft,    // its diagonal tiles are read from `diagonal`
  kResult,  // only tiles that meet the triangle are written
};

// out = left right, where left is [rows, depth] and right is [depth, columns].
struct CubeProduct {
  BatchShape batch;
  MatrixLayout left, diagonal, right, out;
  int64_t rows, columns, depth;
  Triangular triangular;
  bool upper;
  bool adds_to_out;

  // Tiles of out are kCubeTile by `width`.
  int64_t tasks_per_matrix;
  int32_t cores, width;
};

namespace tiling {

inline int64_t pieces(int64_t size, int64_t piece) { return (size + piece - 1) / piece; }

}  // namespace tiling

inline void tile_job(const Device& device, SmallTriangles& job) {
  using tiling::pieces;
  constexpr int64_t kBlock = kBlockWords;
  const int64_t height = pieces(job.m, kBlock) * kBlock;
  job.width = std::min<int64_t>(pieces(job.n, kBlock) * kBlock, kVectorFloats);
  job.together = std::min<int64_t>(kVectorFloats / job.width, job.batch.matrices);
  job.panel = std::min(height, kPanelFloats / (job.together * height) / kBlock * kBlock);
  job.tasks = pieces(job.batch.matrices, job.together) * pieces(job.n, job.width);
  job.cores = std::min(job.tasks, device.vector_cores);
}

inline void tile_job(const Device& device, DiagonalTiles& job) {
  job.tasks = job.batch.matrices * tiling::pieces(job.m, kCubeTile);
  job.cores = std::min(job.tasks, device.vector_cores);
}

inline void tile_job(const Device& device, CubeProduct& job) {
  using tiling::pieces;
  const int64_t tile_rows = pieces(job.rows, kCubeTile);
  job.width = kCubeTile;
  job.tasks_per_matrix = tile_rows * (tile_rows + 1) / 2;
  if (job.triangular != Triangular::kResult) {
    // Takes the width that leaves the busiest core least to do. Narrow tiles share the work more
    // evenly, but each loads `left` again, which is charged as one more step of width.
    constexpr int32_t kStep = 16;
    const int64_t bands = job.triangular == Triangular::kLeft ? pieces(tile_rows, 2) : tile_rows;
    int64_t least = INT64_MAX;
    for (int32_t width = kCubeTile; width > 0; width -= kStep) {
      const int64_t tasks = bands * pieces(job.columns, width);
      const int64_t cost = pieces(job.batch.matrices * tasks, device.cube_cores) * (width + kStep);
      if (cost >= least) continue;
      least = cost;
      job.width = width;
      job.tasks_per_matrix = tasks;
    }
  }
  job.cores = std::min(job.batch.matrices * job.tasks_per_matrix, device.cube_cores);
}

extern "C" {

void tsa_small_triangles(void* a, void* b, void* out, SmallTriangles job, void* stream);
void tsa_mask_diagonal_tiles(void* from, void* to, DiagonalTiles job, void* stream);
void tsa_cube_product(void* left, void* diagonal, void* right, void* out, CubeProduct job,
                      void* stream);
}

}  // namespace tsa::ascend
