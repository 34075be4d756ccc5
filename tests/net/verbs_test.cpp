// What only a real verbs device shows.
#include <sys/resource.h>
#include <unistd.h>

#include "backend/net/gpu_memory.hpp"
#include "backend/net/huge_pages.hpp"
#include "backend/net/page_budget.hpp"
#include "tests/net/wire.hpp"
#include "tests/support/guest.hpp"

namespace lockstep::net {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Verbs : public testing::Test {
  void SetUp() override { SKIP_OUTSIDE_GUEST(); }
};

TEST_F(Verbs, ListsTheSelectedPortsAndSaysWhyOneIsUnusable) {
  EXPECT_EQ(open_rdma_ports({.adapters = "^rxe0"}).at(0).name, "rxe1:1");
  EXPECT_TRUE(open_rdma_ports({.adapters = "rxe0:2"}).empty());
  EXPECT_THAT(open_rdma_ports({.gid_index = 9}).at(0).problem, HasSubstr("NCCL_IB_GID_INDEX=9"));

  const test::CutLink cut(1);
  const std::vector<Port> ports = open_rdma_ports({});
  ASSERT_EQ(ports.size(), 2);
  EXPECT_NE(ports[0].nic, nullptr);
  EXPECT_EQ(ports[1].nic, nullptr);
  EXPECT_EQ(ports[1].problem, "the port is down");
}

TEST_F(Verbs, ALinkCutInMidTransferNamesTheNicAndThePeer) {
  Wire wire(soft_roce_nic(1, {.ack_timeout = 14, .retries = 2}), soft_roce_nic(0));
  wire.connect();
  wire.finish(wire.near.connection->write(wire.near.stretch(0, 8), wire.far.at(0)));

  const test::CutLink cut(1);
  const Ticket ticket = wire.near.connection->write(wire.near.stretch(0, 4096), wire.far.at(0));
  EXPECT_THAT(failure_of([&] { wire.finish(ticket); }),
              AllOf(HasSubstr("rxe1:1 to the far end: "), HasSubstr("the port is down")));
}

TEST_F(Verbs, EndsWithDifferentNumbersOfQueuePairsRefuseToConnect) {
  const Wire wire(soft_roce_nic(0), soft_roce_nic(1), 2);
  wire.near.connection->connect(wire.far.nic->open("", 3)->address());
  EXPECT_THAT(failure_of([&] { wire.near.connection->receive(); }),
              HasSubstr("this end has 2 queue pairs and the other 3"));
}

TEST_F(Verbs, TheLockedMemoryLimitIsExplained) {
  const auto register_as_a_limited_user = [] {
    const std::unique_ptr<Nic> nic = soft_roce_nic(0);
    const rlimit limit{(8_MiB).count, (8_MiB).count};
    const std::unique_ptr<void, void (*)(void*)> memory(std::malloc((64_MiB).count), &std::free);
    if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0 || setuid(65534) != 0) std::_Exit(2);
    std::fputs(failure_of([&] { nic->register_memory({memory.get(), 64_MiB}); }).c_str(), stderr);
    std::_Exit(0);
  };
  EXPECT_EXIT(register_as_a_limited_user(), testing::ExitedWithCode(0),
              "rxe0:1: cannot register 67108864 bytes: process [0-9]+ may lock only 8388608 bytes"
              ".*ulimit -l unlimited");
}

TEST_F(Verbs, ThePageBudgetSpansEveryOpeningOfANic) {
  const HugePages pages(2_MiB);
  const Memory on_small_pages{pages.memory().address, 2_MiB};
  const std::unique_ptr<Nic> first = soft_roce_nic(0, {.page_entries = 1000});
  const std::unique_ptr<Nic> second = soft_roce_nic(0, {.page_entries = 1000});
  std::unique_ptr<Region> held = first->register_memory(on_small_pages);
  EXPECT_THAT(failure_of([&] { second->register_memory(on_small_pages); }),
              HasSubstr("needs 512 page-table entries, but this process already holds 512"));
  held.reset();
  EXPECT_NE(second->register_memory(on_small_pages), nullptr);
}

// Soft-RoCE has no dma-buf, and takes host memory where a real NIC would take a GPU's.
TEST_F(Verbs, FallsBackFromDmaBufToPeerMemoryAndFlushesIt) {
  Wire wire(soft_roce_nic(0), soft_roce_nic(1));
  wire.connect();
  const std::unique_ptr<Region> gpu = register_gpu_memory(
      *wire.near.nic, {.address = wire.near.words.data(), .bytes = 64_B, .dma_buf = STDIN_FILENO},
      DmaBufUse::first);
  ASSERT_NE(gpu, nullptr);
  EXPECT_EQ(gpu->memory().access, Access::peer_memory);

  wire.far.connection->write(wire.far.stretch(0, 8), gpu->remote());
  wire.far.connection->signal({});
  wire.next_signal(wire.near);
  const Ticket flush = wire.near.connection->flush({gpu.get(), 0_B, 64_B});
  EXPECT_FALSE(wire.near.connection->done(flush));
  wire.finish(flush);
  EXPECT_EQ(wire.near.words[7], Wire::kFar + 7);
}

TEST_F(Verbs, AFlushWritesAWordOfItsOwnUnlessFlushesAreOff) {
  for (const bool flushes : {true, false}) {
    Wire wire(soft_roce_nic(0, {.relaxed_ordering = flushes, .flushes = flushes}),
              soft_roce_nic(1));
    wire.connect();
    std::vector<std::uint64_t>& words = wire.near.words;
    const auto on_gpu = [&](std::uint64_t& word, bool relaxed) {
      return register_gpu_memory(
          *wire.near.nic, {.address = &word, .bytes = 8_B, .relaxed = relaxed}, DmaBufUse::never);
    };
    const std::unique_ptr<Region> data = on_gpu(words[1], true);
    wire.near.nic->flush_through(on_gpu(words[255], false));
    wire.finish(wire.near.connection->flush({data.get(), 0_B, 8_B}));
    EXPECT_EQ(words[255], flushes ? 0 : 255);
    EXPECT_EQ(words[1], 1);
  }
}

}  // namespace
}  // namespace lockstep::net
