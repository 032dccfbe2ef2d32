// Puts a launcher on torch_npu's task queue, behind a gate that the test opens.
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <thread>

// Declared here because torch_npu's header takes many seconds to parse.
namespace at_npu::native {
struct OpCommand {
  static void RunOpApi(const std::string& name, std::function<int()> call, bool sync);
};
}  // namespace at_npu::native

namespace {

std::atomic<bool> is_open{true};

}  // namespace

extern "C" void set_gate(bool open) { is_open = open; }

extern "C" void enqueue(void (*launch)(uint32_t, float*, float*, int), float* x, float* y) {
  const auto task = [=] {
    // Gives up in the end, so that a broken test fails instead of hanging.
    for (int ms = 0; ms < 5000 && !is_open; ++ms) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    launch(/*blocks=*/1, x, y, /*option=*/1);
    return 0;
  };
  at_npu::native::OpCommand::RunOpApi("gated", task, /*sync=*/false);
}
