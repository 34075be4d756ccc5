#include "tuner/stock/tuning_model.hpp"

#include <algorithm>
#include <bit>

namespace lockstep::tuner {
namespace {

/// The position of the fastest of `rates` that `available` can carry, or else of the slowest.
std::size_t rate_within(const std::vector<double>& rates, double available) {
  return std::find_if(rates.begin(), rates.end() - 1, [&](double r) { return r <= available; }) -
         rates.begin();
}

int floor_log2(std::uint64_t value) {
  return static_cast<int>(std::bit_width(std::max<std::uint64_t>(value, 1))) - 1;
}

int ring_steps(Collective collective, int ranks) {
  if (has_root(collective)) return ranks;
  return std::max((collective == Collective::allreduce ? 2 : 1) * (ranks - 1), 1);
}

Time moving(Bytes bytes, double gb_per_s) { return bytes / Rate::gb_per_s(gb_per_s); }

}  // namespace

TuningModel::TuningModel(const Topology& topology)
    : topology_(topology),
      library_(stock_library(topology.machine())),
      local_ranks_(topology.ranks() / topology.nodes()),
      span_(std::min(topology.nodes(), 3) - 1),
      channels_(library_.node_channels),
      node_rate_(library_.node_rate) {
  const Machine& machine = topology.machine();
  const auto gpus = static_cast<int>(machine.gpus.size());
  if (machine.interconnect == Interconnect::pcie) {
    node_rate_ = machine.performance.pcie_rate.gb_per_s();
    channels_ = library_.pcie_channels;
  } else if (machine.interconnect != Interconnect::nvswitch && local_ranks_ > 1 &&
             local_ranks_ < gpus) {
    node_rate_ *= static_cast<double>(local_ranks_ - 1) / (gpus - 1);
  }
  graph_rate_ = node_rate_;
  if (topology.nodes() == 1 || machine.nics.empty()) return;

  nics_ = std::max(static_cast<int>(machine.nics.size()) * std::min(local_ranks_, gpus) / gpus, 1);
  const Rate path = machine.stock.nic_rate > Rate{}
                        ? machine.stock.nic_rate
                        : std::ranges::max(machine.nics, {}, &Nic::rate).rate;
  const std::size_t found = rate_within(library_.nic_rates, path.gb_per_s());
  nic_rate_ = library_.nic_rates[found];
  channels_ = std::min(nics_ * static_cast<int>(library_.nic_channels.at(found)),
                       library_.network_channels);
  graph_rate_ = std::min(nics_ * nic_rate_, node_rate_);
}

std::vector<Choice> TuningModel::choices(const Call& call) const {
  const bool allreduce = call.collective == Collective::allreduce;
  std::vector<Choice> all;
  for (const Algorithm algorithm : {Algorithm::tree, Algorithm::ring}) {
    if (algorithm == Algorithm::tree && !allreduce) continue;
    for (const Protocol protocol : every<Protocol>()) all.push_back({algorithm, protocol});
  }
  // Between nodes, an all-gather or a reduce-scatter would need a network that reduces.
  const bool one_node = topology_.nodes() == 1;
  const bool fits_switch = (allreduce || (one_node && !has_root(call.collective))) &&
                           (!reduces(call.collective) || call.op == Operator::sum);
  if (fits_switch && library_.nvls && local_ranks_ > 2 &&
      topology_.machine().interconnect == Interconnect::nvswitch) {
    all.push_back({.algorithm = one_node ? Algorithm::direct : Algorithm::tree,
                   .variant = one_node && allreduce ? Variant::twoshot : Variant::none,
                   .in_switch = true});
  }
  return all;
}

std::optional<Time> TuningModel::estimate(Collective collective, Bytes bytes, Choice choice) const {
  if (choice.in_switch) return nvls_estimate(collective, bytes);
  if (choice.protocol == Protocol::ll128 && !allows_ll128()) return std::nullopt;
  const double bus = bus_rate(collective, bytes, choice);
  if (bus == 0) return std::nullopt;
  const int ranks = topology_.ranks();
  const double to_algorithm = choice.algorithm == Algorithm::tree
                                  ? 0.5
                                  : static_cast<double>(ranks) / ring_steps(collective, ranks);
  return Time{latency(collective, bytes, choice)} + moving(bytes, bus * to_algorithm);
}

bool TuningModel::allows_ll128() const {
  const Machine& machine = topology_.machine();
  return machine.interconnect != Interconnect::pcie &&
         (topology_.nodes() == 1 || machine.stock.network_ll128);
}

const StockFigures& TuningModel::figures(Choice choice) const {
  return (choice.algorithm == Algorithm::tree ? library_.tree : library_.ring)[choice.protocol];
}

double TuningModel::bus_rate(Collective collective, Bytes bytes, Choice choice) const {
  const bool tree = choice.algorithm == Algorithm::tree;
  const double graph_channels = channels_ / 2.0;
  double rate = graph_rate_;
  if (tree) {
    // On two nodes no NIC forwards, so the library goes by the GPU links that its trees found.
    if (topology_.nodes() == 2) rate = std::min(rate * library_.two_node_tree_factor, node_rate_);
    rate = std::min(rate * library_.tree_share[span_], graph_channels * library_.tree_limit[span_]);
  }
  rate *= figures(choice).share[span_];
  if (choice.protocol == Protocol::ll) {
    rate = std::min(rate, library_.ll_limit[span_]);
    if (has_root(collective) && topology_.nodes() == 1) rate *= library_.rooted_ll_factor;
  } else if (choice.protocol == Protocol::ll128) {
    const ByNodes& limit = tree ? library_.tree_ll128_limit : library_.ring_ll128_limit;
    rate = std::min(rate, graph_channels * limit[span_]);
  }
  if (tree) rate *= library_.tree_factor[span_];

  const std::vector<double>& corrections = figures(choice).corrections;
  if (corrections.empty() || (!tree && topology_.nodes() == 1)) return rate;
  const auto octave = static_cast<std::size_t>(floor_log2(bytes / 64_B));
  return rate * corrections[std::min(octave, corrections.size() - 1)];
}

double TuningModel::latency(Collective collective, Bytes bytes, Choice choice) const {
  const StockFigures& own = figures(choice);
  const int nodes = topology_.nodes();
  const bool linked = topology_.machine().interconnect != Interconnect::pcie;
  double local = linked ? own.gpu_link_us : own.pcie_us;
  if (nodes > 1 && choice.protocol == Protocol::ll) local *= library_.ll_latency_factor;
  // With one rank on a node, nothing hides a ring's network hops.
  const double network =
      local_ranks_ == 1 ? library_.tree[choice.protocol].network_us : own.network_us;
  if (choice.algorithm == Algorithm::tree)
    return own.base_us + 2 * ((local_ranks_ - 1) * local + floor_log2(nodes) * network);
  if (has_root(collective)) return own.base_us + (nodes == 1 ? local : own.network_us);

  const bool allreduce = collective == Collective::allreduce;
  const double crossings =
      allreduce && nodes > 1 ? 2 * (nodes - 1) + library_.extra_crossings : nodes - 1;
  if (nodes > 1) local = std::max(local, library_.proxy_us[choice.protocol]);
  const double sum = own.base_us + crossings * network +
                     (ring_steps(collective, topology_.ranks()) - crossings) * local;
  const bool on_plateau = allreduce && nodes > 1 && choice.protocol == Protocol::simple &&
                          bytes >= 64_B * channels_ * topology_.ranks();
  return on_plateau ? sum * library_.ring_plateau : sum;
}

/// Each *head* reduces a share of the message through the switch, and between nodes joins a tree.
Time TuningModel::nvls_estimate(Collective collective, Bytes bytes) const {
  const NvlsFigures& nvls = *library_.nvls;
  const int nodes = topology_.nodes();
  const int heads = nodes == 1 ? local_ranks_ : std::max(std::min(local_ranks_, nics_), 2);
  const double found = nvls.head_rates[rate_within(nvls.head_rates, node_rate_ / (heads + 1))];
  const double one_lap = found * nvls.share * (heads - 1) / heads;
  const int ranks = topology_.ranks();
  if (collective != Collective::allreduce)
    return Time{nvls.latency_us} + moving(bytes, heads * one_lap * (ranks - 1) / ranks);
  double rate = std::min(2 * one_lap, nvls.limit[span_]);
  if (nodes > 1) rate = std::min(rate, nic_rate_ * (nodes == 2 ? 2 : 1));
  return Time{nvls.latency_us + 2 * floor_log2(nodes) * nvls.network_us} +
         moving(bytes, heads * rate * ranks / ring_steps(Collective::allreduce, ranks));
}

}  // namespace lockstep::tuner
