// The last rank's cables are pulled while the job makes call after call, and checks each.
#include <future>
#include <thread>

#include "base/files.hpp"
#include "model/machine/machine_file.hpp"
#include "tests/runtime/cables.hpp"
#include "tests/runtime/checked_call.hpp"
#include "tests/runtime/on_double.hpp"
#include "tests/support/guest.hpp"

namespace lockstep::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

enum class Traffic : std::uint8_t { calls, graph, offloaded, puts };

/// A rank that makes one kind of call for as long as the last rank's script runs.
class Victim {
 public:
  Victim(Process& self, std::size_t job, int nics) : self_(self), cables_(self, job, nics) {
    // One GPU, so that both NICs are its own.
    if (is_on_double()) setenv("NCCL_TOPO_FILE", one_gpu_file().c_str(), 1);
    setenv("NCCL_DEBUG", "WARN", 1);
    setenv("NCCL_DEBUG_FILE", log_of(self.rank).c_str(), 1);
    comm_ = self.join();
    communicator_ = runtime::communicator_of(comm_);
    device_ = &communicator_->device();
  }

  ncclComm_t comm() const { return comm_; }
  const Cables& cables() const { return cables_; }
  /// The lower rank of a connection tells its story.
  std::string log() const { return read_file(log_of(0), 1_MiB); }

