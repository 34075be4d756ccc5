// Jobs that go wrong: each must end in an error that says who is at fault.
#include <csignal>
#include <thread>

#include "base/files.hpp"
#include "model/workload/workload.hpp"
#include "tests/runtime/checked_call.hpp"

ncclResult_t ncclCommDump(ncclComm_t comm, std::unordered_map<std::string, std::string>& facts);

namespace lockstep::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

/// A rank that only sent learns of a failure later.
ncclResult_t eventual_error(ncclComm_t comm) {
  ncclResult_t error = ncclSuccess;
  while (ncclCommGetAsyncError(comm, &error) == ncclSuccess && error == ncclSuccess) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return error;
}

void skip_call_five(Process& self) {
  self.barrier();
  ncclComm_t comm = self.join();
  for (int call = 1; call < 5; ++call) expect_right(comm);
  if (self.rank != 2) {
    EXPECT_EQ(CheckedCall(comm, {.count = 1000}).issue(), ncclRemoteError);
    EXPECT_THAT(ncclGetLastError(comm),
                AllOf(HasSubstr("call 5 (allreduce of 1000 float"), HasSubstr("at step "),
                      HasSubstr(fmt::format("rank 2 (host {}) has not entered",
                                            std::getenv("ABSENT_HOST"))),
                      Not(ContainsRegex("rank [013]"))));
  }
  EXPECT_EQ(eventual_error(comm), ncclRemoteError);
  self.barrier();
  EXPECT_OK(ncclCommDestroy(comm));
}

TEST(Diagnosis, NamesTheRankThatNeverEntersACallAndNoneThatWaited) {
  // In a ring, rank 0 waits for rank 3, which only waits itself.
  in_processes(
      {4, {{"LOCKSTEP_TIMEOUT_MS", "2500"}, {"NCCL_ALGO", "ring"}, {"ABSENT_HOST", "node1"}}, 2},
      skip_call_five);
}

struct Disagreement {
  check::Case first;  ///< rank 0's
  check::Case rest;
  const char* diagnosis;
};

