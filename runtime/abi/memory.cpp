// The nccl functions that allocate and register memory.
#include "backend/hip/gpu_device.hpp"
#include "runtime/abi/boundary.hpp"
#include "runtime/abi/handle.hpp"

namespace lockstep::runtime {
namespace {

/// RCCL passes such memory to hipFree, and rccl-tests relies on that.
void free_foreign(void* address) {
  if (tuner::Settings::from_environment().backend == tuner::BackendKind::gpu) {
    return backend::free_on_gpu(address);
  }
  Log::of_process().announce(
      LogLevel::warn,
      "the CPU backend cannot free memory that is not from ncclMemAlloc, and leaves it",
      "ncclMemFree");
}

}  // namespace

#pragma GCC visibility push(default)  // GCC does not carry it over from nccl.h into a namespace
extern "C" {

ncclResult_t ncclMemAlloc(void** ptr, size_t size) {
  return guarded(__func__, [&] {
    required(ptr, "ptr") = nullptr;
    if (size == 0) return;
    *ptr = allocate_for_user(open_device(tuner::Settings::from_environment()), Bytes{size});
  });
}

ncclResult_t ncclMemFree(void* ptr) {
  return guarded(__func__, [&] {
    if (ptr != nullptr && !free_for_user(ptr)) free_foreign(ptr);
  });
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void* buff, size_t size, void** handle) {
  return guarded(__func__, [&] {
    std::byte& start = required(static_cast<std::byte*>(buff), "buff");
    void*& registration = required(handle, "handle");
    registration = communicator_of(comm)->register_buffer(&start, Bytes{size});
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = handle_of(comm)->communicator.get();
    if (handle != nullptr) communicator->deregister_buffer(handle);
  });
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win,
                                    int winFlags) {
  return grouped(__func__, [&](Group& group) {
    const std::shared_ptr<Handle> handle = handle_of(comm);
    const std::shared_ptr<Communicator> communicator = handle->communicator.get();
    required(win, "win") = nullptr;
    if ((winFlags & ~(NCCL_WIN_COLL_SYMMETRIC | NCCL_WIN_STRICT_ORDERING)) != 0) {
      throw BadInput("unknown window flags {}", winFlags);
    }
    group.add_task(communicator.get(), [=, &group] {
      const auto window = std::make_shared<SymmetricWindow>();
      const auto task = [communicator, window, buff, size, winFlags] {
        communicator->register_window(window, static_cast<std::byte*>(buff), Bytes{size},
                                      (winFlags & NCCL_WIN_COLL_SYMMETRIC) != 0);
      };
      handle->run(Background::Queue::all_ranks, task,
                  communicator->settings().blocking || group.has_calls());
      *win = reinterpret_cast<ncclWindow_t>(window.get());
    });
  });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Handle> handle = handle_of(comm);
    const std::shared_ptr<Communicator> communicator = handle->communicator.get();
    if (win == nullptr) return;
    // An abort may follow, so this does not wait for a registration that a peer holds up.
    handle->run(
        Background::Queue::all_ranks, [communicator, win] { communicator->deregister_window(win); },
        !handle->background.busy());
  });
}

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void** userPtr) {
  return guarded(__func__, [&] {
    required(userPtr, "userPtr") = communicator_of(comm)->windows().at(win).start;
  });
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace lockstep::runtime
