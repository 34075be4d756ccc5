#include "traces/trace_dataset.hpp"

#include <algorithm>
#include <set>

#include "base/plural.hpp"
#include "traces/matching.hpp"
#include "tuner/data/record.hpp"

namespace lockstep::traces {
namespace {

int ranks_on_each_node(const Profile& profile, const tuner::Corrections& corrections,
                       std::vector<std::string>& notes) {
  if (corrections.nodes) return (profile.world + *corrections.nodes - 1) / *corrections.nodes;
  if (corrections.ranks_per_node) return *corrections.ranks_per_node;
  std::set<int> devices;
  for (const auto& [number, rank] : profile.ranks) devices.insert(rank.device);
  if (devices.size() == 1) {
    throw BadInput(
        "{}: every rank calls its GPU device {}, so the trace does not show the nodes: "
        "import it with --nodes",
        profile.origin, *devices.begin());
  }
  if (std::ssize(devices) < profile.world) {
    notes.push_back(fmt::format("{}: by their devices' numbers, {} ranks fill each node in turn",
                                profile.origin, devices.size()));
  }
  return static_cast<int>(devices.size());
}

}  // namespace

tuner::Dataset dataset_of(const Profile& profile, const tuner::Corrections& corrections) {
  if (!profile.is_complete()) {
    throw BadInput(
        "{}: a kernel's time is mostly waiting, so measurements need the traces of all "
        "ranks, and there {} of {}",
        profile.origin,
        profile.ranks.size() == 1 ? "is 1" : fmt::format("are {}", profile.ranks.size()),
        profile.world > 1 ? std::to_string(profile.world) : "an unknown number");
  }
  tuner::Dataset dataset;
  for (const std::string& note : profile.notes)
    dataset.notes.push_back(profile.origin + ": " + note);
  const int each = ranks_on_each_node(profile, corrections, dataset.notes);
  const auto file = std::make_shared<const std::string>(profile.origin);
  int left_out = 0;
  for (const MatchedCall& match : match_calls(profile)) {
    const Collective collective = match.call().collective;
    if (has_root(collective) || is_point_to_point(collective) || !match.is_even() ||
        match.ends.size() < 2 || match.shortest() <= Time{}) {
      ++left_out;
      continue;
    }
    std::set<int> nodes;
    for (const MatchedCall::End& end : match.ends) nodes.insert(index(end.rank) / each);
    tuner::Measurement& row = dataset.rows.emplace_back(
        tuner::Measurement{.collective = collective,
                           .bytes = match.bytes(),
                           .time = std::chrono::round<std::chrono::nanoseconds>(match.shortest()),
                           .ranks = static_cast<int>(match.ends.size()),
                           .nodes = static_cast<int>(nodes.size()),
                           .protocol = corrections.protocol,
                           .channels = corrections.channels.value_or(0),
                           .type = match.call().type,
                           .gpu = corrections.gpu.value_or(profile.gpu),
                           .source = {file, static_cast<int>(dataset.rows.size()) + 1}});
    if (corrections.algorithm && !tuner::name_algorithm(row, *corrections.algorithm))
      throw BadInput("unknown algorithm '{}'", *corrections.algorithm);
  }
  if (dataset.rows.empty())
    throw BadInput("{}: no collective has a size, and ends on all ranks together", profile.origin);
  if (left_out > 0) {
    dataset.notes.push_back(
        fmt::format("{}: leaving out {} with a root, a single peer or uneven sizes, whose ranks do "
                    "not end together",
                    profile.origin, counted(left_out, "call")));
  }
  dataset.notes.push_back(profile.origin +
                          ": these calls ran beside computation, which may have slowed them");
  return dataset;
}

tuner::Dataset load_measurements(std::span<const std::string> paths,
                                 const tuner::Corrections& corrections,
                                 std::span<const std::string> name_patterns,
                                 const OnProgress& on_progress) {
  std::vector<std::string> traces;
  std::vector<std::string> others;
  std::ranges::partition_copy(paths, std::back_inserter(traces), std::back_inserter(others),
                              is_trace);
  tuner::Dataset dataset = tuner::load_dataset(others, corrections, name_patterns, on_progress);
  if (traces.empty()) return dataset;
  const tuner::Dataset traced = dataset_of(load_profile(traces, on_progress), corrections);
  std::ranges::copy(traced.rows, std::back_inserter(dataset.rows));
  std::ranges::copy(traced.notes, std::back_inserter(dataset.notes));
  return dataset;
}

}  // namespace lockstep::traces
