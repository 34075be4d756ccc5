#include "tests/rig/emulated_rig.hpp"

#include <cstdlib>
#include <filesystem>

#include "base/files.hpp"

namespace lockstep::test {

std::unique_ptr<emulator::CodeObject> load_code_object(const std::string& path) {
  if (!std::filesystem::exists(path)) return nullptr;
  return std::make_unique<emulator::CodeObject>(read_file(path, 256_MiB).data());
}

std::unique_ptr<emulator::CodeObject> load_kernels(const std::string& arch) {
  const char* replacement = std::getenv("LOCKSTEP_KERNEL_FILE");
  return load_code_object(replacement != nullptr ? replacement
                                                 : CODE_OBJECT_FOLDER "/" + arch + ".co");
}

EmulatedRig::EmulatedRig(Topology topology, emulator::CodeObject& code, std::uint64_t seed,
                         std::uint64_t first_step)
    : Rig(std::move(topology), open_plain_cpu, first_step),
      code_(code),
      seed_(seed),
      streams_(this->topology().ranks()) {
  lowers = [](Rank) { return true; };
}

std::optional<emulator::Allocation> EmulatedRig::allocation_at(std::uint64_t address) const {
  for (int rank = 0; rank < topology().ranks(); ++rank) {
    for (const auto& [memory, kind] : allocations(rank)) {
      const auto begin = reinterpret_cast<std::uintptr_t>(memory.device);
      if (address < begin || address - begin >= memory.size.count) continue;
      return emulator::Allocation{
          begin, begin + memory.size.count,
          kind == backend::MemoryKind::pinned ? emulator::Allocation::kHost : rank,
          kind == backend::MemoryKind::device};
    }
  }
  return std::nullopt;
}

void EmulatedRig::launch(int rank, const kernels::Launch& launch) {
  const emulator::Kernel* kernel =
      code_.find(kernels::kKernelSymbols[static_cast<int>(launch.kernel)]);
  const std::span arguments = std::as_bytes(std::span(&launch, 1)).first(kernel->argument_bytes);
  streams_[rank].push_back({kernel,
                            {arguments.begin(), arguments.end()},
                            launch.thread_blocks,
                            launch.threads,
                            rank,
                            [this](std::uint64_t address) { return allocation_at(address); }});
}

void EmulatedRig::synchronize() {
  emulator::Scheduler(seed_++).run_to_end(
      std::exchange(streams_, emulator::Streams(streams_.size())), observe);
}

void EmulatedRig::measure(emulator::Meter& meter) {
  emulator::Scheduler(0, &meter).run_to_end(
      std::exchange(streams_, emulator::Streams(streams_.size())));
}

}  // namespace lockstep::test
