// The nccl functions that allocate and register memory.
#include "runtime/abi/boundary.hpp"
#include "runtime/abi/handle.hpp"

namespace lockstep::runtime {
namespace {

struct Allocations {
  struct Entry {
    std::shared_ptr<backend::Device> device;
    backend::Memory memory;
  };

  std::mutex mutex;
  std::map<const void*, Entry> by_address;
};

/// Never destroyed, since the GPU's runtime may be gone by then.
Allocations& user_allocations() {
  static auto* const allocations = new Allocations;
  return *allocations;
}

}  // namespace

#pragma GCC visibility push(default)  // GCC does not carry it over from nccl.h into a namespace
extern "C" {

ncclResult_t ncclMemAlloc(void** ptr, size_t size) {
  return guarded(__func__, [&] {
    required(ptr, "ptr") = nullptr;
    if (size == 0) return;
    const auto device = open_device(tuner::Settings::from_environment());
    const backend::Memory memory = device->allocate(Bytes{size}, backend::MemoryKind::device);
    const std::scoped_lock lock(user_allocations().mutex);
    user_allocations().by_address[memory.device] = {device, memory};
    *ptr = memory.device;
  });
}

ncclResult_t ncclMemFree(void* ptr) {
  return guarded(__func__, [&] {
    std::unique_lock lock(user_allocations().mutex);
    const auto freed = user_allocations().by_address.extract(ptr);
    lock.unlock();
    if (!freed && ptr != nullptr) throw BadInput("{} did not come from ncclMemAlloc", ptr);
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
    const std::shared_ptr<Communicator> communicator = communicator_of(comm);
    if (handle != nullptr) communicator->deregister_buffer(handle);
  });
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win,
                                    int winFlags) {
  return grouped(__func__, [&](Group& group) {
    const std::shared_ptr<Communicator> communicator = communicator_of(comm);
    required(win, "win") = nullptr;
    if ((winFlags & ~(NCCL_WIN_COLL_SYMMETRIC | NCCL_WIN_STRICT_ORDERING)) != 0) {
      throw BadInput("unknown window flags {}", winFlags);
    }
    group.add_task(communicator.get(), [=] {
      const SymmetricWindow& window = communicator->register_window(
          static_cast<std::byte*>(buff), Bytes{size}, (winFlags & NCCL_WIN_COLL_SYMMETRIC) != 0);
      *win = reinterpret_cast<ncclWindow_t>(const_cast<SymmetricWindow*>(&window));
    });
  });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = communicator_of(comm);
    if (win != nullptr) communicator->deregister_window(communicator->windows().at(win));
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
