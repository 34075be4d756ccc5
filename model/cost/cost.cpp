// A call takes its launch time, and then the longest of three lower bounds:
//
//   path           The first slice goes along the critical path. The later slices follow it at the
//                  pace of the slowest stage.
//   thread blocks  The busiest thread block takes all of its steps.
//   links          The busiest resource carries all of its bytes.
#include "model/cost/cost.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "model/algorithms/planner.hpp"
#include "model/cost/conditions.hpp"
#include "model/cost/critical_path.hpp"
#include "model/cost/engines.hpp"
#include "model/cost/stand_in.hpp"
#include "model/fifo.hpp"

#include "base/progress.hpp"

namespace lockstep {

struct Demand::Summary {
  Protocol protocol = Protocol::simple;
  Conditions conditions;
  double stretch = 1;  ///< the job's nodes over those of its stand-in
  std::vector<cost::Stage> stages;
  std::vector<cost::PathSegment> path;
  std::vector<std::vector<cost::StageRun>> thread_blocks;
  cost::Traffic traffic;
  std::array<std::string, every<ResourceKind>().size()> busiest;
  std::function<Cost(const Performance&)> on_engines;  ///< set for copy engines, which need no more

  Time launch(const Performance& performance) const {
    // Ranks may run different kernels. The one that counts is where the path starts.
    return launch_time(performance, path.empty() ? KernelKind::interpreter
                                                 : stages[path.back().stage].occupancy.kernel);
  }

  class Bounds;
};

class Demand::Summary::Bounds {
 public:
  Bounds(const Summary& summary, const Performance& performance)
      : summary_(summary), costs_(performance, summary.protocol) {
    steps_.reserve(summary.stages.size());
    for (const cost::Stage& stage : summary.stages) {
      const Time links = costs_.of(stage.traffic);
      const Time full = std::max(costs_.in_thread_block(stage), links);
      StepTimes& step = steps_.emplace_back(StepTimes{full, full, full});
      if (const double tail = stage.slicing.tail; tail < 1)
        step.tail = std::max(costs_.in_thread_block(stage, tail), links * tail);
      if (stage.work.head < stage.work.moved)
        step.head = std::max(costs_.after_waiting(stage), links);
      step.stall = std::max(costs_.slot_cycle(stage, step.head) - kFifoSlots * full, Time{});
    }
    for (const cost::PathSegment& segment : summary.path) add_to_path(segment);
  }

  Time longest() const {
    return summary_.path.empty() ? Time{} : std::max({path(), thread_blocks(), links()});
  }

  std::string limit() const {
    const auto carrying = [&](ResourceKind kind) {
      return costs_.of(kind, summary_.traffic.bytes[static_cast<std::size_t>(kind)]);
    };
    const ResourceKind kind = std::ranges::max(every<ResourceKind>(), {}, carrying);
    Time working{};
    Time moving{};
    bool proxied = false;
    for (const std::vector<cost::StageRun>& thread_block : summary_.thread_blocks) {
      Time work{};
      Time fixed{};
      for (const auto& [number, repeat] : thread_block) {
        const cost::Stage& stage = summary_.stages[number];
        work += costs_.in_thread_block(stage) * (repeat * stage.slicing.steps);
        fixed += costs_.in_thread_block(stage, 0) * (repeat * stage.slicing.steps);
      }
      if (work <= working) continue;
      working = work;
      moving = work - fixed;
      proxied = std::ranges::any_of(thread_block, [&](cost::StageRun run) {
        return summary_.stages[run.first].work.proxied;
      });
    }
    if (std::max(carrying(kind), working) <= longest() / 2) return "latency";
    if (carrying(kind) >= working) return summary_.busiest[static_cast<std::size_t>(kind)];
    if (moving >= working / 2) return "lanes";
    return proxied ? "proxy" : "latency";
  }

