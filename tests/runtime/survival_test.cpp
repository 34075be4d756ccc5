// A rank is killed or stopped at each phase of creation, split, shrink and window registration.
// Every survivor must name it, and no other rank, and the survivors must then get a communicator
// that works.
//
// A phase is the time before one of the victim's control messages. TEST_SEED picks the victims.
#include <sys/socket.h>

#include <csignal>
#include <random>
#include <thread>

#include "tests/runtime/checked_call.hpp"

namespace {
std::atomic<int> messages_until_signal = -1;
std::atomic<int> fatal_signal = 0;
}  // namespace

// The linker sends every call of send here.
extern "C" ssize_t real_send(int, const void*, std::size_t, int) asm("__real_send");
extern "C" ssize_t counted_send(int, const void*, std::size_t, int) asm("__wrap_send");
ssize_t counted_send(int socket, const void* data, std::size_t size, int flags) {
  if (messages_until_signal >= 0 && messages_until_signal.fetch_sub(1) == 0)
    std::ignore = raise(fatal_signal);
  return real_send(socket, data, size, flags);
}

namespace lockstep::test {
namespace {

constexpr int kRanksAtStart = 4;

struct Fault {
  int phase;
  int victim;
  int signal;
  bool blocking;
};

/// One rank's way through a fault.
class Ordeal {
 public:
  Ordeal(Process& self, const Fault& fault) : self_(self), fault_(fault) {}

  int rank() const { return self_.rank; }
  int victim() const { return fault_.victim; }
  Process& process() const { return self_; }

  /// The result of a call on `comm`, once it has been carried out.
  ncclResult_t finish(ncclResult_t result, const ncclComm_t& comm) const {
    return result == ncclSuccess && !fault_.blocking ? when_settled(comm) : result;
  }

  ncclComm_t join() const {
    self_.barrier();
    ncclComm_t comm = self_.join();
    EXPECT_OK(when_settled(comm));
    return comm;
  }

  /// If the victim has fewer messages to send than the phase, it meets its end afterwards.
  ncclResult_t during(const std::function<ncclResult_t()>& operation) const {
    if (rank() == victim()) self_.publish("victim", std::to_string(getpid()));
    self_.barrier();
    if (rank() != victim()) return operation();
    fatal_signal = fault_.signal;
    messages_until_signal = fault_.phase;
    operation();
    for (;;) std::ignore = raise(fault_.signal);
  }

  /// A rank whose operation went through learns of the fault in its next call.
  void expect_named(ncclResult_t result, ncclComm_t comm, int victims_rank) const {
    if (result == ncclSuccess) result = CheckedCall(comm, {.count = 1}).outcome();
    EXPECT_EQ(result, ncclRemoteError);
    // A failed connection is described with both of its ends: "of rank 0 (host a) to rank 1".
    const std::string diagnosis = ncclGetLastError(comm);
    const std::size_t peer = diagnosis.find(") to rank");
    const std::string blame = diagnosis.substr(peer == std::string::npos ? 0 : peer);
    EXPECT_THAT(blame, testing::HasSubstr(fmt::format("rank {}", victims_rank)));
    EXPECT_THAT(blame,
                testing::Not(testing::ContainsRegex(fmt::format("rank [^{}]", victims_rank))));
  }

  void shrink(ncclComm_t comm, std::vector<int> excluded) const {
    ncclComm_t survivors = nullptr;
    ASSERT_OK(finish(ncclCommShrink(comm, excluded.data(), static_cast<int>(excluded.size()),
                                    &survivors, nullptr, NCCL_SHRINK_ABORT),
                     comm));
    expect_right(survivors, {.count = 10});
    EXPECT_OK(ncclCommDestroy(survivors));
  }

  /// A stopped victim must stay so until all are done.
  void leave() const {
    self_.publish(fmt::format("done-{}", rank()));
    if (fault_.signal != SIGSTOP || rank() != (victim() + 1) % kRanksAtStart) return;
    for (int other = 0; other < kRanksAtStart; ++other) {
      if (other != victim()) self_.await(fmt::format("done-{}", other));
    }
    kill(std::stoi(self_.await("victim")), SIGKILL);
  }

