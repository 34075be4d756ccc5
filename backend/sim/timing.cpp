#include "backend/sim/timing.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "backend/sim/playback.hpp"
#include "backend/sim/pricing.hpp"

namespace lockstep::sim {
namespace {

// Budgets are in estimated processor time, so that a result never depends on the host's speed.
constexpr Time kLiveBudget{2e6};      ///< for one playing on SimGrid
constexpr Time kPricedBudget{600e3};  ///< for one playing at fixed rates
/// In place of kLiveBudget for a ring of many ranks. All of its wires are busy all the time, so
/// fixed rates are nearly as good, and take over sooner.
constexpr Time kLiveLapBudget{600e3};
constexpr Time kNegligible{20e3};  ///< a whole job that costs less is not cut at all

/// Two predictions that differ by less than this share have settled.
constexpr double kSettled = 0.002;

/// A length that can be cut: the passes of the loops, or the repeats of the instructions.
struct Dimension {
  std::uint64_t whole;
  std::uint64_t first;  ///< the shortest cut: a multiple of any period that the steady state has

  /// Whether playing the first three cuts (1, 2 and 4 times `first`) is no less work than the
  /// whole.
  bool too_short() const { return whole <= 7 * first; }
  /// The longest that must be played to get a prediction at all.
  std::uint64_t least() const { return whole <= 2 * first + 2 ? whole : 2 * first; }
};

/// The dimensions in which a job may be cut.
struct Cuttable {
  bool passes;
  bool repeats;
};

/// A cut has parted steps that belong together, so it says nothing about the whole job.
struct UnsoundCut {};

/// Whether every FIFO's receiver takes as many steps as its sender gives.
bool ends_agree(const Circuit& circuit, std::span<const Script> scripts) {
  std::vector<std::vector<std::uint64_t>> steps;  // [shape][socket]
  for (std::size_t shape = 0; shape < scripts.size(); ++shape) {
    std::vector<std::uint64_t>& at_socket = steps.emplace_back(circuit.shapes[shape].sockets);
    for (const StepRun& run : scripts[shape].runs) {
      for (const Touch& touch : scripts[shape].touches_of(run))
        at_socket[touch.socket] += run.steps;
    }
  }
  const auto steps_at = [&](WireEnd end) {
    return steps[circuit.runners[end.runner].shape][end.socket];
  };
  return std::ranges::all_of(circuit.wires, [&](const Wire& wire) {
    return wire.receiver.socket == kNoSocket || steps_at(wire.sender) == steps_at(wire.receiver);
  });
}

class CircuitTimer {
 public:
  CircuitTimer(const Topology& topology, const Circuit& circuit, const RunOptions& options,
               Cuttable cuttable)
      : topology_(topology), circuit_(circuit), options_(options), users_(circuit.shapes.size()) {
    for (const Runner& runner : circuit.runners) ++users_[runner.shape];
    measure_dimensions();
    if (!cuttable.passes) passes_.first = passes_.whole;
    if (!cuttable.repeats) repeats_.first = repeats_.whole;
    const bool too_dear = cost({passes_.least(), repeats_.least()}) > budget();
    method_ = options.method == Method::folded && too_dear ? Method::priced : options.method;
    if (method_ == Method::priced) {
      prices_ = price_wires(topology, circuit,
                            scripts({std::min<std::uint64_t>(passes_.whole, 3), repeats_.least()}),
                            options.progress);
    }
  }

  Method method() const { return method_; }
  bool settled() const { return settled_; }
  std::uint64_t steps_played() const { return steps_played_; }

  Time time() {
    // A cheap job is played whole. With fixed rates that is worth more time, since two faults that
    // lie far apart in a ring affect each other only in the whole of it.
    const Time trivial = method_ == Method::priced ? kPricedBudget : kNegligible;
    if (method_ == Method::exact || cost(whole()) <= trivial) return play(whole());
    return extend(
        passes_, [&](std::uint64_t passes) { return Length{passes, repeats_.least()}; },
        [&](std::uint64_t passes) {
          const auto span = [&](std::uint64_t repeats) { return Length{passes, repeats}; };
          return extend(repeats_, span, [&](std::uint64_t repeats) { return play(span(repeats)); });
        });
  }

  /// Plays from the beginning, until the trace is full.
  void record(Trace& trace) {
    trace.spans.clear();
    Length span = whole();
    while (passes_.first < passes_.whole && span.passes > 8 &&
           effort({span.passes / 2, span.repeats}).steps > 4 * Trace::kMaxSpans) {
      span.passes /= 2;
    }
    play(span, &trace);
  }

 private:
  Length whole() const { return {passes_.whole, repeats_.whole}; }

  Time budget() const {
    if (method_ == Method::priced) return kPricedBudget;
    return repeats_.least() < repeats_.whole ? kLiveLapBudget : kLiveBudget;
  }

  void measure_dimensions() {
    for (const Shape& shape : circuit_.shapes) {
      for (const Loop& loop : shape.plan->loops_of(shape.thread_block)) {
        passes_.whole = std::max(passes_.whole, loop.passes());
        for_each_series(*shape.plan, loop, [&](auto, std::uint64_t repeats) {
          repeats_.whole = std::max(repeats_.whole, repeats);
        });
      }
    }
    // A thread block needs to go round its FIFOs twice before back-pressure shows.
    constexpr double kLeastSteps = 16;
    const double per_pass =
        effort(whole()).steps / static_cast<double>(passes_.whole * circuit_.runners.size());
    passes_.first =
        std::max<std::uint64_t>(2, std::bit_ceil(static_cast<unsigned>(kLeastSteps / per_pass)));
    // A ring's hops repeat every two nodes.
    const std::uint64_t period = 2 * topology_.members(0).size();
    repeats_.first = period * ((16 + period - 1) / period);
  }

