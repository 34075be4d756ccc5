// The one-sided proxy's NICs, and this rank's windows as those NICs know them. Both are set up on
// first use, so a job that makes no one-sided call across the network pays nothing.
#pragma once

#include "runtime/discovery/job.hpp"
#include "runtime/failover/bond.hpp"

namespace lockstep::runtime {

/// Not safe for several threads.
class Exposure {
 public:
  Exposure(Mesh& mesh, backend::Device& device, const JobInfo& job, const tuner::Settings& settings,
           const Log& log);

  struct NicPair {
    int exit;
    int entry;
  };
  /// The NICs that the collectives' first channel takes. Inside a host, loopback.
  NicPair nics_to(Rank peer) const;
  net::Nic& nic(int number);
  bool poll();
  /// For a question of Service::one_sided_failover.
  Packet answer(std::string_view question);

  void add(std::uint32_t window, std::byte* start, Bytes size) { windows_[window] = {start, size}; }
  void remove(std::uint32_t window) { windows_.erase(window); }

  // These throw Failure if the window has been deregistered.

  std::byte* address(std::uint32_t window, Bytes offset, Bytes bytes);
  /// Null if the NIC cannot reach the window.
  std::shared_ptr<const net::Region> region(std::uint32_t window, int nic);

  backend::Device& device() const { return device_; }

 private:
  static constexpr int kLoopback = -1;

  struct Exposed {
    std::byte* start;
    Bytes size;
    std::map<int, std::shared_ptr<const net::Region>> regions;  ///< by NIC
  };

  Exposed& exposed(std::uint32_t window);
  std::unique_ptr<net::Nic> open(int number) const;
  net::Nic& real_nic(int number);

  const Mesh& mesh_;
  backend::Device& device_;
  const JobInfo& job_;
  const tuner::Settings& settings_;
  std::map<int, std::unique_ptr<net::Nic>> nics_;
  std::optional<Bond> bond_;                  ///< of all but loopback, in a job of several hosts
  std::map<std::uint32_t, Exposed> windows_;  ///< by SymmetricWindow::number
};

}  // namespace lockstep::runtime