 private:
  Process& self_;
  Fault fault_;
};

/// Kills at each phase. A stop costs a time-out, so it comes at one phase in each round or so.
/// Before `first_known_phase` no peer knows the victim's address, so a death costs a time-out too.
void at_every_phase(int ranks_per_host, int phases, int first_known_phase,
                    const std::function<void(const Ordeal&)>& body) {
  const char* seed = std::getenv("TEST_SEED");
  std::mt19937 random(seed != nullptr ? std::stoul(seed) : 17);
  const auto below = [&](unsigned limit) { return static_cast<int>(random() % limit); };
  std::vector<Fault> faults;
  for (int phase = 0; phase < phases; ++phase) {
    faults.push_back({phase, below(kRanksAtStart), SIGKILL, below(2) == 0});
    if (phase % 4 == 0)
      faults.push_back({phase + below(4), below(kRanksAtStart), SIGSTOP, below(2) == 0});
  }
  std::vector<JobShape> shapes;
  for (const Fault& fault : faults) {
    JobShape& shape = shapes.emplace_back(JobShape{.ranks = kRanksAtStart, .killed = fault.victim});
    shape.ranks_per_host = ranks_per_host;
    shape.variables["NCCL_COMM_BLOCKING"] = fault.blocking ? "1" : "0";
    if (fault.signal == SIGSTOP || fault.phase < first_known_phase) {
      shape.variables["LOCKSTEP_TIMEOUT_MS"] = "4000";
    }
  }
  in_processes(shapes, [&](Process& self, std::size_t job) {
    const Fault& fault = faults[job];
    SCOPED_TRACE(fmt::format("signal {} to rank {} at phase {}, blocking {}", fault.signal,
                             fault.victim, fault.phase, fault.blocking));
    const Ordeal ordeal(self, fault);
    body(ordeal);
    ordeal.leave();
  });
}

TEST(Survival, OfCreation) {
  at_every_phase(0, 24, 3, [](const Ordeal& ordeal) {
    Process& self = ordeal.process();
    const ncclUniqueId id = self.shared_id();
    ncclComm_t comm = nullptr;
    const ncclResult_t result = ordeal.during(
        [&] { return ordeal.finish(ncclCommInitRank(&comm, self.ranks, id, self.rank), comm); });
    ordeal.expect_named(result, comm, ordeal.victim());
    // If creation failed for some survivors and not for others, they would now miss each other.
    if (result == ncclSuccess) {
      ordeal.shrink(comm, {ordeal.victim()});
    } else {
      ncclComm_t anew = nullptr;
      setenv("LOCKSTEP_TIMEOUT_MS", "120000", 1);
      ASSERT_OK(ncclCommInitRank(&anew, self.ranks - 1,
                                 self.shared_id(ordeal.victim() == 0 ? 1 : 0),
                                 self.rank - (self.rank > ordeal.victim() ? 1 : 0)));
      expect_right(anew, {.count = 10});
      EXPECT_OK(ncclCommDestroy(anew));
    }
    EXPECT_OK(ncclCommAbort(comm));
  });
}

/// Rank 0's call fails for want of rank 2, and rank 1 hears of it before it has asked how its
/// creation or its split went. Had that failed for it alone, the two would not meet in a shrink.
TEST(Survival, ALaterFailureDoesNotHideThatANonBlockingStepSucceeded) {
  const JobShape shape{3, {{"NCCL_COMM_BLOCKING", "0"}}};
  in_processes(std::vector{shape, shape}, [](Process& self, std::size_t splits) {
    ncclComm_t comm = self.join();
    ncclComm_t child = nullptr;
    if (splits == 1) {
      ASSERT_OK(when_settled(comm));
      ASSERT_OK(ncclCommSplit(comm, 0, 0, &child, nullptr));
    }
    int ranks = 0;
    ASSERT_OK(ncclCommCount(splits == 1 ? child : comm, &ranks));
    self.barrier();
    if (self.rank == 2) EXPECT_OK(ncclCommAbort(comm));
    self.barrier();
    if (self.rank == 0) EXPECT_EQ(CheckedCall(comm, {.count = 1}).outcome(), ncclRemoteError);
    if (self.rank == 1) {
      while (*ncclGetLastError(comm) == '\0') std::this_thread::yield();
      EXPECT_OK(when_settled(comm));
    }
    if (self.rank != 2) EXPECT_EQ(when_settled(comm), ncclRemoteError);
    self.barrier();
    if (self.rank != 2) EXPECT_OK(ncclCommAbort(comm));
    EXPECT_OK(ncclCommAbort(child));
  });
}

/// The ranks change their order, and one is alone in its colour.
void split_and_shrink(const Ordeal& ordeal) {
  ncclComm_t comm = ordeal.join();
  ncclComm_t child = nullptr;
  const ncclResult_t result = ordeal.during([&] {
    return ordeal.finish(
        ncclCommSplit(comm, ordeal.rank() == 1 ? 1 : 0, -ordeal.rank(), &child, nullptr), comm);
  });
  ordeal.expect_named(result, comm, ordeal.victim());
  ordeal.shrink(comm, {ordeal.victim()});
  for (ncclComm_t failed : {child, comm}) EXPECT_OK(ncclCommAbort(failed));
}

TEST(Survival, OfASplit) { at_every_phase(0, 24, 0, split_and_shrink); }
TEST(Survival, OfASplitAcrossHosts) { at_every_phase(1, 32, 0, split_and_shrink); }

TEST(Survival, OfAShrink) {
  at_every_phase(0, 20, 0, [](const Ordeal& ordeal) {
    ncclComm_t comm = ordeal.join();
    ncclComm_t child = nullptr;
    int excluded = (ordeal.victim() + 2) % kRanksAtStart;
    const ncclResult_t result = ordeal.during([&] {
      if (ordeal.rank() == excluded) return ncclSuccess;
      return ordeal.finish(ncclCommShrink(comm, &excluded, 1, &child, nullptr, 0), comm);
    });
    if (ordeal.rank() != excluded) {
      const bool renumbered = result == ncclSuccess && ordeal.victim() > excluded;
      ordeal.expect_named(result, child, ordeal.victim() - (renumbered ? 1 : 0));
      ordeal.shrink(comm, {excluded, ordeal.victim()});
    }
    for (ncclComm_t failed : {child, comm}) EXPECT_OK(ncclCommAbort(failed));
  });
}

TEST(Survival, OfAWindowRegistration) {
  at_every_phase(2, 12, 0, [](const Ordeal& ordeal) {
    ncclComm_t comm = ordeal.join();
    void* memory = nullptr;
    ncclWindow_t window = nullptr;
    ASSERT_OK(ncclMemAlloc(&memory, 4096));
    const ncclResult_t result = ordeal.during([&] {
      return ordeal.finish(
          ncclCommWindowRegister(comm, memory, 4096, &window, NCCL_WIN_COLL_SYMMETRIC), comm);
    });
    ordeal.expect_named(result, comm, ordeal.victim());
    ordeal.shrink(comm, {ordeal.victim()});
    EXPECT_OK(ncclCommAbort(comm));
    EXPECT_OK(ncclMemFree(memory));
  });
}

}  // namespace
}  // namespace lockstep::test
