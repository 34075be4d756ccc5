#include <gmock/gmock.h>

#include "base/files.hpp"
#include "model/names.hpp"
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

using testing::HasSubstr;
using testing::Not;

const std::string kLocalOnly = "NCCL_SOCKET_IFNAME==lo ";
const std::string kWithoutGpus = "CUDA_VISIBLE_DEVICES=-1 HIP_VISIBLE_DEVICES=-1 ";

TEST(Conform, RunsOnlyWhatTheFlagsAllow) {
  const auto [status, out, err] = run_lockstep(
      "conform --backend cpu --ranks 3 --algo tree,ce --proto simple --bytes 8K --format csv",
      kLocalOnly);
  EXPECT_EQ(status, 0) << err;
  EXPECT_EQ(out,
            "algo,proto,buffers,calls,wrong\n"
            "tree,simple,ordinary,102,0\n"
            "tree,simple,registered,82,0\n"
            "ce,simple,registered,20,0\n");
}

TEST(Conform, DoesNotPassWhenNothingRan) {
  const auto [status, out, err] =
      run_lockstep("conform --backend cpu --algo hierarchical --proto ll", kLocalOnly);
  EXPECT_EQ(status, 2);
  EXPECT_THAT(err, HasSubstr("none of the choices"));
}

TEST(Doctor, SaysThatThereIsNoGpuAndChecksTheCpu) {
  const Scratch folder;
  const auto [status, out, err] =
      run_lockstep("doctor -o " + folder.path("report"),
                   kLocalOnly + kWithoutGpus + "LOCKSTEP_SECRET=swordfish");
  EXPECT_EQ(status, 0) << out;
  EXPECT_THAT(out, Not(HasSubstr("swordfish")));
  EXPECT_EQ(read_file(folder.path("report"), 1_MiB), out);
  for (const char* text : {"No GPU was found", "locked memory", " 0 wrong values", "busbw"}) {
    EXPECT_THAT(out, HasSubstr(text));
  }
  EXPECT_THAT(out, Not(HasSubstr("PROBLEM")));
}

TEST(Doctor, GoesOnAfterAFailedCheckAndListsItInTheVerdict) {
  const Scratch folder;
  const auto [status, out, err] = run_lockstep(
      "doctor -o " + folder.path("report"), kLocalOnly + kWithoutGpus + "LOCKSTEP_TIMEOUT_MS=soon");
  EXPECT_EQ(status, 1);
  const std::string report = read_file(folder.path("report"), 1_MiB);
  const std::string verdict = report.substr(report.find("== Verdict"));
  EXPECT_THAT(verdict, HasSubstr("LOCKSTEP_TIMEOUT_MS"));
  EXPECT_THAT(verdict, HasSubstr("`lockstep conform"));
  EXPECT_THAT(verdict, HasSubstr("`lockstep bench alltoall"));
}

}  // namespace
}  // namespace lockstep::test
