// How good the default choice is in simulated time, and what a new size costs the host.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <ctime>
#include <numeric>

#include "bench/participant.hpp"
#include "bench/ranks.hpp"
#include "model/algorithms/planner.hpp"
#include "model/machine/machine_file.hpp"
#include "sweep/simulated_call.hpp"

namespace lockstep::benchmarks {
namespace {

/// A rival that is predicted to take more than this many times the default's time is not simulated.
constexpr double kHopeless = 1.25;

Topology whole_nodes(const char* name, int nodes) {
  const Machine machine = preset(name);
  return {machine, nodes, static_cast<int>(machine.gpus.size())};
}

Time simulated(const Topology& shape, Collective collective, Bytes size,
               const tuner::JobOptions& options = {}) {
  return sweep::simulate_call({shape, options.applied_to({}), options}, collective, size, {}).time;
}

/// The worst of some ratios, and where it was found.
struct Losses {
  std::vector<double> percents;
  double worst = 0;
  std::string where;

  void add(double ratio, const std::string& name) {
    if (percents.emplace_back(100 * (ratio - 1)) <= worst) return;
    worst = percents.back();
    where = name;
  }
  double count_over(double limit) const {
    return static_cast<double>(
        std::ranges::count_if(percents, [&](double p) { return p > limit; }));
  }
  double mean() const {
    return std::reduce(percents.begin(), percents.end()) /
           std::max(static_cast<double>(percents.size()), 1.0);
  }
};

struct Survey {
  Losses to_best;
  Losses to_allowed;  ///< to the best choice that RCCL's thresholds leave
  Losses to_larger;

  void report(benchmark::State& state) const {
    state.counters = {{"calls", static_cast<double>(to_best.percents.size())},
                      {"mean_loss", to_best.mean()},
                      {"worst_loss", to_best.worst},
                      {"calls_over_10", to_best.count_over(10)},
                      {"worst_allowed", to_allowed.worst},
                      {"over_larger", to_larger.worst}};
    state.SetLabel(fmt::format("worst: {}; allowed: {}; over larger: {}", to_best.where,
                               to_allowed.where, to_larger.where));
  }
};

/// Of all the cases that have run.
Survey& whole_survey() {
  static Survey survey;
  return survey;
}

/// From 1 GiB down to 8 B. A power of two ends a band, and so is the very size that its choice was
/// made for. Every other one is therefore lowered to the start of its band.
std::vector<Bytes> surveyed_sizes() {
  std::vector<Bytes> sizes;
  for (Bytes size = 1_GiB; size >= 8_B; size = size / 2)
    sizes.push_back(sizes.size() % 2 == 0 || size < 8_KiB ? size : size / 256 * 225);
  return sizes;
}

/// The quickest of some choices.
struct Best {
  Time time;
  std::string name;

