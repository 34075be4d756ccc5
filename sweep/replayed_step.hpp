// A job's step in simulated time: a workload's calls as the selector chooses them, replayed.
#pragma once

#include "backend/sim/replay.hpp"
#include "tuner/select/job.hpp"

namespace lockstep::sweep {

inline constexpr int kMaxSeeds = 1000;

/// Selects each call for its own communicator, with the type and the root that the workload gives
/// it. A forced schedule takes the calls that it fits, and the others are selected as usual.
sim::Planner planner_for(const tuner::Settings& settings, const tuner::JobOptions& options);

/// How a job's step varies with the paths that ECMP draws.
struct StepSpread {
  Time least;
  Time most;
};

struct ReplayedStep {
  sim::Replay replay;               ///< under the fabric's own seed
  bool depends_on_seed = false;     ///< some of its traffic has a choice of uplinks
  int seeds = 1;                    ///< tried, counting up from that one
  std::vector<StepSpread> spreads;  ///< [job]
  std::vector<Range> ranges;        ///< [job]: see step_range.hpp
};

/// Without `seeds`, it tries several if the job is small enough for that to be quick. The result
/// points into `workload`. `computation` is as for step_range. Throws as sim::Replayer does.
ReplayedStep replay(sim::Replayer& replayer, const Topology& topology, const Workload& workload,
                    Range computation, std::optional<int> seeds = {}, Trace* trace = nullptr);

ReplayedStep replay(const tuner::Job& job, const Workload& workload, const sim::RunOptions& options,
                    std::optional<int> seeds = {});

}  // namespace lockstep::sweep
