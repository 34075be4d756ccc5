#include "model/schedule/translation.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "model/names.hpp"
#include "model/plan/slicing.hpp"

namespace lockstep {
namespace {

using ScheduleStep = Schedule::Step;
using ScheduleStepId = Schedule::StepId;

/// The waits of one GPU's thread blocks, as steps on FIFOs that have no slots.
///
/// MSCCL's waits read a counter, so its signals never block. Here a pair of thread blocks takes a
/// new FIFO whenever a pass has filled the last, which comes to the same.
class WaitFifos {
 public:
  WaitFifos(const std::vector<Schedule::Block>& blocks, Rank rank) : rank_(rank) {
    for (int block = 0; block < std::ssize(blocks); ++block) {
      std::map<int, int> reached;  // a wait for a step implies one for every step before it
      for (int step = 0; step < std::ssize(blocks[block].steps); ++step) {
        const std::optional<ScheduleStepId>& awaited = blocks[block].steps[step].waits_for;
        if (!awaited || reached[awaited->thread_block] > awaited->step) continue;
        reached[awaited->thread_block] = awaited->step + 1;
        add(*awaited, {block, step});
      }
    }
  }

  /// Makes each of the thread blocks end a pass only when all have. The step after a thread block's
  /// last stands for its end.
  void add_barrier(const std::vector<ScheduleStepId>& ends) {
    for (std::size_t i = 1; i < ends.size(); ++i) {
      add(ends[i], ends[0]);
      add(ends[0], {ends[i].thread_block, ends[i].step + 1});
    }
  }

  const Ports& before(ScheduleStepId step) { return waits_[step]; }
  const Ports& after(ScheduleStepId step) { return signals_[step]; }

 private:
  void add(ScheduleStepId from, ScheduleStepId to) {
    auto& [channel, steps] = latest_[{from.thread_block, to.thread_block}];
    if (steps++ % kFifoSlots == 0) channel = next_channel_++;
    if (channel > UINT16_MAX) throw Failure("GPU {} has too many waits", rank_);
    const Port fifo{rank_, static_cast<std::uint16_t>(channel), PortKind::fifo};
    signals_[from].push_back(fifo);
    waits_[to].push_back(fifo);
  }

  Rank rank_;
  int next_channel_ = kFirstWaitChannel;
  std::map<std::pair<int, int>, std::pair<int, std::uint64_t>> latest_;
  std::map<ScheduleStepId, Ports> waits_;
  std::map<ScheduleStepId, Ports> signals_;
};

/// The ends of the thread blocks that share some chunk of scratch. Every pass uses the same
/// scratch, where MSCCL's has room for them all, so none of these may start a pass before the
/// others end theirs.
std::vector<ScheduleStepId> ends_of_scratch_sharers(const std::vector<Schedule::Block>& blocks) {
  std::map<int, int> first_user;
  std::set<int> sharers;
  for (int block = 0; block < std::ssize(blocks); ++block) {
    for (const ScheduleStep& step : blocks[block].steps) {
      for (const auto& chunks : {step.source, step.target}) {
        for (int i = 0; chunks && chunks->buffer == PortKind::scratch && i < step.count; ++i) {
          const int first = first_user.try_emplace(chunks->first + i, block).first->second;
          if (first != block) sharers.insert({first, block});
        }
      }
    }
  }
  std::vector<ScheduleStepId> ends;
  ends.reserve(sharers.size());
  for (const int block : sharers)
    ends.push_back({block, static_cast<int>(blocks[block].steps.size())});
  return ends;
}

class Translator {
 public:
  Translator(const Schedule& schedule, const Topology& topology, const Call& call, Rank rank,
             PlanBuilder& builder)
      : blocks_(schedule.gpus[index(rank)]), rank_(rank), builder_(builder), waits_(blocks_, rank) {
    const Capabilities& capabilities = topology.capabilities();
    const Bytes chunk = nominal_bytes(call, topology.ranks()) / schedule.chunks;
    whole_ = chunk <= largest_whole_chunk(schedule, capabilities);
    loop_ = {.input = {.stride = chunk},
             .output = {.stride = chunk},
             .extent = kNoExtent,
             .end = chunk,
             .slice = slice_evenly(chunk, largest_slice(schedule, capabilities)).slice,
             .slices = 1,
             .protocol = schedule.protocol,
             .wide = true};
    if (loop_.passes() > 1) waits_.add_barrier(ends_of_scratch_sharers(blocks_));
  }

  std::vector<StepRange> run() && {
    for (int block = 0; block < std::ssize(blocks_); ++block) add_block(block);
    return std::move(origins_);
  }

