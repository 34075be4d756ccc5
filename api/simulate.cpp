#include <lockstep/simulate.hpp>

#include "api/job.hpp"
#include "backend/sim/simulator.hpp"

namespace lockstep::api {

Simulation v2::simulate(const Job& job, const SimulationOptions& options) {
  return with_job(job, [&](const tuner::Job& own, Collective collective, Bytes size) {
    sim::require_simulable(own.topology(), collective);
    sim::RunOptions given;
    if (options.exact) given.method = sim::Method::exact;
    for (const std::string& fault : options.faults) given.faults.push_back(sim::parse_fault(fault));
    const auto plan_of = [&](Rank rank) { return own.plan(collective, size, rank); };
    const sim::RunResult result = sim::simulate(own.topology(), plan_of, given);
    const Time time = result.time;

    const int ranks = own.topology().ranks();
    const Bytes nominal = nominal_bytes(own.call(collective, size), ranks);
    const Rate rate = time > Time{0} ? nominal / time : Rate{};
    return Simulation{public_choice(own.choice(collective, size)), time,
                      (rate * bus_factor(collective, ranks)).gb_per_s(), result.settled};
  });
}

/// What programs built against 0.1.0 call, and the result that they have room for.
struct FirstSimulation {
  Choice choice;
  Time time;
  double bus_gb_per_s;
};

[[gnu::visibility("default")]] FirstSimulation simulate(const Job& job,
                                                        const SimulationOptions& options) {
  Simulation found = v2::simulate(job, options);
  return {std::move(found.choice), found.time, found.bus_gb_per_s};
}

}  // namespace lockstep::api