  /// Waits until there are so many such lines.
  bool logs(std::string_view phrase, int times = 1) const {
    for (int tries = 0; tries < 3000; ++tries) {
      const std::string text = log();
      int found = 0;
      for (auto at = text.find(phrase); at != std::string::npos; at = text.find(phrase, at + 1))
        ++found;
      if (found >= times) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    return false;
  }

  void endure(Traffic traffic, const std::function<void()>& script) {
    const std::function<void(std::uint64_t)> round = prepare(traffic);
    std::future<void> running;
    if (self_.rank == self_.ranks - 1) running = std::async(std::launch::async, script);
    for (std::uint64_t seed = 1; !testing::Test::HasFailure(); ++seed) {
      round(seed);
      const bool goes_on = running.valid() && running.wait_for(std::chrono::milliseconds(2)) !=
                                                  std::future_status::ready;
      if (!anyone(goes_on)) break;
    }
    if (running.valid()) running.get();
  }

 private:
  static constexpr Bytes kWindow = 1_MiB;

  std::string log_of(int rank) const { return self_.path(fmt::format("log-{}", rank)); }

  std::string one_gpu_file() const {
    Machine machine = preset("mi300x");
    set_gpu_count(machine, 1);
    for (Nic& nic : machine.nics) nic.attachment = machine.gpus[0];
    const std::string name = fmt::format("machine-{}.toml", self_.rank);
    self_.publish(name, machine_toml(machine));
    return self_.path(name);
  }

  bool anyone(std::uint8_t flag) {
    if (flag_.device == nullptr) flag_ = device_->allocate(1_B, backend::MemoryKind::pinned);
    *flag_.on_host<std::uint8_t>() = flag;
    EXPECT_OK(ncclAllReduce(flag_.device, flag_.device, 1, ncclUint8, ncclMax, comm_, nullptr));
    device_->synchronize(nullptr);
    return *flag_.on_host<std::uint8_t>() != 0;
  }

  std::function<void(std::uint64_t)> prepare(Traffic traffic) {
    if (traffic == Traffic::offloaded || traffic == Traffic::puts) {
      memory_ = device_->allocate(kWindow, backend::MemoryKind::device);
      EXPECT_OK(ncclCommWindowRegister(comm_, memory_.device, kWindow.count, &window_,
                                       NCCL_WIN_COLL_SYMMETRIC));
    }
    if (traffic == Traffic::puts) return [this](std::uint64_t seed) { put_round(seed); };
    if (traffic == Traffic::graph) stream_ = device_->create_stream();
    const check::Case gather{
        .collective = Collective::allgather, .count = 40'001, .registered = true};
    call_.emplace(comm_, traffic == Traffic::offloaded ? gather : check::Case{.count = 150'001},
                  stream_.get(), memory_.device);
    if (stream_) {
      device_->begin_capture(stream_.get());
      EXPECT_OK(call_->issue());
      graph_ = device_->end_capture(stream_.get());
    }
    return [this](std::uint64_t seed) {
      call_->refill(seed);
      if (graph_) {
        device_->replay(graph_, stream_.get());
      } else {
        EXPECT_OK(call_->issue());
      }
      EXPECT_EQ(call_->wrong(), "") << "round " << seed;
    };
  }

  /// A signal that was counted twice would let the wait of a later round end before its data.
  void put_round(std::uint64_t seed) {
    const Bytes half = kWindow / 2;
    std::vector<std::uint64_t> words(half / 8_B, seed);
    auto* on_host = reinterpret_cast<std::byte*>(words.data());
    device_->copy_now({memory_.device, on_host, half});
    ncclWaitSignalDesc_t wait{.opCnt = 1, .peer = 1 - self_.rank};
    EXPECT_OK(ncclPutSignal(memory_.device, half.count, ncclUint8, wait.peer, window_, half.count,
                            0, 0, 0, comm_, nullptr));
    EXPECT_OK(ncclWaitSignal(1, &wait, comm_, nullptr));
    device_->synchronize(nullptr);
    device_->copy_now({on_host, memory_.device + half.count, half});
    EXPECT_EQ(std::ranges::count(words, seed), std::ssize(words));
  }

  Process& self_;
  Cables cables_;
  ncclComm_t comm_ = nullptr;
  std::shared_ptr<runtime::Communicator> communicator_;  ///< keeps the device for what follows
  backend::Device* device_ = nullptr;
  backend::Memory flag_;
  backend::Memory memory_;
  ncclWindow_t window_ = nullptr;
  backend::OwnedStream stream_;
  std::optional<CheckedCall> call_;
  backend::Graph graph_;
};

JobShape cabled(int ranks, std::map<std::string, std::string> variables = {}) {
  variables.insert({{"NCCL_IB_DISABLE", in_guest() ? "0" : "1"},
                    {"NCCL_SOCKET_IFNAME", in_guest() ? "=lo" : "nic"},
                    {"LOCKSTEP_FAILOVER_MS", in_guest() ? "1000" : "300"},
                    {"LOCKSTEP_NET_OFFLOAD", "1"},
                    {"NCCL_MIN_NCHANNELS", "2"},
                    {"NCCL_MAX_NCHANNELS", "2"},
                    {"NCCL_ALGO", "ring"},
                    {"NCCL_BUFFSIZE", "131072"}});
  return {ranks, std::move(variables), 1};
}

struct Loss {
  Traffic traffic;
  int nic;  ///< over TCP, the first also has the control connections
  int ranks = 2;
};

void lose_links_for_good(const std::vector<Loss>& losses) {
  std::vector<JobShape> shapes;
  shapes.reserve(losses.size());
  for (const Loss& loss : losses) shapes.push_back(cabled(loss.ranks));
  in_processes(shapes, [&](Process& self, std::size_t job) {
    const Loss loss = losses[job];
    Victim victim(self, job, 2);
    const Cables& cables = victim.cables();
    victim.endure(loss.traffic, [&] {
      EXPECT_TRUE(cables.carries_data(loss.nic));
      EXPECT_TRUE(loss.traffic == Traffic::puts || cables.carries_data(1 - loss.nic));
      cables.cut(loss.nic);
      EXPECT_TRUE(victim.logs("now goes by"));
      EXPECT_TRUE(cables.carries_data(1 - loss.nic));
    });
    // These need connections that nobody had opened before the cut.
    expect_all_right(victim.comm());
    if (loss.ranks > 2) {
      ncclComm_t child = nullptr;
      ASSERT_OK(ncclCommSplit(victim.comm(), 0, 0, &child, nullptr));
      expect_right(child);
      EXPECT_OK(ncclCommDestroy(child));
    }
    EXPECT_OK(ncclCommDestroy(victim.comm()));
    self.barrier();
    if (self.rank == self.ranks - 1) cables.mend(loss.nic);
  });
}

void flap(Process& self, std::size_t job) {
  Victim victim(self, job, 2);
  const Cables& cables = victim.cables();
  victim.endure(Traffic::calls, [&] {
    for (int flaps = 1; flaps <= 2; ++flaps) {
      EXPECT_TRUE(cables.carries_data(0) && cables.carries_data(1));
      cables.cut(0);
      EXPECT_TRUE(victim.logs("now goes by", 2 * flaps));
      cables.mend(0);
      EXPECT_TRUE(victim.logs("is back on its own NICs", 2 * flaps));
    }
    for (const int milliseconds : {10, 100, 300}) {
      cables.cut(1);
      std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
      cables.mend(1);
    }
    EXPECT_TRUE(cables.carries_data(0) && cables.carries_data(1));
  });
  EXPECT_OK(ncclCommDestroy(victim.comm()));
}

TEST(Failover, CallsGraphsAndPutsOutliveEitherLink) {
  if (!enter_own_network()) return;
  std::vector<Loss> losses{
      {Traffic::calls, 0, 3}, {Traffic::calls, 1}, {Traffic::graph, 0}, {Traffic::puts, 0}};
  // TCP cannot read GPU memory.
  if (!is_on_double()) losses.push_back({Traffic::offloaded, 1});
  lose_links_for_good(losses);
}

TEST(Failover, ALinkThatFlapsIsTakenBack) {
  if (enter_own_network()) in_processes(std::vector{cabled(2)}, flap);
}

TEST(Failover, InterfacesThatNobodyNamedAreSparesAndShareTheLoad) {
  if (!enter_own_network()) return;
  in_processes(cabled(2, {{"NCCL_SOCKET_IFNAME", ""}}), [](Process& self) {
    Victim victim(self, 0, 3);
    victim.endure(Traffic::calls, [&] {
      EXPECT_TRUE(victim.cables().carries_data(0));
      victim.cables().cut(0);
      EXPECT_TRUE(victim.cables().carries_data(1) && victim.cables().carries_data(2));
    });
    EXPECT_THAT(
        victim.log(),
        ContainsRegex("nic0 of rank 0 .* and nic0 of rank 1 .* now goes by nic[12], nic[12]"));
    EXPECT_OK(ncclCommDestroy(victim.comm()));
  });
}

TEST(Failover, AJobFailsWhenNoPathIsLeftOrFailoverIsOff) {
  if (!enter_own_network()) return;
  const std::vector shapes{
      cabled(2, {{"LOCKSTEP_FAILOVER_MS", "100"}}),
      cabled(2, {{"LOCKSTEP_FAILOVER", "0"}, {"LOCKSTEP_TIMEOUT_MS", "3000"}})};
  in_processes(shapes, [](Process& self, std::size_t job) {
    const Victim victim(self, job, 2);
    {
      const CheckedCall call(victim.comm(), {.count = 150'001});
      ASSERT_OK(call.outcome());
      self.barrier();
      if (self.rank == 1) victim.cables().cut(1);
      if (self.rank == 1 && job == 0) victim.cables().cut(0);
      self.barrier();
      EXPECT_EQ(call.outcome(), ncclRemoteError);
    }
    const std::string error = ncclGetLastError(victim.comm());
    if (job == 0) {
      EXPECT_THAT(error,
                  ContainsRegex("no path is left between nic. of rank . .* and nic. of rank ."));
    }
    EXPECT_THAT(victim.log(), testing::Not(HasSubstr("now goes by")));
    self.barrier();
    EXPECT_OK(ncclCommAbort(victim.comm()));
  });
}

TEST(Failover, ControlMessagesComeOnceAndInOrderThroughCuts) {
  if (!enter_own_network()) return;
  in_processes(cabled(2, {{"LOCKSTEP_FAILOVER_MS", "100"}}), [](Process& self) {
    const Victim victim(self, 0, 2);
    runtime::Mesh& mesh = runtime::communicator_of(victim.comm())->mesh();
    std::atomic<int> asked = 0;
    // Each question costs its own connection, between being acted on and being answered.
    mesh.serve(runtime::Service::probe, [&](Rank, std::string_view) {
      const int number = asked++;
      victim.cables().mend(1 - number % 2);
      victim.cables().cut(number % 2);
      return std::to_string(number);
    });
    self.barrier();
    for (int number = 0; self.rank == 0 && number < 2; ++number) {
      EXPECT_EQ(mesh.ask(runtime::Service::probe, Rank{1}, ""), std::to_string(number));
    }
    self.barrier();
    EXPECT_EQ(asked, self.rank == 1 ? 2 : 0);
    mesh.serve(runtime::Service::probe, nullptr);
    EXPECT_OK(ncclCommAbort(victim.comm()));
  });
}

// At the default patience, a rank stops waiting for a receipt before it finds the path dead.
TEST(Failover, ControlMessagesOutlastTheWaitForThem) {
  if (!enter_own_network()) return;
  const JobShape shape =
      cabled(2, {{"LOCKSTEP_FAILOVER_MS", "2000"}, {"LOCKSTEP_TIMEOUT_MS", "30000"}});
  in_processes(shape, [](Process& self) {
    const Victim victim(self, 0, 2);
    self.barrier();
    if (self.rank == 1) victim.cables().cut(0);
    self.barrier();
    EXPECT_NO_THROW(runtime::communicator_of(victim.comm())->mesh().barrier("after the cut"));
    self.barrier();
    EXPECT_OK(ncclCommAbort(victim.comm()));
  });
}

TEST(FailoverOverVerbs, CallsAndPutsOutliveEitherLinkAndOneThatFlaps) {
  SKIP_OUTSIDE_GUEST();
  std::optional<SecondHostsNics> nics;
  if (std::getenv("TEST_JOB") == nullptr) nics.emplace();
  for (const Loss loss : {Loss{Traffic::graph, 0}, {Traffic::offloaded, 1}, {Traffic::puts, 0}}) {
    lose_links_for_good({loss});
  }
  in_processes(std::vector{cabled(2)}, flap);
}

}  // namespace
}  // namespace lockstep::test
