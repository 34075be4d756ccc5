#include "api/tools/states.hpp"

namespace lockstep::api {
namespace {

/// `options`, and those of `usual` that it lacks.
Options over(Options usual, const Options& options) {
  for (const auto& [name, argument] : Access::state(options).arguments) usual.set(name, argument);
  return usual;
}

Options on_cluster(const Cluster& cluster, const Options& options) {
  return over(Access::state(cluster).shape, options);
}

Options for_call(const Cluster& cluster, std::uint64_t bytes, const Options& options) {
  return on_cluster(cluster, options).set("bytes", bytes);
}

}  // namespace

Result simulate(const Cluster& cluster, const std::string& collective, std::uint64_t bytes,
                const Options& options, const Watcher& watcher) {
  return Run("sim", collective, for_call(cluster, bytes, options)).result(watcher);
}

Result sweep(const Cluster& cluster, const std::string& collective, const Options& options,
             const Watcher& watcher) {
  return Run("sim", collective, on_cluster(cluster, options)).result(watcher);
}

Result explain(const Cluster& cluster, const std::string& collective, std::uint64_t bytes,
               const Options& options, const Watcher& watcher) {
  return Run("explain", collective, for_call(cluster, bytes, options)).result(watcher);
}

Result verify(const Cluster& cluster, const std::string& collective, std::uint64_t bytes,
              const Options& options, const Watcher& watcher) {
  return Run("verify", collective, for_call(cluster, bytes, options)).result(watcher);
}

Plan plan(const Cluster& cluster, const std::string& collective, std::uint64_t bytes, int rank,
          const Options& options, const Watcher& watcher) {
  const Run run("plan", collective, for_call(cluster, bytes, options).set("rank", rank));
  return Plan::of(run.result(watcher)).value();
}

Result replay(const Cluster& cluster, const Argument& workloads, const Options& options,
              const Watcher& watcher) {
  return Run("replay", workloads, on_cluster(cluster, options)).result(watcher);
}

Result step(const Machine& machine, const Options& options, const Watcher& watcher) {
  return Run("step", std::vector<Argument>(), over({{"machine", machine}}, options))
      .result(watcher);
}

Result import_data(const Argument& data, const Options& options, const Watcher& watcher) {
  return Run("import", data, options).result(watcher);
}

Result calibrate(const Machine& start, const Argument& data, const Options& options,
                 const Watcher& watcher) {
  return Run("calibrate", data, over({{"machine", start}}, options)).result(watcher);
}

Result tune(const Argument& data, const Options& options, const Watcher& watcher) {
  return Run("tune", data, options).result(watcher);
}

}  // namespace lockstep::api
