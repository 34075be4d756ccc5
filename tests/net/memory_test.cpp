#include <fstream>
#include <set>

#include "backend/cpu/cpu_device.hpp"
#include "backend/net/gpu_memory.hpp"
#include "backend/net/huge_pages.hpp"
#include "backend/net/page_budget.hpp"
#include "base/files.hpp"
#include "runtime/proxy/staging_pool.hpp"
#include "tests/net/wire.hpp"
#include "tests/support/program.hpp"

namespace lockstep::net {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST(PageBudget, CountsThePagesThatARegionTouches) {
  EXPECT_EQ(page_entries({nullptr, 256_MiB, kSmallPage}), 65'536);
  EXPECT_EQ(page_entries({nullptr, 256_MiB, kHugePage}), 128);
  EXPECT_EQ(page_entries({reinterpret_cast<void*>(4095), 2_B, kSmallPage}), 2);
}

TEST(PageBudget, TheJobThatOverflowsOnSmallPagesFitsOnHugeOnes) {
  std::deque<PageCharge> pools;
  const auto add_pools = [&](int count, Bytes page) {
    for (int i = 0; i < count; ++i) {
      pools.emplace_back("ionic_0", Memory{nullptr, 256_MiB, page}, kAinicPageEntries);
    }
  };
  add_pools(16, kSmallPage);
  EXPECT_THAT(failure_of([&] { add_pools(1, kSmallPage); }),
              AllOf(HasSubstr("ionic_0: registering 256 MiB on 4 KiB pages needs 65536"),
                    HasSubstr("holds 1048576 of the NIC's 1048576"),
                    HasSubstr("RCCL_NET_SHARED_HOST_HUGEPAGES")));
  EXPECT_EQ(PageCharge::in_use("ionic_1"), 0);

  pools.clear();
  add_pools(17, kHugePage);
  EXPECT_EQ(PageCharge::in_use("ionic_0"), 17 * 128);
}

TEST(HugePages, AreAlignedZeroedAndCountedApartFromTheirNeighbours) {
  std::string setting;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), setting);
  if (setting.empty()) GTEST_SKIP() << "this kernel has no transparent huge pages";

  const HugePages neighbour(4_MiB);
  const HugePages pages(3_MiB);
  const Memory memory = pages.memory();
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.address) % kHugePage.count, 0);
  EXPECT_EQ(memory.bytes, 4_MiB);
  EXPECT_EQ(static_cast<const char*>(memory.address)[memory.bytes.count - 1], 0);
  EXPECT_LE(pages.coverage(), 4_MiB);
  EXPECT_EQ(page_entries(memory), pages.coverage() == 4_MiB ? 2 : 1024);
}

/// Takes GPU memory in the given ways, and registers it as host memory.
class ChoosyNic final : public Nic {
 public:
  explicit ChoosyNic(std::set<Access> ways) : ways_(std::move(ways)) {}

  std::unique_ptr<Region> register_memory(const Memory& memory) override {
    if (!ways_.contains(memory.access)) return nullptr;
    taken = memory.access;
    return real_->register_memory({memory.address, memory.bytes});
  }
  std::unique_ptr<Connection> open(std::string_view peer, int pairs) override {
    return real_->open(peer, pairs);
  }
  bool poll() override { return real_->poll(); }

  Access taken = Access::host;

 private:
  std::set<Access> ways_;
  std::unique_ptr<Nic> real_ = loopback_nic();
};

TEST(GpuMemory, TakesTheBestWayThatTheNicAndTheGpuBothHave) {
  const auto way = [](std::set<Access> nic_has, int dma_buf, DmaBufUse use = DmaBufUse::first) {
    ChoosyNic nic(std::move(nic_has));
    std::uint64_t word = 0;
    const bool direct =
        register_gpu_memory(nic, {.address = &word, .bytes = 8_B, .dma_buf = dma_buf}, use) !=
        nullptr;
    EXPECT_EQ(direct, nic.taken != Access::host);
    return describe(nic.taken);
  };
  EXPECT_EQ(way({Access::dma_buf, Access::peer_memory}, 3), "dma-buf");
  EXPECT_EQ(way({Access::dma_buf, Access::peer_memory}, -1), "peer memory");
  EXPECT_EQ(way({Access::dma_buf}, 3), "dma-buf");
  EXPECT_EQ(way({Access::peer_memory}, 3), "peer memory");
  EXPECT_EQ(way({}, 3), "host memory");
  EXPECT_EQ(way({Access::dma_buf, Access::peer_memory}, 3, DmaBufUse::second), "peer memory");
  EXPECT_EQ(way({Access::dma_buf}, 3, DmaBufUse::second), "dma-buf");
  EXPECT_EQ(way({Access::dma_buf}, 3, DmaBufUse::never), "host memory");
}

TEST(GpuMemory, OnAmdDmaBufNeedsAKernelThatLeavesTheBufferOnTheGpu) {
  const char* suited = "CONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y\n";
  const char* unsuited = "CONFIG_PCI_P2PDMA=y\n# CONFIG_DMABUF_MOVE_NOTIFY is not set\n";
  EXPECT_EQ(dma_buf_use_on_amd(std::nullopt, suited), DmaBufUse::second);
  EXPECT_EQ(dma_buf_use_on_amd(std::nullopt, unsuited), DmaBufUse::never);
  EXPECT_EQ(dma_buf_use_on_amd(std::nullopt, ""), DmaBufUse::never);
  EXPECT_EQ(dma_buf_use_on_amd(true, suited), DmaBufUse::first);
  EXPECT_EQ(dma_buf_use_on_amd(true, unsuited), DmaBufUse::never);
  EXPECT_EQ(dma_buf_use_on_amd(true, ""), DmaBufUse::first);
  EXPECT_EQ(dma_buf_use_on_amd(false, suited), DmaBufUse::never);
}

TEST(PoolLayout, FillsItsSlabsAndGrowsByAQuarter) {
  PoolLayout layout;
  EXPECT_EQ(layout.place(1_MiB).offset, 0_B);
  EXPECT_EQ(layout.place(3_MiB).slab, 1);
  EXPECT_EQ(layout.place(1_MiB).slab, 0);
  EXPECT_THAT(layout.slabs(), testing::ElementsAre(2_MiB, 4_MiB));
  for (int fifo = 0; fifo < 1000; ++fifo) layout.place(4_MiB);
  EXPECT_LT(layout.slabs().size(), 40);
  EXPECT_LT(layout.bytes(), 4_MiB * 1100);
}

TEST(StagingPool, LogsHowMuchOfItIsOnHugePages) {
  const test::Scratch scratch;
  LogSettings everything{.level = LogLevel::info, .file = scratch.path("log")};
  everything.subsystems.set();
  const std::shared_ptr<backend::Device> cpu = backend::open_cpu();
  const std::unique_ptr<Nic> nic = loopback_nic();
  runtime::StagingPool pool(*nic, "lo", {cpu.get()}, Log(everything));

  const runtime::StagingBuffer stage = pool.take(3_MiB);
  EXPECT_EQ(stage.for_kernel, stage.for_nic.data());
  EXPECT_THAT(read_file(everything.file, 1_MiB),
              testing::ContainsRegex("huge pages cover .* of 4 MiB|using ordinary pinned memory"));
}

}  // namespace
}  // namespace lockstep::net
