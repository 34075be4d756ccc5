#include <gmock/gmock.h>

#include <set>

#include "backend/sim/transfers.hpp"
#include "tests/support/machines.hpp"

namespace lockstep::sim {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;

Cluster cluster_on(Fabric fabric, int nodes, int gpus = 2) {
  Machine machine = test::mesh_machine(gpus);
  machine.fabric = fabric;
  return {machine, nodes};
}

std::vector<ResourceKind> kinds_along(const Cluster& cluster, const Route& route) {
  std::vector<ResourceKind> kinds;
  for (const Resource resource : route.resources()) kinds.push_back(cluster.kind(resource));
  return kinds;
}

/// The rate that each of some equal flows gets, in GB/s.
std::vector<double> rates_of(const Cluster& cluster,
                             const std::vector<std::pair<NicPlace, NicPlace>>& pairs) {
  std::vector<Flow> flows;
  flows.reserve(pairs.size());
  for (const auto& [from, to] : pairs) flows.push_back({cluster.route(from, to), 1_GiB});
  std::vector<double> rates;
  for (const Time end : simulate_flows(cluster, flows)) rates.push_back((1_GiB / end).gb_per_s());
  return rates;
}

auto about(double value) { return DoubleNear(value, 1e-3); }

TEST(Fabric, TwoFlowsThroughOneUplinkGetHalfEach) {
  const Cluster cluster =
      cluster_on({.kind = FabricKind::fat_tree, .nodes_per_leaf = 2, .oversubscription = 2}, 4, 1);
  EXPECT_THAT(rates_of(cluster, {{{0, 0}, {2, 0}}}), ElementsAre(about(50)));
  EXPECT_THAT(rates_of(cluster, {{{0, 0}, {2, 0}}, {{1, 0}, {3, 0}}}),
              ElementsAre(about(25), about(25)));
  EXPECT_THAT(rates_of(cluster, {{{0, 0}, {2, 0}}, {{3, 0}, {1, 0}}}),
              ElementsAre(about(50), about(50)));
  EXPECT_THAT(rates_of(cluster, {{{0, 0}, {1, 0}}, {{1, 0}, {0, 0}}}),
              ElementsAre(about(50), about(50)));
}

TEST(Fabric, EcmpCollidesAsTheSeedSaysAndSprayingDoesNot) {
  std::vector<std::pair<NicPlace, NicPlace>> pairs;
  pairs.reserve(8);
  for (int node = 0; node < 8; ++node) pairs.push_back({{node, 0}, {node + 8, 0}});
  const auto rates = [&](bool ecmp, std::uint64_t seed) {
    return rates_of(
        cluster_on({.kind = FabricKind::fat_tree, .nodes_per_leaf = 8, .ecmp = ecmp, .seed = seed},
                   16, 1),
        pairs);
  };
  EXPECT_THAT(rates(false, 1), testing::Each(about(50)));
  EXPECT_THAT(rates(true, 1), testing::Contains(testing::Lt(26)));
  EXPECT_THAT(rates(true, 1), testing::Pointwise(DoubleNear(1e-3), rates(true, 1)));
  EXPECT_THAT(rates(true, 1), testing::Not(testing::Pointwise(DoubleNear(1e-3), rates(true, 2))));
}

TEST(Fabric, EachKindHasItsOwnRoutes) {
  using enum ResourceKind;
  const auto route = [](Fabric fabric, Place to) {
    const Cluster cluster = cluster_on(fabric, 8);
    return kinds_along(cluster, cluster.route(Place{0, 0}, to));
  };
  const Fabric rail{.kind = FabricKind::rail, .nodes_per_leaf = 2};
  const Fabric tiers{.kind = FabricKind::fat_tree, .nodes_per_leaf = 2, .nodes_per_pod = 4};
  EXPECT_THAT(route({}, {0, 1}), ElementsAre(gpu_link));
  EXPECT_THAT(route({}, {7, 1}), ElementsAre(pcie, nic, nic, pcie));
  EXPECT_THAT(route({.kind = FabricKind::rail_only}, {7, 1}),
              ElementsAre(gpu_link, pcie, nic, nic, pcie));
  EXPECT_THAT(route({.kind = FabricKind::rail_only, .pxn = false}, {7, 1}),
              ElementsAre(pcie, nic, nic, pcie));
  EXPECT_THAT(route(rail, {1, 0}), ElementsAre(pcie, nic, nic, pcie));
  EXPECT_THAT(route(rail, {1, 1}), ElementsAre(pcie, nic, nic, uplink, uplink, pcie));
  EXPECT_THAT(route(tiers, {1, 1}), ElementsAre(pcie, nic, nic, pcie));
  EXPECT_THAT(route(tiers, {3, 1}), ElementsAre(pcie, nic, nic, uplink, uplink, pcie));
  EXPECT_THAT(route(tiers, {4, 1}), ElementsAre(pcie, nic, nic, uplink, uplink, core, core, pcie));
}

TEST(Fabric, EachSwitchAfterTheFirstAddsItsLatency) {
  const Cluster cluster = cluster_on({.kind = FabricKind::fat_tree,
                                      .nodes_per_leaf = 2,
                                      .nodes_per_pod = 4,
                                      .switch_latency = Time{1}},
                                     8);
  for (const auto& [node, switches] : {std::pair{4, 4}, {2, 2}, {4, 4}, {1, 0}}) {
    EXPECT_EQ(cluster.route(Place{0, 0}, Place{node, 0}).switching, Time(switches));
  }
}

TEST(Fabric, EveryResourceHasItsOwnName) {
  const Cluster cluster =
      cluster_on({.kind = FabricKind::rail, .nodes_per_leaf = 2, .nodes_per_pod = 4}, 7);
  std::set<std::string> names;
  for (int id = 0; id < cluster.resources(); ++id) names.insert(cluster.name(Resource{id}));
  EXPECT_EQ(std::ssize(names), cluster.resources());
}

TEST(Flows, WaitForTheirDelayTheirLimitAndEachOther) {
  const Cluster cluster = cluster_on({}, 2);
  const Bytes megabyte{1'000'000};
  const Route live = cluster.route(NicPlace{0, 0}, NicPlace{1, 0});
  const Route dead = cluster.route(NicPlace{0, 1}, NicPlace{1, 1});
  const std::vector<Flow> flows{{live, megabyte, {}, Time{3}},
                                {live, megabyte, Rate::gb_per_s(10), Time{1}, {0}},
                                {dead, megabyte},
                                {live, megabyte, {}, {}, {2}}};
  const std::vector<Time> ends =
      simulate_flows(cluster, flows, std::vector{parse_fault("dead-nic:1:1")});
  EXPECT_THAT(ends[0].count(), about(23));
  EXPECT_THAT(ends[1].count(), about(124));
  EXPECT_EQ(ends[2], kNever);
  EXPECT_EQ(ends[3], kNever);
}

}  // namespace
}  // namespace lockstep::sim
