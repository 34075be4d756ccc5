#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "backend/cpu/cpu_device.hpp"
#include "backend/cpu/wide_thread_blocks.hpp"
#include "base/error.hpp"
#include "tests/hip_double/hip_double.hpp"
#include "tests/hip_double/state.hpp"

namespace hip_double {
namespace {

thread_local int chosen_gpu = 0;
thread_local hipError_t last_error = hipSuccess;

struct Ledger {
  std::mutex mutex;
  std::map<std::string, int> calls;
  std::set<std::string> refused;
  std::set<std::pair<int, int>> peers;
  std::array<std::shared_ptr<lockstep::backend::Device>, kGpus> cpus;
};

Ledger& ledger() {
  static auto* const one = new Ledger;
  return *one;
}

#ifdef STAND_IN_KERNEL_FILE
// This build has no code objects, and the double runs none.
[[maybe_unused]] const int stood_in = setenv("LOCKSTEP_KERNEL_FILE", STAND_IN_KERNEL_FILE, 0);
#endif

void require_gpu(int gpu) { require(gpu >= 0 && gpu < kGpus, hipErrorInvalidDevice); }

}  // namespace

int calls(const std::string& function) {
  const std::scoped_lock lock(ledger().mutex);
  return ledger().calls[function];
}

void refuse_next(const std::string& function) {
  const std::scoped_lock lock(ledger().mutex);
  ledger().refused.insert(function);
}

hipError_t enter(const char* function, const std::function<void()>& body) {
  try {
    {
      const std::scoped_lock lock(ledger().mutex);
      ++ledger().calls[function];
      require(ledger().refused.erase(function) == 0, hipErrorNotSupported);
    }
    body();
    return hipSuccess;
  } catch (const Refusal& refusal) {
    return last_error = refusal.code;
  } catch (const lockstep::Failure&) {
    return last_error = hipErrorIllegalState;
  }
}

int current_gpu() { return chosen_gpu; }

lockstep::backend::Device& cpu_behind(int gpu) {
  const std::scoped_lock lock(ledger().mutex);
  auto& cpu = ledger().cpus.at(gpu);
  // Even one thread takes the GPU's path through tiles here.
  if (!cpu) {
    cpu = lockstep::backend::open_cpu(
        [](const auto& launch, auto&) { lockstep::backend::run_wide(launch, {}); });
  }
  return *cpu;
}

}  // namespace hip_double

using hip_double::enter;
using hip_double::require;

hipError_t hipGetLastError() { return std::exchange(hip_double::last_error, hipSuccess); }

const char* hipGetErrorString(hipError_t /*error*/) { return "refused by the HIP double"; }

hipError_t hipInit(unsigned flags) {
  return enter(__func__, [&] { require(flags == 0); });
}

hipError_t hipGetDeviceCount(int* count) {
  return enter(__func__, [&] {
    const bool only_one = std::getenv("HIP_DOUBLE_ONE_GPU") != nullptr;
    *count = only_one ? 1 : hip_double::kGpus;
  });
}

hipError_t hipGetDevice(int* gpu) {
  return enter(__func__, [&] { *gpu = hip_double::chosen_gpu; });
}

hipError_t hipSetDevice(int gpu) {
  return enter(__func__, [&] {
    hip_double::require_gpu(gpu);
    hip_double::chosen_gpu = gpu;
  });
}

hipError_t hipDeviceGetName(char* name, int length, hipDevice_t /*gpu*/) {
  return enter(__func__, [&] { std::snprintf(name, length, "HIP double"); });
}

hipError_t hipDeviceGetPCIBusId(char* id, int length, int gpu) {
  return enter(__func__, [&] { std::snprintf(id, length, "0000:A%d:00.0", gpu); });
}

hipError_t hipDeviceGetByPCIBusId(int* gpu, const char* id) {
  return enter(__func__, [&] {
    const std::string text = id;
    require(text.size() == 12 && std::tolower(text[5]) == 'a');
    *gpu = text[6] - '0';
    hip_double::require_gpu(*gpu);
  });
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int gpu) {
  return enter(__func__, [&] {
    hip_double::require_gpu(gpu);
    switch (attribute) {
      case hipDeviceAttributeMultiprocessorCount: *value = 304; break;
      case hipDeviceAttributeWarpSize: *value = 64; break;
      case hipDeviceAttributeComputeCapabilityMajor: *value = 9; break;
      case hipDeviceAttributeComputeCapabilityMinor: *value = 4; break;
      default: require(false);
    }
  });
}

hipError_t hipDeviceCanAccessPeer(int* possible, int gpu, int peer) {
  return enter(__func__, [&] { *possible = gpu != peer ? 1 : 0; });
}

hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0 && peer != hip_double::chosen_gpu);
    const std::scoped_lock lock(hip_double::ledger().mutex);
    require(hip_double::ledger().peers.emplace(hip_double::chosen_gpu, peer).second,
            hipErrorPeerAccessAlreadyEnabled);
  });
}
