// What a probe's results come to, in words. Whatever gives exit status 1 is also in the verdict.
#include <algorithm>

#include "base/plural.hpp"
#include "model/machine/degraded.hpp"
#include "probe/results.hpp"

namespace lockstep::probe {
namespace {

std::vector<const Reading*> readings_where(std::span<const Series> all,
                                           const std::function<bool(const Reading&)>& holds) {
  std::vector<const Reading*> found;
  for (const Series& series : all) {
    for (const Reading& reading : series.readings) {
      if (holds(reading)) found.push_back(&reading);
    }
  }
  return found;
}

/// For the floors that were missed with no device to blame; empty if there are none.
std::string unexplained_floors(const Series& series, const Site& site) {
  const std::vector<const Reading*> missed = readings_where(
      {&series, 1}, [](const Reading& one) { return one.misses_floor() && one.culprit < 0; });
  if (missed.empty()) return "";
  const Reading& worst = *std::ranges::min(missed, {}, [](const Reading* one) {
    return one->judged.bytes_per_s / one->floor.bytes_per_s;
  });
  constexpr std::size_t kRareOneIn = 20;
  return fmt::format(
      "under floor: {} of {} in '{}', the worst from {} to {} with {:.2f} GB/s against {:.2f}; {}",
      missed.size(), counted(series.readings.size(), "transfer"), series.title,
      end_name(worst.transfer.from(), site), end_name(worst.transfer.to(), site),
      worst.judged.gb_per_s(), worst.floor.gb_per_s(),
      missed.size() <= std::max<std::size_t>(2, series.readings.size() / kRareOneIn)
          ? "run it again to tell a weak device from noise"
          : "so many suggest a common cause, or a floor that is too high");
}

/// Empty unless the machine's own description makes the fabric the bottleneck.
std::string fabric_limit(const Results& results) {
  const std::vector<const Reading*> bound =
      readings_where(results.series, [](const Reading& one) { return one.fabric_bound(); });
  if (bound.empty()) return "";
  const Reading& worst = *std::ranges::min(bound, {}, &Reading::expected_rate);
  const Fabric& fabric = results.site.machine.fabric;
  const double ratio =
      fabric.oversubscription * (fabric.nodes_per_pod > 0 ? fabric.core_oversubscription : 1);
  return fmt::format(
      "limit: the fabric holds {} to as little as {:.2f} GB/s, where the NICs could carry {:.2f}, "
      "since {}. A slow NIC may hide behind that: nicp2p without --parallel tests each alone",
      counted(bound.size(), "transfer"), worst.expected_rate().gb_per_s(),
      (worst.transfer.bytes / worst.without_fabric).gb_per_s(),
      ratio > 1 ? fmt::format("its uplinks are oversubscribed {:g} to 1", ratio)
                : "their paths collide on its uplinks");
}

}  // namespace

bool Results::failed() const {
  return !readings_where(series, [](const Reading& one) {
            return !one.sound() || one.misses_floor();
          }).empty();
}

Machine Results::degraded_machine() const {
  Machine machine = site.machine;
  for (const Finding& finding : findings) {
    if (finding.part) degrade(machine, *finding.part);
  }
  return machine;
}

std::string Results::headline() const {
  constexpr std::size_t kMostNamed = 3;
  std::vector<std::string> parts;
  const auto add_count = [&](std::string_view what, bool (*holds)(const Reading&)) {
    const std::size_t count = readings_where(series, holds).size();
    if (count > 0) parts.push_back(fmt::format("{} {}", counted(count, "transfer"), what));
  };
  if (!findings.empty()) {
    std::string names = findings[0].culprit;
    for (std::size_t i = 1; i < std::min(findings.size(), kMostNamed); ++i) {
      names += ", " + findings[i].culprit;
    }
    parts.push_back(fmt::format("{}, {}{}", counted(findings.size(), "culprit"),
                                findings.size() > kMostNamed ? "among them " : "", names));
  }
  add_count("failed", [](const Reading& one) { return !one.sound(); });
  add_count("under a floor", [](const Reading& one) { return one.sound() && one.misses_floor(); });
  add_count("limited by the fabric", [](const Reading& one) { return one.fabric_bound(); });
  return parts.empty() ? "healthy" : fmt::format("{}", fmt::join(parts, "; "));
}

std::vector<std::string> Results::verdict() const {
  std::vector<std::string> lines;
  lines.reserve(findings.size());
  for (const auto& [culprit, symptom, fault, part] : findings) {
    lines.push_back(fmt::format("culprit: {} {}{}", culprit, symptom,
                                fault.empty() ? "" : "; simulate it with --fault " + fault));
  }
  for (const Series& one : series) lines.push_back(unexplained_floors(one, site));
  lines.push_back(fabric_limit(*this));
  std::erase(lines, "");
  if (lines.empty()) lines.emplace_back("healthy: no device stands out");
  return lines;
}

}  // namespace lockstep::probe
