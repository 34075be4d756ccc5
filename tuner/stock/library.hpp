// What one version of RCCL or NCCL believes about the hardware, as datasets/stock records it.
// docs/stock.md explains each key.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "model/machine/topology.hpp"
#include "tuner/settings/settings.hpp"

namespace lockstep::tuner {

/// For jobs of one node, of two, and of more.
using ByNodes = std::array<double, 3>;

/// The library's figures for a ring or a tree in one protocol. Times are in microseconds and rates
/// in GB/s, as in its source.
struct StockFigures {
  double base_us = 0;
  double gpu_link_us = 0;
  double pcie_us = 0;
  double network_us = 0;
  ByNodes share{};  ///< of the graph's bandwidth; 0 turns the pair off
  /// On the bandwidth, for each power of two from 64 bytes. The last holds from there on.
  std::vector<double> corrections;
};

struct NvlsFigures {
  double latency_us = 0;
  double network_us = 0;
  double share = 0;
  int channels = 0;
  std::vector<double> head_rates;  ///< that the graph search tries, fastest first
  ByNodes limit{};                 ///< of one head
};

struct StockLibrary {
  std::string name;
  std::vector<Table> rules;

  PerProtocol<Bytes> fifo_bytes;
  StockSlicing slicing;
  PerProtocol<Bytes> channel_bytes;  ///< of the message, for each channel that it takes
  PerProtocol<Bytes> block_bytes;    ///< if not 0, likewise of a rank's block between nodes
  Bytes least_traffic;               ///< that a channel must carry

  // Its graph search
  double node_rate = 0;
  int node_channels = 0;
  int pcie_channels = 0;
  std::vector<double> nic_rates;  ///< that it tries, fastest first
  std::vector<double> nic_channels;
  int network_channels = 0;
  int most_channels = 0;  ///< whatever the user asks for
  int send_channels = 0;
  std::array<int, 2> peer_channels{};  ///< inside a node, and between nodes

  // Its tuning model
  PerProtocol<StockFigures> ring;
  PerProtocol<StockFigures> tree;
  PerProtocol<double> proxy_us;
  double ll_latency_factor = 1;
  double rooted_ll_factor = 1;
  double ring_plateau = 1;
  double extra_crossings = 0;
  double two_node_tree_factor = 1;
  ByNodes tree_share{};
  ByNodes tree_limit{};
  ByNodes tree_factor{};
  ByNodes ring_ll128_limit{};
  ByNodes tree_ll128_limit{};
  ByNodes ll_limit{};
  std::optional<NvlsFigures> nvls;
};

/// The versions that run on the architecture, the newest first.
std::vector<std::string> stock_libraries_for(std::string_view arch);

/// The one that the machine names, or else the newest. Throws BadInput if it has none.
const StockLibrary& stock_library(const Machine& machine);

/// The job with the library's FIFOs and slices in place of Lockstep's, and the settings applied.
Topology as_stock(const Topology& topology, const Settings& settings);

}  // namespace lockstep::tuner
