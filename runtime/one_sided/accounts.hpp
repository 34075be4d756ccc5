// The signal counters of one rank, and its way to those of its peers.
#pragma once

#include "runtime/discovery/job.hpp"

namespace lockstep::runtime {

/// The words that signalling kernels and the one-sided proxy share, as the host sees them.
struct Postbox {
  std::uint64_t* doorbell;  ///< Signals::doorbell
  std::uint64_t* proxied;   ///< Signals::proxied
};

class Accounts {
 public:
  /// Collective. A barrier must follow before any rank ends its own.
  Accounts(Mesh& mesh, backend::Device& device, const JobInfo& job);

  /// With nothing to do yet.
  kernels::Signals blank_signals() const;
  Postbox postbox() const;

  /// Whether kernels here can write the peer's counters.
  bool maps(Rank peer) const { return neighbours_.contains(peer); }
  /// Where such a peer counts this rank's signals. The first call for a peer maps its memory.
  std::uint64_t* counter_at(Rank peer);

 private:
  struct Neighbour {
    backend::MemoryHandle handle;
    std::shared_ptr<void> hold;  ///< on its memory, if it is in this process
    backend::Memory mapping;
  };

  const Mesh& mesh_;
  backend::Device& device_;
  Bytes accounts_bytes_;
  backend::Memory accounts_;  ///< and then Signals::abandoned
  backend::Memory postbox_;
  std::map<Rank, Neighbour> neighbours_;  ///< this rank too
};

}  // namespace lockstep::runtime
