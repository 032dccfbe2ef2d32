// The triangular ops as sequences of three kernels. See docs/ascend-kernels.md.
#include <ATen/ops/empty.h>

#include "csrc/npu/launch.h"
#include "csrc/npu/triangular/operands.h"
#include "csrc/triangular/ops.h"

namespace tsa::npu {
namespace {

using ascend::kCubeTile;
using ascend::kSmallRows;
using ascend::Triangular;
using triangular::Problem;

// Cuts the job into tasks, and queues the kernel with the tensors' addresses.
template <class Kernel, class Job, class... Tensors>
void run(const Launcher& launch, Kernel kernel, Job job, const Tensors&... tensors) {
  ascend::tile_job(launch.device(), job);
  launch([=, ... data = tensors.data_ptr()](void* stream) { kernel(data..., job, stream); });
}

// Applies the diagonal block of `rows` rows that starts at `first`.
void apply_small(const Launcher& launch, const MatrixAxes& axes, const Problem& p, int64_t first,
                 int64_t rows, bool subtracts_out) {
  const ascend::SmallTriangles job{.batch = axes.shape(),
                                   .a = axes.layout(p.a, first, first),
                                   .b = axes.layout(p.b, first),
                                   .out = axes.layout(p.out, first),
                                   .n = p.out.size(-1),
                                   .m = static_cast<int32_t>(rows),
                                   .alpha = static_cast<float>(p.alpha.toDouble()),
                                   .solve = p.solve,
                                   .upper = p.upper,
                                   .unit = p.unit,
                                   .subtracts_out = subtracts_out};
  run(launch, ascend::tsa_small_triangles, job, p.a, p.b, p.out);
}

// Blocked substitution. Until a row of `out` is solved, it holds the sum of its known terms. These
// are added as recursive halving would add them, so that most of the work is in a few large
// products: once `done` rows are solved, the last `span` of them update the next `span`.
void solve_large(const Launcher& launch, const MatrixAxes& axes, const Problem& p) {
  const int64_t m = p.a.size(-1);
  const auto first_row = [&](int64_t skipped, int64_t rows) {
    return p.upper ? m - skipped - rows : skipped;
  };
  for (int64_t done = 0; done < m; done += kSmallRows) {
    if (done > 0) {
      const int64_t span = done & -done, rows = std::min(span, m - done);
      const int64_t solved = first_row(done - span, span), next = first_row(done, rows);
      const ascend::CubeProduct update{.batch = axes.shape(),
                                       .left = axes.layout(p.a, next, solved),
                                       .right = axes.layout(p.out, solved),
                                       .out = axes.layout(p.out, next),
                                       .rows = rows,
                                       .columns = p.out.size(-1),
                                       .depth = span,
                                       .adds_to_out = span < done};
      run(launch, ascend::tsa_cube_product, update, p.a, p.a, p.out, p.out);
    }
    const int64_t rows = std::min<int64_t>(kSmallRows, m - done);
    apply_small(launch, axes, p, first_row(done, rows), rows, /*subtracts_out=*/done > 0);
  }
}

void multiply_large(const Launcher& launch, const MatrixAxes& axes, const Problem& p) {
  const int64_t m = p.a.size(-1), pitch = std::min<int64_t>(m, kCubeTile);
  // The workspace holds only the diagonal tiles. It is addressed as an m by m matrix whose lines
  // are just one tile apart: the lines then overlap, but the diagonal tiles do not.
  at::DimVector shape(p.a.sizes());
  shape.back() = pitch + 1;
  const at::Tensor workspace = at::empty(shape, p.a.options());
  const auto tiles_in = [&](const MatrixAxes& batch) {
    ascend::MatrixLayout tiles = batch.layout(workspace);
    tiles.pitch = pitch;
    tiles.column_major = batch.layout(p.a).column_major;
    return tiles;
  };

  const MatrixAxes own_axes(p.op, p.a);
  const ascend::DiagonalTiles mask{.batch = own_axes.shape(),
                                   .from = own_axes.layout(p.a),
                                   .to = tiles_in(own_axes),
                                   .m = m,
                                   .upper = p.upper,
                                   .replaces_diagonal = p.unit,
                                   .diagonal = 1};
  run(launch, ascend::tsa_mask_diagonal_tiles, mask, p.a, workspace);

  const ascend::CubeProduct product{.batch = axes.shape(),
                                    .left = axes.layout(p.a),
                                    .diagonal = tiles_in(axes),
                                    .right = axes.layout(p.b),
                                    .out = axes.layout(p.out),
                                    .rows = m,
                                    .columns = p.out.size(-1),
                                    .depth = m,
                                    .triangular = Triangular::kLeft,
                                    .upper = p.upper};
  run(launch, ascend::tsa_cube_product, product, p.a, workspace, p.b, p.out);
  // alpha is applied afterwards, because the cube unit can scale its result only by a number with a
  // 10-bit mantissa.
  if (!p.alpha.equal(1)) (p.out.is_contiguous() ? p.out : p.out.mT()).mul_(p.alpha);
}

void apply_as_laid_out(const Launcher& launch, Problem p) {
  const MatrixAxes axes(p.op, p.out);
  p.b = with_contiguous_lines(p.b);
  const int64_t m = p.a.size(-1);
  if (m <= kSmallRows) return apply_small(launch, axes, p, 0, m, /*subtracts_out=*/false);
  (p.solve ? solve_large : multiply_large)(launch, axes, p);
}

void apply(const Problem& problem) {
  const Launcher launch(problem.op, problem.out.device());
  Problem p = problem;
  p.a = with_contiguous_lines(p.a);

  // One triangle for the whole batch is applied once, to all the columns. That takes no copy if
  // they are evenly spaced, and is worth one if they would leave most of each cube tile empty.
  const int64_t m = p.a.size(-1), n = p.out.size(-1);
  const bool is_shared = p.a.numel() == m * m && p.out.numel() > m * n;
  at::Tensor out_columns = p.out.mT();
  const at::Tensor b_columns = p.b.expand_as(p.out).mT();
  const bool is_free = b_columns.is_contiguous() && out_columns.is_contiguous();
  if (!is_shared || !(is_free || (m > kSmallRows && n < kCubeTile / 2))) {
    return apply_as_laid_out(launch, p);
  }
  p.b = dense_input(b_columns, b_columns.sizes()).view({-1, m}).t();
  fill_densely(out_columns, [&](const at::Tensor& dense) {
    p.out = dense.view({-1, m}).t();
    apply_as_laid_out(launch, p);
  });
}

void triangle_product(const triangular::TriangleProduct& p) {
  constexpr const char* op = "_triangle_product";
  const Launcher launch(op, p.out.device());
  const MatrixAxes axes(op, p.out);
  const at::Tensor left = with_contiguous_lines(p.u), right = with_contiguous_lines(p.v).mT();
  const ascend::MatrixLayout out = axes.layout(p.out);
  const int64_t m = p.out.size(-1);

  if (m > kCubeTile) p.out.zero_();
  const ascend::CubeProduct product{.batch = axes.shape(),
                                    .left = axes.layout(left),
                                    .right = axes.layout(right),
                                    .out = out,
                                    .rows = m,
                                    .columns = m,
                                    .depth = left.size(-1),
                                    .triangular = Triangular::kResult,
                                    .upper = p.upper};
  run(launch, ascend::tsa_cube_product, product, left, left, right, p.out);

  const ascend::DiagonalTiles mask{.batch = axes.shape(),
                                   .from = out,
                                   .to = out,
                                   .m = m,
                                   .upper = p.upper,
                                   .replaces_diagonal = p.strict,
                                   .diagonal = 0};
  run(launch, ascend::tsa_mask_diagonal_tiles, mask, p.out, p.out);
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, PrivateUse1, library) {
  static constexpr triangular::Backend backend{apply, triangle_product};
  triangular::register_ops(library, &backend);
}

}  // namespace tsa::npu
