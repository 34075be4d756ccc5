#include "model/cost/range.hpp"

#include <gmock/gmock.h>

#include "model/cost/cost.hpp"
#include "model/machine/machine_file.hpp"
#include "tests/support/machines.hpp"

namespace lockstep {
namespace {

CallPoint ring_of(int nodes, Bytes block) {
  return {Collective::allgather, Algorithm::ring, Protocol::ll, nodes, 4 * nodes,
          block * 4 * nodes};
}

/// On 8 nodes, its rings took 1.5 times the model's time for blocks of 8 to 32 KiB.
Machine with_slow_blocks() {
  std::vector<ResidualPoint> residuals;
  for (Bytes block = 64_B; block <= 4_MiB; block = block * 2)
    residuals.push_back({ring_of(8, block), block >= 8_KiB && block <= 32_KiB ? 1.5 : 1});
  Machine machine = test::mesh_machine(4);
  machine.calibrated = {2_KiB, 128_MiB, 32, 32, 8, 8};
  machine.accuracy = {.scatter = 0.05,
                      .fit_on_one_node = {0.25, 0.5, 0.125},
                      .residuals = std::make_shared<std::vector<ResidualPoint>>(residuals)};
  return machine;
}

double width_at(const Machine& machine, const CallPoint& call, bool stock = true) {
  const Range range = outlook_for(machine, call, stock).range;
  EXPECT_LT(range.low, 1);
  EXPECT_GT(range.high, 1);
  return range.high / range.low;
}

TEST(Range, AResidualCarriesOverToLikeBlocksOfALargerJob) {
  const Machine machine = with_slow_blocks();
  EXPECT_NEAR(outlook_for(machine, ring_of(8, 16_KiB), true).correction, 1.5, 0.05);
  EXPECT_NEAR(outlook_for(machine, ring_of(64, 16_KiB), true).correction, 1.43, 0.05);
  EXPECT_NEAR(outlook_for(machine, ring_of(64, 1_KiB), true).correction, 1, 0.02);
  EXPECT_EQ(outlook_for(machine, ring_of(1, 16_KiB), true).correction, 1);
  EXPECT_EQ(outlook_for(machine, ring_of(8, 16_KiB), false).correction, 1);
}

TEST(Range, OpensWithDistanceResidualsAndTheFitsUncertainty) {
  Machine machine = with_slow_blocks();
  const double measured = width_at(machine, ring_of(8, 256_B));
  EXPECT_LT(measured, 1.2);
  EXPECT_GT(width_at(machine, ring_of(16, 256_B)), measured * 1.05);
  EXPECT_GT(width_at(machine, ring_of(256, 256_B)), width_at(machine, ring_of(16, 256_B)) * 1.1);
  EXPECT_GT(width_at(machine, ring_of(8, 16_KiB)), measured * 1.1);
  EXPECT_GT(width_at(machine, ring_of(8, 256_B), false), measured * 1.3);
  const double unsure = width_at(machine, ring_of(1, 1_KiB));
  machine.accuracy.fit_on_one_node = {};
  EXPECT_GT(unsure, width_at(machine, ring_of(1, 1_KiB)) * 1.3);
}

TEST(Range, IsWiderForAnAlgorithmThatRanOnlyOnSmallerJobs) {
  const auto tree_of = [](int nodes) {
    return CallPoint{Collective::allreduce, Algorithm::tree, Protocol::ll, nodes, 4 * nodes, 4_KiB};
  };
  Machine machine = with_slow_blocks();
  machine.calibrated.value().max_nodes = 256;
  machine.accuracy.residuals = std::make_shared<std::vector<ResidualPoint>>(
      std::vector<ResidualPoint>{{tree_of(8)}, {ring_of(8, 256_B)}, {ring_of(256, 256_B)}});
  EXPECT_GT(width_at(machine, tree_of(256)), width_at(machine, ring_of(256, 256_B)) * 1.35);
}

TEST(Range, IsWideForAKindOfCallThatWasNotFitted) {
  const Machine machine = with_slow_blocks();
  const auto call_of = [](Collective collective, Algorithm algorithm) {
    return CallPoint{collective, algorithm, Protocol::ll, 8, 32, 8_KiB};
  };
  for (const CallPoint& call : {call_of(Collective::alltoall, Algorithm::direct),
                                call_of(Collective::broadcast, Algorithm::ring)}) {
    EXPECT_TRUE(outlook_for(machine, call, true).unfitted);
    EXPECT_GT(width_at(machine, call), 3);
    EXPECT_FALSE(outlook_for(preset("a100"), call, true).unfitted);
  }
  EXPECT_LT(width_at(machine, call_of(Collective::reducescatter, Algorithm::ring)), 1.5);
}

TEST(Range, OpensBetweenTheJobsThatWereMeasured) {
  Machine machine = with_slow_blocks();
  machine.calibrated.value().max_nodes = 128;
  machine.accuracy.residuals = std::make_shared<std::vector<ResidualPoint>>(
      std::vector<ResidualPoint>{{ring_of(8, 256_B)}, {ring_of(128, 256_B)}});
  EXPECT_GT(width_at(machine, ring_of(32, 256_B)), width_at(machine, ring_of(8, 256_B)) * 1.12);
}

TEST(Range, SurvivesAMachineFile) {
  const Machine machine = with_slow_blocks();
  const Machine read = parse_machine_toml(machine_toml(machine), "m.toml");
  for (const CallPoint& call : {ring_of(64, 16_KiB), ring_of(1, 16_KiB)}) {
    EXPECT_EQ(outlook_for(read, call, true).correction,
              outlook_for(machine, call, true).correction);
    EXPECT_EQ(width_at(read, call), width_at(machine, call));
  }
}

/// What `change` adds to a tree's time, whose path has `2 * log2(nodes)` network hops.
template <typename Change>
double added_us(int nodes, Bytes size, Change change) {
  const auto time_on = [&](const Machine& machine) {
    const Call call = benchmark_call(Collective::allreduce, size, DataType::uint8, nodes, Rank{0});
    return predict({machine, nodes, 1}, call, {Algorithm::tree, Protocol::simple, 1}).time.count();
  };
  Machine changed = test::mesh_machine(1);
  change(changed.performance);
  return time_on(changed) - time_on(test::mesh_machine(1));
}

TEST(Conditions, OnlyAJobPastTheFirstTierPaysForTheNext) {
  const auto far = [](Performance& figures) { figures.far = {4, Time{3}}; };
  EXPECT_NEAR(added_us(4, 64_B, far), 0, 1e-9);
  EXPECT_NEAR(added_us(8, 64_B, far), 6 * 3, 1e-9);
}

TEST(Conditions, OnlyAMessagePastTheEagerLimitPaysForAHandshake) {
  const auto limit = [](Performance& figures) { figures.eager = {1024, Time{10}}; };
  EXPECT_NEAR(added_us(2, 1_KiB, limit), 0, 1e-9);
  EXPECT_NEAR(added_us(2, 2_KiB, limit), 2 * 10, 1e-9);
}

TEST(Conditions, NoiseCostsEachHopOfALargerJobMore) {
  const auto noisy = [](Performance& figures) { figures.noise = Time{1}; };
  EXPECT_NEAR(added_us(4, 64_B, noisy), 4 * 2, 1e-9);
  EXPECT_NEAR(added_us(16, 64_B, noisy), 8 * 4, 1e-9);
}

}  // namespace
}  // namespace lockstep
