// All ranks of a job in one process, wired to each other by hand, so that tests reach the kernel
// without the runtime and can set its FIFOs up in ways that the runtime never would.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "backend/check/cases.hpp"
#include "backend/cpu/wide_thread_blocks.hpp"
#include "backend/device.hpp"
#include "kernels/device_plan.hpp"
#include "model/algorithms/planner.hpp"

namespace lockstep::test {

using OpenDevice = std::function<std::shared_ptr<backend::Device>(Rank)>;

/// A mesh of eight GPUs whose slots hold 512 bytes of LL or LL128 and 2 KiB of Simple, times
/// `scale`. A few KiB then fill a FIFO.
Machine small_fifo_machine(int scale = 1);
Topology job_of(const Machine& machine, const std::vector<int>& ranks_per_node);

std::shared_ptr<backend::Device> open_plain_cpu(Rank rank);
/// CPUs whose thread blocks take a GPU's paths through the kernel.
OpenDevice wide_cpu(backend::Widths widths);

class Rig {
 public:
  struct Fifo {
    kernels::Endpoint* sender;
    kernels::Endpoint* receiver;
  };

  /// One call, ready to launch, with a trial and an image for each rank.
  struct Staged {
    std::vector<check::Trial> trials;
    std::vector<std::byte*> images;
    std::vector<kernels::Launch> launches;  ///< one with no thread blocks has nothing to do
  };

  /// Every FIFO starts as if it had carried `first_step` steps.
  explicit Rig(Topology topology, const OpenDevice& open = open_plain_cpu,
               std::uint64_t first_step = 0);
  virtual ~Rig() = default;

  const Topology& topology() const { return topology_; }
  backend::Device& device(int rank) const { return *ranks_[rank].device; }
  backend::Stream stream(int rank) const { return ranks_[rank].stream.get(); }
  kernels::Status& status(int rank) const;
  std::span<const kernels::ThreadBlockStatus> thread_block_status(int rank) const;
  /// By device addresses, which the CPU can follow.
  const std::map<FifoId, Fifo>& fifos() const { return fifos_; }

  /// Whether a rank takes a short kernel for the plans that have one. The plain CPU cannot.
  std::function<bool(Rank)> lowers = [](Rank) { return false; };
  /// Gets each rank's binding in turn, as a call is staged.
  std::function<void(kernels::Binding&)> adjust = [](kernels::Binding&) {};

  kernels::Launch load(const Plan& plan, const kernels::Binding& binding);
  /// `cases` has one entry for each rank, or one for all.
  Staged stage(const std::vector<check::Case>& cases, Choice choice, std::uint64_t seed);
  /// Gives the trials new data.
  void refill(Staged& staged, const check::Case& one, std::uint64_t seed);
  void launch(const Staged& staged);
  virtual void launch(int rank, const kernels::Launch& launch);
  virtual void synchronize();
  /// What is wrong with the results; empty if nothing.
  std::string check(const Staged& staged);
  /// Frees the room of all staged calls.
  void unstage();

  /// All of the above.
  std::string run(const check::Case& one, Choice choice, std::uint64_t seed = 1);

 protected:
  std::vector<std::pair<backend::Memory, backend::MemoryKind>> allocations(int rank) const;

 private:
  struct Slab {
    backend::Memory memory;
    Bytes used;

    std::byte* take(Bytes size);
  };

  struct Member {
    std::shared_ptr<backend::Device> device;
    backend::OwnedStream stream;
    Slab lasting;  ///< what peers write
    Slab own;
    Slab staging;
    backend::Memory status;
    kernels::Context context;
    kernels::PlanSetting setting;
  };

  template <typename T>
  T* upload(Rank rank, Slab Member::* slab, const std::vector<T>& values);
  const Fifo& fifo(const FifoId& id);
  kernels::Endpoint* place(const FifoId& id, bool sends, const kernels::Endpoint& end);
  void put_image(const Staged& staged, int rank);

  Topology topology_;
  std::uint64_t first_step_;
  std::vector<Member> ranks_;
  std::map<FifoId, Fifo> fifos_;
};

/// Runs the conformance cases of every collective under every choice that the job allows, and
/// returns the failures. With `stride` n, it takes every nth case, starting differently each time.
std::vector<std::string> conformance_failures(Rig& rig, Bytes large, int stride = 1);

/// Likewise for every collective, choice and type, in place and out of place.
std::vector<std::string> type_failures(Rig& rig);

/// Likewise for a schedule that has scratch and waits, whole and sliced. The job has three ranks.
std::vector<std::string> schedule_failures(Rig& rig);

/// Likewise for every type and operator.
std::vector<std::string> arithmetic_failures(Rig& rig, Choice choice);

}  // namespace lockstep::test
