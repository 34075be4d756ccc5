#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "backend/sim/simulator.hpp"
#include "model/algorithms/planner.hpp"
#include "model/cost/cost.hpp"
#include "model/machine/machine_file.hpp"
#include "tests/support/machines.hpp"
#include "tuner/calibrate/calibrate.hpp"

namespace lockstep {
namespace {

int pick(int least, int most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }

/// A fit takes far longer than most cases of a property do.
template <typename Property>
void check_few(int cases, Property property) {
  rc::detail::TestParams parameters = rc::detail::configuration().testParams;
  parameters.maxSuccess = cases;
  parameters.disableShrinking = true;
  const rc::detail::TestResult result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata{}, parameters);
  if (result.is<rc::detail::SuccessResult>()) return;
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  FAIL() << message.str();
}

/// The mesh, with each latency, step cost and thread block rate within a factor of two of its own.
Machine pick_machine(int gpus) {
  Machine machine = test::mesh_machine(gpus);
  machine.capabilities.channels = 2 * gpus;
  const auto scale = [] { return std::exp2(pick(-100, 100) / 100.0); };
  machine.performance.launch *= scale();
  for (const Protocol protocol : every<Protocol>()) {
    ProtocolPerformance& own = machine.performance.protocols[protocol];
    own.step *= scale();
    own.thread_block_rate = own.thread_block_rate * (scale() / 4);
    own.gpu_link.latency *= scale();
    own.network.latency *= scale();
  }
  return machine;
}

Time simulated(const Topology& job, Collective collective, Bytes size, Choice choice) {
  return sim::simulate(job, collective, size, DataType::float32, choice).time;
}

Time modelled(const Topology& job, Collective collective, Bytes size, Choice choice) {
  return predict(job, benchmark_call(collective, size, DataType::float32, job.ranks(), Rank{0}),
                 choice)
      .time;
}

/// Simple rings and trees on one and two nodes, with 2% of noise and a few rows that took twice as
/// long.
tuner::Dataset noisy_sweeps(const Machine& machine, std::mt19937& random) {
  tuner::Dataset data;
  std::uniform_real_distribution noise(0.98, 1.02);
  for (const auto& [nodes, each] : {std::pair{1, 2}, {1, 4}, {2, 4}}) {
    const Topology job(machine, nodes, each);
    for (const Algorithm algorithm : {Algorithm::ring, Algorithm::tree}) {
      for (Bytes size = 256_B; size <= 64_MiB; size = size * 8) {
        tuner::Measurement row{.bytes = size,
                               .ranks = job.ranks(),
                               .nodes = nodes,
                               .origin = tuner::Origin::simulated};
        row.set_choice({algorithm, Protocol::simple});
        row.time = simulated(job, row.collective, size, {algorithm, Protocol::simple}) *
                   noise(random) * (algorithm == Algorithm::ring && size == 16_KiB ? 2 : 1);
        data.rows.push_back(row);
      }
    }
  }
  return data;
}

Machine starting_point(const Machine& truth) {
  Machine start = truth;
  start.performance = test::mesh_machine(1).performance;
  return start;
}

bool within(double share, double ratio) { return std::abs(ratio - 1) <= share; }

TEST(Calibration, RecoversKnownParametersFromNoisySimulations) {
  check_few(4, [] {
    const Machine truth = pick_machine(4);
    std::mt19937 random(pick(0, 1000));
    const Machine fitted =
        tuner::calibrate(starting_point(truth), noisy_sweeps(truth, random)).machine;
    RC_LOG() << machine_toml(truth) << machine_toml(fitted);
    const ProtocolPerformance& found = fitted.performance.protocols.simple;
    const ProtocolPerformance& known = truth.performance.protocols.simple;
    // Every hop pays for a step and a latency, so only their sums can be told.
    RC_ASSERT(
        within(0.1, (found.step + found.gpu_link.latency) / (known.step + known.gpu_link.latency)));
    RC_ASSERT(
        within(0.1, (found.step + found.network.latency) / (known.step + known.network.latency)));
    RC_ASSERT(
        within(0.1, found.thread_block_rate.bytes_per_s / known.thread_block_rate.bytes_per_s));
    RC_ASSERT(within(0.25, fitted.performance.launch / truth.performance.launch));
    for (const Algorithm algorithm : {Algorithm::ring, Algorithm::tree}) {
      for (const Bytes size : {1_KiB, 1_MiB, 32_MiB}) {
        const auto on_eight_nodes = [&](const Machine& machine) {
          return simulated({machine, 8, 4}, Collective::allreduce, size,
                           {algorithm, Protocol::simple});
        };
        RC_ASSERT(within(0.1, on_eight_nodes(fitted) / on_eight_nodes(truth)));
      }
    }
  });
}

TEST(Calibration, DoesNotDependOnTheOrderOfRows) {
  check_few(2, [] {
    const Machine truth = pick_machine(4);
    std::mt19937 random(pick(0, 1000));
    tuner::Dataset data = noisy_sweeps(truth, random);
    std::ranges::copy(noisy_sweeps(truth, random).rows, std::back_inserter(data.rows));
    const auto fitted = [&] {
      return machine_toml(tuner::calibrate(starting_point(truth), data).machine);
    };
    const std::string in_order = fitted();
    std::ranges::shuffle(data.rows, random);
    RC_ASSERT(fitted() == in_order);
  });
}

// Slow GPU links would show it if hops that take their turns were priced as sharing a link.
TEST(CostModel, AgreesWithTheSimulatorOnTreesOfFewSlices) {
  for (const auto& [name, size] : {std::pair{"a100", 1_MiB}, {"mi355x", 2_MiB}}) {
    Machine machine = preset(name);
    machine.performance.protocols = test::mesh_machine(1).performance.protocols;
    machine.performance.protocols.simple.gpu_link.efficiency = 0.2;
    machine.performance.protocols.simple.network.latency = Time{30};
    const Topology job(machine, 2, 8);
    const Choice tree{Algorithm::tree, Protocol::simple};
    EXPECT_NEAR(modelled(job, Collective::allreduce, size, tree) /
                    simulated(job, Collective::allreduce, size, tree),
                1, 0.05)
        << name;
  }
}

TEST(CostModel, IsNearTheSimulatorWhereATreesDirectionsShareLinks) {
  const Topology job(preset("mi355x"), 1, 8);
  const Choice tree{Algorithm::tree, Protocol::simple};
  EXPECT_NEAR(modelled(job, Collective::allreduce, 32_MiB, tree) /
                  simulated(job, Collective::allreduce, 32_MiB, tree),
              1, 0.08);
}

RC_GTEST_PROP(CostModel, AgreesWithTheSimulatorOnUncontendedFabrics, ()) {
  const int gpus = 1 << pick(1, 3);
  Machine machine = pick_machine(gpus);
  machine.performance.gpu_link_rate = machine.performance.pcie_rate = Rate::gb_per_s(800);
  for (Nic& nic : machine.nics) nic.rate = Rate::gb_per_s(800);
  const Topology job(machine, pick(1, 4), gpus);
  const Collective collective = *rc::gen::elementOf(every<Collective>());
  const Choice choice = *rc::gen::elementOf(choices_for(collective));
  const Bytes size = 1_KiB * (1 << pick(0, 16));
  RC_PRE(!obstacle(job, benchmark_call(collective, size, DataType::float32, job.ranks(), Rank{0}),
                   choice));
  const double ratio =
      modelled(job, collective, size, choice) / simulated(job, collective, size, choice);
  RC_LOG() << fmt::format("{} {} {} {}, {} on {} nodes of {}: {}", collective, choice.algorithm,
                          choice.variant, choice.protocol, readable(size), job.nodes(), gpus,
                          ratio);
  // One critical path cannot stand for thread blocks of unequal length that wait for each other.
  const bool unequal_thread_blocks =
      choice.algorithm == Algorithm::doubling || choice.algorithm == Algorithm::rail ||
      (choice.algorithm == Algorithm::hierarchical && choice.protocol != Protocol::simple);
  RC_ASSERT(within(unequal_thread_blocks ? 0.15 : 0.05, ratio));
}

}  // namespace
}  // namespace lockstep
