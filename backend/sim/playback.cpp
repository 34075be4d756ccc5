#include "backend/sim/playback.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include "model/fifo.hpp"

namespace lockstep::sim {
namespace {

/// Where every thread block and FIFO has got to: what both ways of playing have in common.
class PlaybackState {
 public:
  explicit PlaybackState(const Playing& playing)
      : playing_(playing), circuit_(playing.circuit), fifos_(circuit_.wires.size()) {
    thread_blocks_.reserve(circuit_.runners.size());
    for (const Runner& runner : circuit_.runners) {
      const Script& script = playing.scripts[runner.shape];
      thread_blocks_.push_back({.script = &script,
                                .stretch = script.stretches.data(),
                                .wires = circuit_.sockets.data() + runner.first_socket,
                                .steps_left = script.steps,
                                .ready = circuit_.starts[index(runner.rank)],
                                .free = circuit_.starts[index(runner.rank)]});
      steps_ += script.steps;
    }
  }

  int thread_blocks() const { return static_cast<int>(thread_blocks_.size()); }
  /// What is left of the step's work at its start: LL and LL128 get on while their data arrives.
  Time work(int id) const {
    const ThreadBlockState& thread_block = thread_blocks_[id];
    return std::max(thread_block.stretch->head,
                    thread_block.stretch->work - (thread_block.ready - thread_block.free));
  }
  int wire(int thread_block, const Touch& touch) const {
    return thread_blocks_[thread_block].wires[touch.socket];
  }
  std::span<const Touch> touches(int thread_block) const {
    return thread_blocks_[thread_block].script->touches_of(*thread_blocks_[thread_block].stretch);
  }

  /// When the thread block's next step can start, once the steps that it waits for have ended.
  std::optional<Time> next_start(int id) {
    ThreadBlockState& thread_block = thread_blocks_[id];
    if (thread_block.steps_left == 0 || trace_is_full()) return std::nullopt;
    for (const std::span<const Touch> all = touches(id); thread_block.checked < all.size();
         ++thread_block.checked) {
      const Touch& touch = all[thread_block.checked];
      if (touch.kind == Touch::Kind::access) continue;
      FifoState& fifo = fifos_[wire(id, touch)];
      const bool takes = touch.kind == Touch::Kind::take;
      if (takes ? fifo.taken == fifo.given : !has_room(fifo.given, fifo.taken)) {
        (takes ? fifo.receiver_waits : fifo.sender_waits) = true;
        return std::nullopt;
      }
      const Time usable = fifo.usable[slot_of(takes ? fifo.taken : fifo.given)];
      thread_block.ready = std::max(thread_block.ready, usable);
      if (!takes) thread_block.free = std::max(thread_block.free, usable);
    }
    return thread_block.ready;
  }

  /// Ends the thread block's step, and adds the thread blocks that were waiting for it to `woken`.
  void finish(int id, Time end, std::vector<int>& woken) {
    for (const Touch& touch : touches(id)) {
      if (touch.kind == Touch::Kind::access) continue;
      const Wire& joint = circuit_.wires[wire(id, touch)];
      FifoState& fifo = fifos_[wire(id, touch)];
      const bool takes = touch.kind == Touch::Kind::take;
      fifo.usable[slot_of((takes ? fifo.taken : fifo.given)++)] = end + joint.latency;
      if (std::exchange(takes ? fifo.sender_waits : fifo.receiver_waits, false)) {
        woken.push_back((takes ? joint.sender : joint.receiver).runner);
      }
    }
    if (playing_.trace != nullptr) record(id, end);
    ThreadBlockState& thread_block = thread_blocks_[id];
    thread_block.ready = thread_block.free = end;
    thread_block.checked = 0;
    --thread_block.steps_left;
    if (++thread_block.done_in_stretch == thread_block.stretch->steps) {
      ++thread_block.stretch;
      thread_block.done_in_stretch = 0;
    }
    constexpr std::uint64_t kReportEvery = 1U << 12U;
    if (++steps_done_ % kReportEvery == 0 && playing_.progress) {
      playing_.progress("playing", static_cast<double>(steps_done_) / static_cast<double>(steps_));
    }
  }

  Time last_end() const {
    Time last = std::ranges::max(circuit_.starts);
    for (int id = 0; id < thread_blocks(); ++id) {
      if (thread_blocks_[id].steps_left > 0 && !trace_is_full()) report_deadlock(id);
      last = std::max(last, thread_blocks_[id].ready);
    }
    return last;
  }

 private:
  struct ThreadBlockState {
    const Script* script;
    const StepRun* stretch;
    const int* wires;
    std::uint64_t steps_left;
    Time ready;  ///< the end of its last step, or of the latest wait checked for its next
    Time free;   ///< likewise, but for the waits for data
    std::uint32_t done_in_stretch = 0;
    std::uint32_t checked = 0;  ///< touches of the next step that hold it up no longer
  };

  struct FifoState {
    std::uint32_t given = 0;
    std::uint32_t taken = 0;
    bool sender_waits = false;
    bool receiver_waits = false;
    /// When each slot's data reaches the receiver or, once taken, its credit reaches the sender.
    std::array<Time, kFifoSlots> usable{};
  };

