// The switches that join the NICs of a cluster's nodes.
#pragma once

#include <cstdint>

#include "base/time.hpp"

namespace lockstep {

enum class FabricKind : std::uint8_t {
  single_switch,  ///< any NIC reaches any other, and only NICs are ever full
  rail_only,      ///< one switch for each NIC index, and nothing joins the switches
  rail,           ///< a leaf holds one NIC index of some nodes, and spines join the leaves
  fat_tree,       ///< a leaf holds every NIC of some nodes, and spines join the leaves
};

/// The fields after `kind` describe the leaves and spines of `rail` and `fat_tree`.
struct Fabric {
  FabricKind kind = FabricKind::single_switch;
  int nodes_per_leaf = 16;
  int nodes_per_pod = 0;             ///< under one set of spines; not 0 adds a third tier
  double oversubscription = 1;       ///< a leaf's bandwidth to NICs over its bandwidth to spines
  double core_oversubscription = 1;  ///< likewise for a spine, in three tiers
  bool ecmp = true;          ///< a pair of NICs keeps to one path; otherwise traffic is sprayed
  bool scattered = false;    ///< the job's nodes lie anywhere in the fabric, not side by side
  std::uint64_t seed = 1;    ///< of the paths and the scattering
  Time switch_latency{0.5};  ///< of each switch after the first
  /// On `rail_only`: whether the GPU on another rail forwards data for it. NCCL_PXN_DISABLE decides
  /// this, so files do not hold it.
  bool pxn = true;
  /// Of a connection, from NCCL_IB_QPS_PER_CONNECTION. Each takes an ECMP path of its own, and an
  /// even share of the bytes.
  int queue_pairs = 1;
};

}  // namespace lockstep
