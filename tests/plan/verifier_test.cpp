// Each test breaks a proved plan in one way, and checks that the verifier says how.
#include "model/verify/verifier.hpp"

#include <gmock/gmock.h>

#include "base/error.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/planned_job.hpp"

namespace lockstep {
namespace {

test::PlannedJob proved_job(Collective collective, Choice choice, bool registered = false) {
  test::PlannedJob job({test::mesh_machine(4), 1, 4}, collective, 256_MiB, choice,
                       DataType::float32, Rank{0}, registered);
  job.prove();
  return job;
}

test::PlannedJob ring_job(Collective collective = Collective::allreduce) {
  return proved_job(collective, {Algorithm::ring, Protocol::simple, 12});
}

test::PlannedJob zero_copy_job() {
  return proved_job(Collective::allreduce, {Algorithm::direct, Protocol::simple, 1}, true);
}

void expect_refuted(const test::PlannedJob& job, const char* cause) {
  for (const Depth depth : {Depth::shapes, Depth::every_step}) {
    EXPECT_THAT([&] { job.prove(depth); },
                testing::ThrowsMessage<Failure>(testing::HasSubstr(cause)));
  }
}

TEST(Verifier, RunsTwoPassesOfEachDistinctComponent) {
  const test::PlannedJob job = ring_job();
  const Proof proof = job.prove();
  EXPECT_EQ(proof.components, 12);
  EXPECT_LT(proof.components_run, 12);
  EXPECT_LT(proof.steps * 5, job.prove(Depth::every_step).steps);
}

TEST(Verifier, CatchesADroppedStep) {
  test::PlannedJob job = ring_job();
  --job.plans[2].instructions[1].repeat;
  expect_refuted(job, "rank 2, thread block 0");
}

TEST(Verifier, CatchesADroppedLastReceive) {
  test::PlannedJob job = proved_job(Collective::broadcast, {Algorithm::direct, Protocol::ll, 1});
  job.plans[3].thread_blocks.clear();
  expect_refuted(job, "waits for room at rank 3, which has no thread block for that FIFO");
}

TEST(Verifier, CatchesAShiftedOffsetInATwinChannel) {
  test::PlannedJob job = ring_job(Collective::allgather);
  job.plans[1].loops.back().output.base += 16_B;
  expect_refuted(job, "comes from input byte");
}

TEST(Verifier, CatchesAChangedSize) {
  test::PlannedJob job = ring_job();
  job.plans[1].loops[7].slice -= 16_B;
  expect_refuted(job, "which sent");
}

TEST(Verifier, CatchesAWindowThatAllRanksCutShort) {
  test::PlannedJob job = ring_job();
  for (Plan& plan : job.plans) plan.loops[7].end -= 16_B;
  expect_refuted(job, "not each written once");
}

TEST(Verifier, CatchesAWindowThatRunsPastItsBlock) {
  test::PlannedJob job = ring_job(Collective::reducescatter);
  for (Plan& plan : job.plans) plan.loops.back().end += 16_B;
  expect_refuted(job, "runs past byte");
}

TEST(Verifier, CatchesTheWrongBlock) {
  test::PlannedJob job = proved_job(Collective::alltoall, {Algorithm::direct});
  std::swap(job.plans[0].walks[4], job.plans[0].walks[5]);
  expect_refuted(job, "data from the wrong ranks");
}

TEST(Verifier, CatchesAContributionCountedTwice) {
  test::PlannedJob job = zero_copy_job();
  Plan& plan = job.plans[0];
  plan.ports[plan.instructions[2].first_port + 1].peer = Rank{2};
  expect_refuted(job, "data from the wrong ranks");
}

TEST(Verifier, CatchesAnAverageDividedTwiceOrNever) {
  test::PlannedJob twice = ring_job();
  twice.plans[0].instructions[3].finishes = true;
  expect_refuted(twice, "finishes a value twice");
  test::PlannedJob never = ring_job();
  never.plans[0].instructions[2].finishes = false;
  expect_refuted(never, "never finished");
}

TEST(Verifier, CatchesMoreInFlightThanAFifoHolds) {
  test::PlannedJob job = ring_job();
  for (Plan& plan : job.plans) plan.loops[0].slices = 8;
  expect_refuted(job, "which closes a cycle");
}

// Two passes would fit in the FIFOs, so a verifier that ran only those would miss this.
TEST(Verifier, CatchesADeadlockThatNeedsTheFifosToFill) {
  test::PlannedJob job = proved_job(Collective::sendrecv, {Algorithm::direct, Protocol::simple, 1});
  for (Plan& plan : job.plans) plan.thread_blocks = {{0, 2}};
  expect_refuted(job, "waits for room at");
}

TEST(Verifier, CatchesASliceLargerThanASlot) {
  test::PlannedJob job = ring_job();
  for (Plan& plan : job.plans) plan.loops[0].slice += 16_B;
  expect_refuted(job, "larger than a FIFO slot");
}

TEST(Verifier, CatchesPeerAccessOutsideTheBarriers) {
  test::PlannedJob early = zero_copy_job();
  for (Plan& plan : early.plans) plan.thread_blocks = {{1, 2}};
  expect_refuted(early, "may not have entered the call");
  test::PlannedJob late = zero_copy_job();
  for (Plan& plan : late.plans) plan.thread_blocks = {{0, 2}};
  expect_refuted(late, "may leave the call");
}

TEST(Verifier, CatchesAPlanThatIsRightOnlyOutOfPlace) {
  test::PlannedJob job = zero_copy_job();
  for (Plan& plan : job.plans) {
    // Every rank now folds all of every input into its own output alone.
    plan.instructions[2].sinks = 1;
    plan.loops[1].input = plan.loops[1].output = {};
    plan.loops[1].end = 256_MiB;
  }
  expect_refuted(job, "in place");
}

TEST(Verifier, CatchesCallsThatDoNotMatch) {
  test::PlannedJob job = ring_job();
  ++job.groups[3][0].count;
  expect_refuted(job, "ranks 0 and 3 disagree on call 0");
}

}  // namespace
}  // namespace lockstep
