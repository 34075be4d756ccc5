// Calls for which the cost model needs more than its simplest reading of a plan, and on which
// selection would go wrong without it.
#include <gtest/gtest.h>

#include "backend/sim/simulator.hpp"
#include "model/cost/cost.hpp"
#include "model/machine/machine_file.hpp"

namespace lockstep::sim {
namespace {

using enum Algorithm;

void expect_agreement(const char* machine, int nodes, Collective collective, Bytes size,
                      Choice choice, double share = 0.08) {
  const Machine hardware = preset(machine);
  const Topology job(hardware, nodes, static_cast<int>(hardware.gpus.size()));
  const Call call = benchmark_call(collective, size, DataType::float32, job.ranks(), Rank{0});
  EXPECT_NEAR(
      predict(job, call, choice).time / simulate(job, collective, size, call.type, choice).time, 1,
      share);
}

TEST(CostModelAgrees, WhereAChannelOfATreeHasOneHopMore) {
  expect_agreement("mi300x", 1, Collective::broadcast, 96_KiB, {tree, Protocol::ll128, 16});
}

TEST(CostModelAgrees, WhereOnlyOneChannelWouldSuitAShortKernel) {
  expect_agreement("mi300x", 1, Collective::reduce, 4480_B, {tree, Protocol::ll, 3});
}

TEST(CostModelAgrees, WhereRanksLaunchDifferentKernels) {
  expect_agreement("mi300x", 1, Collective::reduce, 4480_B, {direct, Protocol::ll, 18});
}

TEST(CostModelAgrees, WhereAFoldGoesOnThroughARanksFifoToItself) {
  expect_agreement("h100", 64, Collective::reduce, 8_B, {direct, Protocol::ll, 1});
}

TEST(CostModelAgrees, WhereAllRanksSendToTheRootAtOnce) {
  expect_agreement("mi300x", 16, Collective::reduce, 4480_B, {direct, Protocol::ll128, 2});
}

TEST(CostModelAgrees, WhereAStepWaitsForLessThanItsWorkTakes) {
  expect_agreement("h100", 2, Collective::reducescatter, 46_MiB,
                   {hierarchical, Protocol::ll128, 24});
}

TEST(CostModelAgrees, WhereAWideFoldTakesLongerThanItsWait) {
  expect_agreement("h100", 64, Collective::reducescatter, 64_KiB, {doubling, Protocol::ll, 1});
}

TEST(CostModelAgrees, WhereThePathRunsThroughTwoLongThreadBlocks) {
  expect_agreement("h100", 6, Collective::allreduce, 46_MiB, {hierarchical, Protocol::ll128, 24});
}

TEST(CostModelAgrees, WhereHelpersRunAPassAhead) {
  expect_agreement("mi355x", 64, Collective::reducescatter, 128_MiB,
                   {doubling, Protocol::simple, 16});
}

TEST(CostModelAgrees, WhereOnlyAHandshakeMakesTheNetworkTheSlowerHop) {
  expect_agreement("gh200", 2, Collective::scatter, 40_KiB, {direct, Protocol::simple, 1});
}

TEST(CostModelAgrees, WhereOneNodeSendsMoreThanTheOthers) {
  expect_agreement("gh200", 5, Collective::allreduce, 384_KiB, {butterfly, Protocol::ll128, 3});
  expect_agreement("gh200", 10, Collective::broadcast, 20_KiB, {tree, Protocol::simple, 1});
}

TEST(CostModelAgrees, WhereThreadBlocksReachTheNetworkAfterUnequalSteps) {
  expect_agreement("a100x4", 3, Collective::alltoall, 3_MiB, {rail, Protocol::ll128, 6});
}

TEST(CostModelAgrees, WhereAPassHasStepsThatTheFirstOnesPathMisses) {
  expect_agreement("mi300x", 3, Collective::reducescatter, 64_MiB, {doubling, Protocol::ll, 2},
                   0.02);
  expect_agreement("h100", 6, Collective::allgather, 1_GiB, {doubling, Protocol::simple, 2}, 0.02);
}

TEST(CostModelAgrees, WhereARankSendsToItself) {
  expect_agreement("a100", 1, Collective::alltoallv, 64_KiB, {direct, Protocol::ll}, 0.02);
}

TEST(CostModelAgrees, WhereFewerNodesStandInForAll) {
  expect_agreement("mi300x", 768, Collective::alltoall, 1_MiB, {rail, Protocol::simple, 1}, 0.03);
}

}  // namespace
}  // namespace lockstep::sim
