// The first release's simulate(), on top of the full API.
#include <lockstep/lockstep.hpp>
#include <lockstep/simulate.hpp>

namespace lockstep::api {

Simulation v2::simulate(const Job& job, const SimulationOptions& options) {
  Options given{{"settings", Settings::from_environment()},
                {"dtype", job.type},
                {"algo", job.algorithms},
                {"proto", job.protocols},
                {"fault", options.faults},
                {"exact", options.exact}};
  if (job.channels != 0) given.set("channels", job.channels);
  const Cluster cluster(Machine::load(job.machine), job.nodes, job.ranks_per_node);
  const Record row = api::simulate(cluster, job.collective, job.bytes, given).rows().front();
  const auto text = [&](const char* column) { return row.has(column) ? row.text(column) : ""; };
  const int channels = row.has("channels") ? static_cast<int>(row.number("channels")) : 0;
  return {{text("algo"), text("variant"), text("proto"), channels},
          std::chrono::duration<double, std::micro>(row.number("time_us")),
          row.number("busbw_gb_per_s"),
          row.number("settled") != 0};
}

/// What programs built against 0.1.0 call, and the result that they have room for.
struct FirstSimulation {
  Choice choice;
  std::chrono::duration<double, std::micro> time;
  double bus_gb_per_s;
};

[[gnu::visibility("default")]] FirstSimulation simulate(const Job& job,
                                                        const SimulationOptions& options) {
  Simulation found = v2::simulate(job, options);
  return {std::move(found.choice), found.time, found.bus_gb_per_s};
}

}  // namespace lockstep::api
