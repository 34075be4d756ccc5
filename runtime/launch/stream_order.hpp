// A communicator's launches share its FIFOs, so each must run after the one before it, whatever
// streams the calls name.
#pragma once

#include "backend/device.hpp"

namespace lockstep::runtime {

class StreamOrder {
 public:
  explicit StreamOrder(backend::Device& device);
  StreamOrder(const StreamOrder&) = delete;
  StreamOrder& operator=(const StreamOrder&) = delete;
  /// An aborted launch may still be in line behind another communicator's. What is released after
  /// this stays in place for it.
  ~StreamOrder();

  /// Brackets a group's launches, which all go to `streams.front()`. That stream waits for the
  /// others and for the group before; the others then wait for it.
  void begin(std::span<const backend::Stream> streams, std::optional<std::uint64_t> capture);
  void end(std::span<const backend::Stream> streams);

  /// Whether every launch that was not captured has finished.
  bool idle() const;

 private:
  /// A capture cannot wait for work outside it, so it has a chain of its own.
  struct Chain {
    backend::Event last;
    std::optional<backend::Stream> stream;  ///< where `last` was recorded, if it has been
  };

  backend::Device& device_;
  Chain eager_;
  Chain captured_;
  backend::Event join_;  ///< between a group's streams; unlike the chains' events, it is fenced
  std::uint64_t capture_ = 0;  ///< the one that `captured_` belongs to
  Chain* open_ = nullptr;
};

}  // namespace lockstep::runtime
