#include "runtime/launch/plan_cache.hpp"

#include <algorithm>

#include "base/hash.hpp"

namespace lockstep::runtime {
namespace {

std::uint64_t key_of(std::span<const Call> group) {
  std::uint64_t key = 0;
  for (const Call& call : group) {
    key = hash_of(key, call.collective, call.count, call.type, call.root);
    for (const auto* messages : {&call.sends, &call.receives}) {
      for (const Message& message : *messages)
        key = hash_of(key, message.peer, message.bytes.count);
    }
  }
  return key;
}

}  // namespace

const Launches& PlanCache::launches_for(std::span<const Call> group, std::uint64_t ticket,
                                        bool captured) {
  const auto entry = find_or_plan(group);
  if (!entry->captured) {
    Entries& home = captured ? captured_ : recent_;
    home.splice(home.begin(), recent_, entry);
    entry->captured = captured;
    entry->ticket = ticket;
  }
  return entry->launches;
}

PlanCache::Entries::iterator PlanCache::find_or_plan(std::span<const Call> group) {
  const std::uint64_t key = key_of(group);
  for (auto [match, end] = by_key_.equal_range(key); match != end; ++match) {
    if (std::ranges::equal(match->second->group, group)) return match->second;
  }
  evict();
  Entry entry{key, {group.begin(), group.end()}};
  for (Plan& plan : planner_(group)) {
    entry.launches.push_back(loader_.load(std::move(plan), group));
    monitor_.retain(entry.launches.back());
  }
  recent_.push_front(std::move(entry));
  return by_key_.emplace(key, recent_.begin())->second;
}

void PlanCache::evict() {
  while (recent_.size() >= kCapacity) {
    const auto oldest = std::prev(recent_.end());
    if (!oldest->launches.empty() && oldest->ticket >= monitor_.finished_ticket()) return;
    for (const auto& launch : oldest->launches) {
      monitor_.release(launch->id);
      loader_.unload(*launch);
    }
    auto indexed = by_key_.equal_range(oldest->key).first;
    while (indexed->second != oldest) ++indexed;
    by_key_.erase(indexed);
    recent_.pop_back();
  }
}

}  // namespace lockstep::runtime
