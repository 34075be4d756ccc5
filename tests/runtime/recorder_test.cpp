// What `lockstep status` and `lockstep dumps` find in real jobs.
#include <unistd.h>

#include <csignal>
#include <thread>

#include "runtime/recorder/dump_file.hpp"
#include "runtime/recorder/findings.hpp"
#include "tests/runtime/checked_call.hpp"
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

using runtime::Finding;
using runtime::JobRecords;
using std::chrono::milliseconds;
using testing::ElementsAre;
using testing::HasSubstr;

/// With no ranks or text if there is none.
Finding finding_in(const JobRecords& job, Finding::Kind kind) {
  for (const Finding& finding : runtime::examine(job).all) {
    if (finding.kind == kind) return finding;
  }
  return {kind};
}

/// Asks until the job has such a finding, for a minute at most.
JobRecords status_with(ncclComm_t comm, Finding::Kind kind, milliseconds watch = {}) {
  const std::vector<runtime::LocalJob> jobs = runtime::find_local_jobs();
  const auto ours = std::ranges::find(jobs, runtime::communicator_of(comm)->job_number(),
                                      &runtime::LocalJob::number);
  if (ours == jobs.end()) throw Failure("the job is not listed");
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  for (;; std::this_thread::sleep_for(milliseconds(200))) {
    JobRecords job = runtime::ask_status(*ours, watch);
    if (!finding_in(job, kind).text.empty() || std::chrono::steady_clock::now() > deadline)
      return job;
  }
}

ncclComm_t join_with_dumps(Process& self) {
  setenv("LOCKSTEP_DUMP_FILE", self.path("calls").c_str(), 1);
  return self.join();
}

JobRecords dumps_of(const Process& self) {
  return runtime::load_dumps(std::vector{self.path("")}).at(0);
}

TEST(Recorder, StatusAndDumpsNameTheStuckRankAndTheLateOneAmongSixteen) {
  constexpr int kLate = 11;
  constexpr int kStuck = 5;
  constexpr int kCalls = 60;
  const auto expect_both = [&](const JobRecords& job) {
    const Finding stuck = finding_in(job, Finding::Kind::stuck);
    EXPECT_THAT(stuck.ranks, ElementsAre(Rank{kStuck}));
    EXPECT_THAT(stuck.text, HasSubstr("rank 5 (host node0) has not entered the call"));
    EXPECT_THAT(finding_in(job, Finding::Kind::straggler).ranks, ElementsAre(Rank{kLate}));
    EXPECT_EQ(job.at(0).current_call()->ordinal, kCalls + 1);
    EXPECT_EQ(job.at(0).current_call()->progress.state, runtime::CallProgress::State::running);
    EXPECT_EQ(job.at(kStuck).current_call()->progress.state, runtime::CallProgress::State::done);
  };
  in_processes({16, {{"LOCKSTEP_BACKEND", "cpu"}}}, [&](Process& self) {
    ncclComm_t comm = join_with_dumps(self);
    float value = 0;
    const auto call = [&] {
      return ncclAllReduce(&value, &value, 1, ncclFloat, ncclSum, comm, nullptr);
    };
    for (int i = 0; i < kCalls; ++i) {
      if (self.rank == kLate) std::this_thread::sleep_for(milliseconds(5));
      ASSERT_OK(call());
    }
    if (self.rank == kStuck) {
      expect_both(status_with(comm, Finding::Kind::stuck));
    } else {
      EXPECT_EQ(call(), ncclRemoteError);
    }
    EXPECT_OK(ncclCommAbort(comm));
    self.barrier();
    if (self.rank == 0) expect_both(dumps_of(self));
  });
}

