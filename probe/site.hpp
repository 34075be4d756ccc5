// The nodes that a probe runs on, which need not be alike.
#pragma once

#include <string>
#include <vector>

#include "model/machine/topology.hpp"

namespace lockstep::probe {

struct Node {
  std::string host;
  int numa_nodes = 1;
  std::vector<Attachment> gpus;
  std::vector<Nic> nics;

  /// Devices that are nearest to the same ones deal them out among themselves. These two throw
  /// BadInput if the node has none to give.
  int gpu_nearest(int nic) const;
  int nic_nearest(int gpu) const;
};

struct Site {
  /// Sets what is expected. It has as many GPUs and NICs as any node.
  Machine machine;
  std::vector<Node> nodes;
  bool host_reaches_gpus = true;  ///< a CPU thread can read and write GPU memory
  bool rdma = true;               ///< otherwise the NICs are interfaces that carry TCP
  /// False on the CPU backend, whose devices have no links and whose rates are estimates.
  bool rates_are_real = true;
};

/// Each node has the GPUs that its ranks use, and the NICs nearest to those.
Site site_of(const Topology& topology);

}  // namespace lockstep::probe
