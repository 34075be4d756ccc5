// The NICs that all ranks of a job have agreed to use.
#pragma once

#include "backend/device.hpp"
#include "backend/net/transport.hpp"
#include "runtime/bootstrap/mesh.hpp"
#include "runtime/failover/bond.hpp"
#include "runtime/network/gpu_direct.hpp"
#include "tuner/settings/settings.hpp"

namespace lockstep::runtime {

net::Options transport_options(const tuner::Settings& settings, const Secret& secret);

/// The NCCL_NET_GDR_LEVEL at which every NIC that may carry a GPU's blocks reaches its memory.
tuner::GdrLevel reach_for_offload(const Machine& machine);

/// A NIC's number here is its rail, and its number in the job's Machine.
class Network {
 public:
  /// Collective. Takes the RDMA ports that work on every rank, and warns of the rest. With none,
  /// it warns and takes TCP.
  Network(Mesh& mesh, backend::Device& device, const tuner::Settings& settings, const Log& log);
  /// Likewise, with ports that the caller has opened.
  Network(Mesh& mesh, backend::Device& device, const tuner::Settings& settings, const Log& log,
          std::vector<net::Port> offered);

  /// Replaces the machine's NICs with these, and withdraws offload unless every rank can do it.
  Machine applied_to(Machine machine) const;

  /// Whether NCCL_NET_GDR_LEVEL lets a NIC reach a GPU's memory. Host memory it always may.
  bool may_reach(const Machine& machine, int nic, int gpu) const;

  /// For a bond of these NICs and the spares, whose peers answer it under `service`.
  Bond::Surroundings for_bond(Mesh& mesh, Service service, const Machine& machine,
                              const tuner::Settings& settings, const Log& log) const;

  bool is_rdma() const { return is_rdma_; }
  int nics() const { return static_cast<int>(devices_.size()); }
  net::Nic& nic(int number) const { return *ports_.at(number).nic; }
  const std::string& name(int number) const { return ports_.at(number).name; }

 private:
  /// Returns why each rail that some rank has is left out.
  std::vector<std::string> agree(Mesh& mesh, std::vector<net::Port> offered);
  std::vector<std::string> take_tcp(Mesh& mesh, const tuner::Settings& settings);
  /// Returns whether every NIC reaches the device's memory.
  bool attach(backend::Device& device, const tuner::Settings& settings);

  std::vector<net::Port> ports_;      ///< the rails, and then spares that only failover uses
  std::vector<std::string> devices_;  ///< rank 0's names for the rails
  bool is_rdma_ = true;
  tuner::GdrLevel reach_;  ///< this rank's
  /// The least of all ranks'. One whose NICs cannot register its buffers reaches nothing.
  tuner::GdrLevel common_reach_ = tuner::GdrLevel::sys;
};

}  // namespace lockstep::runtime
