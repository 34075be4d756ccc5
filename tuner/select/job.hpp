// A job as the library would run it: its ranks, its settings and the choice for each call. The
// program's subcommands and the C++ API both plan through it, so they cannot come to differ.
#pragma once

#include <optional>
#include <string>

#include "model/cost/range.hpp"
#include "model/verify/verifier.hpp"
#include "tuner/select/select.hpp"

namespace lockstep::tuner {

/// What flags or an api::Job say about a job's calls. They win over the environment.
struct JobOptions {
  std::string algorithms;  ///< a list as the user wrote it; empty for any
  std::string protocols;
  std::optional<int> channels;
  std::string table;                    ///< a path; empty for the environment's table
  std::string schedule;                 ///< the path of one that takes the place of every algorithm
  bool schedule_where_it_fits = false;  ///< other calls are selected as usual, not refused
  DataType type = DataType::float32;
  Operator op = Operator::sum;
  int root = 0;
  bool registered = false;  ///< the buffers lie in symmetric windows
  bool in_place = false;    ///< it matters only to schedules
  bool stock = false;       ///< predict RCCL or NCCL rather than Lockstep
  bool graph = false;       ///< a graph replays the calls

  /// Sets `algorithms`. Copy engines need windows, so asking for `ce` alone also sets `registered`.
  void ask_for_algorithms(std::string list);

  /// Whether calls are in place: if asked, or if the forced schedule runs no other way.
  bool runs_in_place(const Settings& settings) const;
  /// Those of `sizes` that the forced schedule is for, or all if there is none. Throws BadInput if
  /// that leaves none.
  std::vector<Bytes> sizes_that_apply(const Settings& settings, std::vector<Bytes> sizes) const;

  /// Whether the lists of algorithms and protocols allow it.
  bool allows(Choice choice) const;
  /// These options, with the lists naming only that choice.
  JobOptions forcing(Choice choice) const;

  /// Reads the variables and the table, and applies these options. `skipped` is as
  /// environment_variables() fills it. Throws BadInput.
  Settings settings_from(Variables variables, std::vector<std::string> skipped = {}) const;
  /// Likewise, from the environment.
  Settings read_settings() const;
  /// Applies the lists and the channels to settings that have been read.
  Settings applied_to(Settings settings) const;

  /// The call that a benchmark of `size` bytes makes, before selection.
  Call call(Collective collective, Bytes size, int ranks, Rank rank) const;
};

/// The arguments of plan().
struct SelectedCall {
  Call call;  ///< its messages have their choices
  Choice choice;
};

/// Its functions take a collective and a size, and mean the call that JobOptions::call makes of
/// them. They throw BadInput if what is forced cannot run that call.
class Job {
 public:
  /// Applies `settings` to the machine of `shape`.
  Job(const Topology& shape, const Settings& settings, JobOptions options);

  const Topology& topology() const { return topology_; }
  const Selector& selector() const { return selector_; }
  const JobOptions& options() const { return options_; }

  Call call(Collective collective, Bytes size, Rank rank = Rank{0}) const;
  SelectedCall select(Collective collective, Bytes size, Rank rank = Rank{0}) const;
  Plan plan(Collective collective, Bytes size, Rank rank) const;

  /// Rank 0's choice, with the channels that its plan has.
  Choice choice(Collective collective, Bytes size) const;
  /// Of the call's choice. Plans carry its correction.
  Outlook outlook(Collective collective, Bytes size) const;
  Explanation explain(Collective collective, Bytes size) const;
  /// Verifies the plans of all ranks. Throws Failure if they are wrong.
  Proof prove(Collective collective, Bytes size, Depth depth = Depth::shapes) const;

 private:
  JobOptions options_;
  Topology topology_;
  Selector selector_;
};

}  // namespace lockstep::tuner
