#include "api/job.hpp"

#include "model/algorithms/planner.hpp"
#include "model/machine/machine_file.hpp"

namespace lockstep {
namespace {

tuner::Settings settings_for(const api::Job& job) {
  tuner::Variables variables = tuner::environment_variables();
  const auto force = [&](const char* variable, const std::string& list) {
    if (!list.empty())
      variables[variable] = fmt::format("{}:{}", parse<Collective>(job.collective), list);
  };
  force("NCCL_ALGO", job.algorithms);
  force("NCCL_PROTO", job.protocols);
  tuner::Settings settings = tuner::Settings::from(variables);
  if (job.channels != 0) settings.channels = job.channels;
  return settings;
}

Topology topology_for(const api::Job& job, const tuner::Settings& settings) {
  const Machine machine = settings.applied_to(load_machine(job.machine));
  const auto gpus = static_cast<int>(machine.gpus.size());
  return {machine, job.nodes, job.ranks_per_node != 0 ? job.ranks_per_node : gpus};
}

}  // namespace

ResolvedJob::ResolvedJob(const api::Job& job) : ResolvedJob(job, settings_for(job)) {}

ResolvedJob::ResolvedJob(const api::Job& job, const tuner::Settings& settings)
    : collective_(parse<Collective>(job.collective)),
      bytes_{job.bytes},
      type_(parse<DataType>(job.type)),
      topology_(topology_for(job, settings)),
      selector_(topology_, settings) {
  if (bytes_ > kMaxBytes)
    throw BadInput("{} is more than {}", readable(bytes_), readable(kMaxBytes));
}

Call ResolvedJob::call_of(Rank rank) const {
  return benchmark_call(collective_, bytes_, type_, topology_.ranks(), rank);
}

Plan ResolvedJob::plan_of(Rank rank) const {
  Call call = call_of(rank);
  const Choice chosen = selector_.select(call, rank);
  return plan(topology_, call, chosen, rank);
}

api::Choice ResolvedJob::choice() const {
  Call call = call_of(Rank{0});
  const Choice chosen = selector_.select(call, Rank{0});
  return {std::string(name_of(chosen.algorithm)), std::string(name_of(chosen.variant)),
          std::string(name_of(chosen.protocol)), channels_used(topology_, call, chosen)};
}

}  // namespace lockstep
