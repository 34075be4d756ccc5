#include "model/plan/wiring.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <unordered_map>

#include "base/hash.hpp"
#include "model/names.hpp"

namespace lockstep {
namespace {

/// Disjoint sets of the thread blocks of all ranks.
class ThreadBlockSets {
 public:
  explicit ThreadBlockSets(std::span<const Plan> plans) {
    for (const Plan& plan : plans) {
      first_.push_back(static_cast<int>(parent_.size()));
      parent_.resize(parent_.size() + plan.thread_blocks.size());
    }
    std::iota(parent_.begin(), parent_.end(), 0);
  }

  int set_of(ThreadBlockId id) {
    int thread_block = first_[index(id.rank)] + id.thread_block;
    while (parent_[thread_block] != thread_block)
      thread_block = parent_[thread_block] = parent_[parent_[thread_block]];
    return thread_block;
  }

  void join(ThreadBlockId a, ThreadBlockId b) { parent_[set_of(a)] = set_of(b); }

 private:
  std::vector<int> first_;
  std::vector<int> parent_;
};

void match_fifo_ends(std::span<const Plan> plans, Wiring& wiring) {
  // Each sender's FIFOs, by receiver, channel and protocol.
  std::vector<std::unordered_map<std::uint64_t, int>> outgoing(plans.size());
  for (const Plan& plan : plans) {
    std::vector<int>& fifo_at = wiring.fifo_at.emplace_back(plan.ports.size(), -1);
    for (const FifoUse& use : fifo_uses(plan)) {
      const auto& [sender, receiver, channel, protocol] = use.fifo;
      if (const Rank peer = use.sends ? receiver : sender;
          index(peer) < 0 || index(peer) >= std::ssize(plans)) {
        throw Failure("rank {} has a FIFO with rank {}, which does not exist", plan.rank, peer);
      }
      const auto [entry, is_new] = outgoing[index(sender)].try_emplace(
          hash_of(receiver, channel, protocol), static_cast<int>(wiring.fifos.size()));
      if (is_new) wiring.fifos.push_back({use.fifo});
      WiredFifo& fifo = wiring.fifos[fifo_at[use.port] = entry->second];
      int& owner = use.sends ? fifo.sending_thread_block : fifo.receiving_thread_block;
      if (owner >= 0 && owner != use.thread_block) {
        throw Failure(
            "thread blocks {} and {} of rank {} share the FIFO from rank {} to rank {} on channel "
            "{}",
            owner, use.thread_block, plan.rank, sender, receiver, channel);
      }
      owner = use.thread_block;
    }
  }
}

/// A rank's wide loops over one window may meet in its memory, whether or not they wait there.
void join_in_memory(const Plan& plan, ThreadBlockSets& sets) {
  std::map<std::pair<int, std::uint64_t>, int> first_at;
  for (int thread_block = 0; thread_block < std::ssize(plan.thread_blocks); ++thread_block) {
    for (const Loop& loop : plan.loops_of(plan.thread_blocks[thread_block])) {
      if (!loop.wide) continue;
      const auto first = first_at.try_emplace({loop.call, loop.begin.count}, thread_block).first;
      sets.join({plan.rank, first->second}, {plan.rank, thread_block});
    }
  }
}

void gather_components(std::span<const Plan> plans, Wiring& wiring) {
  ThreadBlockSets sets(plans);
  for (const auto& [id, sending_thread_block, receiving_thread_block] : wiring.fifos) {
    if (sending_thread_block < 0 || receiving_thread_block < 0) continue;
    sets.join({id.sender, sending_thread_block}, {id.receiver, receiving_thread_block});
  }
  for (const Plan& plan : plans) join_in_memory(plan, sets);
  std::unordered_map<int, std::size_t> component_of_set;
  for (const Plan& plan : plans) {
    for (int thread_block = 0; thread_block < std::ssize(plan.thread_blocks); ++thread_block) {
      const ThreadBlockId id{plan.rank, thread_block};
      const auto [entry, is_new] =
          component_of_set.try_emplace(sets.set_of(id), wiring.components.size());
      if (is_new) wiring.components.emplace_back();
      wiring.components[entry->second].thread_blocks.push_back(id);
    }
  }
}

/// A component with its windows and channels counted from its first ones. Twins have equal hashes.
class ComponentShape {
 public:
  ComponentShape(std::span<const Plan> plans, const Component& component) {
    for (const auto& [rank, thread_block] : component.thread_blocks) {
      const Plan& plan = plans[index(rank)];
      add(rank, plan.thread_blocks[thread_block].loops);
      for (const Loop& loop : plan.loops_of(plan.thread_blocks[thread_block])) add_loop(plan, loop);
    }
  }

  std::uint64_t hash() const { return hash_; }
  Bytes begin() const { return begin_.value_or(0_B); }

 private:
  template <typename... Values>
  void add(Values... values) {
    hash_ = hash_of(hash_, values...);
  }

  void add_loop(const Plan& plan, const Loop& loop) {
    add(hash_unplaced(loop), plan.calls.at(loop.call));
    if (loop.end > loop.begin) {
      begin_ = begin_.value_or(loop.begin);
      add((loop.begin - *begin_).count);
    }
    for (const Instruction& i : plan.instructions_of(loop)) {
      add(hash_unplaced(i));
      for (const Walk& walk : std::span(plan.walks).subspan(i.first_walk, i.moves)) {
        add(walk.first, walk.length, walk.start, walk.width);
      }
      for (const Port& port : std::span(plan.ports).subspan(i.first_port, i.ports())) {
        add(port.peer, port.kind, port.block);
        if (port.kind != PortKind::fifo) continue;
        channel_ = channel_.value_or(port.channel);
        add(port.channel - *channel_);
      }
    }
  }

  std::uint64_t hash_ = 0;
  std::optional<Bytes> begin_;
  std::optional<int> channel_;
};

void find_twins(std::span<const Plan> plans, Wiring& wiring) {
  struct Original {
    int component;
    Bytes begin;
  };
  std::unordered_map<std::uint64_t, Original> originals;
  for (int number = 0; Component& component : wiring.components) {
    const ComponentShape shape(plans, component);
    const Original self{number++, shape.begin()};
    Original& original = originals.try_emplace(shape.hash(), self).first->second;
    if (self.begin < original.begin) original = self;
    component.original = original.component;
    component.shift = self.begin - original.begin;
  }
}

}  // namespace

Wiring wire(std::span<const Plan> plans) {
  Wiring wiring;
  match_fifo_ends(plans, wiring);
  gather_components(plans, wiring);
  find_twins(plans, wiring);
  return wiring;
}

}  // namespace lockstep
