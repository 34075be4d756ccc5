// Reads the plans of a few nodes, which stand for all: how busy each resource is, and which thread
// blocks there are. It then turns any rank's plan into stages.
#pragma once

#include <map>
#include <vector>

#include "model/cost/stage.hpp"
#include "model/plan/call.hpp"

namespace lockstep::cost {

/// An instruction of a plan, with the stage that prices it.
struct Station {
  int thread_block;
  const Instruction* instruction;
  int stage;
};

/// A stage, and how often a pass runs it.
using Run = std::pair<int, std::uint32_t>;

class PlanSample {
 public:
  PlanSample(const Topology& topology, const Call& call, Choice choice);

  const Topology& topology() const { return topology_; }
  const std::vector<Stage>& stages() const { return stages_; }
  /// The distinct thread blocks of the sampled ranks.
  const std::vector<std::vector<Run>>& thread_blocks() const { return thread_blocks_; }
  /// The whole call's traffic.
  const Traffic& traffic() const { return traffic_; }
  std::string busiest(ResourceKind kind) const;
  /// Whether the second channel's path may be longer than the first's.
  bool paths_differ() const { return paths_differ_; }
  /// Every rank in turn, starting on the first sampled node.
  Rank nth_rank(int n) const;

  /// One channel of a collective; all of a point-to-point call.
  Plan plan_of(Rank rank, int channel) const;
  /// In the order of the plan's instructions, to which they point.
  std::vector<Station> stations_of(const Plan& plan);
  Delay delay(Rank from, const Port& to) const;

 private:
  static constexpr int kAllChains = -1;

  /// What crosses a resource in one *phase*: the steps that thread blocks take at about the same
  /// time.
  struct Burst {
    Resource resource;
    int phase;
    /// A tree's chains pass a GPU's link at different depths, so they meet there only if their
    /// slices are many.
    int chain;

    friend auto operator<=>(const Burst&, const Burst&) = default;
  };

  void choose_nodes();
  void add_loads(const Plan& plan, int copies);
  void fold_nodes();
  Route route(Rank from, Rank to, int channel) const;
  bool sampled(Rank rank) const;
  /// Raises `traffic` to `bytes` on `resource` if that takes longer, and says whether it did.
  bool raise(Traffic& traffic, Resource resource, HopBytes bytes) const;
  int chain_of(const Port& port, const Route& path, int phase) const;
  /// The burst's own bytes, and `overlap` of those of the other chains.
  HopBytes met_by(Burst burst, double overlap) const;
  Stage stage_at(const Cursor& at, Rank rank, int ordinal) const;

  const Topology& topology_;
  const Call& call_;
  Choice choice_;
  Cluster cluster_;
  StepCosts costs_;
  std::vector<int> nodes_;
  bool paths_differ_ = false;
  bool whole_ = false;  ///< every node is sampled
  std::map<Burst, HopBytes> bursts_;
  std::map<Resource, HopBytes> totals_;
  std::map<Rank, Occupancy> occupancies_;  ///< unless `whole_`, by local index
  std::vector<Stage> stages_;
  std::vector<std::vector<Run>> thread_blocks_;
  Traffic traffic_;
  std::array<Resource, every<ResourceKind>().size()> busiest_{};
};

}  // namespace lockstep::cost
