// The cost model cannot afford to read the plans of a large job, so it reads those of a few nodes
// and takes the others to be alike. From them it learns how busy each resource is and which kinds
// of thread block there are. With that, it can turn any rank's plan into stages.
#pragma once

#include <map>
#include <vector>

#include "model/cost/conditions.hpp"
#include "model/cost/each_instruction.hpp"
#include "model/cost/stage.hpp"
#include "model/plan/call.hpp"

namespace lockstep::cost {

/// An instruction of a plan, with the stage that prices it.
struct PricedInstruction {
  int thread_block;
  const Instruction* instruction;
  int stage;
};

/// A stage, and how often a pass runs it.
using StageRun = std::pair<int, std::uint32_t>;

class PlanSample {
 public:
  PlanSample(const Topology& topology, const Call& call, Choice choice);
  PlanSample(const PlanSample&) = delete;
  PlanSample& operator=(const PlanSample&) = delete;

  const Topology& topology() const { return topology_; }
  const Conditions& conditions() const { return conditions_; }
  /// By the machine's figures under those conditions.
  const StepCosts& costs() const { return costs_; }
  const std::vector<Stage>& stages() const { return stages_; }
  /// The distinct thread blocks of the sampled ranks.
  const std::vector<std::vector<StageRun>>& thread_blocks() const { return thread_blocks_; }
  /// The whole call's traffic.
  const Traffic& traffic() const { return traffic_; }
  std::string busiest(ResourceKind kind) const;
  /// Whether the second channel's path may be longer than the first's.
  bool paths_differ() const { return paths_differ_; }
  /// The ranks at which a longest path may end: those of the sampled nodes, and of the node before
  /// the first of them.
  std::vector<Rank> last_ranks() const;
  int pipeline_depth() const;

  /// The rank's plan for that channel alone. A point-to-point call is planned whole.
  Plan plan_of(Rank rank, int channel) const;
  /// One for each instruction, in order. They point into `plan`.
  std::vector<PricedInstruction> priced_instructions(const Plan& plan);
  Delay delay(Rank from, const Port& to) const;

 private:
  static constexpr int kAllChains = -1;

  /// What crosses a resource in one *phase*: the steps that thread blocks take at about the same
  /// time.
  struct Burst {
    Resource resource;
    int phase;
    /// Which of a tree's chains through the node. Each chain reaches a given link at another depth,
    /// and so at another time. Chains contend for it only if their slices are so many that they
    /// overlap.
    int chain;

    friend auto operator<=>(const Burst&, const Burst&) = default;
  };

  Conditions find_conditions() const;
  void choose_nodes();
  void add_loads(const Plan& plan, int copies);
  void merge_sampled_nodes();
  Route route(Rank from, Rank to, int channel) const;
  bool sampled(Rank rank) const;
  /// Records `bytes` on `resource` in `traffic` if they take longer than those of the busiest
  /// resource of that kind so far, and says whether they do.
  bool raise(Traffic& traffic, Resource resource, HopBytes bytes) const;
  int chain_of(const Port& port, const Route& path, int phase) const;
  /// The burst's own bytes, and `overlap` of those of the other chains.
  HopBytes contending_bytes(Burst burst, double overlap) const;
  Occupancy occupancy_behind(const Plan& plan) const;
  Stage stage_at(const Cursor& at, Rank rank, Ordinals ordinals, Occupancy occupancy) const;

  const Topology& topology_;
  const Call& call_;
  Choice choice_;
  Cluster cluster_;
  Conditions conditions_;
  Performance figures_;
  StepCosts costs_;
  std::vector<int> nodes_;
  bool channels_alike_ = false;
  bool paths_differ_ = false;
  bool whole_ = false;  ///< every node is sampled
  std::map<Burst, HopBytes> bursts_;
  std::map<Resource, HopBytes> totals_;
  std::map<Rank, Occupancy> occupancies_;  ///< by rank if `whole_`, else by local index
  std::vector<Stage> stages_;
  std::vector<std::vector<StageRun>> thread_blocks_;
  Traffic traffic_;
  std::array<Resource, every<ResourceKind>().size()> busiest_{};
};

}  // namespace lockstep::cost
