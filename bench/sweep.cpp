#include "bench/sweep.hpp"

#include <unistd.h>

#include "base/process.hpp"
#include "base/progress.hpp"
#include "model/algorithms/planner.hpp"

namespace lockstep::bench {
namespace {

/// Where another library lacks a forced algorithm it may fall back in silence, and the row would
/// be mislabelled. So it is asked only for what all versions have.
bool every_library_has(Collective collective, Algorithm algorithm) {
  return tuner::is_stock(collective) &&
         (algorithm == Algorithm::ring ||
          (algorithm == Algorithm::tree && collective == Collective::allreduce));
}

tuner::Measurement row_of(const Sweep& sweep, const Timing& timing) {
  const tuner::JobOptions& options = sweep.options;
  tuner::Measurement row{.collective = sweep.collective,
                         .bytes = timing.bytes,
                         .time = timing.time,
                         .ranks = timing.ranks,
                         .nodes = timing.nodes,
                         .algorithm = find_named<Algorithm>(options.algorithms),
                         .protocol = find_named<Protocol>(options.protocols),
                         .channels = options.channels.value_or(0),
                         .type = options.type,
                         .in_place = sweep.in_place,
                         .wrong = timing.wrong,
                         .gpu = std::string(timing.device.text())};
  if (reduces(sweep.collective)) row.op = options.op;
  if (timing.choice) row.set_choice(*timing.choice);
  return row;
}

/// The options reach another library as its variables.
void export_options(const tuner::JobOptions& options) {
  const auto set = [](const char* name, const std::string& value) {
    if (!value.empty()) setenv(name, value.c_str(), 1);
  };
  set("NCCL_ALGO", options.algorithms);
  set("NCCL_PROTO", options.protocols);
  for (const char* name : {"NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS"}) {
    if (options.channels) set(name, std::to_string(*options.channels));
  }
  if (options.algorithms.empty()) return;
  // RCCL takes these paths whatever NCCL_ALGO says.
  for (const char* name : {"RCCL_DDA_ENABLE", "RCCL_MSCCL_ENABLE", "RCCL_MSCCLPP_ENABLE"})
    set(name, "0");
  set("RCCL_DIRECT_ALLGATHER_DISABLE", "1");
}

void run_here(const Ranks& ranks, const Sweep& sweep, const TimingSink& sink) {
  const Library library = sweep.library.empty() ? Library::ours() : Library::load(sweep.library);
  ranks.each(sweep.settings, [&](runtime::Mesh& mesh, int local_rank) {
    time_sweep(
        sweep, library, mesh, local_rank,
        ranks.first_here(mesh.rank()) ? sink : [](const Timing&) {});
  });
}

/// RCCL and NCCL read most variables once in a process, so each sweep needs a new one.
void run_in_child(const Ranks& ranks, const Sweep& sweep, const TimingSink& sink) {
  const ChildProcess child(
      "the process that ran " + sweep.library, [&](const ChildProcess::Send& send) {
        dup2(STDERR_FILENO, STDOUT_FILENO);  // NCCL logs to standard output, where our rows go
        export_options(sweep.options);
        run_here(ranks, sweep, [&](const Timing& timing) { send(runtime::pack(timing)); });
      });
  while (const std::optional<std::string> message = child.receive(stop_if_interrupted)) {
    sink(runtime::unpack<Timing>(*message));
  }
}

}  // namespace

void run_sweep(Ranks& ranks, const Sweep& sweep, const RowSink& sink) {
  ranks.next_round();
  const auto as_row = [&](const Timing& timing) { sink(row_of(sweep, timing)); };
  if (sweep.library.empty()) return run_here(ranks, sweep, as_row);
  run_in_child(ranks, sweep, as_row);
}

std::vector<Sweep> forced_sweeps(const Sweep& sweep) {
  std::vector<std::optional<int>> channel_counts{sweep.options.channels};
  const int most = sweep.settings.backend == tuner::BackendKind::gpu ? 64 : 4;
  for (int count = 1; count <= most && !sweep.options.channels; count *= 2) {
    channel_counts.emplace_back(count);
  }
  std::vector<Sweep> sweeps;
  for (const Choice choice : choices_for(sweep.collective)) {
    if (!sweep.options.allows(choice)) continue;
    if (!sweep.library.empty() && !every_library_has(sweep.collective, choice.algorithm)) continue;
    for (const std::optional<int> channels : channel_counts) {
      sweeps.emplace_back(sweep).force(choice, channels);
    }
  }
  return sweeps;
}

}  // namespace lockstep::bench
