#include "csrc/npu/launch.h"

#include <acl/acl.h>
#include <torch_npu/csrc/core/npu/NPUFormat.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>
#include <torch_npu/csrc/framework/OpCommand.h>

#include <regex>

namespace tsa::npu {

Launcher::Launcher(const char* op, at::Device device) : op_(op), guard_(device) {
  static const std::regex built_for(TSA_NPU_SOCS);
  const char* soc = aclrtGetSocName();
  TORCH_CHECK(soc && std::regex_match(soc, built_for), op, ": the kernels were built for dav-",
              TSA_NPU_ARCH, " (", TSA_NPU_SOCS, ") but this chip is ", soc ? soc : "unknown",
              "; reinstall torch_sparse_ascend on this machine, or with TSA_NPU_CHIP set");

  // stream(false) does not drain torch_npu's task queue, so a kernel launched on it directly would
  // overtake queued work. operator() therefore launches through that queue.
  stream_ = c10_npu::getCurrentNPUStream().stream(false);
  const auto check = [&](aclError status, const char* what) {
    TORCH_CHECK(status == ACL_SUCCESS, op, ": asking for ", what, " gave ACL error ", status);
  };
  uint32_t vector_cores = 0, cube_cores = 0;
  check(aclrtGetStreamResLimit(stream_, ACL_RT_DEV_RES_VECTOR_CORE, &vector_cores),
        "the stream's vector cores");
  check(aclrtGetStreamResLimit(stream_, ACL_RT_DEV_RES_CUBE_CORE, &cube_cores),
        "the stream's cube cores");
  device_.vector_cores = vector_cores;
  device_.cube_cores = cube_cores;
  check(aclrtGetDeviceInfo(device.index(), ACL_DEV_ATTR_L2_CACHE_SIZE, &device_.l2_bytes),
        "the L2 size");
  // The top 8 KiB belong to the Ascend C library.
  device_.ub_bytes = (TSA_NPU_ARCH == 3510 ? 248 : 184) << 10;
}

void Launcher::operator()(std::function<void(void*)> kernel) const {
  at_npu::native::OpCommand::RunOpApi(op_, [kernel = std::move(kernel), stream = stream_] {
    kernel(stream);
    return 0;
  });
}

ascend::Dtype kernel_dtype(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kHalf:
      return ascend::Dtype::kHalf;
    case at::kBFloat16:
      return ascend::Dtype::kBFloat16;
    case at::kInt:
      return ascend::Dtype::kInt;
    default:
      TORCH_INTERNAL_ASSERT(tensor.scalar_type() == at::kFloat);
      return ascend::Dtype::kFloat;
  }
}

at::Tensor in_plain_format(const at::Tensor& tensor) {
  // A plain tensor may report NCHW or NCDHW merely because of its number of axes, so those formats
  // count as plain too.
  const int64_t format = at_npu::native::get_npu_format(tensor);
  const bool is_plain = format == ACL_FORMAT_ND || format == ACL_FORMAT_NCHW ||
                        format == ACL_FORMAT_NHWC || format == ACL_FORMAT_NCDHW;
  return is_plain ? tensor : at_npu::native::npu_format_cast(tensor, ACL_FORMAT_ND);
}

at::Tensor dense_input(const at::Tensor& tensor, at::IntArrayRef shape) {
  return in_plain_format(tensor).expand(shape).contiguous();
}

void fill_densely(at::Tensor& output, c10::function_ref<void(const at::Tensor&)> fill) {
  if (output.is_contiguous()) return fill(output);
  const at::Tensor dense = at::empty(output.sizes(), output.options());
  fill(dense);
  output.copy_(dense);
}

}  // namespace tsa::npu
