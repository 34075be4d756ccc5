// lockstep bench: times a collective for real, and checks every element of its result.
#include <set>

#include "cli/bench/ranks.hpp"
#include "cli/command.hpp"
#include "cli/dataset_output.hpp"
#include "cli/put_options.hpp"
#include "model/algorithms/planner.hpp"

namespace lockstep::cli {
namespace {

struct BenchOptions {
  Sweep sweep;
  SweepOptions sizes{.first = 1_KiB, .last = 64_MiB};
  RankOptions ranks;
  bool all_choices = false;
  Format format = Format::table;
};

/// Where another library lacks a forced algorithm it may fall back in silence, and the row would
/// be mislabelled. So it is asked only for what all versions have.
bool every_library_has(Collective collective, Algorithm algorithm) {
  return tuner::is_stock(collective) &&
         (algorithm == Algorithm::ring ||
          (algorithm == Algorithm::tree && collective == Collective::allreduce));
}

/// The flags as they were given, and then every choice that they allow.
std::vector<ChoiceOptions> all_choices(const Sweep& sweep) {
  std::vector<std::optional<int>> channel_counts{sweep.choice.channels};
  const int most = sweep.settings.backend == tuner::BackendKind::gpu ? 64 : 4;
  for (int count = 1; count <= most && !sweep.choice.channels; count *= 2) {
    channel_counts.emplace_back(count);
  }
  std::vector<ChoiceOptions> choices{sweep.choice};
  for (const Choice choice : choices_for(sweep.collective)) {
    if (!sweep.choice.allows(choice)) continue;
    if (!sweep.library.empty() && !every_library_has(sweep.collective, choice.algorithm)) continue;
    for (const std::optional<int> channels : channel_counts) {
      choices.emplace_back(sweep.choice.forcing(choice)).channels = channels;
    }
  }
  return choices;
}

tuner::Measurement row_of(const Sweep& sweep, const Timing& timing) {
  const ChoiceOptions& flags = sweep.choice;
  tuner::Measurement row{.collective = sweep.collective,
                         .bytes = timing.bytes,
                         .time = timing.time,
                         .ranks = timing.ranks,
                         .nodes = timing.nodes,
                         .algorithm = find_named<Algorithm>(flags.algorithms),
                         .protocol = find_named<Protocol>(flags.protocols),
                         .channels = flags.channels.value_or(0),
                         .type = flags.type,
                         .in_place = sweep.in_place,
                         .wrong = timing.wrong,
                         .gpu = std::string(timing.device.text())};
  if (reduces(sweep.collective)) row.op = flags.op;
  if (timing.choice) row.set_choice(*timing.choice);
  return row;
}

Sweep checked_sweep(const BenchOptions& options) {
  Sweep sweep = options.sweep;
  sweep.sizes = options.sizes.sizes();
  sweep.settings = sweep.choice.settings();
  check_put_flags(sweep.collective, sweep.choice, sweep.uneven);
  sweep.choice.registered |= sweep.collective == Collective::putsignal;
  if (!reduces(sweep.collective)) sweep.choice.op = Operator::sum;
  if (sweep.in_place && !in_place_overlay({.collective = sweep.collective}, Rank{0})) {
    throw BadInput("{} cannot run in place", sweep.collective);
  }
  if (!sweep.library.empty() && !sweep.choice.table.empty()) {
    throw BadInput("--table cannot reach another library: load it there with the tuner plugin");
  }
  if (!sweep.library.empty() && sweep.graph && sweep.settings.backend == tuner::BackendKind::cpu) {
    throw BadInput("--graph with --library needs a GPU");
  }
  return sweep;
}

Exit run_bench(const BenchOptions& options) {
  Ranks ranks(options.ranks);
  Sweep sweep = checked_sweep(options);
  std::optional<DatasetPrinter> printer;
  if (ranks.leads()) printer.emplace(options.format);

  // Different flags can come to the same plan, which then gets one row.
  std::set<std::string> printed;
  std::uint64_t wrong = 0;
  const auto print = [&](const Timing& timing) {
    wrong += timing.wrong;
    const tuner::Measurement row = row_of(sweep, timing);
    const std::string key =
        fmt::format("{} {} {}", row.bytes, tuner::choice_name(row), row.channels);
    const bool repeat = options.all_choices && !printed.insert(key).second && timing.wrong == 0;
    if (printer && !repeat) printer->print(row);
  };

  const std::vector<ChoiceOptions> choices =
      options.all_choices ? all_choices(sweep) : std::vector{sweep.choice};
  ranks.run(sweep, print);
  std::map<std::string, std::vector<std::string>> left_out;
  for (const ChoiceOptions& choice : std::span(choices).subspan(1)) {
    sweep.choice = choice;
    sweep.settings = choice.settings();
    try {
      ranks.run(sweep, print);
    } catch (const BadInput& refusal) {
      left_out[choice.algorithms].emplace_back(refusal.what());
    }
  }
  for (const auto& [algorithm, reasons] : left_out) {
    if (!printer) break;
    warn({{fmt::format("left out choices of {} ({} in all); the first: {}", algorithm,
                       reasons.size(), reasons.front())}});
  }
  if (wrong > 0 && printer) fmt::print(stderr, "lockstep: {} wrong values\n", wrong);
  return wrong > 0 ? Exit::finding : Exit::fine;
}

Action declare_bench(CLI::App& app) {
  const auto options = std::make_shared<BenchOptions>();
  Sweep& sweep = options->sweep;
  add_collective_argument(app, sweep.collective);
  options->ranks.add_to(app);
  sweep.choice.add_to(app);
  options->sizes.add_to(app);
  app.add_option("-n,--iters", sweep.iterations, "Timed calls at each size (default: by size)")
      ->check(CLI::Range(1, 1'000'000));
  app.add_option("-w,--warmup", sweep.warmups, "Untimed calls before them (default 3)")
      ->check(CLI::Range(0, 1'000'000));
  app.add_flag("--graph", sweep.graph, "Capture the calls in a graph, and time its replay");
  app.add_flag("--host-time", sweep.host_time, "Time only the host's part: making the calls")
      ->excludes("--graph");
  app.add_flag("--in-place", sweep.in_place, "Use one buffer for input and output");
  add_uneven_flag(app, sweep.uneven);
  app.add_option("--library", sweep.library, "Measure this RCCL or NCCL build instead");
  app.add_flag("--all-choices", options->all_choices,
               "Measure every algorithm, protocol and channel count that the flags allow");
  add_format_option(app, options->format);
  return [options] { return run_bench(*options); };
}

const Command kBench("bench", "Time a collective on GPUs or the CPU, and check its results",
                     "lockstep bench allreduce --backend cpu --ranks 4 -b 1K -e 16M",
                     declare_bench);

}  // namespace
}  // namespace lockstep::cli
