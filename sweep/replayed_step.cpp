#include "sweep/replayed_step.hpp"

#include <algorithm>
#include <memory>

#include "model/algorithms/planner.hpp"
#include "sweep/step_range.hpp"

namespace lockstep::sweep {
namespace {

constexpr int kUsualSeeds = 5;
constexpr int kMostRanksForUsualSeeds = 512;

sim::Planned plan_stated(const std::shared_ptr<const tuner::Job>& job,
                         const WorkloadOperation& operation) {
  const auto select = [job, &operation](Rank rank) {
    tuner::SelectedCall selected{*operation.stated_call(job->topology().ranks(), rank)};
    selected.call.registered = job->options().registered;
    selected.choice = job->selector().select(selected.call, rank);
    return selected;
  };
  const Choice choice = select(Rank{0}).choice;
  return {choice,
          [job, select](Rank rank) {
            const tuner::SelectedCall selected = select(rank);
            return plan(job->topology(), selected.call, selected.choice, rank);
          },
          job->selector().outlook(*operation.collective, operation.bytes, choice).range};
}

Topology reseeded(const Topology& topology, std::uint64_t seed) {
  Machine machine = topology.machine();
  machine.fabric.seed = seed;
  std::vector<Place> places;
  places.reserve(topology.ranks());
  for (int rank = 0; rank < topology.ranks(); ++rank) places.push_back(topology.place(Rank{rank}));
  return {std::move(machine), std::move(places)};
}

}  // namespace

sim::Planner planner_for(const tuner::Settings& settings, const tuner::JobOptions& options) {
  return [settings, options](const Topology& communicator, const WorkloadOperation& operation) {
    tuner::JobOptions stated = options;
    stated.type = operation.type;
    stated.root = index(operation.root);
    const auto job = std::make_shared<const tuner::Job>(communicator, settings, stated);
    if (operation.stated_call(communicator.ranks(), Rank{0})) return plan_stated(job, operation);
    const Collective collective = *operation.collective;
    const Bytes size = operation.bytes;
    const Choice choice = job->choice(collective, size);
    return sim::Planned{choice, [=](Rank rank) { return job->plan(collective, size, rank); },
                        job->outlook(collective, size).range,
                        is_circulant(job->topology(), job->call(collective, size), choice)};
  };
}

ReplayedStep replay(sim::Replayer& replayer, const Topology& topology, const Workload& workload,
                    Range computation, std::optional<int> seeds, Trace* trace) {
  ReplayedStep step{replayer.replay(topology, workload, trace)};
  for (const sim::JobReplay& job : step.replay.jobs) {
    step.spreads.push_back({job.step, job.step});
    step.ranges.push_back(step_range(workload, job, computation));
  }
  const Fabric& fabric = topology.machine().fabric;
  step.depends_on_seed = fabric.ecmp && std::ranges::count(step.replay.links, ResourceKind::uplink,
                                                           &sim::LinkUse::kind) > 0;
  if (!step.depends_on_seed) return step;
  step.seeds = seeds.value_or(topology.ranks() <= kMostRanksForUsualSeeds ? kUsualSeeds : 1);
  for (int draw = 1; draw < step.seeds; ++draw) {
    const sim::Replay other = replayer.replay(reseeded(topology, fabric.seed + draw), workload);
    for (std::size_t job = 0; StepSpread& spread : step.spreads) {
      const Time time = other.jobs[job++].step;
      spread = {std::min(spread.least, time), std::max(spread.most, time)};
    }
  }
  return step;
}

ReplayedStep replay(const tuner::Job& job, const Workload& workload, const sim::RunOptions& options,
                    std::optional<int> seeds) {
  sim::Replayer replayer(planner_for(job.selector().settings(), job.options()), options);
  const Topology& topology = job.topology();
  const Range computation =
      workload.kernels.empty() ? Range{} : kernel_range(compute_figures_of(topology.machine()));
  return replay(replayer, topology, workload, computation, seeds, options.trace);
}

}  // namespace lockstep::sweep