  void offer(Time other, Choice choice) {
    if (other < time) *this = {other, tuner::describe(choice)};
  }
};

void default_against_best(benchmark::State& state, const char* machine, Collective collective) {
  const Topology shape = whole_nodes(machine, static_cast<int>(state.range(0)));
  const tuner::Job job(shape, {}, {});
  Survey own_survey;
  Time quickest_larger = Time::max();
  while (state.KeepRunning()) {
    for (const Bytes size : surveyed_sizes()) {
      if (job.call(collective, size).count == 0) break;
      const tuner::Explanation told = job.explain(collective, size);
      const Time own = simulated(shape, collective, size);
      Best allowed{own};
      Best best{own};
      for (const tuner::Candidate& rival : told.candidates) {
        if (!rival.cost || rival.dropped.empty() || rival.cost->time > own * kHopeless) continue;
        tuner::JobOptions forced = job.options().forcing(rival.choice);
        // Without metered costs, a forced choice would get RCCL's channels rather than the model's.
        if (!shape.machine().performance.metered) forced.channels = rival.choice.channels;
        const Time time = simulated(shape, collective, size, forced);
        best.offer(time, rival.choice);
        if (!rival.dropped.starts_with("table")) allowed.offer(time, rival.choice);
      }
      const std::string name =
          fmt::format("{} {} of {} on {} nodes by {}", machine, collective, readable(size),
                      shape.nodes(), tuner::describe(told.choice));
      for (Survey* survey : {&own_survey, &whole_survey()}) {
        survey->to_best.add(own / best.time, name + " to " + best.name);
        survey->to_allowed.add(own / allowed.time, name + " to " + allowed.name);
        survey->to_larger.add(own / quickest_larger, name);
      }
      quickest_larger = std::min(quickest_larger, own);
    }
  }
  own_survey.report(state);
}

void all_defaults(benchmark::State& state) {
  while (state.KeepRunning()) whole_survey().report(state);
}

void small_calls_on_48_nodes(benchmark::State& state, const char* machine) {
  const Topology shape = whole_nodes(machine, 48);
  const auto over_allreduce = [&](Collective collective, Bytes size) {
    return simulated(shape, collective, size) / simulated(shape, Collective::allreduce, size);
  };
  while (state.KeepRunning()) {
    state.counters = {{"allreduce_8B_us", simulated(shape, Collective::allreduce, 8_B).count()},
                      {"broadcast_8B", over_allreduce(Collective::broadcast, 8_B)},
                      {"allgather_24K", over_allreduce(Collective::allgather, 24_KiB)}};
  }
}

/// The processor time of this thread alone, since the ranks may share few cores.
double thread_us(const std::function<void()>& work) {
  const auto now = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
  };
  const double start = now();
  work();
  return now() - start;
}

constexpr int kNewSizes = 400;

void report_new_sizes(benchmark::State& state, std::vector<double> first,
                      std::vector<double> again) {
  const double mean = std::reduce(first.begin(), first.end()) / kNewSizes;
  std::ranges::sort(first);
  std::ranges::sort(again);
  state.counters = {{"new_us", first[kNewSizes / 2]},
                    {"new_mean_us", mean},
                    {"new_band_us", first.back()},
                    {"repeated_us", again[kNewSizes / 2]},
                    {"ratio", first[kNewSizes / 2] / again[kNewSizes / 2]}};
}

/// What ncclAllReduce takes to return, on the CPU backend with a stream.
void new_sizes_in_the_library(benchmark::State& state) {
  const bench::Ranks ranks({tuner::BackendKind::cpu, 8});
  bench::Setup setup{.settings = tuner::Settings::from_environment()};
  setup.host_time = true;
  const bench::Library library = bench::Library::ours();
  while (state.KeepRunning()) {
    ranks.each(setup.settings, [&](runtime::Mesh& mesh, int local_rank) {
      bench::Participant self(setup, library, mesh, local_rank);
      self.open(1_MiB);
      std::array<std::vector<double>, 2> times;
      for (std::uint64_t i = 0; i < kNewSizes; ++i) {
        const auto call = self.call_of(self.trial({.count = 1024 + 16 * i}, {}, i));
        for (std::vector<double>& each : times) {
          each.push_back(thread_us(std::cref(call)));
          self.finish_calls();
        }
      }
      self.close();
      if (mesh.rank() == Rank{0}) report_new_sizes(state, times[0], times[1]);
    });
  }
}

/// Selection alone, for jobs too large to run here.
void new_sizes_in_selection(benchmark::State& state) {
  const tuner::Job job({preset("mi355x"), static_cast<int>(state.range(0)), 8}, {}, {});
  while (state.KeepRunning()) {
    std::array<std::vector<double>, 2> times;
    for (std::uint64_t i = 0; i < kNewSizes; ++i) {
      for (std::vector<double>& each : times)
        each.push_back(thread_us([&] { job.select(Collective::allreduce, 1_MiB + 8_KiB * i); }));
    }
    report_new_sizes(state, times[0], times[1]);
  }
}

void add_cases() {
  using benchmark::RegisterBenchmark;
  std::vector<benchmark::internal::Benchmark*> all;
  constexpr std::array kMachines{"mi300x", "mi355x", "h100", "a100", "gh200"};
  for (const char* machine : kMachines) {
    for (const Collective collective :
         {Collective::allreduce, Collective::allgather, Collective::reducescatter,
          Collective::broadcast, Collective::reduce, Collective::alltoall, Collective::gather,
          Collective::scatter}) {
      all.push_back(RegisterBenchmark(fmt::format("default/{}/{}", machine, collective).c_str(),
                                      default_against_best, machine, collective)
                        ->ArgsProduct({{1, 2, 6, 16, 64}}));
    }
  }
  all.push_back(RegisterBenchmark("default/all", all_defaults));
  for (const char* machine : kMachines) {
    all.push_back(RegisterBenchmark(fmt::format("48 nodes/{}", machine).c_str(),
                                    small_calls_on_48_nodes, machine));
  }
  all.push_back(RegisterBenchmark("new size/library", new_sizes_in_the_library));
  all.push_back(RegisterBenchmark("new size/selection", new_sizes_in_selection)->Arg(1)->Arg(128));
  for (auto* each : all) each->Iterations(1)->Unit(benchmark::kMillisecond);
}

}  // namespace
}  // namespace lockstep::benchmarks

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  lockstep::benchmarks::add_cases();
  benchmark::RunSpecifiedBenchmarks();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
