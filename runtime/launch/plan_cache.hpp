// The plans of the groups that a rank has made lately. Finding one allocates nothing.
#pragma once

#include <list>
#include <unordered_map>

#include "runtime/diagnosis/kernel_monitor.hpp"
#include "runtime/launch/plan_loader.hpp"

namespace lockstep::runtime {

using Launches = std::vector<std::shared_ptr<const LoadedPlan>>;

class PlanCache {
 public:
  /// Groups that are kept, beside those that a graph has captured or a kernel has yet to finish.
  static constexpr std::size_t kCapacity = 512;

  using Planner = std::function<std::vector<Plan>(std::span<const Call>)>;

  PlanCache(PlanLoader& loader, KernelMonitor& monitor, Planner planner)
      : loader_(loader), monitor_(monitor), planner_(std::move(planner)) {}

  /// Valid until the next call. `ticket` is that of the launches to come.
  const Launches& launches_for(std::span<const Call> group, std::uint64_t ticket, bool captured);

 private:
  struct Entry {
    std::uint64_t key;
    std::vector<Call> group;
    Launches launches;
    std::uint64_t ticket = 0;  ///< of its last use
    bool captured = false;
  };
  using Entries = std::list<Entry>;

  Entries::iterator find_or_plan(std::span<const Call> group);
  void evict();

  PlanLoader& loader_;
  KernelMonitor& monitor_;
  Planner planner_;
  Entries recent_;    ///< the last used comes first
  Entries captured_;  ///< a graph may replay these at any time
  std::unordered_multimap<std::uint64_t, Entries::iterator> by_key_;
};

}  // namespace lockstep::runtime
