#include "tests/runtime/on_double.hpp"

#include <cstdlib>

#include "backend/hip/gpu_device.hpp"
#include "tests/support/tapped_device.hpp"

// The linker sends every call of backend::open_gpu through here.
using SharedDevice = std::shared_ptr<lockstep::backend::Device>;
SharedDevice real_open_gpu(int ordinal) asm("__real__ZN8lockstep7backend8open_gpuEi");
SharedDevice open_tested_gpu(int ordinal) asm("__wrap__ZN8lockstep7backend8open_gpuEi");

namespace lockstep::test {
namespace {

/// Tests that were written for the CPU rely on its null stream, which has finished when a call
/// returns. Calls on any other stream only enqueue, as they do everywhere.
class WaitsForNullStream final : public TappedDevice {
 public:
  using TappedDevice::TappedDevice;

  void flush(backend::Stream stream) override {
    if (stream == nullptr) synchronize(stream);
  }
};

}  // namespace

bool is_on_double() { return std::getenv("TEST_ON_HIP_DOUBLE") != nullptr; }

void place_on_double(int rank, std::map<std::string, std::string>& variables) {
  variables.insert({{"LOCKSTEP_BACKEND", "gpu"},
                    {"LD_LIBRARY_PATH", HIP_DOUBLE_FOLDER},
                    {"HIP_VISIBLE_DEVICES", std::to_string(rank % 8)},
                    {"NCCL_NET_GDR_LEVEL", "SYS"},
                    {"TEST_WAITS_FOR_NULL_STREAM", "1"}});
}

JobShape seeing_all_gpus(int ranks) {
  return {ranks, {{"HIP_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7"}}};
}

ncclComm_t join_on_nth_gpu(Process& self, int nth) {
  if (is_on_double()) backend::choose_gpu(nth * self.ranks + self.rank);
  return self.join();
}

}  // namespace lockstep::test

SharedDevice open_tested_gpu(int ordinal) {
  SharedDevice gpu = real_open_gpu(ordinal);
  if (std::getenv("TEST_WAITS_FOR_NULL_STREAM") == nullptr) return gpu;
  return std::make_shared<lockstep::test::WaitsForNullStream>(std::move(gpu));
}