 private:
  void add_block(int number) {
    const std::vector<ScheduleStep>& steps = blocks_[number].steps;
    const auto count = static_cast<int>(steps.size());
    builder_.begin_thread_block();
    builder_.begin_loop(loop_);
    // The two turns after the last step are the barrier's.
    for (int step = 0; step < count + 2; ++step) {
      at_ = {number, std::min(step, count - 1), std::min(step, count - 1)};
      pending_ = pending_ + waits_.before({number, step});
      if (step < count && steps[step].count > 0) {
        add_pending_waits();
        step = add_moves(step);
      }
      if (const Ports& signals = waits_.after({number, step}); !signals.empty()) {
        add_pending_waits();
        add_empty_moves(signals, &Move::to);
      }
    }
    add_pending_waits();
  }

  void add_pending_waits() { add_empty_moves(std::exchange(pending_, {}), &Move::from); }

  /// In as few instructions as can be, none of which has a FIFO twice.
  void add_empty_moves(const Ports& fifos, Ports Move::* side) {
    Move move{.block = run_of(0)};
    for (const Port& fifo : fifos) {
      Ports& ports = move.*side;
      if (std::ssize(ports) == kMaxPorts || std::ranges::count(ports, fifo) > 0) {
        add(move);
        ports.clear();
      }
      ports.push_back(fifo);
    }
    if (!fifos.empty()) add(move);
  }

  /// Whether the step after `last` only adds one more term to the sum that `last` has made.
  bool sum_goes_on(int last) {
    const std::vector<ScheduleStep>& steps = blocks_[at_.thread_block].steps;
    if (last + 1 == std::ssize(steps)) return false;
    const ScheduleStep& next = steps[last + 1];
    return steps[last].accumulates && next.accumulates && next.target == steps[last].target &&
           next.count == steps[last].count && next.source->buffer == PortKind::scratch &&
           next.target->buffer != PortKind::scratch &&
           waits_.after({at_.thread_block, last}).empty() &&
           waits_.before({at_.thread_block, last + 1}).empty();
  }

  /// Returns the last step that the moves cover.
  int add_moves(int first) {
    const Schedule::Block& block = blocks_[at_.thread_block];
    const ScheduleStep& step = block.steps[first];
    const auto fifo = [&](int peer) {
      return Port{Rank{peer}, static_cast<std::uint16_t>(block.channel), PortKind::fifo};
    };
    const auto port = [&](Schedule::Chunks chunks) {
      return Port{rank_, 0, chunks.buffer, chunks.first};
    };
    Move move{.block = run_of(whole_ ? step.count : 1)};
    if (step.receives) move.from.push_back(fifo(block.receives_from));
    if (step.accumulates) move.from.push_back(port(*step.target));
    if (step.source) move.from.push_back(port(*step.source));
    if (step.target) move.to.push_back(port(*step.target));
    if (step.sends) move.to.push_back(fifo(block.sends_to));
    int last = first;
    while (std::ssize(move.from) + 1 < kMaxPorts && sum_goes_on(last))
      move.from.push_back(port(*block.steps[++last].source));
    at_.last = last;

    for (int done = 0; done < step.count; done += static_cast<int>(move.block.width)) {
      add(move);
      for (Ports* ports : {&move.from, &move.to}) {
        for (Port& each : *ports) each.block += each.kind == PortKind::fifo ? 0 : 1;
      }
    }
    return last;
  }

  /// Any fold may be the last. With no average to divide, finishing one only gives NaNs their usual
  /// bits.
  void add(const Move& move) {
    builder_.add(move, {.finishes = move.from.size() > 1 && move.block.width > 0});
    origins_.push_back(at_);
  }

  const std::vector<Schedule::Block>& blocks_;
  Rank rank_;
  PlanBuilder& builder_;
  WaitFifos waits_;
  bool whole_;
  Loop loop_;
  StepRange at_{};
  Ports pending_;  ///< waits that the next move or signal needs
  std::vector<StepRange> origins_;
};

}  // namespace

std::optional<std::string> machine_obstacle(const Schedule& schedule, const Topology& topology) {
  if (schedule.protocol == Protocol::ll128 && topology.capabilities().ll128_line == 0_B)
    return "has the protocol ll128, which this machine lacks";
  if (schedule.thread_blocks <= topology.thread_block_budget()) return std::nullopt;
  return fmt::format("needs {} thread blocks, and a rank can keep {} resident",
                     schedule.thread_blocks, topology.thread_block_budget());
}

Bytes largest_whole_chunk(const Schedule& schedule, const Capabilities& capabilities) {
  return widest_slice(capabilities, schedule.protocol, schedule.longest_run,
                      schedule.scratch_chunks);
}

Bytes largest_slice(const Schedule& schedule, const Capabilities& capabilities) {
  return widest_slice(capabilities, schedule.protocol, 1, schedule.scratch_chunks);
}

std::vector<StepRange> translate(const Schedule& schedule, const Topology& topology,
                                 const Call& call, Rank rank, PlanBuilder& builder) {
  return Translator(schedule, topology, call, rank, builder).run();
}

}  // namespace lockstep
