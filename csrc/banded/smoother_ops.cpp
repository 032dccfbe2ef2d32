#include "csrc/banded/smoother_ops.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include "csrc/banded/checks.h"
#include "csrc/core/library.h"
#include "csrc/core/versions.h"

namespace tsa::banded {
namespace {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;

// Checks the arguments that the ops share, allocates their results, and runs the job.
class SmootherCall {
 public:
  SmootherCall(SmootherJob job, const Tensor& y, const Tensor& lam, const MaybeTensor& weights,
               const MaybeTensor& spans, int64_t order, const MaybeTensor& force = {},
               const MaybeTensor& pull = {})
      : smoothing{.job = job, .order = static_cast<int>(order), .y = y, .lam = lam} {
    constexpr const char* op = "whittaker";
    TORCH_CHECK_VALUE(order >= 1 && order <= kMaxOrder, op, ": order is ", order,
                      "; it must be 1, 2 or 3");
    TORCH_CHECK_VALUE(y.dim() > 0 && lam.dim() > 0, op, ": y and lam must be [m, *batch]");
    TORCH_CHECK_VALUE(!spans || (spans->dim() > 1 && is_expected(spans->sym_size(0), order)), op,
                      ": spans must be [order, m, *batch]");
    TORCH_CHECK_NOT_IMPLEMENTED(y.scalar_type() == at::kFloat || y.scalar_type() == at::kDouble, op,
                                ": y has dtype ", dtype_name(y.scalar_type()),
                                "; the op takes float32 and float64");
    smoothing.weights = weights.value_or(Tensor());
    smoothing.force = force.value_or(Tensor());
    smoothing.pull = pull.value_or(Tensor());
    for (int k = 0; spans && k < order; ++k) smoothing.spans[k] = spans->select(0, k);

    const Tensor lam_in_rows = with_rows(lam, y.sym_size(0));
    c10::SmallVector<Argument, 6> operands{{"lam", lam_in_rows}};
    for (const Argument& optional : {Argument{"weights", smoothing.weights},
                                     {"spans", smoothing.spans[0]},
                                     {"force", smoothing.force},
                                     {"pull", smoothing.pull}}) {
      if (optional.tensor.defined()) operands.push_back(optional);
    }
    operands.push_back({"y", y});
    shape = check_operands(op, operands);
  }

  // Allocates a result with this many rows, whose axes lie in memory in the order of y's.
  Tensor allocate(const c10::SymInt& rows) const {
    c10::SymDimVector sizes = shape;
    sizes[0] = rows;
    return at::empty_strided_symint(sizes, dense_strides(sizes, smoothing.y),
                                    smoothing.y.options());
  }

  // `result` is any one of the results, and gives the back end the full shape and memory order.
  // Series of no points never reach the back end, so their total is set to 0 here.
  void run(Smoother smoother, const Tensor& result) {
    if (!smoother) return;
    smoothing.full = with_rows(result, shape[0]);
    if (smoothing.full.numel() > 0) return smoother(smoothing);
    if (smoothing.total.defined()) smoothing.total.zero_();
  }

  Smoothing smoothing;
  c10::SymDimVector shape;

 private:
  static Tensor with_rows(const Tensor& tensor, const c10::SymInt& m) {
    c10::SymDimVector sizes(tensor.sym_sizes());
    return std::exchange(sizes[0], m) == m ? tensor : tensor.expand_symint(sizes);
  }
};

}  // namespace

void register_smoother_ops(torch::Library& library, Smoother smoother) {
  using In = const Tensor&;
  using Maybe = const MaybeTensor&;
  using enum SmootherJob;

  library.impl("_smooth", [=](In y, In lam, Maybe weights, Maybe spans, int64_t order) {
    SmootherCall call(kValues, y, lam, weights, spans, order);
    const Tensor z = call.smoothing.outputs[0] = call.allocate(call.shape[0]);
    call.run(smoother, z);
    return z;
  });

  library.impl("_smooth_response", [=](In y, In lam, Maybe weights, Maybe spans, int64_t order,
                                       Maybe force, Maybe pull) {
    SmootherCall call(kResponse, y, lam, weights, spans, order, force, pull);
    const Tensor out = dense_planes(2, call.shape, y, y.options());
    for (int plane : {0, 1}) call.smoothing.outputs[plane] = out[plane];
    call.run(smoother, out[0]);
    return out;
  });

  library.impl("_smooth_gradients", [=](In y, In lam, Maybe weights, Maybe spans, int64_t order,
                                        In force, std::array<bool, 3> wanted) {
    SmootherCall call(kGradients, y, lam, weights, spans, order, force);
    Smoothing& job = call.smoothing;
    const bool is_lam_shared = lam.sym_size(0) == 1;
    Tensor* const places[] = {&job.outputs[0], is_lam_shared ? &job.total : &job.outputs[2],
                              &job.outputs[1]};
    std::vector<Tensor> gradients;
    for (int i = 0; i < 3; ++i) {
      if (!wanted[i]) continue;
      gradients.push_back(*places[i] = call.allocate(i == 1 ? lam.sym_size(0) : call.shape[0]));
    }
    if (!gradients.empty()) call.run(smoother, gradients[0]);
    return gradients;
  });

  // Each row of `candidates` is one lam to score, so the candidates become the first batch axis.
  library.impl("_smooth_scores", [=](In y, In candidates, Maybe weights, Maybe spans,
                                     int64_t order) {
    SmootherCall call(kScore, y.unsqueeze(1), candidates.unsqueeze(0),
                      weights ? weights->unsqueeze(1) : weights,
                      spans ? spans->unsqueeze(2) : spans, order);
    const Tensor scores = at::empty_symint(c10::SymIntArrayRef(call.shape).slice(1), y.options());
    call.run(smoother, call.smoothing.total = scores.unsqueeze(0));
    return scores;
  });
}

// lam[i] penalises the difference that ends at point i, and spans[k, i] is the mean distance
// between the k + 2 points that end there. The kernels read both at the first points too, where no
// such difference exists, so those slots must also hold valid values.
TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) {
  const std::string shared = "(Tensor y, Tensor lam, Tensor? weights, Tensor? spans, int order";
  define_differentiable(library, "_smooth" + shared + ") -> Tensor");
  define_differentiable(library,
                        "_smooth_response" + shared + ", Tensor? force, Tensor? pull) -> Tensor");
  // Gives the gradients of y, lam and the weights, in that order, leaving out those not `wanted`.
  define_op(library, "_smooth_gradients" + shared + ", Tensor force, bool[3] wanted) -> Tensor[]",
            {at::Tag::pt2_compliant_tag, kKeepsTracedStrides});
  define_op(library, "_smooth_scores" + shared + ") -> Tensor", {at::Tag::pt2_compliant_tag});
}

TORCH_LIBRARY_IMPL(sparse_ascend, Meta, library) { register_smoother_ops(library, nullptr); }

}  // namespace tsa::banded