TEST(Diagnosis, GivesBothValuesWhenRanksDisagree) {
  using enum Collective;
  const std::vector<Disagreement> cases{
      {{allreduce, 409'600},
       {allreduce, 409'598},
       "count .*rank 0 .* has 409600, but rank . .* has 409598"},
      {{allreduce, 4}, {allreduce, 400'000}, "count .* has 4, but .* has 400000"},
      {{broadcast, 99, DataType::int8},
       {broadcast, 99},
       "number of bytes .* has 99, but .* has 396"},
      {{allreduce, 99, DataType::int32},
       {allreduce, 99},
       "data type .* has int32, but .* has float"},
      {{.count = 99, .op = Operator::max}, {.count = 99}, "operator .* has max, but .* has sum"},
      {{broadcast, 99},
       {.collective = broadcast, .count = 99, .root = Rank{1}},
       "root .* has 0, but .* has 1"},
      {{reduce, 99},
       {.collective = reduce, .count = 99, .root = Rank{2}},
       "root .* has 0, but .* has 2"},
      {{allgather, 99}, {allreduce, 99}, "collective .* has allgather, but .* has allreduce"},
      {{sendrecv, 99}, {sendrecv, 98}, "count .* has 99, but .* has 98"}};
  const auto disagree = [&](Process& self) {
    for (const auto& [first, rest, diagnosis] : cases) {
      SCOPED_TRACE(diagnosis);
      ncclComm_t comm = self.join();
      {
        const check::Case& mine = self.rank == 0 ? first : rest;
        CheckedCall call(comm, mine);
        if (call.issue() == ncclSuccess) {
          EXPECT_EQ(call.wrong(), "") << "wrong data was reported as success";
        }
      }
      EXPECT_EQ(eventual_error(comm), ncclInvalidUsage);
      EXPECT_THAT(ncclGetLastError(comm), ContainsRegex(diagnosis));
      self.barrier();
      EXPECT_OK(ncclCommAbort(comm));
    }
  };
  in_processes({.ranks = 3}, disagree);
  in_processes({.ranks = 3, .ranks_per_host = 1}, disagree);
}

/// Rank 0's first call waits for nobody, so rank 1 is offered the steps of the wrong one.
TEST(Diagnosis, NoRankTakesTheStepsOfALikeCallBeforeOrAfter) {
  in_processes({}, [](Process& self) {
    int value = 1;
    const auto expect_failure = [&](ncclComm_t comm, ncclResult_t result, const char* diagnosis) {
      if (self.rank == 1) {
        EXPECT_EQ(result, ncclInvalidUsage);
      }
      EXPECT_EQ(eventual_error(comm), ncclInvalidUsage);
      EXPECT_THAT(ncclGetLastError(comm), ContainsRegex(diagnosis));
      self.barrier();
      EXPECT_OK(ncclCommAbort(comm));
    };
    ncclComm_t comm = self.join();
    ncclBcast(&value, 1, ncclInt, self.rank, comm, nullptr);
    expect_failure(comm, ncclBcast(&value, 1, ncclInt, 0, comm, nullptr),
                   "root in call 1 .* has 0, but .* has 1");
  });
}

/// Calls until one fails. Rank 1 is killed in the middle of one.
ncclResult_t call_until_rank_one_dies(Process& self, ncclComm_t comm) {
  std::vector<float> values(1 << 20);
  const auto call = [&] {
    return ncclAllReduce(values.data(), values.data(), values.size(), ncclFloat, ncclSum, comm,
                         nullptr);
  };
  ncclResult_t result = call();
  std::jthread killer;
  if (self.rank == 1) {
    killer = std::jthread([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      self.publish("killed");
      kill(getpid(), SIGKILL);
    });
  }
  while (result == ncclSuccess) result = call();
  return result;
}

TEST(Diagnosis, SurvivorsOfAKilledRankFormANewCommunicator) {
  in_processes({.ranks = 4, .killed = 1}, [](Process& self) {
    ncclComm_t comm = self.join();
    std::jthread aborter;
    if (self.rank == 0) {
      aborter = std::jthread([&] {
        self.await("killed");
        EXPECT_OK(ncclCommAbort(comm));
      });
    }
    EXPECT_NE(call_until_rank_one_dies(self, comm), ncclSuccess);
    if (self.rank != 0) {
      // A rank may have all that it needs from rank 1, and be held up by rank 0 alone.
      EXPECT_THAT(ncclGetLastError(comm),
                  ContainsRegex("rank 1 .* has gone|rank 0 .* has aborted"));
    }

    ncclComm_t survivors = nullptr;
    ASSERT_OK(ncclCommInitRank(&survivors, 3, self.shared_id(), std::max(self.rank - 1, 0)));
    expect_all_right(survivors);
    EXPECT_OK(ncclCommDestroy(survivors));
    if (self.rank != 0) {
      EXPECT_OK(ncclCommDestroy(comm));
    }
  });
}

TEST(Diagnosis, SurvivorsShrinkAFailedCommunicator) {
  in_processes({.ranks = 3, .ranks_per_host = 1, .killed = 1}, [](Process& self) {
    ncclComm_t comm = self.join();
    EXPECT_EQ(call_until_rank_one_dies(self, comm), ncclRemoteError);
    EXPECT_THAT(ncclGetLastError(comm), HasSubstr("rank 1 (host node1)"));
    int dead = 1;
    ncclComm_t survivors = nullptr;
    ASSERT_OK(ncclCommShrink(comm, &dead, 1, &survivors, nullptr, NCCL_SHRINK_ABORT));
    EXPECT_OK(ncclCommAbort(comm));
    expect_all_right(survivors);
    EXPECT_OK(ncclCommDestroy(survivors));
  });
}

TEST(Diagnosis, NamesAPeerThatLeftInsteadOfSending) {
  in_processes({}, [](Process& self) {
    ncclComm_t comm = self.join();
    expect_right(comm);
    if (int value = 0; self.rank == 0) {
      EXPECT_EQ(ncclRecv(&value, 1, ncclInt, 1, comm, nullptr), ncclRemoteError);
      EXPECT_THAT(ncclGetLastError(comm), HasSubstr("rank 1 (host node0)"));
    }
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Diagnosis, NamesAPeerThatLeftInsteadOfSplitting) {
  in_processes({}, [](Process& self) {
    ncclComm_t comm = self.join();
    if (ncclComm_t child = nullptr; self.rank == 0) {
      EXPECT_EQ(ncclCommSplit(comm, 0, 0, &child, nullptr), ncclRemoteError);
      EXPECT_STREQ(ncclGetLastError(comm), "ncclCommSplit: rank 1 (host node0) has gone");
    }
    EXPECT_OK(ncclCommDestroy(comm));
  });
}

TEST(Diagnosis, DeregisteringAndAbortingDoNotWaitForAStalledCall) {
  in_processes({2, {{"LOCKSTEP_TIMEOUT_MS", "2000000000"}}, 1}, [](Process& self) {
    ncclComm_t comm = self.join();
    std::vector<float> values(1024);
    void* registration = nullptr;
    ASSERT_OK(ncclCommRegister(comm, values.data(), values.size() * sizeof(float), &registration));
    void* memory = nullptr;
    ncclWindow_t window = nullptr;
    ASSERT_OK(ncclMemAlloc(&memory, 4096));
    ASSERT_OK(ncclCommWindowRegister(comm, memory, 4096, &window, NCCL_WIN_COLL_SYMMETRIC));
    expect_right(comm, {.count = 1});
    self.barrier();
    backend::OwnedStream stream = runtime::communicator_of(comm)->device().create_stream();
    float value = 0;
    if (self.rank == 0) {
      EXPECT_OK(ncclAllReduce(&value, &value, 1, ncclFloat, ncclSum, comm, stream.get()));
      EXPECT_OK(ncclCommDeregister(comm, registration));
      EXPECT_OK(ncclCommWindowDeregister(comm, window));
      EXPECT_OK(ncclCommAbort(comm));
    }
    self.barrier();
    if (self.rank == 1) {
      EXPECT_OK(ncclCommAbort(comm));
    }
  });
}

TEST(Diagnosis, RanksCompareOnlyTheSettingsThatShapePlans) {
  in_processes({.ranks = 3}, [](Process& self) {
    if (self.rank == 2) setenv("NCCL_IB_HCA", "mlx5_3", 1);
    EXPECT_OK(ncclCommDestroy(self.join()));
    if (self.rank == 2) setenv("NCCL_PROTO", "LL", 1);
    ncclComm_t comm = nullptr;
    EXPECT_EQ(ncclCommInitRank(&comm, self.ranks, self.shared_id(), self.rank), ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(nullptr), AllOf(HasSubstr("NCCL_PROTO"), HasSubstr("rank 2")));
  });
}

TEST(Diagnosis, TheLastCallsAreDumpedAsAWorkload) {
  in_processes({}, [](Process& self) {
    setenv("LOCKSTEP_DUMP_FILE", self.path("calls").c_str(), 1);
    ncclComm_t comm = self.join();
    expect_right(comm, {Collective::allgather, 100, DataType::float16});
    expect_right(comm, {.collective = Collective::broadcast, .count = 7, .root = Rank{1}});
    std::unordered_map<std::string, std::string> facts;
    EXPECT_OK(ncclCommDump(comm, facts));
    EXPECT_THAT(facts["last calls"], HasSubstr("call 2 (broadcast of 7 float, root 1)"));
    EXPECT_OK(ncclCommDestroy(comm));
    self.barrier();

    std::vector<Workload> dumps;
    for (const auto& file : std::filesystem::directory_iterator(self.path(""))) {
      if (file.path().extension() != ".workload") continue;
      dumps.push_back(parse_workload(read_file(file.path(), 1_MiB), file.path()));
    }
    ASSERT_EQ(dumps.size(), 2U);
    for (const Workload& dump : dumps) {
      ASSERT_EQ(dump.operations.size(), 2U);
      EXPECT_EQ(dump.ranks, 2);
      EXPECT_EQ(dump.operations[0].collective, Collective::allgather);
      EXPECT_EQ(dump.operations[0].bytes, 400_B);
      EXPECT_EQ(dump.operations[1].root, Rank{1});
    }
  });
}

}  // namespace
}  // namespace lockstep::test
