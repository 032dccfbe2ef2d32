// Registers the banded ops on the A2 and A3, and launches the smoother's vector kernel there.
#include "ascend_kernels/banded/smoother.h"
#include "csrc/banded/smoother_ops.h"
#include "csrc/npu/banded/arrays.h"
#include "csrc/npu/banded/launches.h"

namespace tsa::npu {
namespace {

void smooth_on_vectors(const banded::Smoothing& job) {
  const Launcher launch("whittaker", job.y.device());
  // When scoring, each candidate lam is a group, so that the series are not copied for each.
  const bool has_groups = job.job == banded::SmootherJob::kScore;
  const auto in_one_group = [&](const at::Tensor& tensor) {
    return has_groups && tensor.defined() ? tensor.select(1, 0) : tensor;
  };
  const at::IntArrayRef batch = job.full.sizes().slice(1 + has_groups);
  const int64_t m = job.full.size(0), series = c10::multiply_integers(batch);
  const auto tiling = ascend::tile_sweeps(
      launch.device(), {.m = m, .batch = series, .groups = has_groups ? job.full.size(1) : 1},
      {ascend::smoother_tiles(job.job, job.order), m * banded::kept_words(job.job, job.order)});

  BandedArrays arrays(batch);
  const auto input = [&](const at::Tensor& tensor) { return arrays.input(in_one_group(tensor)); };
  ascend::SmootherArrays operands{
      .inputs = {input(job.y), arrays.input(job.lam), input(job.weights), input(job.force),
                 input(job.pull), input(job.spans[0]), input(job.spans[1]), input(job.spans[2])},
      .is_lam_shared = job.lam.size(0) == 1};
  for (int i = 0; i < banded::kSmootherOutputs; ++i) {
    if (job.outputs[i].defined()) operands.outputs[i] = arrays.output(job.outputs[i]);
  }
  if (job.total.defined()) operands.total = arrays.output(job.total);
  ascend::BandedArray& lam = operands.inputs[ascend::SmootherArrays::kLam];
  lam.group_stride = lam.is_shared ? 1 : series;
  operands.total.group_stride = series;
  arrays.run(launch, [=, workspace = arrays.workspace(tiling), kind = job.job,
                      order = job.order](void* stream) {
    ascend::tsa_smooth(operands, workspace, kind, order, tiling, stream);
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, PrivateUse1, library) {
  banded::register_ops(library, &vector_backend());
  banded::register_smoother_ops(library, smooth_on_vectors);
}

}  // namespace tsa::npu