 private:
  struct StepTimes {
    Time full;     ///< of a full slice
    Time tail;     ///< of the last slice
    Time head;     ///< of a full slice whose data the thread block had to wait for
    Time stall{};  ///< the wait for credits, each time that all of the FIFO's slots are used
  };

  Time wait_of(const cost::PathSegment& segment) const {
    return segment.wait ? costs_.of(*segment.wait) : Time{};
  }

  Time one_step(const cost::PathSegment& segment) const {
    return wait_of(segment) +
           (segment.wait ? steps_[segment.stage].head : steps_[segment.stage].full);
  }

  void add_to_path(const cost::PathSegment& segment) {
    const cost::Stage& stage = summary_.stages[segment.stage];
    const StepTimes& step = steps_[segment.stage];
    const Time work = segment.wait ? step.head : step.full;
    const Time first = segment.count * one_step(segment);
    (segment.every_pass ? per_pass_ : once_) += first;
    if (!segment.every_pass || stage.work.streams || stage.slicing.passes() == 1) return;
    const Time last =
        segment.count *
        (wait_of(segment) + (stage.slicing.last_slices() == 1 ? std::min(step.tail, work) : work));
    per_pass_ += first * static_cast<double>(stage.slicing.passes() - 2) + last;
  }

  /// The time of all the steps of stage `number`, if each pass runs it `repeat` times.
  Time busy(int number, std::uint32_t repeat) const {
    const auto steps = static_cast<double>(summary_.stages[number].slicing.steps);
    const StepTimes& step = steps_[number];
    const double laps = std::floor((repeat * steps - 1) / kFifoSlots);
    return repeat * ((steps - 1) * step.full + step.tail) + laps * step.stall;
  }

  Time path() const {
    Time following{};
    for (int number = 0; number < std::ssize(steps_); ++number) {
      const cost::Stage& stage = summary_.stages[number];
      const auto leading = static_cast<double>(stage.work.streams ? 1 : stage.slicing.passes());
      following = std::max(following, busy(number, 1) - leading * steps_[number].full);
    }
    return once_ + per_pass_ + following;
  }

  /// The time that passes before a thread block's first step and after its last. Some of it
  /// overlaps the thread block's own work: LL and LL128 start on the first data as it comes, and
  /// the root of a gather copies its own block while it waits.
  Time outside(const std::vector<cost::StageRun>& thread_block) const {
    const cost::PathSegment& last = summary_.path.front();
    const auto cut_through = [&](cost::StageRun run) {
      return steps_[run.first].full - steps_[run.first].head;
    };
    Time outside = once_;
    // If it ends without sending, the path's last step is its own, and is counted there.
    if (!summary_.stages[thread_block.back().first].sent && !last.every_pass)
      outside -= one_step(last) - wait_of(last);
    // The path may also run through its earlier steps.
    for (const cost::PathSegment& segment : std::span(summary_.path).subspan(1)) {
      if (!segment.every_pass &&
          std::ranges::count(thread_block, segment.stage, &cost::StageRun::first) > 0)
        outside -= segment.count * one_step(segment);
    }
    const cost::Stage& first = summary_.stages[thread_block.front().first];
    const bool sends = std::ranges::any_of(thread_block, [&](cost::StageRun run) {
      return summary_.stages[run.first].sent.has_value();
    });
    if (sends || first.receives || thread_block.size() == 1)
      return std::max(outside - cut_through(thread_block.front()), Time{});
    if (last.every_pass) outside += wait_of(last);
    const Time own_block =
        steps_[thread_block.front().first].full * static_cast<double>(first.slicing.slices);
    return std::max(outside - own_block - cut_through(thread_block[1]), Time{});
  }

