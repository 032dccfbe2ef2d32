// The CPU's back end for the smoother. If the kernel meets a negative input, this names it.
#include "csrc/banded/smoother_ops.h"
#include "csrc/cpu/banded/kernels.h"
#include "csrc/cpu/memory.h"

namespace tsa::cpu {
namespace {

void check_not_negative(const at::Tensor& values, const char* name) {
  const at::Tensor negatives = values.masked_select(values.lt(0));
  TORCH_CHECK_VALUE(negatives.numel() == 0, "whittaker: ", name, " has ",
                    negatives[0].item<double>(), "; it must not be negative");
}

void explain_negative_input(const banded::Smoothing& job) {
  TORCH_CHECK_VALUE(!job.spans[0].defined() || !job.spans[0].lt(0).any().item<bool>(),
                    "whittaker: positions must be strictly increasing along dim. Sort the samples, "
                    "and merge those at one position into their weighted mean");
  check_not_negative(job.lam, "lam");
  if (job.weights.defined())
    check_not_negative(job.weights.masked_fill(job.y.isnan(), 0), "weights");
}

void run_smoother(const banded::Smoothing& job) {
  const at::Tensor lam = job.lam.size(0) == 1 ? job.lam.expand(job.full.sizes()) : job.lam;
  const at::Tensor* const all[SmootherLayout::kOperands] = {
      &job.y,     &lam,      &job.weights,    &job.spans[0],   &job.spans[1],   &job.spans[2],
      &job.force, &job.pull, &job.outputs[0], &job.outputs[1], &job.outputs[2], &job.total};
  c10::SmallVector<const at::Tensor*, 8> present;
  std::array<int, SmootherLayout::kOperands> indices;
  for (size_t i = 0; i < indices.size(); ++i) {
    indices[i] = all[i]->defined() ? present.size() : -1;
    if (all[i]->defined()) present.push_back(all[i]);
  }
  present.push_back(&job.full);
  for (const at::Tensor& output : job.outputs) {
    if (output.defined()) map_huge_pages(output.data_ptr(), output.nbytes());
  }
  const SmootherLayout layout{{BatchLayout::Items::kSystems, present}, indices, job.job, job.order};
  if (!with_active_isa([&]<Isa isa>() { return smooth<isa>(layout); })) explain_negative_input(job);
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, CPU, library) {
  banded::register_smoother_ops(library, run_smoother);
}

}  // namespace tsa::cpu
