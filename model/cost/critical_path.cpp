#include "model/cost/critical_path.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/hash.hpp"

namespace lockstep::cost {
namespace {

/// Of a step with more sources than this, which a tree never has, only two are followed back: one
/// on its own node and one on another.
constexpr std::size_t kFollowedSources = 3;
/// The search reads plans until it has seen this many ports for each rank of the job. That covers
/// every rank of a ring or a tree, and a few ranks of a direct algorithm.
constexpr std::size_t kPortsPerRank = 64;
constexpr std::size_t kSparePorts = 4096;
/// Thread blocks that take several steps in a pass all end at about the same time. So once this
/// many steps have been timed, no more of them are tried as the path's end.
constexpr std::size_t kStepsOfLongThreadBlocks = 2048;

/// One channel of one rank.
struct ChannelPlan {
  Plan plan;
  std::vector<PricedInstruction> priced;
  std::vector<int> thread_block_steps;  ///< in a pass
  std::vector<bool> thread_block_repeats;
  /// The peer, the FIFO's channel and the position in `priced`, sorted.
  std::vector<std::tuple<Rank, int, int>> sends;
  std::vector<std::tuple<Rank, int, int>> receives;

  std::span<const Port> sources(int position, int move) const {
    const Instruction& i = *priced[position].instruction;
    return std::span(plan.ports).subspan(i.first_port + move * i.ports_per_move(), i.sources);
  }
};

struct Step {
  const ChannelPlan* of = nullptr;
  int position = 0;
  std::uint32_t repetition = 0;

  const PricedInstruction& at() const { return of->priced[position]; }
  std::uint64_t key() const { return hash_of(of->plan.rank, position, repetition); }
};

/// A step that must end before another can.
struct Cause {
  Step step;
  std::optional<Delay> wait;
};

struct SliceArrival {
  Time end{};
  Cause cause;
  std::uint32_t steps = 1;
};

class PathFinder {
 public:
  PathFinder(PlanSample& sample, Protocol protocol, int channel)
      : sample_(sample),
        channel_(channel),
        costs_(sample.topology().machine().performance, protocol),
        ports_left_(kPortsPerRank * sample.topology().ranks() + kSparePorts) {}

  std::pair<Time, std::vector<PathSegment>> find() {
    Step last;
    Time latest{-1};
    for (int n = 0; n < sample_.topology().ranks(); ++n) {
      const ChannelPlan* of = channel_plan(sample_.nth_rank(n));
      for (int i = 0; of != nullptr && i < std::ssize(of->priced); ++i) {
        const int thread_block = of->priced[i].thread_block;
        if (i + 1 < std::ssize(of->priced) && of->priced[i + 1].thread_block == thread_block)
          continue;
        if (n > 0 && of->thread_block_steps[thread_block] > 1 &&
            arrivals_.size() > kStepsOfLongThreadBlocks)
          continue;
        const Step step{of, i, of->priced[i].instruction->repeat - 1};
        if (const Time end = end_of(step); end > latest)
          std::tie(latest, last) = std::tie(end, step);
      }
    }
    return {latest, segments_to(last)};
  }

 private:
  /// Null once too much has been read.
  const ChannelPlan* channel_plan(Rank rank) {
    if (const auto known = channel_plans_.find(rank); known != channel_plans_.end())
      return &known->second;
    if (ports_left_ < widest_plan_) return nullptr;
    ChannelPlan& made = channel_plans_[rank];
    made.plan = sample_.plan_of(rank, channel_);
    made.priced = sample_.priced_instructions(made.plan);
    // A plan may take as long to make as the widest, even if little of that ends up in it.
    ports_left_ -= widest_plan_;
    widest_plan_ = std::max(widest_plan_, made.plan.ports.size());
    made.thread_block_steps.resize(made.plan.thread_blocks.size());
    made.thread_block_repeats.resize(made.plan.thread_blocks.size());
    for (int position = 0; const auto& [thread_block, instruction, stage] : made.priced) {
      made.thread_block_steps[thread_block] += static_cast<int>(instruction->repeat);
      if (instruction->repeat > 1) made.thread_block_repeats[thread_block] = true;
      for (int i = 0; i < instruction->ports(); ++i) {
        const Port& port = made.plan.ports[instruction->first_port + i];
        if (port.kind != PortKind::fifo) continue;
        (instruction->is_source(i) ? made.receives : made.sends)
            .emplace_back(port.peer, port.channel, position);
      }
      ++position;
    }
    std::ranges::sort(made.sends);
    std::ranges::sort(made.receives);
    return &made;
  }

  /// The step that fills the slot which `step` reads from `port`.
  std::optional<Step> sender(Step step, const Port& port) {
    const ChannelPlan* peer = channel_plan(port.peer);
    if (peer == nullptr) return std::nullopt;
    std::uint32_t earlier = step.repetition;
    for (auto use = std::ranges::lower_bound(step.of->receives,
                                             std::tuple(port.peer, int{port.channel}, 0));
         std::get<2>(*use) != step.position; ++use) {
      earlier += step.of->priced[std::get<2>(*use)].instruction->repeat;
    }
    const auto fifo = [&](int position) {
      return std::tuple(step.of->plan.rank, int{port.channel}, position);
    };
    const auto end = std::ranges::upper_bound(peer->sends, fifo(INT32_MAX));
    for (auto use = std::ranges::lower_bound(peer->sends, fifo(0)); use != end; ++use) {
      const std::uint32_t repeat = peer->priced[std::get<2>(*use)].instruction->repeat;
      if (earlier < repeat) return Step{peer, std::get<2>(*use), earlier};
      earlier -= repeat;
    }
    return std::nullopt;
  }

