// What an ncclComm_t stands for. Handles are looked up, so a stale one gives an error and not a
// crash, and a call that is running keeps its communicator alive through an abort.
#pragma once

#include <lockstep/nccl.h>
#include <unistd.h>

#include <future>

#include "runtime/communicator/communicator.hpp"

namespace lockstep::runtime {

struct PremultipliedSum {
  DataType type{};
  std::uint64_t scalar = 0;  ///< as Binding::scalar
  bool scalar_is_address = false;
};

struct Handle {
  std::stop_source stop;
  /// Not yet ready while a non-blocking creation is under way.
  std::shared_future<std::shared_ptr<Communicator>> communicator;
  std::map<int, PremultipliedSum> operators;  ///< by ncclRedOp_t
  std::atomic<bool> revoked = false;
  pid_t process = getpid();  ///< a forked child has the handle, but none of its threads

  bool ready() const {
    return communicator.wait_for(std::chrono::seconds(0)) != std::future_status::timeout;
  }
};

/// Returns when the communicator exists, if `blocking`, and otherwise at once.
ncclComm_t open_handle(Admission admission, bool blocking = true);

/// Null if `comm` is not open.
std::shared_ptr<Handle> find_handle(ncclComm_t comm);
/// These throw BadInput if `comm` is not open. The second waits for its creation.
std::shared_ptr<Handle> handle_of(ncclComm_t comm);
std::shared_ptr<Communicator> communicator_of(ncclComm_t comm);

/// Takes `comm` out of use.
std::shared_ptr<Handle> close_handle(ncclComm_t comm);

}  // namespace lockstep::runtime
