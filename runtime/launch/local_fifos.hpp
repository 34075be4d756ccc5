// FIFOs between the ranks of one host, in memory that both ends map.
#pragma once

#include <map>
#include <mutex>

#include "model/plan/plan.hpp"
#include "runtime/common/arena.hpp"
#include "runtime/discovery/job.hpp"

namespace lockstep::runtime {

/// The receiver owns a FIFO's slots and the sender its head. Whichever end needs the FIFO first
/// offers its part to the other's control thread, which answers with its own. So a rank never waits
/// here for a peer to make a call, and ranks that chose different plans still reach their kernels.
class LocalFifos {
 public:
  LocalFifos(Mesh& mesh, backend::Device& device, const JobInfo& job);
  LocalFifos(const LocalFifos&) = delete;
  LocalFifos& operator=(const LocalFifos&) = delete;
  ~LocalFifos() { mesh_.serve(Service::local_fifos, nullptr); }

  /// This rank's end of each FIFO, in order.
  std::vector<kernels::Endpoint> connect(std::span<const FifoUse> uses);

 private:
  struct Offer {
    FifoId fifo;
    bool sends;  ///< of the rank that makes the offer
    backend::MemoryHandle slab;
    Bytes offset;
  };

  struct End {
    Allocation own;
    std::byte* theirs = nullptr;
  };

  Bytes slots_bytes(Protocol protocol) const;
  End& end_of(const FifoId& fifo, bool sends);
  Offer offer(const FifoId& fifo, bool sends);
  void accept(const Offer& offer);
  Packet answer(std::string_view question);
  bool has_left(Rank peer);

  Mesh& mesh_;
  backend::Device& device_;
  PerProtocol<Bytes> fifo_bytes_;

  std::mutex mutex_;
  Arena arena_;
  std::map<std::size_t, backend::MemoryHandle> exports_;  ///< by slab
  std::map<std::pair<std::uint64_t, std::uint64_t>, backend::Memory> imports_;
  std::map<std::pair<FifoId, bool>, End> ends_;
};

}  // namespace lockstep::runtime
