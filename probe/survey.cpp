#include "probe/survey.hpp"

#include <algorithm>
#include <map>

#include "probe/legs.hpp"

namespace lockstep::probe {
namespace {

/// `share` is of the expected rate, for a section with no floor.
void set_floors(std::span<Reading> round, const Section& section, double share) {
  std::map<int, std::pair<double, double>> sums;  // by node: measured and expected
  for (const Reading& reading : round) {
    sums[reading.transfer.node].first += reading.rate().bytes_per_s;
    sums[reading.transfer.node].second += reading.expected_rate().bytes_per_s;
  }
  for (Reading& reading : round) {
    const auto [measured, expected] = sums[reading.transfer.node];
    reading.judged = section.floor_is_sum ? Rate{measured} : reading.rate();
    reading.floor = section.floor > Rate{}
                        ? section.floor
                        : (section.floor_is_sum ? Rate{expected} : reading.expected_rate()) * share;
  }
}

/// Turns a duration into a count of iterations. All processes see the same outcomes, so they agree.
Repetitions counted_out(Repetitions repetitions, const Round& round, Backend& backend) {
  if (repetitions.iterations > 0) return repetitions;
  const Time duration = std::chrono::seconds(-repetitions.iterations);
  const Time once =
      std::ranges::max(backend.run(round, {repetitions.warmups, 1}), {}, &Outcome::time).time;
  const double iterations =
      once > Time{} ? std::clamp<double>(duration / once, 1, kMaxIterations) : 1;
  return {repetitions.warmups, static_cast<int>(iterations)};
}

/// The most thread blocks that each transfer with an open count can have, beside the round's
/// others.
int room_for_open_counts(const Round& round, int thread_blocks) {
  std::map<std::pair<int, int>, std::pair<int, int>> gpus;  // blocks taken, and open counts
  for (const Transfer& transfer : round) {
    if (transfer.engine != Engine::kernel) continue;
    auto& [taken, open] = gpus[{transfer.node, transfer.device}];
    taken += transfer.sub_executors;
    open += transfer.sub_executors == kBestCount ? 1 : 0;
  }
  int most = std::min(thread_blocks, kMaxSubExecutors);
  for (const auto& [gpu, use] : gpus) {
    if (use.second > 0) most = std::min(most, (thread_blocks - use.first) / use.second);
  }
  return std::max(most, 1);
}

/// Gives the transfers that leave their count open the one at which the round is fastest. It tries
/// counts that grow by half, and takes a larger one only if that gains over 1%.
void choose_sub_executors(Round& round, Backend& backend, Repetitions repetitions) {
  if (std::ranges::count(round, kBestCount, &Transfer::sub_executors) == 0) return;
  const int most =
      room_for_open_counts(round, backend.site().machine.capabilities.max_thread_blocks);
  const Repetitions trial{repetitions.warmups, std::clamp(repetitions.iterations, 1, 3)};
  Round best;
  double best_rate = -1;
  for (int count = 1;; count = std::min(most, count + ((count + 1) / 2))) {
    Round tried = round;
    for (Transfer& transfer : tried) {
      if (transfer.sub_executors == kBestCount) transfer.sub_executors = count;
    }
    const std::vector<Outcome> outcomes = backend.run(tried, trial);
    double rate = 0;
    for (std::size_t i = 0; i < tried.size(); ++i) {
      if (outcomes[i].failure.empty()) rate += (tried[i].bytes / outcomes[i].time).bytes_per_s;
    }
    if (rate > best_rate * 1.01) std::tie(best, best_rate) = std::pair(std::move(tried), rate);
    if (count == most) break;
  }
  round = std::move(best);
}

}  // namespace

std::vector<Series> survey(Backend& backend, std::vector<Section> sections, Repetitions repetitions,
                           double tolerance, const OnRound& on_round) {
  const Site& site = backend.site();
  const Cluster cluster(site.machine, static_cast<int>(site.nodes.size()));
  const bool has_uplinks = cluster.resources() > cluster.nodes() * cluster.resources_per_node();
  std::size_t total = 0;
  for (const Section& section : sections) {
    for (const Round& round : section.rounds) total += round.size();
  }

  std::vector<Series> all;
  std::size_t done = 0;
  for (Section& section : sections) {
    std::vector<Reading>& readings =
        all.emplace_back(section.title, section.layout, section.load).readings;
    for (Round& round : section.rounds) {
      choose_sub_executors(round, backend, repetitions);
      const std::vector<Time> expected = expected_times(round, cluster);
      const std::vector<Time> without_fabric =
          has_uplinks ? expected_times(round, cluster, false) : expected;
      std::vector<Outcome> outcomes = backend.run(round, counted_out(repetitions, round, backend));
      for (std::size_t i = 0; i < round.size(); ++i) {
        readings.push_back(
            {std::move(round[i]), std::move(outcomes[i]), expected[i], without_fabric[i]});
      }
      if (section.layout == Section::Layout::check) {
        set_floors(std::span(readings).last(round.size()), section,
                   site.rates_are_real ? 1 - tolerance : 0);
      }
      if (on_round) on_round(done += round.size(), total);
      round = Round();
    }
    if (section.layout == Section::Layout::rows && section.rounds.size() == 1) continue;
    std::ranges::sort(readings, {}, [](const Reading& reading) {
      return std::pair(reading.transfer.from(), reading.transfer.to());
    });
  }
  return all;
}

}  // namespace lockstep::probe
