#include "tuner/calibrate/variations.hpp"

#include <algorithm>
#include <set>

#include "tuner/stock/library.hpp"

namespace lockstep::tuner {
namespace {

constexpr std::array kEagerLimits{512.0, 2048.0, 4096.0, 8192.0, 16384.0, 65536.0};
/// A library rates the path to a NIC lower if it crosses a CPU, or a slower PCIe link.
constexpr std::array kPathShares{0.0, 0.85, 0.5};

/// The machine's own facts come first, and so keep their place against others that choose alike.
void add_stock_variations(const Machine& machine, bool has_network, bool knows_version,
                          Variations& all) {
  const StockSetup& own = machine.stock;
  std::vector<int> nic_counts{own.nics};
  for (auto nics = static_cast<int>(machine.nics.size()); has_network && nics > 0; nics /= 2)
    nic_counts.push_back(nics);
  std::vector<std::string> libraries;
  if (!knows_version) libraries = stock_libraries_for(machine.capabilities.arch);
  libraries.insert(libraries.begin(), own.library);
  for (const std::string& library : libraries) {
    for (const int nics : nic_counts) {
      for (const bool ll128 : {own.network_ll128, !own.network_ll128}) {
        for (const bool amd_cpu : {own.amd_cpu, !own.amd_cpu}) {
          const StockSetup setup{library, amd_cpu, ll128, nics, own.nic_rate};
          all.setups.emplace_back([setup](Machine& other) { other.stock = setup; });
        }
      }
    }
  }
  if (!has_network) return;
  for (const double share : kPathShares) {
    all.thresholds.emplace_back([share](Machine& other) {
      other.stock.nic_rate = std::ranges::max(other.nics, {}, &Nic::rate).rate * share;
    });
  }
}

}  // namespace

Variations variations_of(const Machine& machine, bool stock,
                         std::span<const Observation> observations,
                         std::span<const std::string> held) {
  const auto is_free = [&](std::string_view name) { return std::ranges::count(held, name) == 0; };
  std::set<int> networked;
  for (const Observation& observation : observations) {
    if (observation.row.nodes > 1) networked.insert(observation.row.nodes);
  }
  Variations all{.setups = {[](Machine&) {}}};
  if (is_free("far.nodes") && !networked.empty()) {
    for (const int nodes : networked) {
      if (nodes == *networked.rbegin()) break;  // a tier shows only between two measured jobs
      all.thresholds.emplace_back([nodes](Machine& other) { other.performance.far.nodes = nodes; });
    }
  }
  if (is_free("eager.bytes") && !networked.empty()) {
    for (const double bytes : kEagerLimits) {
      all.thresholds.emplace_back(
          [bytes](Machine& other) { other.performance.eager.bytes = bytes; });
    }
  }
  if (stock && is_free(kStockSetup))
    add_stock_variations(machine, !networked.empty(), !is_free(kStockVersion), all);
  return all;
}

}  // namespace lockstep::tuner
