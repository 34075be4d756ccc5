#include "sweep/step_range.hpp"

#include <gmock/gmock.h>

#include "base/tokens.hpp"
#include "sweep/replayed_step.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/program.hpp"

namespace lockstep::sweep {
namespace {

class StepRange : public testing::Test {
 protected:
  ReplayedStep played(const std::string& statements) {
    workload_ = parse_workload("lockstep-workload 2\n" + statements, "step");
    return replay(job_, workload_, {});
  }

  tuner::Job job_{{test::mesh_machine(1), 4, 1}, {}, {}};
  Workload workload_;
  Range call_ = job_.outlook(Collective::allreduce, 256_MiB).range;
  double call_us_ = played("allreduce 256M").replay.step().count();
};

TEST_F(StepRange, OnlyTheCallsOfAWorkloadAreInDoubt) {
  const ReplayedStep step = played("compute 10ms\nallreduce 256M");
  const double time = step.replay.step().count();
  EXPECT_GT(call_.high / call_.low, 1.5);
  EXPECT_EQ(step.replay.jobs[0].lines.at(0).range.high, call_.high);
  EXPECT_NEAR(time * step.ranges.at(0).low, 10'000 + call_us_ * call_.low, 1);
  EXPECT_NEAR(time * step.ranges.at(0).high, 10'000 + call_us_ * call_.high, 1);
}

TEST_F(StepRange, AHiddenCallCountsOnlyIfItMayOutlastTheComputation) {
  const auto beside = [&](double computation_us) {
    const ReplayedStep step =
        played(fmt::format("allreduce 256M stream=side\ncompute {:.0f}us", computation_us));
    const double time = step.replay.step().count();
    return std::pair(time * step.ranges.at(0).low, time * step.ranges.at(0).high);
  };
  EXPECT_NEAR(beside(3 * call_us_).second, 3 * call_us_, 1);
  EXPECT_NEAR(beside(1.1 * call_us_).second, call_us_ * call_.high, 1);
  EXPECT_NEAR(beside(0.9 * call_us_).first, 0.9 * call_us_, 1);
}

TEST_F(StepRange, ComputationAndCallsErrApart) {
  const ReplayedStep step = played(fmt::format("compute {:.0f}us\nallreduce 256M", call_us_));
  EXPECT_NEAR(step_range(workload_, step.replay.jobs[0], call_).high - 1,
              (call_.high - 1) / std::sqrt(2), 1e-3);
}

TEST(StepRangeCommands, PrintItAfterTheOtherColumns) {
  for (const auto& [command, ending] :
       {std::pair{
            "replay " + test::source_path("datasets/workloads/tensor-parallel.workload").string(),
            "most_us,time_low_us,time_high_us\n"},
        {"step --model gpt3-6.7b --gpus 8 --global-batch 8",
         "origin,predicted_low_s,predicted_high_s\n"}}) {
    const test::Outcome outcome = test::run_lockstep(command + " --machine mi300x --format csv");
    EXPECT_THAT(outcome.out, testing::HasSubstr(ending)) << outcome.err;
    const Tokens last =
        split_list(std::string_view(outcome.out).substr(0, outcome.out.size() - 1), ',');
    EXPECT_GT(number_in<double>(last.back()).value(),
              1.01 * number_in<double>(last[last.size() - 2]).value());
  }
}

TEST(KernelRange, IsNarrowOnlyForFiguresThatWereFitted) {
  EXPECT_EQ(kernel_range({.traffic_factor = 2}).high, kernel_range({}).high);
  EXPECT_LT(kernel_range({.fitted_runs = 3}).high, kernel_range({}).high);
}

TEST_F(StepRange, AMessageHasOneToo) {
  const ReplayedStep step = played("send 1M to=1 on=0\nrecv 1M from=0 on=1");
  EXPECT_GT(step.ranges.at(0).high, 1.2);
}

}  // namespace
}  // namespace lockstep::sweep
