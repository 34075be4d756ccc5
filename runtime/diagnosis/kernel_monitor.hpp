// The host's view of a communicator's kernels: which launch runs, and what it waits for.
#pragma once

#include <map>
#include <mutex>

#include "kernels/host_access.hpp"
#include "model/machine/topology.hpp"
#include "runtime/common/remote_fifos.hpp"

namespace lockstep::runtime {

/// Any thread may call any member.
class KernelMonitor {
 public:
  struct Launch {
    std::uint64_t sequence = 0;
    std::uint64_t ticket = 0;  ///< the number of the first call of its group
    std::shared_ptr<const PostedPlan> plan;
  };

  KernelMonitor(backend::Device& device, const Topology& topology, Rank rank);

  const kernels::Context& context() const { return context_; }
  kernels::Status& status() const { return *memory_.on_host<kernels::Status>(); }

  void retain(std::shared_ptr<const PostedPlan> plan);
  void release(std::uint64_t plan);

  bool aborted() const { return kernels::load_acquire(status().abort) != 0; }
  void abort() const { kernels::store_release(status().abort, 1); }

  /// All launches with a lower ticket have finished.
  std::uint64_t finished_ticket() const;
  /// The launch that started last, whether or not it has finished.
  std::optional<Launch> latest() const;
  /// Empty unless it has started, and is among the last kernels::kPostSlots.
  std::optional<Launch> launch(std::uint64_t sequence) const;
  /// The waits that have lasted a while, or that an abort ended.
  std::vector<kernels::Wait> waits() const;
  std::optional<kernels::Mismatch> mismatch() const;

 private:
  std::span<const kernels::ThreadBlockStatus> thread_blocks() const;

  int thread_blocks_;
  backend::Memory memory_;  ///< a Status, and then the thread blocks
  backend::Memory counters_;
  kernels::Context context_;
  mutable std::mutex mutex_;
  std::map<std::uint64_t, std::shared_ptr<const PostedPlan>> plans_;
};

}  // namespace lockstep::runtime