  std::vector<Port> followed_sources(Step step) const {
    std::vector<Port> all;
    for (int move = 0; move < step.at().instruction->moves; ++move) {
      std::ranges::copy_if(step.of->sources(step.position, move), std::back_inserter(all),
                           [](const Port& port) { return port.kind == PortKind::fifo; });
    }
    if (all.size() <= kFollowedSources) return all;
    std::vector<Port> chosen;
    for (const bool near : {false, true}) {
      const auto last = std::find_if(all.rbegin(), all.rend(), [&](const Port& port) {
        return sample_.topology().same_node(step.of->plan.rank, port.peer) == near;
      });
      if (last != all.rend()) chosen.push_back(*last);
    }
    return chosen;
  }

  std::vector<Cause> causes_of(Step step) {
    std::vector<Cause> causes;
    for (const Port& port : followed_sources(step)) {
      if (const std::optional<Step> from = sender(step, port)) {
        const Port towards{step.of->plan.rank, port.channel, port.kind};
        causes.push_back({*from, sample_.delay(port.peer, towards)});
      }
    }
    // A step also waits for the one before it in its thread block. For a ring that wait is left out
    // here, since the bound on the busiest thread block counts it.
    const int thread_block = step.at().thread_block;
    if (step.position > 0 && step.of->priced[step.position - 1].thread_block == thread_block &&
        (causes.empty() || !step.of->thread_block_repeats[thread_block])) {
      const PricedInstruction& before = step.of->priced[step.position - 1];
      causes.push_back({{step.of, step.position - 1, before.instruction->repeat - 1}});
    }
    return causes;
  }

  /// Depth first, with a stack of its own because a ring's chain is twice the job's length.
  Time end_of(Step goal) {
    std::vector<std::pair<Step, std::vector<Cause>>> pending;
    if (!arrivals_.contains(goal.key())) pending.emplace_back(goal, causes_of(goal));
    while (!pending.empty()) {
      const auto& [step, causes] = pending.back();
      const auto unknown = std::ranges::find_if(
          causes, [&](const Cause& cause) { return !arrivals_.contains(cause.step.key()); });
      if (unknown != causes.end()) {
        const Step next = unknown->step;
        pending.emplace_back(next, causes_of(next));
        continue;
      }
      SliceArrival arrival;
      for (const Cause& cause : causes) {
        const Time ready =
            arrivals_[cause.step.key()].end + (cause.wait ? costs_.of(*cause.wait) : Time{});
        if (ready >= arrival.end) arrival = {ready, cause};
      }
      if (!arrival.cause.wait) arrival.steps = step.repetition + 1;
      const Stage& stage = sample_.stages()[step.at().stage];
      const Time work =
          arrival.cause.wait ? costs_.after_waiting(stage) : costs_.in_thread_block(stage);
      arrival.end += arrival.steps * std::max(work, costs_.of(stage.traffic));
      arrivals_[step.key()] = arrival;
      pending.pop_back();
    }
    return arrivals_[goal.key()].end;
  }

  std::vector<PathSegment> segments_to(Step last) {
    std::map<int, std::uint64_t> steps_in_thread_block;
    for (Step step = last; step.of != nullptr; step = arrivals_[step.key()].cause.step) {
      const int thread_block = step.at().thread_block;
      if (step.of->thread_block_steps[thread_block] > 1)
        steps_in_thread_block[thread_block] += arrivals_[step.key()].steps;
    }
    const auto main_thread_block = std::ranges::max_element(
        steps_in_thread_block, {}, [](const auto& entry) { return entry.second; });

    std::vector<PathSegment> segments;
    for (Step step = last; step.of != nullptr; step = arrivals_[step.key()].cause.step) {
      const SliceArrival& arrival = arrivals_[step.key()];
      const int thread_block = step.at().thread_block;
      const PathSegment segment{step.at().stage, arrival.cause.wait,
                                step.of->thread_block_steps[thread_block] > 1 &&
                                    thread_block == main_thread_block->first};
      auto like = std::ranges::find_if(segments, [&](const PathSegment& other) {
        return other.stage == segment.stage && other.wait == segment.wait &&
               other.every_pass == segment.every_pass;
      });
      if (like == segments.end()) like = segments.insert(like, segment);
      like->count += arrival.steps;
    }
    return segments;
  }

  PlanSample& sample_;
  int channel_;
  StepCosts costs_;
  std::size_t ports_left_;
  std::size_t widest_plan_ = 0;
  std::unordered_map<Rank, ChannelPlan> channel_plans_;
  std::unordered_map<std::uint64_t, SliceArrival> arrivals_;
};

}  // namespace

std::vector<PathSegment> critical_path(PlanSample& sample, Protocol protocol) {
  auto [end, segments] = PathFinder(sample, protocol, 0).find();
  if (!sample.paths_differ()) return segments;
  auto [other_end, other_segments] = PathFinder(sample, protocol, 1).find();
  return other_end > end ? other_segments : segments;
}

}  // namespace lockstep::cost
