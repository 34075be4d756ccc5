// Fits a machine to measurements, sweeps it under RCCL's rules, and asks what a slow NIC costs.
// Run it where datasets/ is.
#include <cstdio>
#include <lockstep/lockstep.hpp>

int main() {
  namespace api = lockstep::api;

  const auto data = api::Dataset::load("datasets/measurements/mi300x-rocmblog-graph.csv");
  const api::Machine fitted =
      *api::calibrate(api::Machine::load("mi300x"), data, {{"graph", true}}).machine();
  const auto table = api::Table::load("rccl");

  const api::Cluster cluster(fitted, 2);
  for (const api::Record& row :
       api::sweep(cluster, "allreduce", {{"minbytes", "1M"}, {"stepfactor", 32}, {"table", table}})
           .rows()) {
    std::printf("%10.0f bytes: %8.1f us, by %s\n", row.number("bytes"), row.number("time_us"),
                row.text("algo").c_str());
  }

  const api::Options job{{"model", "llama3-8b"}, {"gpus", 16}, {"sharding", "full"}};
  const api::Result healthy = api::step(fitted, job);
  const api::Result slowed =
      api::replay(cluster, *healthy.workload(), {{"fault", "slow-nic:1:3:0.25"}});
  const double before = healthy.number("predicted_s");
  const double after = slowed.number("time_us") / 1e6;
  std::printf("a step takes %.3f s, and %.3f s with one NIC at a quarter of its rate\n", before,
              after);
  return after > before ? 0 : 1;
}
