#include "backend/hip/gpu_device.hpp"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "backend/hip/releases.hpp"
#include "base/error.hpp"
#include "tests/hip_double/hip_double.hpp"
#include "tests/rig/rig.hpp"

namespace lockstep::test {
namespace {

using backend::Memory;
using backend::MemoryKind;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::array kAllKinds{MemoryKind::device, MemoryKind::uncached, MemoryKind::pinned,
                               MemoryKind::shared_host};

class GpuDevice : public testing::Test {
 protected:
  void SetUp() override {
    gpu_ = backend::open_gpu(2);
    if (gpu_->info().name != "HIP double") GTEST_SKIP() << "a real GPU hides the double";
  }
  void TearDown() override { EXPECT_EQ(live_ranges(), 0); }

  static int live_ranges() {
    backend::await_releases(std::chrono::minutes(1));
    return hip_double::live_ranges();
  }

  backend::Device& gpu() const { return *gpu_; }
  bool is_amd() const { return gpu_->info().arch.starts_with("gfx"); }

  static Rig rig_of(int ranks) {
    return Rig(job_of(small_fifo_machine(), {ranks}),
               [](Rank rank) { return backend::open_gpu(index(rank) / 2); });
  }

 private:
  std::shared_ptr<backend::Device> gpu_;
};

TEST_F(GpuDevice, DescribesItself) {
  const backend::DeviceInfo& info = gpu().info();
  EXPECT_EQ(std::tuple(info.arch, info.wave, info.compute_units),
            is_amd() ? std::tuple("gfx942", 64, 304) : std::tuple("sm_90", 32, 132));
  EXPECT_EQ(info.bus_id, "0000:a2:00.0");
  EXPECT_EQ(backend::gpu_at(info.bus_id), 2);
  EXPECT_TRUE(gpu().can_access("0000:a5:00.0"));
  EXPECT_FALSE(gpu().can_access("0000:ff:00.0"));
  EXPECT_THAT([] { backend::open_gpu(8); },
              ThrowsMessage<Failure>(HasSubstr("this process sees 8")));
}

TEST_F(GpuDevice, LeavesTheThreadsGpuAsItWas) {
  std::jthread([&] {
    backend::choose_gpu(5);
    gpu().allocate(1_KiB, MemoryKind::device);
    gpu().synchronize(gpu().create_stream().get());
    EXPECT_EQ(backend::current_gpu(), 5);
  }).join();
}

TEST_F(GpuDevice, RanksOfOneGpuTakeNoHardwareQueueOfTheirOwn) {
  const int before = hip_double::calls("hipStreamCreateWithFlags");
  backend::open_gpu(2);
  EXPECT_EQ(hip_double::calls("hipStreamCreateWithFlags"), before);
}

TEST_F(GpuDevice, StreamsThatComeAndGoTakeNoFurtherQueues) {
  gpu().create_stream();
  const int before = hip_double::calls("hipStreamCreateWithFlags");
  const backend::OwnedStream held = gpu().create_stream();
  EXPECT_EQ(hip_double::calls("hipStreamCreateWithFlags"), before);
  EXPECT_NE(gpu().create_stream(), held);
}

TEST_F(GpuDevice, MemoryIsZeroedAndAligned) {
  for (const MemoryKind kind : kAllKinds) {
    const Memory memory = gpu().allocate(Bytes{300'001}, kind);
    std::vector<std::byte> seen(memory.size.count, std::byte{1});
    gpu().copy_now({seen.data(), memory.device, memory.size});
    EXPECT_EQ(std::ranges::count(seen, std::byte{}), std::ssize(seen));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.device) % 4096, 0U);
    EXPECT_EQ(memory.host != nullptr, kind >= MemoryKind::pinned);
  }
}

TEST_F(GpuDevice, RegisteredMemoryHasAnotherAddressOnTheDevice) {
  const Memory memory = gpu().allocate(8_KiB, MemoryKind::shared_host);
  EXPECT_NE(memory.device, memory.host);
  const Memory part = gpu().import_memory(gpu().export_memory(memory.device + 4100, 8_B));
  EXPECT_EQ(part.device, memory.device + 4100);
  EXPECT_EQ(part.host, memory.host + 4100);
}

TEST_F(GpuDevice, AnotherProcessImportsTwoRangesOfOneAllocation) {
  for (const MemoryKind kind : {MemoryKind::uncached, MemoryKind::shared_host}) {
    const Memory memory = gpu().allocate(16_KiB, kind);
    const std::array handles{gpu().export_memory(memory.device + 16, 1_B),
                             gpu().export_memory(memory.device + 9000, 1_B)};
    const auto write_both =
        [&]() noexcept {  // NOLINT(bugprone-exception-escape): it ends the child
          const std::array ranges{gpu().import_memory(handles[0]), gpu().import_memory(handles[1])};
          for (const Memory& range : ranges) *range.device = std::byte{7};
        };
    const int before = live_ranges();
    const pid_t child = fork();
    if (child == 0) {
      write_both();
      _exit(live_ranges() - before);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_EQ(memory.device[16], std::byte{7});
    EXPECT_EQ(memory.device[9000], std::byte{7});
  }
}

TEST_F(GpuDevice, ARefusalNamesTheCallAndTheSize) {
  EXPECT_THAT([&] { gpu().allocate(200_GiB, MemoryKind::device); },
              ThrowsMessage<Failure>(testing::AllOf(
                  HasSubstr("for GPU 2"), HasSubstr(is_amd() ? "hipMalloc" : "cuMemAlloc"),
                  HasSubstr("refused by the"))));
  if (is_amd()) hip_double::refuse_next("hsa_amd_memory_fill");
  hip_double::refuse_next("hipMemsetD8Async");
  EXPECT_THROW(gpu().allocate(1_KiB, MemoryKind::device), Failure);
}

TEST_F(GpuDevice, AnOlderHipsMemoryKindsWillDo) {
  if (!is_amd()) GTEST_SKIP() << "CUDA has one kind";
  hip_double::refuse_next("hipExtMallocWithFlags");
  EXPECT_NE(gpu().allocate(1_KiB, MemoryKind::uncached).device, nullptr);
  hip_double::refuse_next("hipHostRegister");
  EXPECT_NE(gpu().allocate(4_KiB, MemoryKind::shared_host).device, nullptr);
}

TEST_F(GpuDevice, AnImporterLearnsWhyTheOwnerCouldNotExport) {
  const Memory memory = gpu().allocate(4_KiB, MemoryKind::uncached);
  hip_double::refuse_next("hipIpcGetMemHandle");
  backend::MemoryHandle handle = gpu().export_memory(memory.device, memory.size);
  ++handle.process;
  EXPECT_THAT([&] { gpu().import_memory(handle); },
              ThrowsMessage<Failure>(HasSubstr("IpcGetMemHandle failed: refused by the")));
}

TEST_F(GpuDevice, RefusesALaunchThatCannotRun) {
  EXPECT_THAT([&] { gpu().launch({.thread_blocks = 1, .threads = 100}, nullptr); },
              ThrowsMessage<BadInput>(HasSubstr("a multiple of")));
  EXPECT_THAT([&] { gpu().launch({.thread_blocks = 305, .threads = 64}, nullptr); },
              ThrowsMessage<BadInput>(HasSubstr("cannot run together")));
}

TEST_F(GpuDevice, EventsOrderStreams) {
  const std::array streams{gpu().create_stream(), gpu().create_stream()};
  const std::array events{gpu().create_event(true), gpu().create_event(true)};
  const Memory memory = gpu().allocate(3_MiB, MemoryKind::pinned);
  const auto third = [&](int index) { return memory.on_device<std::byte>(1_MiB * index); };
  std::fill_n(memory.host, (1_MiB).count, std::byte{9});
  if (gpu().info().batched_copies) {
    const std::array copies{backend::Copy{third(1), third(0), 1_MiB}, backend::Copy{}};
    gpu().copy_batch(copies, streams[0].get());
  } else {
    gpu().copy({third(1), third(0), 1_MiB}, streams[0].get());
  }
  gpu().record(events[0], streams[0].get());
  gpu().wait(events[0], streams[1].get());
  gpu().copy({third(2), third(1), 1_MiB}, streams[1].get());
  gpu().record(events[1], streams[1].get());
  while (!gpu().has_happened(events[1])) std::this_thread::yield();
  EXPECT_EQ(memory.host[memory.size.count - 1], std::byte{9});
  EXPECT_GT(gpu().elapsed(events[0], events[1]), Time{0});
}

TEST_F(GpuDevice, RunsTheConformanceSuiteWithTwoRanksOnEachGpu) {
  Rig rig = rig_of(4);
  EXPECT_THAT(conformance_failures(rig, 8_KiB, 5), testing::IsEmpty());
}

TEST_F(GpuDevice, AllocatesDuringACaptureAndReplaysIt) {
  Rig rig = rig_of(2);
  const check::Case one{.count = 1024};
  Rig::Staged staged = rig.stage({one}, {Algorithm::ring, Protocol::ll}, 1);
  std::vector<backend::Graph> graphs;
  for (const int rank : {0, 1}) {
    backend::Device& device = rig.device(rank);
    device.begin_capture(rig.stream(rank));
    EXPECT_TRUE(device.capture_of(rig.stream(rank)).has_value());
    for (const MemoryKind kind : kAllKinds) device.allocate(4_KiB, kind);
    device.launch(staged.launches[rank], rig.stream(rank));
    graphs.push_back(device.end_capture(rig.stream(rank)));
    EXPECT_FALSE(device.capture_of(rig.stream(rank)).has_value());
  }
  for (const std::uint64_t seed : {2, 3}) {
    rig.refill(staged, one, seed);
    for (const int rank : {0, 1}) rig.device(rank).replay(graphs[rank], rig.stream(rank));
    rig.synchronize();
    EXPECT_EQ(rig.check(staged), "");
  }
}

}  // namespace
}  // namespace lockstep::test
