#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "backend/sim/simulator.hpp"
#include "model/algorithms/planner.hpp"
#include "tests/support/machines.hpp"

namespace lockstep::sim {
namespace {

int pick(int least, int most) {
  return *rc::gen::noShrink(rc::gen::resize(100, rc::gen::inRange(least, most + 1)));
}

template <Spelled Enum>
Enum pick_any() {
  return static_cast<Enum>(pick(0, static_cast<int>(every<Enum>().size()) - 1));
}

/// The FIFOs are small, so that a small message has a steady state to skip, and the links are slow
/// enough to be fought over.
Machine pick_machine() {
  Machine machine = test::mesh_machine(pick(1, 4));
  for (const Protocol protocol : every<Protocol>()) {
    machine.capabilities.fifo_bytes[protocol] = 64_KiB * pick(1, 4);
  }
  machine.performance.gpu_link_rate = Rate::gb_per_s(pick(5, 50));
  machine.performance.gpu_link_duplex = pick(8, 10) / 10.0;
  machine.nics.resize(pick(1, static_cast<int>(machine.nics.size())));
  const Rate nic_rate = Rate::gb_per_s(pick(5, 50));
  for (Nic& nic : machine.nics) nic.rate = nic_rate;
  machine.fabric = {.kind = pick_any<FabricKind>(),
                    .nodes_per_leaf = pick(1, 2),
                    .nodes_per_pod = 2 * pick(0, 1),
                    .oversubscription = 1.0 * pick(1, 4),
                    .ecmp = pick(0, 1) == 1,
                    .seed = static_cast<std::uint64_t>(pick(0, 1000))};
  return machine;
}

Topology pick_topology() {
  const Machine machine = pick_machine();
  const int gpus = static_cast<int>(machine.gpus.size());
  std::vector<int> layout(pick(gpus == 1 ? 2 : 1, 5), gpus);
  if (pick(0, 3) == 0) layout.back() = pick(2, 4);
  std::vector<Place> places = place_in_order(machine, layout);
  if (pick(0, 3) == 0) std::ranges::shuffle(places, std::mt19937(pick(0, 1000)));
  return {machine, places};
}

std::vector<std::string> pick_faults(const Topology& topology) {
  const Machine& machine = topology.machine();
  std::vector<std::string> faults;
  const auto node = [&] { return pick(0, topology.nodes() - 1); };
  if (pick(0, 2) == 0) {
    faults.push_back(fmt::format("slow-nic:{}:{}:0.{}", node(),
                                 pick(0, static_cast<int>(machine.nics.size()) - 1), pick(1, 9)));
  }
  if (machine.gpus.size() > 1 && pick(0, 3) == 0) {
    faults.push_back(fmt::format("slow-link:{}:0:1:0.{}", node(), pick(1, 9)));
  }
  if (pick(0, 3) == 0) {
    faults.push_back(fmt::format("late-rank:{}:{}", pick(0, topology.ranks() - 1), pick(1, 300)));
  }
  return faults;
}

struct RandomJob {
  RandomJob() {
    std::vector<Choice> choices = choices_for(collective);
    const int channels = pick(1, 4);
    for (Choice& each : choices) each.channels = channels;
    std::erase_if(choices,
                  [&](Choice c) { return obstacle(topology, {collective}, c).has_value(); });
    RC_PRE(!choices.empty());
    choice = choices[pick(0, static_cast<int>(choices.size()) - 1)];
    const Fabric& fabric = topology.machine().fabric;
    RC_LOG() << fmt::format("{} of {} by {} {} {} on {} channels, {} ranks on {} nodes, {}: {}\n",
                            collective, size, choice.algorithm, choice.variant, choice.protocol,
                            channels, topology.ranks(), topology.nodes(), fabric.kind,
                            fmt::join(faults, " "));
  }

  RunResult run(Method method) const {
    RunOptions options{.method = method};
    for (const std::string& fault : faults) options.faults.push_back(parse_fault(fault));
    return simulate(topology, collective, size, DataType::float32, choice, options);
  }

  Topology topology = pick_topology();
  std::vector<std::string> faults = pick_faults(topology);
  Collective collective = pick(0, 2) == 0 ? Collective::allreduce : pick_any<Collective>();
  Bytes size = 64_B * pick(1, 1 << pick(8, 17));
  Choice choice;
};

RC_GTEST_PROP(SimProperties, FastIsWithinTwoPercentOfExact, ()) {
  const RandomJob job;
  const RunResult fast = job.run(Method::folded);
  const RunResult exact = job.run(Method::exact);
  RC_CLASSIFY(fast.steps_played < exact.steps_played, "shortened");
  RC_ASSERT(std::abs(fast.time / exact.time - 1) <= 0.02);
}

RC_GTEST_PROP(SimProperties, TheSameSeedGivesTheSameResult, ()) {
  const RandomJob job;
  const RunResult first = job.run(Method::folded);
  const RunResult second = job.run(Method::folded);
  RC_ASSERT(first.time.count() == second.time.count());
  RC_ASSERT(first.steps_played == second.steps_played);
}

/// The bound is worked out here, from the bytes that no algorithm can avoid moving.
RC_GTEST_PROP(SimProperties, TimeNeverBeatsTheLinkBound, ()) {
  const RandomJob job;
  const RunResult result = job.run(pick_any<Method>());
  for (const LinkUse& use : result.links) RC_ASSERT(use.peak_utilisation <= 1.0);

  const bool needs_all =
      job.collective == Collective::allreduce || job.collective == Collective::broadcast;
  if (!needs_all || job.topology.nodes() == 1) return;
  const std::vector<Nic>& nics = job.topology.machine().nics;
  RC_ASSERT(result.time.count() >=
            (job.size / (nics[0].rate * static_cast<double>(nics.size()))).count());
}

}  // namespace
}  // namespace lockstep::sim
