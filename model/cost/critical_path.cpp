// The search goes back from a thread block's last step, through the plans of the ranks that it
// waits for. So that its time does not grow with the job:
//
// - once it has read a small job's worth of plans, it follows only one source of each step;
// - instructions that repeat for a lap of a long ring are cut short, and their steps count for
// more;
// - it gives up on a long pipeline, whose hops then count for more.
#include "model/cost/critical_path.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/hash.hpp"

namespace lockstep::cost {
namespace {

/// Of a step with more sources than this, which a binary tree never has, only two are followed
/// back: one on its own node and one on another.
constexpr std::size_t kFollowedSources = 3;
/// The plans and ports that may be read before it follows only one source.
constexpr std::size_t kThoroughPlans = 64;
constexpr std::size_t kThoroughPorts = 8192;
/// It reads no more ports than this and a few of the widest plans.
constexpr std::size_t kMostPortsRead = 16384;
/// A lap is cut to about this many hops.
constexpr int kKeptLap = 64;
/// Thread blocks that take several steps in a pass all end at about the same time. So once this
/// many steps have been timed, no more of them are tried as the path's end.
constexpr std::size_t kStepsOfLongThreadBlocks = 2048;

/// One channel of one rank.
struct ChannelPlan {
  Plan plan;
  std::vector<PricedInstruction> priced;
  std::vector<int> thread_block_steps;  ///< in a pass
  std::vector<bool> thread_block_repeats;
  std::vector<double> weights;  ///< of each instruction's steps, for the repeats that were cut
  /// The peer, the FIFO's channel and the position in `priced`, sorted.
  std::vector<std::tuple<Rank, int, int>> sends;
  std::vector<std::tuple<Rank, int, int>> receives;

  /// A wide loop has one slice in flight, so a thread block is at another pass than the others only
  /// if it feeds them or drains them, and never hears back.
  bool runs_ahead(int thread_block) const {
    const auto is_own = [&](const auto& use) {
      return priced[std::get<2>(use)].thread_block == thread_block;
    };
    return plan.loops.front().passes() > 1 &&
           (std::ranges::none_of(sends, is_own) || std::ranges::none_of(receives, is_own));
  }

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
  PathFinder(PlanSample& sample, int channel)
      : sample_(sample),
        channel_(channel),
        costs_(sample.costs()),
        kept_lap_(kept_lap(sample.topology())) {}

  /// The first pass of a wide loop waits for the thread blocks that later run ahead, so its path
  /// may miss steps that every further pass takes. Those come from a search that leaves them out.
  std::pair<Time, std::vector<PathSegment>> find() {
    auto [end, segments] = search();
    if (!met_one_ahead_) return {end, segments};
    steady_ = true;
    arrivals_.clear();
    const std::vector<PathSegment> cycle = search().second;
    if (cycle.empty()) return {end, segments};
    const bool ends_in_cycle = segments.front().every_pass;
    std::erase_if(segments, [](const PathSegment& segment) { return segment.every_pass; });
    segments.insert(ends_in_cycle ? segments.begin() : segments.end(), cycle.begin(), cycle.end());
    return {end, segments};
  }

 private:
  bool is_left_out(Step step) const {
    return steady_ && step.of->runs_ahead(step.at().thread_block);
  }

  std::pair<Time, std::vector<PathSegment>> search() {
    Step last;
    Time latest{-1};
    for (const Rank rank : sample_.last_ranks()) {
      const bool is_first = arrivals_.empty();
      if (!is_first && ports_read_ > kThoroughPorts) break;
      const ChannelPlan* of = channel_plan(rank);
      for (int i = 0; of != nullptr && i < std::ssize(of->priced); ++i) {
        const int thread_block = of->priced[i].thread_block;
        if (i + 1 < std::ssize(of->priced) && of->priced[i + 1].thread_block == thread_block)
          continue;
        if (!is_first && of->thread_block_steps[thread_block] > 1 &&
            arrivals_.size() > kStepsOfLongThreadBlocks)
          continue;
        const Step step{of, i, of->priced[i].instruction->repeat - 1};
        if (is_left_out(step)) continue;
        if (const Time end = end_of(step); end > latest)
          std::tie(latest, last) = std::tie(end, step);
      }
    }
    return {latest, segments_to(last)};
  }

  /// A ring's hops repeat every two nodes.
  static std::uint32_t kept_lap(const Topology& topology) {
    const auto period = static_cast<std::uint32_t>(2 * topology.members(0).size());
    return period * ((kKeptLap + period - 1) / period);
  }

  /// The two ends of a FIFO lose the same number of steps.
  void cut_laps(ChannelPlan& of) const {
    std::uint32_t longest = 0;
    for (const Instruction& each : of.plan.instructions) longest = std::max(longest, each.repeat);
    const std::uint32_t dropped = longest > 2 * kept_lap_ ? longest - kept_lap_ : 0;
    for (Instruction& each : of.plan.instructions) {
      const std::uint32_t whole = each.repeat;
      if (whole > dropped) each.repeat -= dropped;
      of.weights.push_back(static_cast<double>(whole) / each.repeat);
    }
  }

