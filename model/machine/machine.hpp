// One node of a cluster: its GPUs and NICs, and how they are joined.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "model/machine/accuracy.hpp"
#include "model/machine/capabilities.hpp"
#include "model/machine/compute.hpp"
#include "model/machine/fabric.hpp"
#include "model/machine/performance.hpp"

namespace lockstep {

enum class Interconnect : std::uint8_t {
  pcie,      ///< no links between GPUs
  xgmi,      ///< the pairs in Machine::links
  nvlink,    ///< likewise
  nvswitch,  ///< each GPU has one port on a switch that joins them all
};

/// Where a device sits on the PCIe tree.
struct Attachment {
  int numa = 0;
  int pcie_switch = -1;  ///< equal for devices under one switch; -1 directly under the CPU
  std::string bus_id;    ///< empty if unknown
};

struct Nic {
  std::string name;
  Attachment attachment;
  Rate rate;           ///< line rate, one direction
  bool ainic = false;  ///< AMD's Pollara adapter
};

/// One direction between two GPUs.
struct GpuLink {
  int from;
  int to;
  int width = 1;  ///< parallel links
};

/// A NIC, or the link between two GPUs, that is slower on one node than on the rest.
struct DegradedPart {
  int node = 0;
  std::string host;  ///< if not empty, a real job finds the node by this name
  std::optional<int> nic;
  std::array<int, 2> gpus{};  ///< the link's ends, if it is no NIC
  double speed = 0;           ///< as a share of the usual, in both directions; 0 if it is dead
};

/// The jobs whose measurements a machine's performance was fitted to.
struct CalibratedRange {
  Bytes min_bytes;
  Bytes max_bytes;
  int min_ranks = 1;
  int max_ranks = 1;
  int min_nodes = 1;
  int max_nodes = 1;

  bool covers(Bytes bytes, int ranks, int nodes) const {
    return min_bytes <= bytes && bytes <= max_bytes && min_ranks <= ranks && ranks <= max_ranks &&
           min_nodes <= nodes && nodes <= max_nodes;
  }

  friend bool operator==(const CalibratedRange&, const CalibratedRange&) = default;
};

/// The least that a healthy node measures. A rate of 0 sets no floor.
struct HealthFloors {
  Rate host;          ///< between a GPU and host memory, one direction
  Rate host_two_way;  ///< likewise, both directions added
  Rate gpu_link;      ///< one direction between two GPUs, with all pairs busy
  Rate nic;           ///< one direction between two NICs
};

inline constexpr int kMaxCopyEngines = 256;

/// The engines of one GPU that copy to its peers. Each makes one copy at a time.
struct CopyEngines {
  int count = 1;
  Rate rate;      ///< of one engine; 0 if only the links limit it
  Time batch{3};  ///< for a stream to start a batch of copies, or a launch of signals
  Time copy{1};   ///< for an engine to start a copy

  friend bool operator==(const CopyEngines&, const CopyEngines&) = default;
};

/// What RCCL or NCCL finds on the machine, where that changes its choices.
struct StockSetup {
  std::string library;  ///< a file of datasets/stock; empty for the newest that the GPUs run
  bool amd_cpu = false;
  bool network_ll128 = true;  ///< each NIC is near enough to its GPU for LL128 between nodes
  int nics = 0;               ///< the most that it uses in a node; 0 for all
  Rate nic_rate;              ///< as it rates the path to one; 0 for the line rate

  friend bool operator==(const StockSetup&, const StockSetup&) = default;
};

struct Machine {
  std::string name;
  Interconnect interconnect = Interconnect::pcie;
  std::vector<Attachment> gpus;
  std::vector<GpuLink> links;
  std::vector<Nic> nics;
  std::vector<DegradedPart> degraded;
  Capabilities capabilities;
  Performance performance;
  CopyEngines engines;
  ComputeFigures compute;
  Fabric fabric;
  HealthFloors floors;
  std::optional<CalibratedRange> calibrated;
  Accuracy accuracy;
  StockSetup stock;
  std::string source;    ///< where the figures come from
  bool assumed = false;  ///< its link rates were neither published nor measured
  /// For the user: the figures of its file that were not taken at their word, and what was used.
  std::vector<std::string> notes;
};

}  // namespace lockstep
