// Follows one launch through its plan, with the cursor that its kernel uses.
#pragma once

#include "kernels/status.hpp"
#include "model/plan/cursor.hpp"
#include "runtime/common/remote_fifos.hpp"
#include "runtime/proxy/fifo_ends.hpp"
#include "runtime/proxy/user_buffers.hpp"

namespace lockstep::runtime {

/// A plan whose FIFOs between hosts have been looked up.
struct ServedPlan {
  struct End {
    Outflow* out = nullptr;
    Inflow* in = nullptr;
    StagingFifo* staging = nullptr;
  };

  std::shared_ptr<const PostedPlan> posted;
  Program program{};
  std::vector<End> ends;           ///< one for each of Plan::ports
  std::vector<int> thread_blocks;  ///< those with an end
};

class LaunchWalk {
 public:
  /// The plan and the buffers must outlive the walk.
  LaunchWalk(const ServedPlan& plan, const kernels::Post& post, const UserBuffers& buffers);

  /// Hands the FIFOs each step up to the first that the kernel has yet to publish. Returns whether
  /// there was any. Throws Failure if the kernel published another size than the plan's.
  bool advance();
  bool done() const { return thread_blocks_.empty(); }
  /// The first step that is still awaited, for an error.
  std::string awaited() const;

 private:
  struct ThreadBlockWalk {
    Cursor at;
    int port = 0;  ///< the first of this step that is still to do
  };

  bool advance(ThreadBlockWalk& thread_block) const;
  const ServedPlan::End& end_of(const ThreadBlockWalk& thread_block) const;
  ExpectedStep expected(const ThreadBlockWalk& thread_block, int nic) const;

  const ServedPlan& plan_;
  kernels::Post post_;
  const UserBuffers& buffers_;
  std::vector<ThreadBlockWalk> thread_blocks_;
};

}  // namespace lockstep::runtime
