// The nccl functions that ask about a communicator, or end it.
#include <lockstep/control.h>

#include "runtime/abi/boundary.hpp"
#include "runtime/abi/handle.hpp"

namespace lockstep::runtime {
namespace {

/// Runs `end` on the communicator, unless its creation failed. A failure of the communicator itself
/// is no reason to keep it, so that is only noted.
ncclResult_t close_with(const char* function, ncclComm_t comm, void (*end)(Handle&)) {
  return guarded(function, [&] {
    if (comm == nullptr) return;
    // A worker's destructors may come here, and the communicator must live on in its parent.
    if (const auto found = find_handle(comm); found && found->inherited()) return;
    const std::shared_ptr<Handle> handle = close_handle(comm);
    quietly(function, [&] { end(*handle); });
  });
}

}  // namespace

#pragma GCC visibility push(default)  // GCC does not carry it over from nccl.h into a namespace
extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  return guarded(__func__, [&] { required(version, "version") = LOCKSTEP_NCCL_HOST_API; });
}

/// There is nothing to reset: each new communicator reads the variables.
void ncclResetDebugInit() {}
[[gnu::alias("ncclResetDebugInit")]] decltype(ncclResetDebugInit) ncclResetDebugInitInternal;

const char* ncclGetErrorString(ncclResult_t result) {
  static constexpr std::array<const char*, ncclNumResults> kTexts{
      "no error",
      "GPU runtime error (ncclGetLastError has the details)",
      "system error (ncclGetLastError has the details)",
      "internal error (ncclGetLastError has the details)",
      "invalid argument (ncclGetLastError has the details)",
      "invalid usage (ncclGetLastError has the details)",
      "another rank stalled, failed or has gone (ncclGetLastError has the details)",
      "operation in progress"};
  const auto code = std::bit_cast<unsigned>(result);
  return code < kTexts.size() ? kTexts[code] : "unknown result code";
}

const char* ncclGetLastError(ncclComm_t comm) {
  thread_local std::string text;
  try {
    text = last_error();
    const std::shared_ptr<Handle> handle = find_handle(comm);
    if (handle && !handle->inherited() && handle->ready()) {
      handle->communicator.get()->check();
      handle->background.check();
    }
  } catch (const std::exception& error) {
    text = error.what();
  }
  return text.c_str();
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Handle> handle = handle_of(comm);
    ncclResult_t& state = required(asyncError, "asyncError");
    state = handle->ready() && !handle->background.busy() ? ncclSuccess : ncclInProgress;
    if (state == ncclInProgress) return;
    state = guarded("asynchronous error", [&] {
      handle->background.check();
      Communicator& communicator = *handle->communicator.get();
      // A revoked or shrunk communicator has ended because its owner wished it.
      if (!handle->owes_outcome.exchange(false) && !handle->revoked) communicator.check();
    });
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return guarded(__func__,
                 [&] { required(count, "count") = handle_of(comm)->communicator.get()->ranks(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return guarded(__func__, [&] {
    required(rank, "rank") = index(handle_of(comm)->communicator.get()->rank());
  });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return guarded(__func__, [&] {
    required(device, "device") = communicator_of(comm)->device().info().ordinal;
  });
}

ncclResult_t lockstepCommSetTimeout(ncclComm_t comm, int milliseconds) {
  return guarded(__func__, [&] {
    if (milliseconds < 1) throw BadInput("a time-out of {} ms: the least is 1", milliseconds);
    handle_of(comm)->communicator.get()->set_timeout(std::chrono::milliseconds(milliseconds));
  });
}

ncclResult_t lockstepCommRankHasGone(ncclComm_t comm, int rank, int* gone) {
  return guarded(__func__, [&] {
    int& result = required(gone, "gone");
    const std::shared_ptr<Communicator> communicator = handle_of(comm)->communicator.get();
    result = communicator->has_gone(rank_among(communicator->ranks(), rank, "rank")) ? 1 : 0;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return grouped(__func__, [&](Group& group) {
    const std::shared_ptr<Communicator> communicator = communicator_of(comm);
    group.add_task(communicator.get(), [communicator] { communicator->finalize(); });
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return close_with(__func__, comm, [](Handle& handle) { handle.settled()->finalize(); });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return close_with(__func__, comm, [](Handle& handle) {
    if (!handle.ready()) {
      handle.stop.request_stop();
      return;
    }
    quietly("ncclCommAbort", [&] { handle.communicator.get()->linger(); });
    // The reason is set first, so that a call whose wait the stop ends reports it.
    handle.communicator.get()->abort("the communicator was aborted");
    handle.stop.request_stop();
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags) {
  return guarded(__func__, [&] {
    if (revokeFlags != NCCL_REVOKE_DEFAULT) throw BadInput("unknown flags {}", revokeFlags);
    const std::shared_ptr<Handle> handle = handle_of(comm);
    const std::shared_ptr<Communicator>& communicator = handle->communicator.get();
    handle->revoked = true;
    communicator->abort("the communicator was revoked");
  });
}

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags) {
  return grouped(__func__, [&](Group& group) {
    const std::shared_ptr<Communicator> communicator = communicator_of(comm);
    if ((flags & NCCL_SUSPEND_MEM) == 0) return;
    group.add_task(communicator.get(), [communicator] { communicator->suspend(); });
  });
}

ncclResult_t ncclCommResume(ncclComm_t comm) {
  return grouped(__func__, [&](Group& group) {
    const std::shared_ptr<Communicator> communicator = communicator_of(comm);
    group.add_task(communicator.get(), [communicator] { communicator->resume(); });
  });
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = communicator_of(comm);
    std::uint64_t& result = required(value, "value");
    switch (const auto which = std::bit_cast<int>(stat)) {
      // Captured graphs hold the addresses of FIFOs and plans, so none can be given back.
      case ncclStatGpuMemSuspend: result = 0; break;
      case ncclStatGpuMemSuspended: result = communicator->suspended() ? 1 : 0; break;
      case ncclStatGpuMemPersist:
      case ncclStatGpuMemTotal: result = communicator->device().allocated().count; break;
      default: throw BadInput("{} is not a memory statistic", which);
    }
  });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace lockstep::runtime

/// RCCL's one function with C++ linkage. PyTorch on ROCm imports it for its flight recorder.
[[gnu::visibility("default")]] ncclResult_t ncclCommDump(
    ncclComm_t comm, std::unordered_map<std::string, std::string>& facts) {
  using namespace lockstep::runtime;
  constexpr std::size_t kCalls = 16;
  return guarded(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = communicator_of(comm);
    std::string calls;
    for (const CallRecord& call : communicator->calls().last(kCalls))
      calls += describe(call) + '\n';
    facts["rank"] = communicator->mesh().describe(communicator->rank());
    facts["last calls"] = calls;
  });
}
