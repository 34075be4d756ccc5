// The simulator beside a bare SimGrid ring. Each case runs in a process of its own, so that its
// peak memory is its own, and does all that `lockstep sim` does: selection, planning and
// simulation. Times are processor time.
#include <benchmark/benchmark.h>
#include <sys/resource.h>

#include "backend/sim/simulator.hpp"
#include "base/process.hpp"
#include "benchmarks/sim/bare_ring.hpp"
#include "model/algorithms/planner.hpp"
#include "model/machine/machine_file.hpp"
#include "runtime/bootstrap/packet.hpp"
#include "sweep/replayed_step.hpp"
#include "sweep/simulated_call.hpp"
#include "training/search.hpp"

namespace lockstep::benchmarks {
namespace {

struct Figures {
  Time simulated;
  sim::Method method = sim::Method::exact;
  double thread_blocks_played = 0;
  double steps_played = 0;
  double seconds = 0;
  double peak_mib = 0;
  double error_percent = 0;
};

Figures in_own_process(const std::function<Figures()>& work) {
  const ChildProcess child("a case", [&](const ChildProcess::Send& send) {
    Figures figures = work();
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    for (const timeval time : {usage.ru_utime, usage.ru_stime}) {
      figures.seconds += static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
    }
    figures.peak_mib = static_cast<double>(usage.ru_maxrss) / 1024;
    send(runtime::pack(figures));
  });
  return runtime::unpack<Figures>(child.receive().value());
}

const Figures& bare() {
  static const Figures figures =
      in_own_process([] { return Figures{bare_ring_allreduce(1024, 1_GiB)}; });
  return figures;
}

struct Case {
  Collective collective;
  Algorithm algorithm;
  int ranks;
  Bytes size;
  const char* fault = nullptr;
  FabricKind fabric = FabricKind::single_switch;
};

Figures simulate(const Case& job) {
  const auto settings = tuner::Settings::from({{"NCCL_ALGO", std::string(name_of(job.algorithm))}});
  Machine machine = settings.applied_to(preset("mi300x"));
  machine.fabric.kind = job.fabric;
  const Topology topology(machine, job.ranks / 8, 8);
  Call call = benchmark_call(job.collective, job.size, DataType::float32, job.ranks, Rank{0});
  const Choice choice = tuner::Selector(topology, settings).select(call, Rank{0});
  sim::RunOptions options;
  if (job.fault != nullptr) options.faults = {sim::parse_fault(job.fault)};
  const sim::RunResult result =
      sim::simulate(topology, job.collective, job.size, call.type, choice, options);
  return {result.time, result.method, static_cast<double>(result.thread_blocks_played),
          static_cast<double>(result.steps_played)};
}

/// Fixed rates against the oracle, on a job that is small enough for both.
Figures priced_error(Collective collective, Algorithm algorithm, const char* fault) {
  Machine machine = preset("mi300x");
  machine.fabric = {.kind = FabricKind::fat_tree, .nodes_per_leaf = 2};
  const Topology topology(machine, 4, 8);
  const Choice choice{.algorithm = algorithm, .channels = algorithm == Algorithm::direct ? 4 : 32};
  const auto time = [&](sim::Method method) {
    sim::RunOptions options{.method = method};
    if (fault != nullptr) options.faults = {sim::parse_fault(fault)};
    return sim::simulate(topology, collective, 64_MiB, DataType::float32, choice, options).time;
  };
  const Time priced = time(sim::Method::priced);
  return {.simulated = priced,
          .method = sim::Method::priced,
          .error_percent = 100 * (priced / time(sim::Method::exact) - 1)};
}

void add_error(Collective collective, Algorithm algorithm, const char* fault) {
  const auto report = [=](benchmark::State& state) {
    while (state.KeepRunning()) {
      state.counters["error_percent"] =
          in_own_process([&] { return priced_error(collective, algorithm, fault); }).error_percent;
    }
  };
  const std::string name = fmt::format("priced against exact/{}/{}/{}", collective, algorithm,
                                       fault != nullptr ? fault : "healthy");
  benchmark::RegisterBenchmark(name.c_str(), report)->Iterations(1)->Unit(benchmark::kMillisecond);
}

void add(const std::string& name, const std::function<Figures()>& measure) {
  const auto report = [measure](benchmark::State& state) {
    while (state.KeepRunning()) {
      const Figures figures = measure();
      state.SetIterationTime(figures.seconds);
      state.SetLabel(std::string(name_of(figures.method)));
      state.counters = {{"times_faster", bare().seconds / figures.seconds},
                        {"peak_MiB", figures.peak_mib},
                        {"simulated_ms", figures.simulated.count() / 1e3},
                        {"thread_blocks_played", figures.thread_blocks_played},
                        {"steps_played", figures.steps_played}};
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), report)
      ->UseManualTime()
      ->Iterations(1)
      ->Unit(benchmark::kMillisecond);
}

void add(const Case& job) {
  add(fmt::format("{}/{}/{}/{}/{}", job.collective, job.algorithm, job.ranks, readable(job.size),
                  job.fault != nullptr ? job.fault : name_of(job.fabric)),
      [job] { return in_own_process([&] { return simulate(job); }); });
}

/// Each stream starts a microsecond after the one before, so all of the calls share the links and
/// no two start or end together.
Figures replay_streams(int streams) {
  Workload workload;
  for (int i = 0; i < streams; ++i) {
    const std::string stream = std::to_string(i);
    workload.operations.push_back({.duration = Time{i + 1}, .stream = stream});
    workload.operations.push_back(
        {.collective = Collective::allreduce, .bytes = 1_MiB * (1 + i % 4), .stream = stream});
  }
  const tuner::Job job({preset("mi300x"), 1, 8}, tuner::Settings::from({}), {});
  return {sweep::replay(job, workload, {}).replay.step()};
}

void add_replays() {
  const auto report = [](benchmark::State& state) {
    const auto seconds = [](int streams) {
      return in_own_process([=] { return replay_streams(streams); }).seconds;
    };
    while (state.KeepRunning()) {
      const auto streams = static_cast<int>(state.range(0));
      const double all = seconds(streams);
      state.SetIterationTime(all);
      state.counters["over_a_quarter_of_them"] = all / seconds(streams / 4);
    }
  };
  benchmark::RegisterBenchmark("replay/streams", report)
      ->Arg(4'000)
      ->Arg(64'000)
      ->UseManualTime()
      ->Iterations(1)
      ->Unit(benchmark::kMillisecond);
}

/// With nothing forced, on 131,072 GPUs.
void add_largest_job() {
  const auto job = [] { return tuner::Job({preset("mi300x"), kMaxRanks / 8, 8}, {}, {}); };
  for (const Collective collective : {Collective::allreduce, Collective::allgather,
                                      Collective::broadcast, Collective::alltoall}) {
    for (const Bytes size : {1_MiB, 1_GiB}) {
      add(fmt::format("largest/explain/{}/{}", collective, readable(size)), [=] {
        return in_own_process([&] { return Figures{job().explain(collective, size).cost.time}; });
      });
      add(fmt::format("largest/sim/{}/{}", collective, readable(size)), [=] {
        return in_own_process([&] {
          const sweep::SimulatedCall call = sweep::simulate_call(job(), collective, size, {});
          return Figures{call.time, call.method};
        });
      });
    }
  }
}

/// The time from fewer nodes against that of the whole job, which is still quick enough to play.
void add_fewer_nodes_error(Collective collective, Bytes size) {
  const auto error = [=] {
    const tuner::Job job({preset("mi300x"), 2500, 8}, {}, {});
    const auto plan_of = [&](Rank rank) { return job.plan(collective, size, rank); };
    const Time whole = sim::simulate(job.topology(), plan_of).time;
    const Time found = sweep::simulate_call(job, collective, size, {}).time;
    return Figures{.error_percent = 100 * (found / whole - 1)};
  };
  const auto report = [=](benchmark::State& state) {
    while (state.KeepRunning())
      state.counters["error_percent"] = in_own_process(error).error_percent;
  };
  const std::string name = fmt::format("fewer nodes against all/{}/{}", collective, readable(size));
  benchmark::RegisterBenchmark(name.c_str(), report)->Iterations(1)->Unit(benchmark::kMillisecond);
}

void add_fewer_nodes_errors() {
  for (const Collective collective : {Collective::allreduce, Collective::broadcast}) {
    for (const Bytes size : {1_MiB, 1_GiB}) add_fewer_nodes_error(collective, size);
  }
}

void add_step(const char* model, const training::Layout& layout, FabricKind fabric, bool search) {
  const auto work = [=] {
    Machine machine = preset("mi300x");
    machine.fabric.kind = fabric;
    training::StepPredictor predictor({machine, tuner::Settings::from({})});
    const training::Transformer transformer = training::load_model(model);
    return Figures{search ? search_layouts(predictor, transformer, layout, {}, 10).best.at(0).time()
                          : predictor.predict(transformer, layout).time(),
                   sim::Method::folded};
  };
  add(fmt::format("step/{}/{}/{}{}", model, layout.gpus, fabric, search ? "/search" : ""),
      [work] { return in_own_process(work); });
}

void add_steps() {
  for (const FabricKind fabric : {FabricKind::single_switch, FabricKind::fat_tree}) {
    add_step("llama3-70b",
             {.gpus = 512, .tp = 8, .pp = 4, .vpp = 5, .seq = 8192, .global_batch = 512}, fabric,
             false);
    add_step("llama3-405b",
             {.gpus = 16384, .tp = 8, .pp = 16, .vpp = 8, .seq = 8192, .global_batch = 2048},
             fabric, false);
    add_step("llama3-70b", {.gpus = 512, .seq = 8192, .global_batch = 512}, fabric, true);
  }
}

void add_cases() {
  add("bare SimGrid ring/1024/1 GiB", bare);
  add({Collective::allreduce, Algorithm::ring, 1024, 1_GiB});
  add({Collective::allreduce, Algorithm::ring, 1024, 1_GiB, "slow-nic:3:2:0.25"});
  for (const FabricKind fabric : {FabricKind::single_switch, FabricKind::fat_tree}) {
    for (const Algorithm algorithm : {Algorithm::ring, Algorithm::tree, Algorithm::hierarchical}) {
      add({Collective::allreduce, algorithm, 16384, 1_GiB, nullptr, fabric});
    }
    add({Collective::alltoall, Algorithm::direct, 2048, 2_GiB, nullptr, fabric});
  }
  for (const Bytes size : {16_MiB, 1_GiB, 64_GiB, 4096_GiB})
    add({Collective::allreduce, Algorithm::ring, 64, size});
  for (const char* fault : {static_cast<const char*>(nullptr), "slow-nic:3:2:0.25"}) {
    for (const Algorithm algorithm : {Algorithm::ring, Algorithm::tree, Algorithm::hierarchical}) {
      add_error(Collective::allreduce, algorithm, fault);
    }
    add_error(Collective::alltoallv, Algorithm::direct, fault);
  }
}

}  // namespace
}  // namespace lockstep::benchmarks

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  lockstep::benchmarks::add_cases();
  lockstep::benchmarks::add_largest_job();
  lockstep::benchmarks::add_fewer_nodes_errors();
  lockstep::benchmarks::add_replays();
  lockstep::benchmarks::add_steps();
  benchmark::RunSpecifiedBenchmarks();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
