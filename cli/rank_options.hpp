// The flags that say where the ranks of `bench` and `conform` run.
#pragma once

#include <CLI/App.hpp>

#include "bench/ranks.hpp"

namespace lockstep::cli {

/// Adds --backend and --ranks. `options` must stay in place until the flags are parsed.
inline void add_rank_options(CLI::App& app, bench::RankOptions& options) {
  app.add_option_function<std::string>(
      "--backend",
      [&options](const std::string& name) { options.backend = parse<tuner::BackendKind>(name); },
      "gpu (default) or cpu");
  app.add_option_function<int>(
         "--ranks", [&options](int ranks) { options.count = ranks; },
         "Threads of this process, which may share GPUs (default: the launcher's ranks, or one for "
         "each GPU)")
      ->check(CLI::Range(1, kMaxRanks));
}

}  // namespace lockstep::cli