  bool trace_is_full() const { return playing_.trace != nullptr && playing_.trace->full(); }

  void record(int id, Time end) {
    if (trace_is_full()) return;
    const Runner& runner = circuit_.runners[id];
    const auto count = [&](Touch::Kind kind) {
      return std::ranges::count(touches(id), kind, &Touch::kind);
    };
    const bool takes = count(Touch::Kind::take) > 0;
    const bool gives = count(Touch::Kind::give) > 0;
    playing_.trace->spans.push_back({fmt::format("rank {}", runner.rank),
                                     runner.copies > 1
                                         ? fmt::format("thread block {} (and {} like it)",
                                                       runner.thread_block, runner.copies - 1)
                                         : fmt::format("thread block {}", runner.thread_block),
                                     takes && gives ? "receive and send"
                                     : takes        ? "receive"
                                     : gives        ? "send"
                                                    : "copy",
                                     thread_blocks_[id].ready, end});
  }

  /// Follows the waits from a thread block that cannot go on, until they come round or lead
  /// nowhere.
  [[noreturn]] void report_deadlock(int id) const {
    std::vector<Waiter> waiters;
    for (std::set<int> seen;
         id >= 0 && thread_blocks_[id].steps_left > 0 && seen.insert(id).second;) {
      const Touch& touch = touches(id)[thread_blocks_[id].checked];
      const Wire& joint = circuit_.wires[wire(id, touch)];
      const bool takes = touch.kind == Touch::Kind::take;
      waiters.push_back({circuit_.runners[id].rank,
                         {takes ? circuit_.runners[joint.sender.runner].rank : joint.peer}});
      id = (takes ? joint.sender : joint.receiver).runner;
    }
    throw Deadlock("the call stalled: {}", explain_waits(waiters, rank_namer(playing_.topology)));
  }

  const Playing& playing_;
  const Circuit& circuit_;
  std::vector<ThreadBlockState> thread_blocks_;
  std::vector<FifoState> fifos_;
  std::uint64_t steps_ = 0;
  std::uint64_t steps_done_ = 0;
};

double link_bytes_of(const Touch& touch, const Wire& wire) {
  return touch.kind == Touch::Kind::take ? 0
                                         : static_cast<double>(touch.bytes.count) * wire.stretch;
}

class LivePlayer {
 public:
  explicit LivePlayer(const Playing& playing)
      : circuit_(playing.circuit),
        stage_(playing),
        in_flight_(stage_.thread_blocks()),
        network_(circuit_.capacities) {}

  Time play() {
    for (int thread_block = 0; thread_block < stage_.thread_blocks(); ++thread_block)
      schedule(thread_block);
    network_.run();
    return stage_.last_end();
  }

 private:
  void schedule(int thread_block) {
    const std::optional<Time> start = stage_.next_start(thread_block);
    if (!start) return;
    if (*start <= network_.now()) return begin(thread_block);
    network_.at(*start, [this, thread_block] { begin(thread_block); });
  }

  void begin(int thread_block) {
    const auto arrive = [this, thread_block] {
      if (--in_flight_[thread_block] == 0) end(thread_block);
    };
    for (const Touch& touch : stage_.touches(thread_block)) {
      const Wire& wire = circuit_.wires[stage_.wire(thread_block, touch)];
      const double bytes = link_bytes_of(touch, wire);
      if (bytes == 0) continue;
      ++in_flight_[thread_block];
      network_.send(circuit_.route_of(wire), bytes, stage_.work(thread_block), arrive);
    }
    if (in_flight_[thread_block] > 0) return;
    network_.at(network_.now() + stage_.work(thread_block),
                [this, thread_block] { end(thread_block); });
  }

  void end(int thread_block) {
    woken_.assign(1, thread_block);
    stage_.finish(thread_block, network_.now(), woken_);
    for (const int waiting : woken_) schedule(waiting);
  }

  const Circuit& circuit_;
  PlaybackState stage_;
  std::vector<int> in_flight_;  ///< [thread block]
  std::vector<int> woken_;
  Network network_;
};

}  // namespace

Time play_live(const Playing& playing) { return LivePlayer(playing).play(); }

Time play_priced(const Playing& playing, std::span<const Price> prices) {
  PlaybackState stage(playing);
  std::vector<Time> last_sent(prices.size(), -Time::max());
  std::vector<int> runnable;
  for (int thread_block = stage.thread_blocks() - 1; thread_block >= 0; --thread_block)
    runnable.push_back(thread_block);
  while (!runnable.empty()) {
    const int thread_block = runnable.back();
    runnable.pop_back();
    while (const std::optional<Time> start = stage.next_start(thread_block)) {
      Time end = *start + stage.work(thread_block);
      for (const Touch& touch : stage.touches(thread_block)) {
        if (touch.kind == Touch::Kind::take) continue;
        const int wire = stage.wire(thread_block, touch);
        last_sent[wire] = std::max(*start + touch.bytes / prices[wire].front,
                                   last_sent[wire] + touch.bytes / prices[wire].steady);
        end = std::max(end, last_sent[wire]);
      }
      stage.finish(thread_block, end, runnable);
    }
  }
  return stage.last_end();
}

}  // namespace lockstep::sim
