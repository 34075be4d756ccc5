// What a communicator asks of the proxy, which serves its FIFOs to and from other hosts.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backend/device.hpp"
#include "model/plan/call.hpp"
#include "model/plan/plan.hpp"

namespace lockstep::runtime {

/// What a kernel means by the plan number in its Post.
struct PostedPlan {
  std::uint64_t id = 0;
  Plan plan;
  std::vector<Call> calls;  ///< one for each of Plan::calls
};

/// Ends the communicator on all ranks. Any thread may call it, and it does not wait. The text
/// names a culprit as "rank N".
using ReportFailure = std::function<void(std::string diagnosis)>;

class RemoteFifos {
 public:
  virtual ~RemoteFifos() = default;

  /// By port, this rank's end of each FIFO that leaves the host; the others have no headers. Ends
  /// with the same headers are one end, in any plan. The peer may never make a matching call, so
  /// this must need only its control thread (Service::proxy).
  virtual std::vector<kernels::Endpoint> connect(const Plan& plan) = 0;

  /// Comes before the plan's first launch, for every plan, whether or not it leaves the host.
  virtual void retain(std::shared_ptr<const PostedPlan> plan) = 0;
  /// The plan's last launch has finished, though its post may not have been read yet.
  virtual void release(std::uint64_t plan) = 0;

  /// Comes with each launch, and wakes the proxy. One that is `captured` may run at any time.
  virtual void expect_launch(bool captured) = 0;

  /// From ncclCommRegister and from windows.
  virtual void register_buffer(std::byte* start, Bytes size) = 0;
  virtual void deregister_buffer(std::byte* start, Bytes size) = 0;
  /// Whether the proxy can reach the range by itself: it decides Binding::nic_registered.
  virtual bool reaches(const std::byte* start, Bytes size) const = 0;

  /// Returns when all that finished launches have sent has left this host, or on a failure.
  virtual void drain() = 0;
  /// The same for a rank that must leave: after `limit` it gives up, and tells no one.
  virtual void linger(std::chrono::milliseconds limit) = 0;
};

}  // namespace lockstep::runtime
