#include "runtime/communicator/group.hpp"

#include <future>

#include "runtime/common/errors.hpp"

namespace lockstep::runtime {
namespace {

/// Nothing could run between a rank's send to itself and a receive in a later group.
void require_own_messages_paired(std::span<const Call> calls, Rank self) {
  const auto is_own = [&](const Message& message) {
    return message.peer == self && message.bytes > 0_B;
  };
  std::ptrdiff_t sends = 0;
  std::ptrdiff_t receives = 0;
  for (const Call& call : calls) {
    sends += std::ranges::count_if(call.sends, is_own);
    receives += std::ranges::count_if(call.receives, is_own);
  }
  if (sends == receives) return;
  throw Misuse("rank {} has {} sends to itself and {} receives: they must pair up in one group",
               self, sends, receives);
}

}  // namespace

/// Empties the group however its end goes.
class Group::Reset {
 public:
  explicit Reset(Group& group) : group_(group) {}
  Reset(const Reset&) = delete;
  Reset& operator=(const Reset&) = delete;

  ~Reset() {
    for (Part& part : group_.parts()) {
      part.batch.clear();
      part.communicator.reset();
    }
    group_.used_ = 0;
    group_.tasks_.clear();
    group_.error_ = nullptr;
  }

 private:
  Group& group_;
};

Group& Group::of_this_thread() {
  thread_local Group group;
  return group;
}

Batch& Group::batch_of(const std::shared_ptr<Communicator>& communicator) {
  for (Part& part : parts()) {
    if (part.communicator == communicator) return part.batch;
  }
  if (used_ == parts_.size()) parts_.emplace_back();
  parts_[used_].communicator = communicator;
  return parts_[used_++].batch;
}

void Group::add_task(const void* owner, std::function<void()> task) {
  tasks_[owner].push_back(std::move(task));
}

void Group::spoil(std::exception_ptr error) {
  if (!error_) error_ = std::move(error);
}

/// Returns whether this was the outermost group.
bool Group::leave() {
  if (depth_ == 0) throw Misuse("there is no group to end: ncclGroupStart has not been called");
  return --depth_ == 0;
}

void Group::run_tasks() {
  std::vector<std::future<void>> running;
  for (const auto& entry : tasks_) {
    const auto policy = tasks_.size() == 1 ? std::launch::deferred : std::launch::async;
    running.push_back(std::async(policy, [&entry] {
      for (const std::function<void()>& task : entry.second) task();
    }));
  }
  for (std::future<void>& tasks : running) tasks.get();
}

void Group::end() {
  if (!leave()) return;
  const Reset reset(*this);
  if (error_) std::rethrow_exception(error_);
  for (Part& part : parts()) {
    require_own_messages_paired(part.batch.calls(), part.communicator->rank());
  }
  run_tasks();
  for (Part& part : parts()) part.communicator->prepare(part.batch);
  for (Part& part : parts()) part.communicator->launch(part.batch);
  // Every rank's work must have ended before its buffers go back to the caller.
  for (Part& part : parts()) {
    try {
      part.communicator->complete(part.batch);
    } catch (const Error&) {
      spoil(std::current_exception());
    }
  }
  if (error_) std::rethrow_exception(error_);
}

Time Group::estimate() {
  if (!leave()) return {};
  const Reset reset(*this);
  if (error_) std::rethrow_exception(error_);
  Time slowest{};
  for (Part& part : parts()) {
    const Communicator& communicator = *part.communicator;
    Time collectives{};
    Time messages{};  // they overlap
    for (const Call& call : part.batch.calls()) {
      const Time time = communicator.selector().explain(call, communicator.rank()).cost.time;
      if (is_point_to_point(call.collective)) {
        messages = std::max(messages, time);
      } else {
        collectives += time;
      }
    }
    slowest = std::max(slowest, collectives + messages);
  }
  return slowest;
}

}  // namespace lockstep::runtime
