// The C++ API gives the answers that the program gives.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <lockstep/plan.hpp>

#include "tests/support/program.hpp"

namespace lockstep {
namespace {

using testing::HasSubstr;

TEST(Api, PlansAsTheProgramDoes) {
  for (const char* algorithms : {"ring", "direct", "ce"}) {
    const api::Job job{
        .machine = "mi300x", .collective = "allgather", .bytes = 1 << 20, .algorithms = algorithms};
    const std::string flags =
        fmt::format("allgather --machine mi300x --bytes 1M --algo {}", algorithms);
    EXPECT_EQ(api::explain(job).choice.algorithm, algorithms);
    EXPECT_THAT(test::run_lockstep("plan --rank 3 " + flags).out,
                testing::EndsWith(api::plan_listing(job, 3)));
    EXPECT_NO_THROW(api::verify(job));
  }
}

TEST(Api, GivesTheProgramsReasons) {
  const api::Job job{.machine = "mi300x", .collective = "alltoallv", .bytes = 1 << 20};
  const std::string told = test::run_lockstep("explain alltoallv --machine mi300x --bytes 1M").out;
  const std::vector<std::string> reasons = api::explain(job).reasons;
  EXPECT_THAT(reasons, testing::Contains(HasSubstr("the times are for the whole call")));
  for (const std::string& reason : reasons) EXPECT_THAT(told, HasSubstr(reason));
}

TEST(Api, RefusesAJobThatMakesNoSense) {
  const api::Job good{.machine = "mi300x", .bytes = 1024};
  EXPECT_THROW(api::plan_listing(good, 8), std::invalid_argument);
  for (const api::Job& job :
       {api::Job{.machine = "mi300x", .bytes = ~0ULL}, api::Job{.machine = "mi300x", .nodes = 0},
        api::Job{.machine = "mi300x", .bytes = 1024, .channels = -1},
        api::Job{.machine = "mi300x", .algorithms = "spiral"}}) {
    EXPECT_THROW(api::explain(job), std::invalid_argument);
  }
}

}  // namespace
}  // namespace lockstep
