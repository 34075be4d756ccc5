// The flags of `step`.
#pragma once

#include "tasks/simulating/replay_output.hpp"
#include "training/search.hpp"

namespace lockstep::tasks {

struct StepOptions : ReplayOptions {
  std::string model_name;
  /// What the flags change in that model, in their order.
  std::vector<std::function<void(training::Transformer&)>> model_changes;
  training::Layout layout;  ///< but for its GPUs
  std::vector<int> gpu_counts;
  std::optional<int> micro_batches;
  std::optional<double> memory_gib;
  training::TimedPasses passes;

  bool search = false;
  training::SearchSpace space;  ///< all but what the flags give
  int top = 10;

  std::string runs;
  std::string fit;
  std::string series;
  std::string save;

  /// The object must stay in place until the flags are parsed.
  void add_step_flags(CLI::App& app);

  bool has_model() const { return !model_name.empty() || !model_changes.empty(); }
  /// These throw BadInput.
  training::Transformer model() const;
  training::Platform platform(Session& session, const std::string& machine,
                              const tuner::Settings& settings, bool shows_progress) const;
  /// One for each size of job. `seq` serves if the flags give none.
  std::vector<training::Layout> layouts(int ranks_per_node, int seq) const;

 private:
  void add_model_flags(CLI::App& app);
  void add_layout_flags(CLI::App& app);
  void add_mode_flags(CLI::App& app);
};

}  // namespace lockstep::tasks
