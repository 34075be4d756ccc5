// The two commands that show a job's ranks. tests/runtime/recorder_test.cpp has what they find.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "base/files.hpp"
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

TEST(Status, ShowsEachRankOfARunningJobAsJson) {
  const auto [status, out, err] = run_shell(fmt::format(
      R"(NCCL_SOCKET_IFNAME==lo {0} bench allreduce --backend cpu --bytes 1M -n 1000000 >/dev/null &
         trap "kill $!" EXIT
         for try in $(seq 100); do
           {0} status --pid $! --watch 100 --format json | grep -F allreduce && break
           sleep 0.1
         done)",
      lockstep_program().string()));
  EXPECT_THAT(out, AllOf(ContainsRegex(R"("rank": 1, .*"state": ".*", "for_ms": [0-9])"),
                         HasSubstr("(allreduce of 262144 float, sum)")))
      << err;
}

TEST(Status, SaysWhenThereIsNoSuchJob) {
  const auto [status, out, err] = run_lockstep("status --job 1");
  EXPECT_EQ(status, 1);
  EXPECT_THAT(err, HasSubstr("no such job of this user"));
}

TEST(Dumps, MergesAFolderWritesATimelineAndMissesARank) {
  const Scratch scratch;
  run_lockstep("bench allreduce --backend cpu --ranks 3 --bytes 1K -n 2",
               "NCCL_SOCKET_IFNAME==lo LOCKSTEP_DUMP_FILE=" + scratch.path("calls"));
  const Outcome whole =
      run_lockstep(fmt::format("dumps {} --trace {}", scratch.path(""), scratch.path("t.json")));
  EXPECT_EQ(whole.status, 0) << whole.out << whole.err;
  EXPECT_THAT(read_file(scratch.path("t.json"), 1_MiB),
              AllOf(HasSubstr("rank 2 ("), HasSubstr("call 2 (allreduce of 256 float, sum)")));

  const Outcome part =
      run_lockstep(fmt::format("dumps {}-*-rank[02].workload", scratch.path("calls")));
  EXPECT_EQ(part.status, 1);
  EXPECT_THAT(part.out, HasSubstr("missing: rank 1: no dump"));
}

}  // namespace
}  // namespace lockstep::test
