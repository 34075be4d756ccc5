#include "runtime/network/port_agreement.hpp"

#include <gmock/gmock.h>

namespace lockstep::runtime {
namespace {

using testing::ElementsAre;
using Rails = std::vector<std::vector<int>>;

PortList working(std::string owner, const std::vector<std::string>& names) {
  return {std::move(owner), names, std::vector<std::string>(names.size())};
}

TEST(PortAgreement, MatchesListsOfOneLengthByPosition) {
  const std::array lists{working("a", {"mlx5_0", "mlx5_2"}), working("b", {"mlx5_2", "mlx5_4"})};
  EXPECT_EQ(agree_on_ports(lists).rails, (Rails{{0, 0}, {1, 1}}));
}

TEST(PortAgreement, FindsByNameWhichNicAHostLacks) {
  const std::array lists{working("a", {"n0", "n1", "n2"}), working("b", {"n0", "n2"})};
  const PortAgreement agreement = agree_on_ports(lists);
  EXPECT_EQ(agreement.rails, (Rails{{0, 0}, {2, 1}}));
  EXPECT_THAT(agreement.losses, ElementsAre("b has no NIC n1"));
}

TEST(PortAgreement, KeepsTheFirstNicsOfHostsThatShareNoNames) {
  const std::array lists{working("a", {"ionic_0"}), working("b", {"mlx5_0", "mlx5_1"})};
  EXPECT_EQ(agree_on_ports(lists).rails, (Rails{{0, 0}}));
}

}  // namespace
}  // namespace lockstep::runtime