  Time thread_blocks() const {
    Time longest{};
    for (const std::vector<cost::StageRun>& thread_block : summary_.thread_blocks) {
      if (thread_block.size() == 1 &&
          thread_block.front().second == 1) {  // it only streams, and path() counts its waits
        longest = std::max(longest, busy(thread_block.front().first, 1));
        continue;
      }
      Time sum = outside(thread_block);
      Time leaving{};  // how long after the thread block's end a peer finishes with its last send
      for (const auto& [number, repeat] : thread_block) {
        const cost::Stage& stage = summary_.stages[number];
        sum += busy(number, repeat);
        const auto in_last_pass = static_cast<double>(repeat * stage.slicing.last_slices());
        leaving =
            stage.sent ? costs_.of(*stage.sent) : leaving - in_last_pass * steps_[number].full;
      }
      const int last = thread_block.back().first;
      if (!summary_.stages[last].sent) sum += std::max(leaving + steps_[last].head, Time{});
      longest = std::max(longest, sum);
    }
    return longest;
  }

  Time links() const {
    const Time carrying = costs_.of(summary_.traffic);
    const cost::PathSegment& last = summary_.path.front();
    const cost::Stage& stage = summary_.stages[last.stage];
    const Time bound =
        carrying +
        (last.wait ? wait_of(last) + std::min(costs_.in_thread_block(stage, stage.slicing.tail),
                                              costs_.after_waiting(stage))
                   : Time{});
    if (per_pass_ > Time{}) return bound;
    // In a tree, nothing comes down until the first slice has gone all the way up, so the busiest
    // link is idle for a while. That is between half and all of the path's time, depending on where
    // the link lies.
    constexpr double kIdleShare = 0.75;
    return std::max(bound, carrying * (1 - 1.0 / static_cast<double>(stage.slicing.steps)) +
                               once_ * kIdleShare);
  }

  const Summary& summary_;
  cost::StepCosts costs_;
  std::vector<StepTimes> steps_;
  Time per_pass_{};  ///< the path's segments that every pass repeats, summed over the passes
  Time once_{};      ///< its other segments, which only the first slice waits for
};

Demand::Demand(const Topology& topology, const Call& call, Choice choice) {
  Summary summary{.protocol = choice.protocol};
  if (const auto fewer = cost::stand_in_for(topology, call, choice)) {
    summary = *Demand(fewer->topology, fewer->call, choice).summary_;
    summary.conditions.nodes = topology.nodes();
    summary.stretch = static_cast<double>(topology.nodes()) / fewer->topology.nodes();
  } else if (traits_of(choice.algorithm).on_engines && topology.ranks() > 1 && call.count > 0) {
    summary.on_engines = std::bind_front(cost::engine_cost, topology, call);
  } else if (nominal_bytes(call, topology.ranks()) > 0_B) {
    cost::PlanSample sample(topology, call, choice);
    summary.conditions = sample.conditions();
    summary.path = cost::critical_path(sample);
    summary.stages = sample.stages();
    summary.thread_blocks = sample.thread_blocks();
    summary.traffic = sample.traffic();
    for (const ResourceKind kind : every<ResourceKind>()) {
      summary.busiest[static_cast<std::size_t>(kind)] = sample.busiest(kind);
    }
  }
  summary_ = std::make_shared<const Summary>(std::move(summary));
}

Time Demand::time(const Performance& performance) const {
  if (summary_->on_engines) return cost(performance).time;
  const Performance figures = under(summary_->conditions, performance);
  return summary_->launch(figures) +
         Summary::Bounds(*summary_, figures).longest() * summary_->stretch;
}

Cost Demand::cost(const Performance& performance) const {
  if (summary_->on_engines) return summary_->on_engines(performance);
  const Performance figures = under(summary_->conditions, performance);
  const Summary::Bounds bounds(*summary_, figures);
  return {summary_->launch(figures) + bounds.longest() * summary_->stretch, bounds.limit()};
}

Cost predict(const Topology& topology, const Call& call, Choice choice) {
  stop_if_interrupted();
  return Demand(topology, call, choice).cost(topology.machine().performance);
}

}  // namespace lockstep
