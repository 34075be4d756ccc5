// The program's subcommands as functions. Each has the options and the columns of its subcommand.
#pragma once

#include <chrono>
#include <functional>
#include <lockstep/options.hpp>
#include <lockstep/result.hpp>
#include <stdexcept>

#pragma GCC visibility push(default)
namespace lockstep::api {

/// Called ten times a second, on the calling thread, while a task is at work. `fraction` is how far
/// the stage has got, from 0 to 1, if it can tell. To stop the task, throw: the exception reaches
/// the caller once the work has ended.
using Watcher = std::function<void(const std::string& stage, std::optional<double> fraction)>;

/// `lockstep sim` for one size, which is as in nccl-tests' size column.
Result simulate(const Cluster& cluster, const std::string& collective, std::uint64_t bytes,
                const Options& options = {}, const Watcher& watcher = {});

/// `lockstep sim` for the sizes from `minbytes` to `maxbytes`. The options `machine` and `nodes`
/// may give lists, in place of the cluster's own.
Result sweep(const Cluster& cluster, const std::string& collective, const Options& options = {},
             const Watcher& watcher = {});

/// A row for each candidate. The answer is the one chosen.
Result explain(const Cluster& cluster, const std::string& collective, std::uint64_t bytes,
               const Options& options = {}, const Watcher& watcher = {});

/// Proves that the plans of all ranks give the right result and cannot deadlock.
Result verify(const Cluster& cluster, const std::string& collective, std::uint64_t bytes,
              const Options& options = {}, const Watcher& watcher = {});

/// The plan that one rank runs for the call.
Plan plan(const Cluster& cluster, const std::string& collective, std::uint64_t bytes, int rank,
          const Options& options = {}, const Watcher& watcher = {});

/// `workloads` is a Workload, the path of a workload, a log or a trace, or a list of those.
Result replay(const Cluster& cluster, const Argument& workloads, const Options& options = {},
              const Watcher& watcher = {});

/// A model's training step: {{"model", "llama3-70b"}, {"gpus", 512}, {"tp", 8}}.
Result step(const Machine& machine, const Options& options, const Watcher& watcher = {});

/// `lockstep import`. Here and below, `data` is a path, a Dataset, or a list of those.
Result import_data(const Argument& data, const Options& options = {}, const Watcher& watcher = {});

/// Fits `start` to the data. The result has the fitted machine, and a row for each sweep.
Result calibrate(const Machine& start, const Argument& data, const Options& options = {},
                 const Watcher& watcher = {});

/// The result has the table, and a row for each job in it.
Result tune(const Argument& data, const Options& options = {}, const Watcher& watcher = {});

/// What Run::result() throws after Run::cancel().
class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("the task was cancelled") {}
};

/// A task at work on a thread of its own. The functions above start one and wait for it. When the
/// last copy goes, it cancels the task and waits for it to end.
class Run {
 public:
  /// `task` is a subcommand's name, and `operands` are its arguments that follow no flag.
  Run(const std::string& task, const Argument& operands, const Options& options);

  /// Whether the task has ended.
  bool wait_for(std::chrono::milliseconds time) const;
  /// As a Watcher hears them.
  std::pair<std::string, std::optional<double>> progress() const;
  /// Asks the task to stop, and returns at once. Files that it has yet to write stay as they were.
  void cancel() const;

  /// Waits for the end, and throws what the task threw.
  Result result(const Watcher& watcher = {}) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace lockstep::api
#pragma GCC visibility pop
