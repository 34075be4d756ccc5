// A job in simulated time. Link liblockstep-sim.so.
#pragma once

#include <chrono>
#include <lockstep/job.hpp>
#include <vector>

namespace lockstep::api {

struct SimulationOptions {
  std::vector<std::string> faults;  ///< as --fault takes them: "slow-nic:0:3:0.25"
  bool exact = false;               ///< every step is simulated, which is slow
};

/// Programs built against 0.1.0 have a Simulation without `settled`, and call another symbol.
inline namespace v2 {

struct Simulation {
  Choice choice;
  std::chrono::duration<double, std::micro> time{};
  double bus_gb_per_s = 0;
  /// False if the time is extrapolated from shorter jobs that were too few to confirm the trend.
  bool settled = true;
};

/// A process may call it any number of times, from any thread. If a fault stalls the job, it throws
/// std::runtime_error with the diagnosis.
[[gnu::visibility("default")]] Simulation simulate(const Job& job,
                                                   const SimulationOptions& options = {});

}  // namespace v2
}  // namespace lockstep::api
