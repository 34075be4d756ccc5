#include "runtime/bootstrap/mesh.hpp"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <latch>
#include <thread>

#include "model/names.hpp"

namespace lockstep::runtime {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

/// Runs `body(i)` on `threads` threads, and returns what each threw.
std::vector<std::string> errors_of(int threads, const std::function<void(int)>& body) {
  std::vector<std::string> errors(threads);
  std::vector<std::jthread> running;
  running.reserve(threads);
  for (int i = 0; i < threads; ++i) {
    running.emplace_back([&, i] {
      try {
        body(i);
      } catch (const Error& error) {
        errors[i] = error.what();
      }
    });
  }
  running.clear();
  return errors;
}

MeshOptions impatient() { return {.wait_limit = {std::chrono::milliseconds(1500)}}; }

/// A bare connection to a meeting point.
class Stranger {
 public:
  Stranger(const JobId& job, const Packet& words) : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in to{AF_INET, htons(job.meeting_point.port), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&to), sizeof to), 0);
    EXPECT_EQ(write(socket_, words.data(), words.size()), ssize_t(words.size()));
  }
  ~Stranger() { close(socket_); }

  bool is_dropped() const {
    constexpr int kPatienceMs = 30'000;
    pollfd closing{socket_, POLLIN};
    char byte = 0;
    return poll(&closing, 1, kPatienceMs) == 1 && read(socket_, &byte, 1) <= 0;
  }

 private:
  int socket_;
};

TEST(Mesh, GathersEveryRanksPacketOverATree) {
  constexpr int kRanks = 21;
  const JobId job = open_rendezvous(MeshOptions().local);
  const auto errors = errors_of(kRanks, [&](int rank) {
    Mesh mesh(job, Rank{rank}, kRanks, {});
    const std::vector<Packet> table = mesh.all_gather("a test", Packet(rank, 'x'));
    for (int other = 0; other < kRanks; ++other) EXPECT_EQ(table.at(other), Packet(other, 'x'));
    EXPECT_LE(mesh.acquaintances().size(), 3U);
  });
  EXPECT_THAT(errors, Each(IsEmpty()));
}

TEST(Mesh, CarriesMailInOrderAndAnswersQuestions) {
  const JobId job = open_rendezvous(MeshOptions().local);
  const auto errors = errors_of(2, [&](int rank) {
    Mesh mesh(job, Rank{rank}, 2, {});
    const Rank peer{1 - rank};
    mesh.serve(Service::probe, [](Rank from, std::string_view question) {
      if (question.empty()) throw Failure("ask me something");
      return fmt::format("{} from {}", question, from);
    });
    for (const char* body : {"first", "second"}) mesh.send(peer, "tag", body);
    EXPECT_EQ(mesh.receive(peer, "tag"), "first");
    EXPECT_EQ(mesh.receive(peer, "tag"), "second");
    EXPECT_EQ(mesh.try_receive(peer, "tag"), std::nullopt);
    EXPECT_EQ(mesh.ask(Service::probe, peer, "hello"), fmt::format("hello from {}", rank));
    EXPECT_THAT([&] { mesh.ask(Service::probe, peer, ""); },
                testing::ThrowsMessage<Failure>(HasSubstr("ask me something")));
    mesh.barrier("the end");
  });
  EXPECT_THAT(errors, Each(IsEmpty()));
}

TEST(Mesh, DropsStrangersWithoutDisturbingTheJob) {
  const JobId job = open_rendezvous(MeshOptions().local);
  const Stranger mute(job, "");
  const Stranger stalled(job, "abc");
  const Stranger wrong_secret(job, pack(Secret{job.secret[0], ~job.secret[1]}));
  const Stranger oversized(job, pack(job.secret, std::uint64_t{1}, ~std::uint32_t{0}, 0));
  EXPECT_TRUE(wrong_secret.is_dropped());
  EXPECT_TRUE(oversized.is_dropped());
  EXPECT_THAT(errors_of(3, [&](int rank) { const Mesh mesh(job, Rank{rank}, 3, {}); }),
              Each(IsEmpty()));
}

TEST(Mesh, NamesTheRankThatNeverJoins) {
  const JobId job = open_rendezvous(MeshOptions().local);
  EXPECT_THAT(errors_of(3, [&](int i) { const Mesh mesh(job, Rank{i + i / 2}, 4, impatient()); }),
              Each(HasSubstr("rank 2 did not join")));
}

TEST(Mesh, RefusesARankThatJoinsTwiceOrCountsDifferently) {
  JobId job = open_rendezvous(MeshOptions().local);
  EXPECT_THAT(errors_of(2, [&](int) { const Mesh mesh(job, Rank{1}, 2, {}); }),
              Each(HasSubstr("rank 1 joined twice")));
  job = open_rendezvous(MeshOptions().local);
  EXPECT_THAT(errors_of(2, [&](int i) { const Mesh mesh(job, Rank{i}, 2 + i, impatient()); }),
              Each(AllOf(HasSubstr("rank 0 expects 2"), HasSubstr("rank 1 expects 3"))));
}

TEST(Mesh, SaysWhenTheMeetingPointIsGone) {
  const JobId job = open_rendezvous(MeshOptions().local);
  dismiss_rendezvous(job, MeshOptions().local);
  EXPECT_THROW(Mesh(job, Rank{1}, 2, {}), Failure);
  EXPECT_THROW(Mesh(JobId{.format = 0}, Rank{1}, 2, {}), BadInput);
}

TEST(Mesh, BlamesTheRankThatSkipsAGatherAndNotThoseThatWait) {
  constexpr int kRanks = 6;
  const JobId job = open_rendezvous(MeshOptions().local);
  std::latch done(kRanks);
  errors_of(kRanks, [&](int rank) {
    Mesh mesh(job, Rank{rank}, kRanks, impatient());
    if (rank != 4) {
      EXPECT_THAT([&] { mesh.barrier("a test"); },
                  testing::ThrowsMessage<Failure>(
                      AllOf(HasSubstr("rank 4 (host localhost)"), Not(HasSubstr("rank 1")))));
    }
    done.arrive_and_wait();
  });
}

}  // namespace
}  // namespace lockstep::runtime
