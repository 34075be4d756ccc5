// The calls that a thread makes between ncclGroupStart and ncclGroupEnd. A call outside a group is
// a group of one.
#pragma once

#include <exception>

#include "runtime/communicator/communicator.hpp"

namespace lockstep::runtime {

class Group {
 public:
  static Group& of_this_thread();

  void start() { ++depth_; }
  /// The outermost end does the tasks, and then launches the calls.
  void end();
  /// Ends the group without running it. The result is the cost model's time for its slowest rank.
  Time estimate();

  /// Where the communicator's calls go.
  Batch& batch_of(const std::shared_ptr<Communicator>& communicator);
  /// For work that waits for other ranks, which this thread may also drive. Tasks with one `owner`
  /// run in order, and those of different owners side by side.
  void add_task(const void* owner, std::function<void()> task);
  /// Whether calls will be launched after the tasks, which must then have finished.
  bool has_calls() const { return used_ > 0; }
  /// A call was refused, so the group's end runs nothing and throws `error`.
  void spoil(std::exception_ptr error);

 private:
  struct Part {
    std::shared_ptr<Communicator> communicator;
    Batch batch;
  };
  class Reset;

  bool leave();
  std::span<Part> parts() { return std::span(parts_).first(used_); }
  void run_tasks();

  int depth_ = 0;
  std::vector<Part> parts_;  ///< kept from group to group, for their memory
  std::size_t used_ = 0;
  std::map<const void*, std::vector<std::function<void()>>> tasks_;
  std::exception_ptr error_;
};

}  // namespace lockstep::runtime
