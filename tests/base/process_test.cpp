#include "base/process.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>

#include "base/error.hpp"

namespace lockstep {
namespace {

TEST(ChildProcess, DeliversMessagesAndThenItsEnd) {
  const ChildProcess child("the child", [](const ChildProcess::Send& send) {
    send("");
    send(std::string(100 << 10, 'x'));
  });
  EXPECT_EQ(child.receive(), "");
  EXPECT_EQ(child.receive(), std::string(100 << 10, 'x'));
  EXPECT_EQ(child.receive(), std::nullopt);
}

TEST(ChildProcess, RethrowsAnErrorAsItsOwnKind) {
  const ChildProcess refusing("the child", [](const auto&) { throw BadInput("no {}", "size"); });
  EXPECT_THAT([&] { refusing.receive(); }, testing::ThrowsMessage<BadInput>("no size"));
  const ChildProcess failing("the child", [](const auto&) { throw std::runtime_error("lost"); });
  EXPECT_THAT([&] { failing.receive(); }, testing::ThrowsMessage<Failure>("lost"));
}

TEST(ChildProcess, TellsACrashFromAnEnd) {
  const ChildProcess child("the child", [](const auto&) { std::raise(SIGKILL); });
  EXPECT_THAT([&] { child.receive(); },
              testing::ThrowsMessage<Failure>(testing::HasSubstr("the child crashed")));
}

TEST(ChildProcess, IsEndedWhenTheParentStopsWaiting) {
  pid_t id = 0;
  {
    const ChildProcess child("the child", [](const ChildProcess::Send& send) {
      send(std::to_string(getpid()));
      pause();
    });
    id = std::stoi(child.receive().value());
    EXPECT_THROW(child.receive([] { throw Failure("enough"); }), Failure);
  }
  EXPECT_EQ(kill(id, 0), -1);
}

}  // namespace
}  // namespace lockstep
