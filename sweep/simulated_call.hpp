// A job's calls in simulated time: the selector's choices, played by the simulator.
#pragma once

#include "backend/sim/simulator.hpp"
#include "tuner/select/job.hpp"

namespace lockstep::sweep {

/// One point of a sweep: one size on one job.
struct SimulatedCall {
  Bytes bytes;  ///< as nccl-tests' size column, after rounding to whole elements
  Choice choice;
  Time time;
  sim::Method method;
  std::vector<sim::LinkUse> links;
  bool settled = true;  ///< see sim::RunResult
  bool in_place = false;
  Time without_waves{};  ///< for putsignal: the time if large puts were not cut into waves
  Range range;
  bool unfitted = false;    ///< see Outlook
  bool overlapped = false;  ///< the time is the mean of calls in a row: see model/cost/overlap.hpp

  /// For the way back from the process that simulated it.
  std::string packed() const;
  static SimulatedCall unpacked(std::string_view packet);
};

/// Any collective but putsignal. Throws as sim::simulate does.
SimulatedCall simulate_call(const tuner::Job& job, Collective collective, Bytes size,
                            const sim::RunOptions& options);

/// The putsignal pattern, with the settings' chunk size and batching. Uneven shares are drawn from
/// the fabric's seed.
SimulatedCall simulate_puts(const tuner::Job& job, Bytes size, bool uneven,
                            const sim::RunOptions& options);

}  // namespace lockstep::sweep
