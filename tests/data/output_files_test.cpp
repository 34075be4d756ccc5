// Writing results loses nothing that was there, and an interrupted result is still well formed.
#include <gmock/gmock.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "tests/support/program.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr std::string_view kTwoRivals =
    "collective,bytes,time_us,ranks,nodes,algo,proto\n"
    "allreduce,4096,10,8,1,ring,ll\nallreduce,4096,20,8,1,ring,simple\n";

TEST(WriteFile, KeepsTheModeAndFollowsLinks) {
  const test::Scratch scratch;
  const std::string path = scratch.write("table", "old");
  const fs::perms mode = fs::perms::owner_all | fs::perms::group_write;
  fs::permissions(path, mode);
  fs::create_symlink("table", scratch.path("link"));
  write_file(scratch.path("link"), "new");
  EXPECT_EQ(read_file(path, 1_KiB), "new");
  EXPECT_EQ(fs::status(path).permissions(), mode);
  fs::remove(path);
  write_file(scratch.path("link"), "again");
  EXPECT_EQ(read_file(path, 1_KiB), "again");
}

TEST(WriteFile, LeavesAReadOnlyFileAlone) {
  const test::Scratch scratch;
  const std::string path = scratch.write("table", "old");
  fs::permissions(path, fs::perms::owner_read);
  EXPECT_THAT([&] { write_file(path, "new"); },
              testing::ThrowsMessage<BadInput>(HasSubstr("read-only")));
  EXPECT_EQ(read_file(path, 1_KiB), "old");
}

TEST(Outputs, AForgottenNameCostsNoMeasurement) {
  const test::Scratch scratch;
  const std::string other = scratch.write("s2.csv", kTwoRivals);
  const std::string table = scratch.path("table.csv");
  const std::string raw = read_file(test::source_path("tests/data/samples/rccl-tests.csv"), 1_MiB);
  for (const std::string_view kept :
       {kTwoRivals, std::string_view(raw), std::string_view("file,nodes\na,2\n")}) {
    const std::string first = scratch.write("s1.csv", kept);
    for (const std::string& command : {std::string("tune -o"), "tune -o " + table + " --report",
                                       std::string("calibrate --machine mi300x -o")}) {
      const test::Outcome run = test::run_lockstep(fmt::format("{} {} {}", command, first, other));
      EXPECT_EQ(run.status, 2) << command;
      EXPECT_THAT(run.err, HasSubstr("holds measurements")) << command;
      EXPECT_EQ(read_file(first, 1_MiB), kept);
    }
  }
  // Its own earlier outputs may be replaced.
  const std::string again =
      fmt::format("tune {} -o {} --report {}", other, table, scratch.path("page.html"));
  for (int run = 0; run < 2; ++run) EXPECT_EQ(test::run_lockstep(again).status, 0);
}

TEST(Outputs, AreCheckedBeforeAnyInputIsRead) {
  const test::Scratch scratch;
  for (const char* command : {"tune absent.csv -o", "calibrate absent.csv --machine mi300x -o",
                              "compare a b --report", "topo --machine absent.xml -o"}) {
    EXPECT_THAT(test::run_lockstep(fmt::format("{} {}", command, scratch.path("no/t.csv"))).err,
                HasSubstr("there is no folder"))
        << command;
  }
  EXPECT_THAT(
      test::run_lockstep(fmt::format("tune absent.csv -o {0} --report {0}", scratch.path("t.csv")))
          .err,
      HasSubstr("two outputs"));
}

TEST(Outputs, ASignalLeavesWholeJson) {
  for (const auto& [signal, status] : {std::pair("INT", 130), std::pair("TERM", 143)}) {
    const test::Scratch scratch;
    // The sweep would take hours. A shell's background job ignores SIGINT unless it is told not to.
    const test::Outcome run = test::run_shell(fmt::format(
        "NCCL_SOCKET_IFNAME=lo env --default-signal {0} bench allreduce --backend cpu --ranks 1 -b "
        "1K -e 1G -n 2000 --format json > {1} & "
        "while ! grep -q time_us {1} && kill -0 $!; do sleep 0.05; done; kill -{2} $!; wait $!",
        test::lockstep_program().string(), scratch.write("rows.json", ""), signal));
    EXPECT_EQ(run.status, status) << run.err;
    EXPECT_THAT(read_file(scratch.path("rows.json"), 1_MiB),
                AllOf(testing::StartsWith("[\n"), testing::EndsWith("}\n]\n")));
  }
}

}  // namespace
}  // namespace lockstep