  /// Null once too much has been read.
  const ChannelPlan* channel_plan(Rank rank) {
    if (const auto known = channel_plans_.find(rank); known != channel_plans_.end())
      return &known->second;
    if (ports_read_ > kMostPortsRead + 3 * widest_plan_ ||
        channel_plans_.size() > std::size_t{4} * kept_lap_) {
      gave_up_ = true;
      return nullptr;
    }
    ChannelPlan& made = channel_plans_[rank];
    made.plan = sample_.plan_of(rank, channel_);
    made.priced = sample_.priced_instructions(made.plan);
    // A plan may take as long to make as the widest, even if little of that ends up in it.
    widest_plan_ = std::max(widest_plan_, made.plan.ports.size());
    ports_read_ += widest_plan_;
    cut_laps(made);
    made.thread_block_steps.resize(made.plan.thread_blocks.size());
    made.thread_block_repeats.resize(made.plan.thread_blocks.size());
    for (int position = 0; const auto& [thread_block, instruction, stage] : made.priced) {
      made.thread_block_steps[thread_block] += static_cast<int>(instruction->repeat);
      if (instruction->repeat > 1 && !made.plan.loops.front().wide)
        made.thread_block_repeats[thread_block] = true;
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
    const bool thorough = channel_plans_.size() <= kThoroughPlans && ports_read_ <= kThoroughPorts;
    if (all.size() <= (thorough ? kFollowedSources : 1)) return all;
    const auto is_near = [&](const Port& port) {
      return sample_.topology().same_node(step.of->plan.rank, port.peer);
    };
    // In a tree, the first child on another node has the deepest subtree.
    std::vector<Port> chosen;
    if (const auto far = std::ranges::find_if_not(all, is_near); far != all.end()) chosen = {*far};
    const auto near = std::find_if(all.rbegin(), all.rend(), is_near);
    if (near != all.rend() && (thorough || chosen.empty())) chosen.push_back(*near);
    return chosen;
  }

  std::vector<Cause> causes_of(Step step) {
    std::vector<Cause> causes;
    for (const Port& port : followed_sources(step)) {
      if (const std::optional<Step> from = sender(step, port); from && !is_left_out(*from)) {
        const Port towards{step.of->plan.rank, port.channel, port.kind};
        Cause& cause = causes.emplace_back(Cause{*from});
        if (port.peer != towards.peer) {
          cause.wait = sample_.delay(port.peer, towards);
        } else if (from->at().thread_block != step.at().thread_block) {
          cause.wait = Delay{.within_rank = true};
        }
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

  /// LL and LL128 work while they wait, so the cause that comes last need not be the one that
  /// makes the step end last. With several slices in flight it is, since the others set the pace.
  SliceArrival latest_end(Step step, std::span<const Cause> causes) {
    const Stage& stage = sample_.stages()[step.at().stage];
    const Time links = costs_.of(stage.traffic);
    const std::uint32_t own_steps = step.repetition + 1;
    const Time unhindered = own_steps * std::max(costs_.in_thread_block(stage), links);
    if (causes.empty()) return {unhindered, {}, own_steps};
    SliceArrival latest;
    Time deciding{};
    for (const Cause& cause : causes) {
      const Time ready =
          arrivals_[cause.step.key()].end + (cause.wait ? costs_.of(*cause.wait) : Time{});
      const Time end =
          ready + (cause.wait ? std::max(costs_.after_waiting(stage), links) : unhindered);
      const Time merit = stage.slicing.slices == 1 ? end : ready;
      if (merit < deciding) continue;
      deciding = merit;
      latest = {end, cause, cause.wait ? 1 : own_steps};
    }
    return latest;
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
      arrivals_[step.key()] = latest_end(step, causes);
      pending.pop_back();
    }
    return arrivals_[goal.key()].end;
  }

  void stretch_to_depth(std::vector<PathSegment>& segments) const {
    double hops = 0;
    for (const PathSegment& segment : segments) hops += segment.wait ? segment.count : 0;
    const double stretch = std::max(sample_.pipeline_depth() / std::max(hops, 1.0), 1.0);
    for (PathSegment& segment : segments) segment.count *= segment.wait ? stretch : 1;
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
      const bool every_pass = step.of->plan.loops.front().wide
                                  ? !step.of->runs_ahead(thread_block)
                                  : step.of->thread_block_steps[thread_block] > 1 &&
                                        thread_block == main_thread_block->first;
      met_one_ahead_ |= step.of->plan.loops.front().wide && !every_pass;
      const PathSegment segment{step.at().stage, arrival.cause.wait, every_pass};
      auto like = std::ranges::find_if(segments, [&](const PathSegment& other) {
        return other.stage == segment.stage && other.wait == segment.wait &&
               other.every_pass == segment.every_pass;
      });
      if (like == segments.end()) like = segments.insert(like, segment);
      like->count += arrival.steps * step.of->weights[step.position];
    }
    if (gave_up_) stretch_to_depth(segments);
    return segments;
  }

  PlanSample& sample_;
  int channel_;
  const StepCosts& costs_;
  std::uint32_t kept_lap_;
  bool gave_up_ = false;
  bool met_one_ahead_ = false;  ///< the path goes through a thread block that runs ahead
  bool steady_ = false;         ///< such thread blocks are left out
  std::size_t ports_read_ = 0;
  std::size_t widest_plan_ = 0;
  std::unordered_map<Rank, ChannelPlan> channel_plans_;
  std::unordered_map<std::uint64_t, SliceArrival> arrivals_;
};

}  // namespace

std::vector<PathSegment> critical_path(PlanSample& sample) {
  auto [end, segments] = PathFinder(sample, 0).find();
  if (!sample.paths_differ()) return segments;
  auto [other_end, other_segments] = PathFinder(sample, 1).find();
  return other_end > end ? other_segments : segments;
}

}  // namespace lockstep::cost
