// The full API. tests/python holds each task's rows to the program's.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <future>
#include <lockstep/lockstep.hpp>
#include <lockstep/plan.hpp>
#include <set>
#include <thread>

#include "tests/support/program.hpp"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

api::Machine mi300x() { return api::Machine::load("mi300x"); }

/// A proof that would take far longer than a test may.
const api::Options& endless_proof() {
  static const api::Options options{{"machine", "mi300x"}, {"nodes", 4},        {"bytes", "1024G"},
                                    {"algo", "ring"},      {"proto", "simple"}, {"exact", true}};
  return options;
}

TEST(Tools, GiveTheProgramsCsv) {
  EXPECT_EQ(
      api::explain({mi300x(), 2, 4}, "allreduce", 1 << 20, {{"algo", {"ring", "tree"}}}).csv(),
      test::run_lockstep("explain allreduce --machine mi300x --nodes 2 --ranks-per-node 4 "
                         "--bytes 1M --algo ring,tree --format csv")
          .out);
  const api::Cluster uneven = api::Cluster::uneven(mi300x(), {3, 4});
  EXPECT_EQ(api::verify(uneven, "allgather", 7 << 10).number("ranks"), uneven.ranks());
}

TEST(Tools, AgreeWithTheFirstRelease) {
  const api::Job job{.machine = "mi300x", .nodes = 2, .bytes = 1 << 20};
  const api::Cluster cluster(mi300x(), 2);
  const api::Result told = api::explain(cluster, job.collective, job.bytes);
  EXPECT_EQ(told.number("predicted_us"), api::explain(job).predicted_time.count());
  EXPECT_EQ(told.text("algo"), api::explain(job).choice.algorithm);
  EXPECT_THAT(api::plan(cluster, job.collective, job.bytes, 5).listing(),
              testing::EndsWith(api::plan_listing(job, 5)));
}

TEST(Tools, ShowWhatAPlanSendsAndItsPeersReceive) {
  const api::Cluster cluster(mi300x(), 2, 2);
  const api::Options ring{{"algo", "ring"}, {"proto", "ll"}, {"channels", 2}};
  std::set<std::array<double, 3>> sent;
  std::set<std::array<double, 3>> received;
  for (int rank = 0; rank < cluster.ranks(); ++rank) {
    const api::Plan plan = api::plan(cluster, "allgather", 1 << 20, rank, ring);
    const double own = plan.number("rank");
    std::set<int> others;
    for (const api::Record& port : plan.ports()) {
      if (port.text("kind") != "fifo") continue;
      const double peer = port.number("peer");
      const bool sends = port.text("side") == "sink";
      (sends ? sent : received)
          .insert({sends ? own : peer, sends ? peer : own, port.number("channel")});
      others.insert(static_cast<int>(peer));
    }
    EXPECT_THAT(plan.peers(), testing::ElementsAreArray(others));
    EXPECT_THAT(plan.listing(), HasSubstr("2 channels, hash " + plan.text("hash")));
  }
  EXPECT_EQ(sent.size(), 4 * 2);
  EXPECT_EQ(sent, received);
  EXPECT_FALSE(api::Plan::of(api::explain(cluster, "allgather", 1 << 20)));
}

TEST(Tools, TakeSettingsOnlyFromTheirOptions) {
  const api::Settings none;
  const api::Settings tree = none.with("NCCL_ALGO", "tree");
  const auto algorithm = [](const api::Settings& settings) {
    return api::explain(mi300x(), "allreduce", 1 << 20, {{"settings", settings}}).text("algo");
  };
  EXPECT_EQ(algorithm(tree), "tree");
  EXPECT_EQ(algorithm(api::Settings{{"NCCL_ALGO", "tree"}}), "tree");
  setenv("NCCL_ALGO", "tree", 1);
  EXPECT_NE(algorithm(none), "tree");
  EXPECT_EQ(algorithm(api::Settings::from_environment()), "tree");
  unsetenv("NCCL_ALGO");
}

TEST(Tools, RefuseBadInputWithItsCause) {
  const auto refuses = [](const std::function<void()>& call, const char* cause) {
    EXPECT_THAT(call, ThrowsMessage<std::invalid_argument>(HasSubstr(cause)));
  };
  refuses([] { api::Machine::load("nonesuch"); }, "nonesuch");
  refuses([] { api::Workload::parse("allreduce"); }, "<text>:1");
  refuses([] { api::Cluster(mi300x(), 0); }, "at least one");
  refuses([] { api::Cluster(mi300x(), INT_MAX, INT_MAX); }, "at least one");
  refuses([] { api::Table::load("rccl").save("table.txt"); }, ".toml");
  refuses([] { api::Run("bake", "bread", {}).result(); }, "no task 'bake'");
  refuses([] { api::tune(std::vector<std::string>()); }, "DATA is required");
  const api::Result told = api::explain(mi300x(), "allreduce", 1024);
  refuses([&] { told.number("speed"); }, "no column 'speed'");
  refuses([&] { told.number("algo"); }, "no number");
}

TEST(Tools, StopWhenTheWatcherThrows) {
  struct Enough {};
  const auto watcher = [caller = std::this_thread::get_id()](const std::string& stage,
                                                             std::optional<double>) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    if (stage == "proving") throw Enough{};
  };
  const api::Run run("verify", "allreduce", endless_proof());
  EXPECT_THROW(run.result(watcher), Enough);
  EXPECT_THROW(run.result(), api::Cancelled);
}

TEST(Tools, StopWhenAnotherThreadCancels) {
  const api::Run run("verify", "allreduce", endless_proof());
  std::future<api::Result> waiter = std::async(std::launch::async, [run] { return run.result(); });
  EXPECT_FALSE(run.wait_for(std::chrono::milliseconds(50)));
  run.cancel();
  EXPECT_THROW(waiter.get(), api::Cancelled);
}

TEST(Tools, WaitForAsLongAsTheClockCanSay) {
  const api::Run run("verify", "allreduce", endless_proof());
  std::future<bool> ended = std::async(
      std::launch::async, [run] { return run.wait_for(std::chrono::milliseconds::max()); });
  EXPECT_EQ(ended.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  run.cancel();
  EXPECT_TRUE(ended.get());
}

TEST(Libraries, KeepToTheirOwn) {
  const auto ask = [](const char* tool, const char* library) {
    return test::run_shell(fmt::format("{} '{}/{}'", tool, LIBRARY_FOLDER, library)).out;
  };
  EXPECT_THAT(
      ask("ldd", "liblockstep.so"),
      testing::AllOf(HasSubstr("libfmt"), Not(HasSubstr("simgrid")), Not(HasSubstr("ceres"))));
  EXPECT_THAT(
      ask("nm -DC --defined-only", "liblockstep-tools.so"),
      testing::AllOf(HasSubstr("api::sweep"), Not(HasSubstr(" nccl")), Not(HasSubstr("State"))));
}

}  // namespace
}  // namespace lockstep
