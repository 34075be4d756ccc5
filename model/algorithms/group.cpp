// Packs a group's calls into launches: its collectives in order, and then its messages. Those
// join the last launch of collectives if they can, on thread blocks of their own. A peer that makes
// the same calls one at a time may then take the message before the collective, or after it.
#include <algorithm>
#include <map>

#include "model/algorithms/messages.hpp"
#include "model/algorithms/one_sided.hpp"
#include "model/algorithms/planner.hpp"
#include "model/plan/builder.hpp"

namespace lockstep {
namespace {

/// Consecutive collectives whose thread blocks run back to back in one launch, thread block n after
/// thread block n.
class FusedLaunch {
 public:
  explicit FusedLaunch(Rank rank) : rank_(rank) {}

  bool empty() const { return parts_.empty(); }

  /// Thread blocks do not wait for each other between calls, so no end of a FIFO may change hands,
  /// and only one call can have the scratch memory.
  bool accepts(const Plan& part) {
    if (empty()) return true;
    note_last_part();
    if (one_sided::uses_engines(part) || one_sided::uses_engines(parts_.back())) return false;
    if (has_scratch_ && scratch_end(part) > 0_B) return false;
    return std::ssize(parts_) < kMaxCallsPerPlan &&
           std::ranges::all_of(
               fifo_uses(part),
               [&](const FifoUse& use) {
                 const auto owner = owners_.find({use.fifo, use.sends});
                 return owner == owners_.end() || owner->second == use.thread_block;
               });
  }

  void add(Plan part, int call) {
    parts_.push_back(std::move(part));
    calls_.push_back(call);
  }

  Plan fused() && {
    if (parts_.size() == 1) {
      parts_.front().calls = calls_;
      return std::move(parts_.front());
    }
    std::size_t thread_blocks = 0;
    for (const Plan& part : parts_)
      thread_blocks = std::max(thread_blocks, part.thread_blocks.size());
    PlanBuilder builder(rank_);
    for (std::size_t thread_block = 0; thread_block < thread_blocks; ++thread_block) {
      builder.begin_thread_block();
      for (int call = 0; const Plan& part : parts_) {
        if (thread_block < part.thread_blocks.size())
          builder.copy_loops(part, part.thread_blocks[thread_block], call);
        ++call;
      }
    }
    return std::move(builder).finish(calls_);
  }

 private:
  /// It waits until another part comes, since most groups have one call.
  void note_last_part() {
    const Plan& part = parts_.back();
    for (const FifoUse& use : fifo_uses(part)) owners_[{use.fifo, use.sends}] = use.thread_block;
    has_scratch_ |= scratch_end(part) > 0_B;
  }

  Rank rank_;
  std::vector<Plan> parts_;
  std::vector<int> calls_;
  std::map<std::pair<FifoId, bool>, int> owners_;
  bool has_scratch_ = false;
};

}  // namespace

std::vector<Plan> plan_group(const Topology& topology, std::span<const Call> calls,
                             std::span<const Choice> choices, Rank rank) {
  std::vector<Plan> launches;
  FusedLaunch launch(rank);
  for (int call = 0; call < std::ssize(calls); ++call) {
    if (is_point_to_point(calls[call].collective)) {
      require_runnable(topology, calls[call], choices[call]);
      continue;
    }
    Plan part = plan(topology, calls[call], choices[call], rank);
    if (part.thread_blocks.empty()) continue;
    if (!launch.accepts(part)) {
      launches.push_back(std::move(launch).fused());
      launch = FusedLaunch(rank);
    }
    launch.add(std::move(part), call);
  }
  if (!launch.empty()) launches.push_back(std::move(launch).fused());
  std::optional<Plan> beside;
  if (!launches.empty() && !one_sided::uses_engines(launches.back()) &&
      std::ranges::any_of(calls, is_point_to_point, &Call::collective) &&
      std::ranges::none_of(calls, &Call::follows_collectives)) {
    beside = std::move(launches.back());
    launches.pop_back();
  }
  std::ranges::move(plan_messages(topology, calls, choices, rank, beside ? &*beside : nullptr),
                    std::back_inserter(launches));
  return launches;
}

}  // namespace lockstep
