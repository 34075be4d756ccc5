#include "probe/scores.hpp"

#include <algorithm>
#include <map>

namespace lockstep::probe {
namespace {

using tuner::Part;
using tuner::TransferEnd;

/// Transfers for which the model errs alike.
struct Sort {
  Engine engine;
  Part from;
  Part to;
  bool local;    ///< from a device to itself
  bool distant;  ///< between host memory and another socket, whose link the model lacks
  int sub_executors;
  std::uint64_t bytes;

  friend auto operator<=>(const Sort&, const Sort&) = default;
};

Sort sort_of(const Transfer& transfer, const Site& site) {
  const TransferEnd from = transfer.from();
  const TransferEnd to = transfer.to();
  const auto numa = [&](TransferEnd end) {
    return end.part == Part::cpu ? end.index : site.nodes[end.node].gpus[end.index].numa;
  };
  return {.engine = transfer.engine,
          .from = from.part,
          .to = to.part,
          .local = from == to && (transfer.engine != Engine::nic || !site.rates_are_real),
          .distant = (from.part == Part::cpu || to.part == Part::cpu) && numa(from) != numa(to),
          .sub_executors = transfer.sub_executors,
          .bytes = transfer.bytes.count};
}

/// The level of the upper cluster of `values`, even if most lie far below it.
double healthy_level(std::vector<double> values, double tolerance) {
  std::ranges::sort(values);
  const double high = values[values.size() - 1 - values.size() / 20];
  values.erase(values.begin(), std::ranges::lower_bound(values, high * (1 - tolerance)));
  return values[values.size() / 2];
}

void add_scores(const Sort& sort, const std::vector<Reading*>& readings, const Site& site,
                Bytes largest, double tolerance, Scores& scores) {
  const auto ratio = [](const Reading* one) { return one->expected / one->outcome.time; };
  std::vector<double> ratios;
  for (Reading* reading : readings) {
    if (reading->sound()) {
      ratios.push_back(ratio(reading));
    } else {
      scores.evidence.push_back({reading, 0});
    }
  }
  // Two readings set no standard, so then there is only the model to go by.
  const bool has_peers = ratios.size() > 2;
  const bool modelled =
      site.rates_are_real && sort.engine != Engine::cpu && !sort.distant && !sort.local;
  const bool comparable = has_peers && (site.rates_are_real || sort.engine == Engine::nic);
  if (Bytes{sort.bytes} < largest / 4) return;

  double usual = has_peers ? healthy_level(ratios, tolerance) : 1;
  if (site.rates_are_real) usual = std::min(usual, 1.0);
  if (modelled && usual < 1 - tolerance) scores.shortfalls.push_back(usual);
  for (Reading* reading : readings) {
    if (!reading->sound()) continue;
    scores.evidence.push_back({reading, modelled || comparable ? ratio(reading) / usual : 1});
  }
}

}  // namespace

Scores scores_of(std::span<Series> all, const Site& site, double tolerance) {
  Bytes largest;
  for (const Series& series : all) {
    for (const Reading& reading : series.readings)
      largest = std::max(largest, reading.transfer.bytes);
  }
  Scores scores;
  for (Series& series : all) {
    std::map<Sort, std::vector<Reading*>> sorts;
    for (Reading& reading : series.readings)
      sorts[sort_of(reading.transfer, site)].push_back(&reading);
    for (const auto& [sort, readings] : sorts)
      add_scores(sort, readings, site, largest, tolerance, scores);
  }
  return scores;
}

}  // namespace lockstep::probe
