#include "runtime/abi/handle.hpp"

#include <cstdlib>

#include "runtime/abi/boundary.hpp"

namespace lockstep::runtime {
namespace {

struct OpenHandles {
  std::mutex mutex;
  std::uintptr_t issued = 0;
  std::unordered_map<ncclComm_t, std::shared_ptr<Handle>> handles;
};

/// Never destroyed: a communicator that is open at exit must not wait for its peers.
OpenHandles& open_handles() { return process_state<OpenHandles>(); }

/// Programs often end without destroying their communicators.
void linger_at_exit() {
  std::unique_lock lock(open_handles().mutex);
  const std::map handles(open_handles().handles.begin(), open_handles().handles.end());
  lock.unlock();
  for (const auto& entry : handles) {
    const Handle& handle = *entry.second;
    if (handle.inherited() || !handle.ready()) continue;
    quietly("exit", [&] { handle.communicator.get()->linger(); });
  }
}

}  // namespace

ncclComm_t open_handle(Admission admission, bool blocking) {
  std::stop_source stop = admission.stop;
  std::shared_future<std::shared_ptr<Communicator>> communicator = std::async(
      blocking ? std::launch::deferred : std::launch::async,
      [](Admission given) { return std::make_shared<Communicator>(std::move(given)); },
      std::move(admission));
  if (blocking) communicator.get();
  return open_handle(std::move(stop), std::move(communicator), blocking);
}

ncclComm_t open_handle(std::stop_source stop,
                       std::shared_future<std::shared_ptr<Communicator>> communicator,
                       bool blocking) {
  const auto handle = std::make_shared<Handle>();
  handle->stop = std::move(stop);
  handle->communicator = std::move(communicator);
  handle->owes_outcome = !blocking;

  OpenHandles& open = open_handles();
  const std::scoped_lock lock(open.mutex);
  if (open.issued == 0) std::ignore = std::atexit(linger_at_exit);
  // A number and not an address, so that no later communicator gets the same one.
  auto* const comm = reinterpret_cast<ncclComm_t>(++open.issued * alignof(std::max_align_t));
  open.handles[comm] = handle;
  return comm;
}

std::shared_ptr<Handle> find_handle(ncclComm_t comm) {
  OpenHandles& open = open_handles();
  const std::scoped_lock lock(open.mutex);
  const auto found = open.handles.find(comm);
  return found != open.handles.end() ? found->second : nullptr;
}

std::shared_ptr<Handle> handle_of(ncclComm_t comm) {
  std::shared_ptr<Handle> handle = find_handle(comm);
  if (!handle) throw BadInput("the communicator is null, destroyed, or from another library");
  if (handle->inherited()) {
    throw Misuse("the communicator belongs to the process from which this one was forked");
  }
  return handle;
}

std::shared_ptr<Communicator> communicator_of(ncclComm_t comm) {
  return handle_of(comm)->settled();
}

std::shared_ptr<Handle> close_handle(ncclComm_t comm) {
  std::shared_ptr<Handle> handle = handle_of(comm);
  const std::scoped_lock lock(open_handles().mutex);
  open_handles().handles.erase(comm);
  return handle;
}

}  // namespace lockstep::runtime
