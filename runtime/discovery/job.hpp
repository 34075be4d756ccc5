// What the ranks of a new communicator learn about each other.
#pragma once

#include "backend/device.hpp"
#include "model/machine/topology.hpp"
#include "runtime/bootstrap/mesh.hpp"
#include "tuner/settings/settings.hpp"

namespace lockstep::runtime {

class Network;

/// The same on every rank, but for `shares_context` and `network`.
struct JobInfo {
  Topology topology;
  /// Whether the kernels of every rank can reach the device memory of all others on its node.
  bool peer_access = true;
  /// Another rank in this process has the same GPU, so allocating may wait for its kernels.
  bool shares_context = false;
  /// This rank's NICs. Null for a job on one host.
  std::shared_ptr<const Network> network;
  /// Nine random digits, by which users tell communicators apart.
  std::uint64_t number = 0;
};

/// The CPU, or the calling thread's current GPU unless `gpu` names one.
std::shared_ptr<backend::Device> open_device(const tuner::Settings& settings,
                                             std::optional<int> gpu = {});

/// Where this process listens, what its host is called, and how long it waits.
MeshOptions mesh_options(const tuner::Settings& settings);

/// Collective. Throws Misuse on every rank if their settings or devices differ.
JobInfo survey_job(Mesh& mesh, backend::Device& device, const tuner::Settings& settings,
                   const Log& log);

}  // namespace lockstep::runtime
