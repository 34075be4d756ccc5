// Jobs whose ranks are threads of the test.
#pragma once

#include <lockstep/nccl.h>

#include <barrier>
#include <map>
#include <vector>

#include "tests/support/tapped_device.hpp"

namespace lockstep::test {

using Variables = std::map<std::string, std::string, std::less<>>;

struct TeamShape {
  int ranks = 2;
  int ranks_per_host = 0;  ///< makes the ranks pose as several hosts
  bool gpu = false;
  Variables variables;  ///< over the defaults, which keep to TCP on loopback
};

/// One rank's view. What fails throws Failure, with the library's diagnosis.
struct Player {
  int rank;
  int ranks;
  TappedDevice& device;
  ncclComm_t comm;
  backend::Stream stream;
  std::barrier<>& everyone;

  void meet() const { everyone.arrive_and_wait(); }
  /// Collective.
  ncclWindow_t share(const backend::Memory& memory) const;
  ncclResult_t put(const std::byte* source, Bytes bytes, int peer, ncclWindow_t window,
                   Bytes offset) const {
    return ncclPutSignal(source, bytes.count, ncclUint8, peer, window, offset.count, 0, 0, 0, comm,
                         stream);
  }
  ncclResult_t signal(int peer) const { return ncclSignal(peer, 0, 0, 0, comm, stream); }
  ncclResult_t wait(int peer, int signals = 1) const {
    ncclWaitSignalDesc_t wanted{.opCnt = signals, .peer = peer};
    return ncclWaitSignal(1, &wanted, comm, stream);
  }
  /// Waits for the stream, and throws if the communicator has failed.
  void finish() const;
};

bool has_gpu();

/// Throws Failure unless the result is ncclSuccess.
void must(ncclResult_t result);

/// Its devices, and so the memory that they give, last from one job to the next.
class Team {
 public:
  explicit Team(TeamShape shape);

  int ranks() const { return shape_.ranks; }
  const TeamShape& shape() const { return shape_; }
  TappedDevice& device(int rank) const { return *devices_[rank]; }
  /// Zeroed, and by rank.
  std::vector<backend::Memory> allocate(Bytes size) const;

  /// Runs `body` for each rank of a new communicator. What it throws fails the test.
  void play(const std::function<void(const Player&)>& body, const Variables& more = {}) const;

 private:
  TeamShape shape_;
  std::vector<std::shared_ptr<TappedDevice>> devices_;
};

}  // namespace lockstep::test
