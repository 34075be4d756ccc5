// The GPUs that a process sees, and the bookkeeping of calls.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "tests/hip_double/hip_double.hpp"
#include "tests/hip_double/state.hpp"

namespace hip_double {
namespace {

thread_local int chosen_ordinal = 0;
thread_local hipError_t last_error = hipSuccess;

struct Ledger {
  std::mutex mutex;
  std::map<std::string, int> calls;
  std::set<std::string> refused;
  const char* always_refused = std::getenv("HIP_DOUBLE_REFUSES");
  std::set<std::pair<int, int>> peers;
};

Ledger& ledger() {
  static auto* const one = new Ledger;
  return *one;
}

/// Those of `gpus` whose places the variable lists, up to the first that is not one.
std::vector<int> narrowed(const std::vector<int>& gpus, const char* variable) {
  const char* list = std::getenv(variable);
  if (list == nullptr) return gpus;
  std::vector<int> kept;
  std::istringstream places(list);
  for (std::size_t place = 0; places >> place && place < gpus.size(); places.ignore()) {
    if (std::ranges::count(kept, gpus[place]) == 0) kept.push_back(gpus[place]);
  }
  return kept;
}

/// By ordinal.
const std::vector<int>& visible_gpus() {
  static const auto* const visible = new std::vector(
      narrowed(narrowed({0, 1, 2, 3, 4, 5, 6, 7}, "ROCR_VISIBLE_DEVICES"), "HIP_VISIBLE_DEVICES"));
  return *visible;
}

int gpu_with(int ordinal) {
  require(ordinal >= 0 && ordinal < std::ssize(visible_gpus()), hipErrorInvalidDevice);
  return visible_gpus()[ordinal];
}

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
      const char* always = ledger().always_refused;
      require(ledger().refused.erase(function) == 0 &&
                  (always == nullptr || std::string_view(always) != function),
              hipErrorNotSupported);
    }
    body();
    return hipSuccess;
  } catch (const Refusal& refusal) {
    return last_error = refusal.code;
  } catch (const lockstep::Failure&) {
    return last_error = hipErrorIllegalState;
  }
}

int current_gpu() { return gpu_with(chosen_ordinal); }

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
    *count = static_cast<int>(hip_double::visible_gpus().size());
    require(*count > 0, hipErrorNoDevice);
  });
}

hipError_t hipGetDevice(int* ordinal) {
  return enter(__func__, [&] { *ordinal = hip_double::chosen_ordinal; });
}

hipError_t hipSetDevice(int ordinal) {
  return enter(__func__, [&] {
    hip_double::gpu_with(ordinal);
    hip_double::chosen_ordinal = ordinal;
  });
}

hipError_t hipDeviceGetName(char* name, int length, hipDevice_t /*ordinal*/) {
  return enter(__func__, [&] { std::snprintf(name, length, "HIP double"); });
}

hipError_t hipDeviceGetPCIBusId(char* id, int length, int ordinal) {
  return enter(__func__,
               [&] { std::snprintf(id, length, "0000:A%d:00.0", hip_double::gpu_with(ordinal)); });
}

hipError_t hipDeviceGetByPCIBusId(int* ordinal, const char* id) {
  return enter(__func__, [&] {
    const std::string text = id;
    require(text.size() == 12 && std::tolower(text[5]) == 'a');
    const std::vector<int>& visible = hip_double::visible_gpus();
    const auto found = std::ranges::find(visible, text[6] - '0');
    require(found != visible.end());
    *ordinal = static_cast<int>(found - visible.begin());
  });
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int ordinal) {
  return enter(__func__, [&] {
    hip_double::gpu_with(ordinal);
    switch (attribute) {
      case hipDeviceAttributeMultiprocessorCount: *value = hip_double::arch().compute_units; break;
      case hipDeviceAttributeWarpSize: *value = 64; break;
      case hipDeviceAttributeComputeCapabilityMajor: *value = hip_double::arch().major; break;
      case hipDeviceAttributeComputeCapabilityMinor: *value = hip_double::arch().minor; break;
      default: require(false);
    }
  });
}

hipError_t hipDeviceCanAccessPeer(int* possible, int ordinal, int peer) {
  return enter(__func__, [&] {
    *possible = hip_double::gpu_with(ordinal) != hip_double::gpu_with(peer) ? 1 : 0;
  });
}

hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0 && hip_double::gpu_with(peer) != hip_double::current_gpu());
    const std::scoped_lock lock(hip_double::ledger().mutex);
    require(hip_double::ledger().peers.emplace(hip_double::chosen_ordinal, peer).second,
            hipErrorPeerAccessAlreadyEnabled);
  });
}
