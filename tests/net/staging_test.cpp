// What a rank's links and registrations cost when there are many of them.
#include <gmock/gmock.h>

#include <random>

#include "model/algorithms/planner.hpp"
#include "model/machine/machine_file.hpp"
#include "runtime/proxy/staging_estimate.hpp"
#include "runtime/proxy/user_buffers.hpp"

namespace lockstep::runtime {
namespace {

Bytes staged_bytes(const Topology& topology, const std::vector<Call>& group, Choice choice,
                   bool shares = true) {
  StagingEstimate estimate(topology, shares);
  for (const Plan& launch : plan_group(topology, group, std::vector(group.size(), choice), {})) {
    estimate.add(launch);
  }
  Bytes total;
  for (const NicDemand& demand : estimate.demands()) total += demand.bytes();
  return total;
}

TEST(Staging, ASmallCollectiveWithAThousandPeersTakesAFewPagesForEach) {
  const Topology topology(preset("mi355x"), 128, 8);
  const Choice direct{Algorithm::direct, Protocol::simple};
  EXPECT_LE(staged_bytes(topology, {{Collective::reducescatter, 16}}, direct), 20_MiB);
  EXPECT_LE(staged_bytes(topology, {{Collective::alltoall, 16}}, direct), 20_MiB);
}

TEST(Staging, MessagesWithAThousandPeersShareAPool) {
  const auto exchange = [](int nodes, bool shares) {
    const Topology topology(preset("mi300x"), nodes, 8);
    std::vector<Call> group;
    for (int peer = 1; peer < topology.ranks(); ++peer) {
      group.push_back({.collective = Collective::sendrecv, .sends = {{Rank{peer}, 0_B, 4_MiB}}});
      group.push_back({.collective = Collective::sendrecv, .receives = {{Rank{peer}, 0_B, 4_MiB}}});
    }
    return staged_bytes(topology, group, {Algorithm::direct, Protocol::simple}, shares);
  };
  EXPECT_LE(exchange(128, true), 450_MiB);
  EXPECT_GT(exchange(128, false), 8_GiB);
}

/// With two widths for one flow, the sender would write where the receiver never looks.
TEST(Staging, BothEndsOfEveryFlowChooseTheSameWidth) {
  const Topology topology(preset("mi300x"), 3, 2);
  for (const Collective collective : every<Collective>()) {
    for (const Choice choice : choices_for(collective)) {
      for (const std::uint64_t count : {1, 129, 3001, 50'003, 3'000'001}) {
        const Call call{collective, count};
        if (is_point_to_point(collective) || obstacle(topology, call, choice)) continue;
        std::array<std::set<FlowId>, 2> ends;
        for (int rank = 0; rank < topology.ranks(); ++rank) {
          StagingLayout layout(Rank{rank}, topology, true);
          for (const StagedPort& port : layout.ports_of(plan(topology, call, choice, Rank{rank}))) {
            ends[port.staging.sends ? 1 : 0].insert(port.flow);
          }
        }
        EXPECT_TRUE(ends[0] == ends[1])
            << name_of(collective) << ", " << name_of(choice.algorithm) << ", " << count;
      }
    }
  }
}

TEST(UserBuffers, FindsWhatASearchOfAllWouldAmongRangesThatOverlapAndRepeat) {
  std::array<std::byte, 512> memory{};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat
  const auto any_range = [&] {
    return std::pair(&memory[random() % 256], Bytes{1 + random() % (1U << random() % 9)});
  };
  UserBuffers buffers;
  std::vector<std::pair<std::byte*, Bytes>> registered;
  int hits = 0;
  for (int round = 0; round < 5000; ++round) {
    const auto added = round % 7 == 1 ? registered.back() : any_range();
    buffers.add(added.first, added.second, {nullptr});
    registered.push_back(added);
    if (registered.size() > 12) {
      const auto dropped = registered.begin() + static_cast<int>(random() % registered.size());
      buffers.remove(dropped->first, dropped->second);
      registered.erase(dropped);
    }
    const auto sought = any_range();
    const bool held = std::ranges::any_of(registered, [&](const auto& range) {
      return range.first <= sought.first &&
             sought.first + sought.second.count <= range.first + range.second.count;
    });
    ASSERT_EQ(buffers.reaches(sought.first, sought.second), held) << "round " << round;
    hits += held ? 1 : 0;
  }
  EXPECT_GT(hits, 500);
}

}  // namespace
}  // namespace lockstep::runtime
