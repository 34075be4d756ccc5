#include <gmock/gmock.h>

#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

using testing::HasSubstr;

TEST(Budget, SixteenPoolsOf256MiBFillTheTableOnSmallPages) {
  const std::string pools = "budget --format csv --pool-bytes 256M --page 4K --communicators ";
  const Outcome one = run_lockstep(pools + "1");
  EXPECT_EQ(one.out,
            "nic,pool_bytes,entries_4k,entries_2m,budget,verdict\n"
            "each,268435456,65536,128,1048576,fits\n");
  EXPECT_EQ(run_lockstep(pools + "16").status, 0);
  const Outcome over = run_lockstep(pools + "17");
  EXPECT_EQ(over.status, 1);
  EXPECT_THAT(over.err, HasSubstr("needs 1114112 entries on 4 KiB pages and has 1048576; put"));
}

TEST(Budget, TheJobThatOverflowsOnSmallPagesFitsOnHugeOnes) {
  const std::string job =
      "budget alltoall --machine mi355x --nodes 16 --bytes 1G --communicators 8";
  EXPECT_EQ(run_lockstep(job, "RCCL_NET_SHARED_HOST_HUGEPAGES=0").status, 1);
  EXPECT_EQ(run_lockstep(job).status, 0);
}

TEST(Budget, ALargeJobSelectsAtFewerSizesAndComesToTheSameCount) {
  // Any table of the user's makes it select at each size. This one never applies.
  const Scratch scratch;
  const std::string table = scratch.write("t.csv", "reduce,0,1,ring,ll,-1,1,2\n");
  const std::string job = "budget allreduce --machine mi355x --nodes 65 -f 4 --format csv";
  const Outcome quick = run_lockstep(job);
  EXPECT_THAT(quick.out, HasSubstr("fits"));
  EXPECT_EQ(quick.out, run_lockstep(job + " --table " + table).out);
}

TEST(Budget, RefusesWhatItCannotJudge) {
  for (const char* arguments :
       {"--machine mi355x", "--pool-bytes 1M --page 64K", "--pools 2", "--pool-bytes 1M --nodes 4",
        "alltoall --pool-bytes 1M", "allsorts --machine mi355x --nodes 2"}) {
    EXPECT_EQ(run_lockstep(std::string("budget ") + arguments).status, 2) << arguments;
  }
}

}  // namespace
}  // namespace lockstep::test