  Effort effort(Length kept) const {
    Effort total;
    for (std::size_t i = 0; i < users_.size(); ++i) {
      const Shape& shape = circuit_.shapes[i];
      const Effort each = effort_of(*shape.plan, shape.thread_block, {whole(), kept});
      total = {total.steps + each.steps * users_[i], total.flows + each.flows * users_[i]};
    }
    return total;
  }

  Time cost(Length kept) const {
    const Effort work = effort(kept);
    const auto wires = static_cast<double>(circuit_.wires.size());
    if (method_ != Method::priced) return live_cost(work, wires);
    // A large circuit does not stay in the cache.
    return Time{0.005} * (work.steps + work.flows) * std::min(1 + wires / 50'000, 4.0);
  }

  std::vector<Script> scripts(Length kept) const {
    std::vector<Script> all;
    all.reserve(circuit_.shapes.size());
    for (const Shape& shape : circuit_.shapes)
      all.push_back(script_of(topology_, shape, {whole(), kept}));
    return all;
  }

  Time play(Length kept, Trace* trace = nullptr) {
    const std::vector<Script> cut = scripts(kept);
    for (std::size_t shape = 0; shape < cut.size() && trace == nullptr; ++shape) {
      steps_played_ += cut[shape].steps * users_[shape];
    }
    const Playing playing{topology_, circuit_, cut, options_.progress, trace};
    const bool is_cut = kept.passes < passes_.whole || kept.repeats < repeats_.whole;
    if (is_cut && !ends_agree(circuit_, cut)) throw UnsoundCut{};
    try {
      return method_ == Method::priced ? play_priced(playing, prices_)
                                       : play_live(playing, method_ != Method::exact);
    } catch (const Deadlock&) {
      if (is_cut) throw UnsoundCut{};
      throw;
    }
  }

  double steps_of(const Shape& shape, Length kept) const {
    return effort_of(*shape.plan, shape.thread_block, {whole(), kept}).steps;
  }

  const Shape& most_shortened(Length shorter, Length longer) const {
    std::vector<double> lost;
    lost.reserve(circuit_.shapes.size());
    for (const Shape& shape : circuit_.shapes)
      lost.push_back(steps_of(shape, longer) - steps_of(shape, shorter));
    return circuit_.shapes[std::ranges::max_element(lost) - lost.begin()];
  }

  /// The time at the dimension's whole length, from `time_at` shorter lengths. `span_at` says what
  /// each of those plays. The line is drawn over one thread block's steps rather than over the
  /// lengths, since a thread block of several loops does not shrink in exact proportion.
  Time extend(Dimension dimension, const std::function<Length(std::uint64_t)>& span_at,
              const std::function<Time(std::uint64_t)>& time_at) {
    const auto affordable = [&](std::uint64_t length) { return cost(span_at(length)) <= budget(); };
    if (dimension.least() == dimension.whole ||
        (dimension.too_short() && affordable(dimension.whole))) {
      return time_at(dimension.whole);
    }
    const Shape& gauge = most_shortened(span_at(dimension.first), span_at(dimension.whole));
    const auto steps_at = [&](std::uint64_t length) { return steps_of(gauge, span_at(length)); };
    const Time start = std::ranges::max(circuit_.starts);
    Time shorter = time_at(dimension.first);
    std::optional<Time> earlier;
    for (std::uint64_t length = 2 * dimension.first;; length *= 2) {
      const Time time = time_at(length);
      const Time growth = time - std::exchange(shorter, time);
      const double added = std::max(steps_at(length) - steps_at(length / 2), 1.0);
      const Time predicted =
          time + growth * ((steps_at(dimension.whole) - steps_at(length)) / added);
      // If most of the time goes on filling and draining the pipeline, a tree's two directions do
      // not yet contend as they will in the whole job, and two predictions may agree by chance.
      const bool steady = method_ == Method::priced || 3 * growth >= time - start;
      if (steady && earlier && abs(predicted - *earlier) <= kSettled * predicted) return predicted;
      const std::uint64_t next = 3 * length >= dimension.whole ? dimension.whole : 2 * length;
      if (!affordable(next)) {
        settled_ = false;
        return predicted;
      }
      if (next == dimension.whole) return time_at(dimension.whole);
      earlier = predicted;
    }
  }

  const Topology& topology_;
  const Circuit& circuit_;
  const RunOptions& options_;
  std::vector<int> users_;  ///< [shape]: its runners
  Dimension passes_{1, 1};
  Dimension repeats_{1, 1};
  Method method_ = Method::folded;
  std::vector<Price> prices_;
  std::uint64_t steps_played_ = 0;
  bool settled_ = true;
};

}  // namespace

void time_circuit(const Topology& topology, const Circuit& circuit, const RunOptions& options,
                  RunResult& result) {
  result.method = options.method;
  result.time = std::ranges::max(circuit.starts);
  if (circuit.runners.empty()) return;
  // The last way cuts nothing, so a deadlock that it meets is the plans' own.
  for (const Cuttable cuttable : {Cuttable{true, true}, {true, false}, {false, true}, {}}) {
    try {
      CircuitTimer timer(topology, circuit, options, cuttable);
      result.time = timer.time();
      result.method = timer.method();
      result.settled = timer.settled();
      result.steps_played = timer.steps_played();
      if (options.trace != nullptr) timer.record(*options.trace);
      return;
    } catch (const UnsoundCut&) {
      continue;
    }
  }
}

Time live_cost(Effort effort, double wires) {
  return Time{1} * effort.steps + Time{4} * effort.flows * (1 + wires / 1000);
}

}  // namespace lockstep::sim
