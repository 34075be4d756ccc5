// What an ncclComm_t stands for. Handles are looked up, so a stale one gives an error and not a
// crash, and a call that is running keeps its communicator alive through an abort.
#pragma once

#include <lockstep/nccl.h>

#include <future>

#include "base/forks.hpp"
#include "runtime/abi/background.hpp"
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
  /// From the start of a non-blocking step until the caller has been told how it ended, or has
  /// gone on without asking. Faster ranks may have met a failure by then, which is not the step's.
  std::atomic<bool> owes_outcome = false;
  int made_at_depth = fork_depth();
  Background background;

  /// A forked child has its parent's handles, but none of their threads and sockets.
  bool inherited() const { return made_at_depth != fork_depth(); }

  /// Waits for the creation, and for what goes on in the background.
  const std::shared_ptr<Communicator>& settled() {
    background.wait();
    owes_outcome.store(false, std::memory_order_relaxed);
    return communicator.get();
  }

  /// Runs the task here, after those in the background, or else adds it to them.
  void run(Background::Queue queue, std::function<void()> task, bool blocking) {
    owes_outcome = !blocking;
    if (!blocking) return background.start(queue, std::move(task));
    background.wait();
    task();
  }

  bool ready() const {
    return communicator.wait_for(std::chrono::seconds(0)) != std::future_status::timeout;
  }
};

/// Returns when the communicator exists, if `blocking`, and otherwise at once.
ncclComm_t open_handle(Admission admission, bool blocking = true);
/// For a communicator that the caller makes.
ncclComm_t open_handle(std::stop_source stop,
                       std::shared_future<std::shared_ptr<Communicator>> communicator,
                       bool blocking);

/// Null if `comm` is not open.
std::shared_ptr<Handle> find_handle(ncclComm_t comm);
/// These throw BadInput if `comm` is not open. And they throw Misuse if it is inherited. The second
/// waits until it has settled.
std::shared_ptr<Handle> handle_of(ncclComm_t comm);
std::shared_ptr<Communicator> communicator_of(ncclComm_t comm);

/// Takes `comm` out of use.
std::shared_ptr<Handle> close_handle(ncclComm_t comm);

}  // namespace lockstep::runtime
