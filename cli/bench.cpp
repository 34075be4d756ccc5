// lockstep bench: times a collective for real, and checks every element of its result.
#include <set>

#include "bench/sweep.hpp"
#include "cli/command.hpp"
#include "cli/output.hpp"
#include "cli/rank_options.hpp"
#include "cli/terminal.hpp"
#include "tasks/dataset_output.hpp"
#include "tasks/put_options.hpp"

namespace lockstep::cli {
namespace {

struct BenchOptions {
  bench::Sweep sweep;
  tasks::SweepOptions sizes{.first = 1_KiB, .last = 64_MiB};
  bench::RankOptions ranks;
  bool all_choices = false;
  Format format = Format::table;
};

bench::Sweep checked_sweep(const BenchOptions& options) {
  bench::Sweep sweep = options.sweep;
  sweep.settings = tasks::settings_for(terminal(), sweep.options);
  sweep.sizes = sweep.options.sizes_that_apply(sweep.settings, options.sizes.sizes());
  sweep.in_place = sweep.options.runs_in_place(sweep.settings);
  tasks::check_put_flags(sweep.collective, sweep.options, sweep.uneven);
  sweep.options.registered |= sweep.collective == Collective::putsignal;
  if (!reduces(sweep.collective)) sweep.options.op = Operator::sum;
  if (sweep.in_place && !in_place_overlay({.collective = sweep.collective}, Rank{0})) {
    throw BadInput("{} cannot run in place", sweep.collective);
  }
  if (!sweep.library.empty() && !sweep.options.table.empty()) {
    throw BadInput("--table cannot reach another library: load it there with the tuner plugin");
  }
  if (!sweep.library.empty() && sweep.graph && sweep.settings.backend == tuner::BackendKind::cpu) {
    throw BadInput("--graph with --library needs a GPU");
  }
  return sweep;
}

Exit run_bench(const BenchOptions& options) {
  bench::Ranks ranks(options.ranks);
  const bench::Sweep sweep = checked_sweep(options);
  std::optional<tasks::DatasetPrinter> printer;
  if (ranks.leads()) printer.emplace(terminal(), options.format);

  // Different forced choices can give the same plan, which is then printed once.
  std::set<std::string> printed;
  std::uint64_t wrong = 0;
  const auto print = [&](const tuner::Measurement& row) {
    wrong += *row.wrong;
    const std::string key =
        fmt::format("{} {} {}", row.bytes, tuner::choice_name(row), row.channels);
    const bool repeat = options.all_choices && !printed.insert(key).second && *row.wrong == 0;
    if (printer && !repeat) printer->print(row);
  };

  bench::run_sweep(ranks, sweep, print);
  std::map<std::string, std::vector<std::string>> left_out;
  for (const bench::Sweep& forced :
       options.all_choices ? bench::forced_sweeps(sweep) : std::vector<bench::Sweep>()) {
    try {
      bench::run_sweep(ranks, forced, print);
    } catch (const BadInput& refusal) {
      left_out[forced.options.algorithms].emplace_back(refusal.what());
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
  bench::Sweep& sweep = options->sweep;
  tasks::add_collective_argument(app, sweep.collective);
  add_rank_options(app, options->ranks);
  tasks::add_choice_options(app, sweep.options);
  tasks::add_schedule_options(app, sweep.options);
  options->sizes.add_to(app);
  app.add_option("-n,--iters", sweep.iterations, "Timed calls at each size (default: by size)")
      ->check(CLI::Range(1, 1'000'000));
  app.add_option("-w,--warmup", sweep.warmups, "Untimed calls before them (default 3)")
      ->check(CLI::Range(0, 1'000'000));
  app.add_flag("--graph", sweep.graph, "Capture the calls in a graph, and time its replay");
  app.add_flag("--host-time", sweep.host_time, "Time only the host's part: making the calls")
      ->excludes("--graph");
  tasks::add_uneven_flag(app, sweep.uneven);
  app.add_option("--library", sweep.library, "Measure this RCCL or NCCL build instead")
      ->excludes("--schedule");
  app.add_flag("--all-choices", options->all_choices,
               "Measure every algorithm, protocol and channel count that the flags allow")
      ->excludes("--schedule");
  add_format_option(app, options->format);
  return [options] { return run_bench(*options); };
}

const Command kBench("bench", "Time a collective on GPUs or the CPU, and check its results",
                     "lockstep bench allreduce --backend cpu --ranks 4 -b 1K -e 16M",
                     declare_bench);

}  // namespace
}  // namespace lockstep::cli
