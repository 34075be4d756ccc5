// Selection has one order: what the user forced, then the user's schedules and the threshold
// tables, then the cost model.
// Each narrows the candidates that the one before left. Only facts that all ranks share count.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "model/cost/range.hpp"
#include "tuner/select/bands.hpp"
#include "tuner/settings/settings.hpp"

namespace lockstep::tuner {

/// What settled the algorithm, the protocol or the channels. `planner` means that only one could
/// run or, for the channels, that nothing asked for a number.
enum class Decider : std::uint8_t { planner, forced, table, model };

struct Candidate {
  Choice choice;
  std::optional<Cost> cost;  ///< empty if it cannot run, or is too large to price in vain
  std::string dropped;       ///< why; empty for the one chosen
};

struct Explanation {
  Choice choice;  ///< its `channels`, like each runnable candidate's, are those of its plan
  Cost cost;
  Decider algorithm_by = Decider::planner;
  Decider protocol_by = Decider::planner;
  Decider channels_by = Decider::planner;
  std::vector<std::string> reasons;  ///< in the order in which they acted
  std::vector<Candidate> candidates;
  Outlook outlook;  ///< for `cost`; only Job::explain() sets it
};

/// A warning, if NCCL_ALGO or NCCL_PROTO had to be passed over to arrive at `choice`.
std::optional<std::string> unheeded_setting(const Settings& settings, Collective collective,
                                            Choice choice);

/// May be used from several threads.
class Selector {
 public:
  /// `topology` has had the settings applied to it, and must outlive the selector. It proves
  /// the settings' schedules that the job could run, and throws Failure if one is wrong.
  Selector(const Topology& topology, Settings settings);

  /// The choice for `rank`'s call. Each message of a point-to-point call gets its own, which is the
  /// same at both of its ends; the result is then that of the largest message to or from a peer.
  /// Throws BadInput if what a flag or LOCKSTEP_REPRODUCIBLE forces cannot run.
  Choice select(Call& call, Rank rank) const;

  /// How select() comes to its result. It prices every candidate, so it is much slower.
  Explanation explain(const Call& call, Rank rank) const;

  /// What the machine's calibration says of a prediction for that nominal size.
  Outlook outlook(Collective collective, Bytes size, Choice choice) const;

  /// Whether a schedule is for the call, in place or out of place. Ranks must then agree on which.
  bool has_schedule_for(Call call) const;

  const Topology& topology() const { return topology_; }
  const Settings& settings() const { return settings_; }

 private:
  struct Request;
  using Key = std::tuple<Collective, std::uint64_t, DataType, Operator, Rank, bool, InPlace, Path>;

  Request request_for(const Call& call) const;
  Request request_for(const Call& call, const Message& message, Rank rank) const;
  /// For a collective, the call. For a point-to-point call, its largest message.
  Request principal_request(const Call& call, Rank rank) const;
  Situation situation_of(const Request& request) const;
  Choice remembered(const Request& request) const;

  const Topology& topology_;
  Settings settings_;
  Situation job_;  ///< the facts that no call changes
  SizeBands bands_;
  mutable std::mutex mutex_;
  mutable std::map<Key, Choice> chosen_;
};

}  // namespace lockstep::tuner

template <>
struct lockstep::Spelling<lockstep::tuner::Decider> {
  static constexpr std::string_view what = "decider";
  static constexpr std::array names{"planner", "forced", "table", "model"};
};
