// This node's part in one transfer. Every function may throw Failure.
#pragma once

#include "probe/real/payload.hpp"

namespace lockstep::probe {

class TransferTask {
 public:
  virtual ~TransferTask() = default;

  /// What the other end must know of this one.
  virtual runtime::Packet offer() const { return {}; }
  /// With the offers of the source's node and the sink's.
  virtual void connect(std::string_view /*source*/, std::string_view /*sink*/) {}

  // These two are for the engine's node alone.

  /// Begins an iteration.
  virtual void start() = 0;
  /// How long it took, once it has ended.
  virtual std::optional<Time> poll() = 0;
};

// The transfer and the payload must outlive the task.

/// For a CPU, a kernel or a copy engine.
std::unique_ptr<TransferTask> stream_task(const Host& host, const Transfer& transfer,
                                          const Payload& payload);

std::unique_ptr<TransferTask> nic_task(const Host& host, const Transfer& transfer,
                                       const Payload& payload,
                                       std::chrono::duration<double> timeout);

}  // namespace lockstep::probe
