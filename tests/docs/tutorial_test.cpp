#include <gtest/gtest.h>

#include "tests/support/machines.hpp"
#include "tests/support/planned_job.hpp"
#include "tutorial_algorithm.hpp"

namespace lockstep {
namespace {

TEST(Tutorial, ItsAlgorithmIsProvedFromEveryRoot) {
  ASSERT_TRUE(kBinomial.supports(Collective::broadcast));
  for (int ranks = 2; ranks <= 17; ++ranks) {
    for (int root = 0; root < ranks; ++root) {
      // The planner does not know the algorithm, so it takes the place of a ring's moves.
      const Choice choice{.channels = 1};
      test::PlannedJob job({test::mesh_machine(1), ranks, 1}, Collective::broadcast, 16_MiB, choice,
                           DataType::float32, Rank{root});
      for (Plan& plan : job.plans) {
        const Task task{job.topology, job.groups[index(plan.rank)][0], choice};
        PlanBuilder builder(plan.rank);
        kBinomial.emit({task, plan.rank, 0, plan.loops[0]}, builder);
        plan = std::move(builder).finish({0});
      }
      EXPECT_EQ(job.prove().fifos, ranks - 1) << ranks << " ranks, root " << root;
    }
  }
}

}  // namespace
}  // namespace lockstep
