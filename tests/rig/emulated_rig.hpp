// A rig whose launches run as AMD machine code on the emulator, each rank on a GPU of its own.
// Nothing runs before `synchronize`, and then on the calling thread, so a seed always replays.
#pragma once

#include "tests/emulator/scheduler.hpp"
#include "tests/rig/rig.hpp"

namespace lockstep::test {

/// build/kernels/ARCH.co, or LOCKSTEP_KERNEL_FILE if that is set. Null if the build has none.
std::unique_ptr<emulator::CodeObject> load_kernels(const std::string& arch);
/// Null if there is no such file.
std::unique_ptr<emulator::CodeObject> load_code_object(const std::string& path);

class EmulatedRig : public Rig {
 public:
  EmulatedRig(Topology topology, emulator::CodeObject& code, std::uint64_t seed = 1,
              std::uint64_t first_step = 0);

  using Rig::launch;
  void launch(int rank, const kernels::Launch& launch) override;
  /// Throws Failure for a fault or a deadlock.
  void synchronize() override;

  /// Is called between the waves' turns, as a host thread might look at memory.
  std::function<void()> observe;

  /// Runs what has been launched under the meter, in place of `synchronize`.
  void measure(emulator::Meter& meter);

 private:
  std::optional<emulator::Allocation> allocation_at(std::uint64_t address) const;

  emulator::CodeObject& code_;
  std::uint64_t seed_;
  emulator::Streams streams_;
};

}  // namespace lockstep::test
