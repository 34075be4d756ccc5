#include "runtime/bootstrap/route.hpp"

#include <gmock/gmock.h>

#include <asio/error.hpp>

namespace lockstep::runtime {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Key;

class RouteWithASpare : public testing::Test {
 public:
  /// Its asker waits for so long, or without end.
  std::uint64_t ask(std::optional<std::chrono::hours> wait) {
    ControlRoute::Open question{[this](const Answer& answer) { heard.push_back(answer.kind); }};
    if (wait) question.deadline = ControlRoute::Clock::now() + *wait;
    return route.add(std::move(question));
  }

  /// How often it dials again while no path works, up to 10.
  int redials() {
    int count = 0;
    while (count < 10 && route.reroute(asio::error::timed_out)) ++count;
    return count;
  }

  ControlRoute route{{{Name("first"), 1}, {Name("spare"), 1}}, 0};
  std::vector<Answer::Kind> heard;
};

TEST_F(RouteWithASpare, TriesEveryAddressForAQuestionThatIsNoLongerAwaitedAndThenKeepsIt) {
  const std::uint64_t overdue = ask(std::chrono::hours(-1));
  EXPECT_EQ(redials(), 2);
  const std::uint64_t next = ask(std::chrono::hours(1));
  EXPECT_THAT(route.open(), ElementsAre(Key(overdue), Key(next)));
}

TEST_F(RouteWithASpare, DialsForAsLongAsSomeoneWaits) {
  ask(std::chrono::hours(1));
  EXPECT_EQ(redials(), 10);
  EXPECT_THAT(heard, IsEmpty());
}

TEST_F(RouteWithASpare, TellsAnAskerWithNoDeadlineOnceEveryAddressHasFailed) {
  ask(std::nullopt);
  EXPECT_EQ(redials(), 2);
  EXPECT_THAT(heard, ElementsAre(Answer::Kind::silent));
  EXPECT_THAT(route.open(), IsEmpty());
}

TEST_F(RouteWithASpare, GivesUpOnAPeerThatRefuses) {
  ask(std::chrono::hours(1));
  EXPECT_FALSE(route.reroute(asio::error::connection_refused));
  EXPECT_THAT(heard, ElementsAre(Answer::Kind::gone));
}

}  // namespace
}  // namespace lockstep::runtime
