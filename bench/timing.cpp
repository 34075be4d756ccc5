#include "bench/timing.hpp"

#include "bench/puts.hpp"
#include "model/algorithms/one_sided.hpp"

namespace lockstep::bench {
namespace {

struct RankTiming {
  Time time{};
  std::uint64_t wrong = 0;
};

class SweepTimer {
 public:
  SweepTimer(const Sweep& sweep, const Library& library, runtime::Mesh& mesh, int local_rank)
      : sweep_(sweep), library_(library), mesh_(mesh), self_(sweep, library, mesh, local_rank) {}

  void run(const TimingSink& sink) {
    self_.open(trial_of(sweep_.sizes.back()).image_bytes());
    // Selecting for every size first refuses a choice that cannot run before any row is printed.
    for (const Bytes size : sweep_.sizes) choice_of(trial_of(size));
    for (const Bytes size : sweep_.sizes) sink(timing_of(size));
    self_.close();
  }

 private:
  bool puts() const { return sweep_.collective == Collective::putsignal; }

  check::Trial trial_of(Bytes size) const {
    const Call call =
        puts() ? one_sided::exchange_call(size, sweep_.options.type, mesh_.ranks(), mesh_.rank(),
                                          sweep_.uneven)
               : sweep_.options.call(sweep_.collective, size, mesh_.ranks(), mesh_.rank());
    return self_.trial(call, {.in_place = sweep_.in_place}, size.count);
  }

  std::optional<Choice> choice_of(const check::Trial& trial) const {
    if (!sweep_.library.empty()) return std::nullopt;
    return puts() ? Choice{Algorithm::ce} : self_.choice_of(trial.pattern().call);
  }

  Timing timing_of(Bytes size) {
    const check::Trial trial = trial_of(size);
    if (puts()) {
      const PutExchange::Operands operands{self_.comm(), self_.window(), self_.image(),
                                           self_.stream()};
      return timing_of(trial, size, PutExchange(library_, mesh_, trial, operands));
    }
    const client::LibraryCall make_call = self_.call_of(trial);
    const Bytes nominal = nominal_bytes(trial.pattern().call, mesh_.ranks());
    return timing_of(trial, self_.from_first_rank(nominal), std::cref(make_call));
  }

  Timing timing_of(const check::Trial& trial, Bytes size, const MakeCall& make_call) {
    Timing timing{.bytes = size,
                  .ranks = mesh_.ranks(),
                  .nodes = self_.nodes(),
                  .choice = choice_of(trial),
                  .device = runtime::Name(self_.device().info().name)};
    const Time time = time_calls(make_call, iterations_for(size));
    const check::TrialResult checked = self_.checked(make_call, trial);
    if (checked.wrong > 0) fmt::print(stderr, "rank {}: {}\n", mesh_.rank(), checked.first);
    const runtime::Packet mine = runtime::pack(RankTiming{time, checked.wrong});
    for (const runtime::Packet& packet : mesh_.all_gather("collecting times", mine)) {
      const auto result = runtime::unpack<RankTiming>(packet);
      timing.time = std::max(timing.time, result.time);
      timing.wrong += result.wrong;
    }
    return timing;
  }

  int iterations_for(Bytes size) const {
    if (sweep_.iterations > 0) return sweep_.iterations;
    const std::uint64_t fewest = self_.device().info().is_gpu() ? 20 : 3;
    return static_cast<int>(std::clamp<std::uint64_t>(16_MiB / (size + 1_B), fewest, 50));
  }

  Time time_calls(const MakeCall& make_call, int iterations) {
    const MakeCall calls = self_.repeated(make_call, iterations);
    mesh_.barrier("starting to time");
    // The warm-up calls also line the ranks up in time, more closely than the barrier does.
    for (int i = 0; i < sweep_.warmups; ++i) make_call();
    if (sweep_.graph) calls();
    self_.finish_calls();
    // Starting a graph and waiting for it take as long as several small calls, so it is replayed
    // several times.
    const int rounds = sweep_.graph && self_.device().info().is_gpu() ? 10 : 1;
    const auto start = std::chrono::steady_clock::now();
    for (int round = 0; round < rounds; ++round) calls();
    if (!sweep_.host_time) self_.device().synchronize(self_.stream());
    const Time time = std::chrono::steady_clock::now() - start;
    self_.finish_calls();
    // Filling buffers would take the processor, or the GPU, from ranks that are still timing.
    mesh_.barrier("ending the timing");
    return time / (iterations * rounds);
  }

  const Sweep& sweep_;
  const Library& library_;
  runtime::Mesh& mesh_;
  Participant self_;
};

}  // namespace

void time_sweep(const Sweep& sweep, const Library& library, runtime::Mesh& mesh, int local_rank,
                const TimingSink& sink) {
  SweepTimer(sweep, library, mesh, local_rank).run(sink);
}

}  // namespace lockstep::bench
