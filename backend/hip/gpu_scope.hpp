// Calls to the driver act on the thread's current GPU, which belongs to the program.
#pragma once

#include <memory>

#include "backend/hip/driver.hpp"
#include "base/error.hpp"

namespace lockstep::backend {

struct Gpu {
  const Driver& driver;
  int ordinal;
};

class GpuScope {
 public:
  explicit GpuScope(Gpu gpu) : driver_(gpu.driver), previous_(driver_.enter(gpu.ordinal)) {}
  GpuScope(const GpuScope&) = delete;
  GpuScope& operator=(const GpuScope&) = delete;
  ~GpuScope() { driver_.leave(previous_); }

 private:
  const Driver& driver_;
  int previous_;
};

/// Also allows the calls, such as allocation, that would otherwise spoil a capture in progress.
class RelaxedScope {
 public:
  explicit RelaxedScope(Gpu gpu) : scope_(gpu), driver_(gpu.driver) {
    driver_.exchange_capture_mode(&mode_);
  }
  RelaxedScope(const RelaxedScope&) = delete;
  RelaxedScope& operator=(const RelaxedScope&) = delete;
  ~RelaxedScope() { driver_.exchange_capture_mode.attempt(&mode_); }

 private:
  GpuScope scope_;
  const Driver& driver_;
  int mode_ = codes::kCaptureRelaxed;
};

/// Releases a handle. A driver that is shutting down refuses, and has released it by itself.
template <typename T>
void release_handle(Gpu gpu, const Driver::Call<T*>& release, T* handle) noexcept {
  try {
    const RelaxedScope scope(gpu);
    release.attempt(handle);
  } catch (const Failure&) {
    return;
  }
}

template <typename T>
std::shared_ptr<T> own_handle(Gpu gpu, const Driver::Call<T*>& release, T* handle) {
  return {handle, [gpu, &release](T* owned) { release_handle(gpu, release, owned); }};
}

}  // namespace lockstep::backend