TEST(Recorder, StatusTimesTheReplaysOfAGraphOnAnotherHost) {
  in_processes({2, {{"NCCL_IB_DISABLE", "1"}}, 1}, [](Process& self) {
    ncclComm_t comm = self.join();
    backend::Device& device = runtime::communicator_of(comm)->device();
    {
      const backend::OwnedStream stream = device.create_stream();
      const CheckedCall call(comm, {.count = 4}, stream.get());
      std::vector<backend::Graph> graphs;
      while (graphs.size() < 12) {
        device.begin_capture(stream.get());
        ASSERT_OK(call.issue());
        graphs.push_back(device.end_capture(stream.get()));
      }
      self.barrier();
      std::jthread asker([&] {
        if (self.rank == 1) return;
        const JobRecords job = status_with(comm, Finding::Kind::straggler, milliseconds(300));
        EXPECT_THAT(finding_in(job, Finding::Kind::straggler).ranks, ElementsAre(Rank{1}));
        self.publish("seen");
      });
      for (int pass = 0;; ++pass) {
        for (const backend::Graph& graph : graphs) {
          if (self.rank == 1) std::this_thread::sleep_for(milliseconds(15));
          device.replay(graph, stream.get());
          device.synchronize(stream.get());
        }
        const std::string next = fmt::format("after-{}", pass);
        if (self.rank == 0)
          self.publish(next, std::filesystem::exists(self.path("seen")) ? "stop" : "");
        if (self.await(next) == "stop") break;
      }
    }
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Recorder, ARankThatIsStoppedAndThenKilledIsMissing) {
  in_processes({.ranks = 3, .killed = 0}, [](Process& self) {
    ncclComm_t comm = join_with_dumps(self);
    expect_right(comm);
    if (self.rank == 0) self.publish("victim", std::to_string(getpid()));
    self.barrier();
    if (self.rank == 0) std::ignore = raise(SIGSTOP);
    if (self.rank == 1) {
      const Finding missing =
          finding_in(status_with(comm, Finding::Kind::missing), Finding::Kind::missing);
      EXPECT_EQ(missing.text, "rank 0 (host node0): no answer, so stopped or cut off");
      kill(std::stoi(self.await("victim")), SIGKILL);
    }
    EXPECT_EQ(CheckedCall(comm, {.count = 1000}).outcome(), ncclRemoteError);
    EXPECT_OK(ncclCommAbort(comm));
    if (self.rank == 2) return;
    self.await("finished-2");
    EXPECT_THAT(finding_in(dumps_of(self), Finding::Kind::missing).ranks, ElementsAre(Rank{0}));
  });
}

TEST(Recorder, DumpsNameTheCallThatDiffersAndTheRankThatMadeIt) {
  in_processes({.ranks = 3}, [](Process& self) {
    ncclComm_t comm = join_with_dumps(self);
    expect_right(comm);
    // The odd one comes last, so that no rank has failed before it makes the call.
    if (self.rank == 0) status_with(comm, Finding::Kind::stuck);
    EXPECT_EQ(CheckedCall(comm, {.count = self.rank == 0 ? 999U : 1000U}).outcome(),
              ncclInvalidUsage);
    EXPECT_OK(ncclCommAbort(comm));
    self.barrier();
    const Finding differs = finding_in(dumps_of(self), Finding::Kind::differs);
    EXPECT_THAT(differs.ranks, ElementsAre(Rank{0}));
    EXPECT_THAT(differs.text, testing::ContainsRegex("collective number 2: .*count.* has 999"));
  });
}

/// Ten all-reduces, 10 ms apart, that end together. Each rank has a host of its own.
JobRecords punctual_job(int ranks) {
  JobRecords job;
  for (int rank = 0; rank < ranks; ++rank) {
    runtime::FlightRecord& record = job.emplace_back(runtime::FlightRecord{7, Rank{rank}, ranks});
    record.host = fmt::format("h{}", rank);
    for (std::uint64_t number = 1; number <= 10; ++number) {
      const runtime::Instant start(milliseconds(10 * number));
      record.calls.push_back({.number = number,
                              .ordinal = ++record.collectives,
                              .signature = {.count = 1},
                              .bytes = 4_B,
                              .progress = {.state = runtime::CallProgress::State::done,
                                           .precise = true,
                                           .issued = start,
                                           .started = start,
                                           .ended = start + milliseconds(6)}});
    }
  }
  return job;
}

TEST(Recorder, AClockThatIsAheadMakesNoStragglerAndHidesNone) {
  JobRecords job = punctual_job(4);
  for (runtime::CallRecord& call : job[2].calls) {
    call.progress.started += milliseconds(700);
    call.progress.ended += milliseconds(700);
  }
  EXPECT_THAT(runtime::examine(job).all, testing::IsEmpty());
  for (runtime::CallRecord& call : job[1].calls) call.progress.started += milliseconds(5);
  EXPECT_EQ(finding_in(job, Finding::Kind::straggler).text,
            "rank 1 (host h1): last in 10 of 10 collectives, and usually 5.0 ms after the others");
}

TEST(Recorder, RanksThatAllWaitForEachOtherAreADeadlockAndNobodysFault) {
  JobRecords job = punctual_job(2);
  for (runtime::FlightRecord& record : job) {
    record.awaited = {Rank{1 - index(record.rank)}};
    record.stalled = milliseconds(3000);
  }
  EXPECT_THAT(finding_in(job, Finding::Kind::deadlock).text, HasSubstr("wait for each other"));
  EXPECT_THAT(finding_in(job, Finding::Kind::stuck).ranks, testing::IsEmpty());
}

TEST(Recorder, ADumpIsReadAsItWasWrittenAndRefusedIfItIsDamaged) {
  runtime::FlightRecord record = punctual_job(2)[1];
  record.host = "a host";
  record.failure = "two\nlines # and more";
  record.awaited = {Rank{0}};
  const std::string text = runtime::record_text(record);
  EXPECT_EQ(runtime::record_text(runtime::parse_record(text, "d")), text);
  for (const auto& [damaged, complaint] :
       {std::pair<std::string, const char*>{text.substr(0, text.rfind("#@")), "d: it is cut short"},
        {text + text, "one '#@ record' line"},
        {text + "#@ awaits 2", "d:17: expected a number from 0 to 1, not '2'"},
        {"lockstep-workload 1\nallreduce 4\n", "can only be replayed"}}) {
    const std::string& bad = damaged;
    EXPECT_THAT([&] { runtime::parse_record(bad, "d"); },
                testing::ThrowsMessage<BadInput>(HasSubstr(complaint)));
  }
}

}  // namespace
}  // namespace lockstep::test
