// What the double's files share. A "GPU" here is its place in the node, 0 to 7, which is the same
// in every process. HIP's functions take an "ordinal": its place among those that are visible.
#pragma once

#include <hip/hip_runtime_api.h>

#include <functional>
#include <optional>

#include "backend/device.hpp"

namespace hip_double {

// devices.cpp

inline constexpr int kGpus = 8;

/// Thrown to return an error from any depth.
struct Refusal {
  hipError_t code;
};

inline void require(bool condition, hipError_t code = hipErrorInvalidValue) {
  if (!condition) throw Refusal{code};
}

/// Counts the call, runs it, and keeps its error for hipGetLastError.
hipError_t enter(const char* function, const std::function<void()>& body);

int current_gpu();

// memory.cpp

enum class Kind : std::uint8_t {
  ordinary,      ///< hipMalloc
  fine_grained,  ///< hipExtMallocWithFlags
  uncached,      ///< likewise
  pinned,        ///< hipHostMalloc
  registered,    ///< hipHostRegister
};

struct Range {
  lockstep::backend::Memory memory;
  Kind kind;
  int gpu;                ///< that holds it, even in another process; -1 for host memory
  bool imported = false;  ///< through an IPC handle
  int mapped_for = current_gpu();
};

/// The range in which a kernel's address lies. With none, a kernel may not use the address.
std::optional<Range> range_at(const void* address);

// streams.cpp

/// Runs on the thread of a hardware queue, which it holds until it returns. It must not throw. A
/// graph runs it once for each replay.
using Task = std::function<void()>;

/// Adds to the stream's work, or to its capture.
void enqueue(hipStream_t stream, Task task);
int gpu_of(hipStream_t stream);
bool is_capturing(hipStream_t stream);

/// These return when the work that has been enqueued so far is done.
void finish_stream(hipStream_t stream);
void finish_streams_of(int gpu);

/// For the calls that are unsafe while a capture is in progress. They spoil it, and are refused.
void require_no_capture();

// kernels.cpp

/// 9 and 4 for gfx942.
struct Arch {
  int major;
  int minor;
  int compute_units;
};
Arch arch();

/// For the current GPU, with no code object.
hipError_t load_module(hipModule_t* module);

}  // namespace hip_double
