// Writes a pipeline's stages into a workload, one after another. It knows how passes follow each
// other and how streams are joined, and nothing of what a pass does.
#pragma once

#include <functional>
#include <map>

#include "training/step_workload.hpp"

namespace lockstep::training {

class StageWriter {
 public:
  /// The groups of every step's workload.
  enum Group : std::uint8_t { all, tensor, context, expert, data, expert_data, forward, backward };

  StageWriter(const Layout& layout, const ComputeFigures& figures, int ranks_per_node);

  int members(Group group) const { return step_.workload.groups[group].size; }
  /// How many of a communicator's members share a node.
  int members_on_node(Group group) const;

  /// Starts a stage, and writes its passes with the messages between them. `write_pass` adds what
  /// lies in a pass.
  void write_stage(int stage, Bytes message, const std::function<void(Pass)>& write_pass);

  /// A call of 16-bit values, on the main stream.
  static WorkloadOperation call(Collective collective, Group group, double bytes,
                                const char* label);
  static WorkloadOperation message(Activity activity, Group group, int distance, Bytes bytes,
                                   const char* label);

  /// Adds an operation that starts when the main stream has got this far, and returns its number.
  int add(WorkloadOperation operation, const Work& work = {});
  /// Likewise, but it waits only for its own stream.
  int add_ahead(WorkloadOperation operation, const Work& work = {});
  /// Makes all that is added from now on wait for that operation.
  void await(int operation) { awaited_.push_back(operation); }

  StepWorkload finish() && { return std::move(step_); }

 private:
  const Layout& layout_;
  const ComputeFigures& figures_;
  int ranks_per_node_;
  StepWorkload step_;
  std::vector<int> awaited_;
  /// Like calls get the same line, under which they are reported.
  std::map<std::tuple<std::string_view, int, std::uint64_t>, int> lines_;
};

}  // namespace lockstep::training
