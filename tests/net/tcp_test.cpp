#include "backend/net/interfaces.hpp"
#include "backend/net/name_filter.hpp"
#include "tests/net/wire.hpp"

namespace lockstep::net {
namespace {

using testing::HasSubstr;

TEST(Tcp, TheListenerDropsAStrangerAndStillTakesItsPeer) {
  // The end with the lower address dials, so the listener under test is the highest of three.
  std::unique_ptr<Nic> first = loopback_nic();
  std::unique_ptr<Nic> second = loopback_nic();
  if (second->open("", 1)->address() < first->open("", 1)->address()) std::swap(first, second);
  Wire wire(std::move(first), std::move(second));
  std::unique_ptr<Nic> other_job;
  std::unique_ptr<Connection> stranger;
  do {
    stranger.reset();
    other_job = loopback_nic({1, 2});
    stranger = other_job->open("another job", 1);
  } while (wire.far.connection->address() < stranger->address());

  stranger->connect(wire.far.connection->address());
  stranger->signal({13});
  const auto dropped = [&] {
    other_job->poll();
    return stranger->receive().has_value() || wire.far.connection->receive().has_value();
  };
  EXPECT_THAT(failure_of([&] { wire.run_until(dropped); }), HasSubstr("to another job: "));

  wire.connect();
  wire.near.connection->signal({7});
  EXPECT_EQ(wire.next_signal(wire.far)[0], 7);
}

TEST(Tcp, SignalsSentBeforeAPeerLeftAreDeliveredAndThenItsLeavingIs) {
  Wire wire(loopback_nic(), loopback_nic());
  wire.connect();
  wire.finish(wire.near.connection->signal({5}));
  wire.near.connection.reset();
  EXPECT_EQ(wire.next_signal(wire.far)[0], 5);
  EXPECT_EQ(failure_of([&] { wire.next_signal(wire.far); }),
            "lo (TCP) to the near end: the peer closed the connection");
}

TEST(Tcp, CannotReachGpuMemory) {
  std::uint64_t word = 0;
  EXPECT_EQ(loopback_nic()->register_memory({&word, 8_B, kSmallPage, Access::peer_memory}),
            nullptr);
}

TEST(NameFilter, FollowsNcclsGrammar) {
  EXPECT_TRUE(NameFilter("").accepts("mlx5_0"));
  EXPECT_TRUE(NameFilter("mlx5_1").accepts("mlx5_10"));
  EXPECT_FALSE(NameFilter("=mlx5_1").accepts("mlx5_10"));
  EXPECT_TRUE(NameFilter("=mlx5_0, mlx5_1,").accepts("mlx5_1"));
  EXPECT_FALSE(NameFilter("^mlx5").accepts("mlx5_1"));
  EXPECT_TRUE(NameFilter("^=mlx5_1").accepts("mlx5_10"));
  EXPECT_TRUE(NameFilter("mlx5_0:2").accepts("mlx5_0", 2));
  EXPECT_FALSE(NameFilter("mlx5_0:2").accepts("mlx5_0", 1));
  EXPECT_TRUE(NameFilter("=mlx5_0:2:0:1").accepts("mlx5_0", 2));
  EXPECT_FALSE(NameFilter("=mlx5_0:2:0:1").accepts("mlx5_0", 1));
  EXPECT_TRUE(NameFilter("=mlx5_0::0:1").accepts("mlx5_0", 2));
}

TEST(Interfaces, ASelectionOfNoneListsThoseThatExist) {
  EXPECT_EQ(choose_interfaces("=lo").at(0).address, "127.0.0.1");
  EXPECT_THAT([] { choose_interfaces("=absent"); },
              testing::ThrowsMessage<BadInput>(testing::ContainsRegex("=absent.*\\(.*lo")));
}

}  // namespace
}  // namespace lockstep::net
