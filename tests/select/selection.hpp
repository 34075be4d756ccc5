// A selector on a preset, and ways to state what it should do.
#pragma once

#include <gmock/gmock.h>

#include "model/machine/machine_file.hpp"
#include "tuner/select/select.hpp"

namespace lockstep::test {

class Selection {
 public:
  Selection(const Machine& machine, int nodes, int ranks_per_node, const tuner::Settings& settings)
      : topology_(settings.applied_to(machine), nodes, ranks_per_node),
        selector_(topology_, settings) {}
  explicit Selection(std::string_view machine, int nodes = 1, int ranks_per_node = 8,
                     const tuner::Variables& variables = {})
      : Selection(preset(machine), nodes, ranks_per_node, tuner::Settings::from(variables)) {}

  const Topology& topology() const { return topology_; }
  const tuner::Selector& selector() const { return selector_; }

  Call call(Collective collective, Bytes size, DataType type = DataType::float32) const {
    return benchmark_call(collective, size, type, topology_.ranks(), Rank{0});
  }
  Choice select(Call call) const { return selector_.select(call, Rank{0}); }
  Choice select(Collective collective, Bytes size) const { return select(call(collective, size)); }
  tuner::Explanation explain(Collective collective, Bytes size) const {
    return selector_.explain(call(collective, size), Rank{0});
  }
  std::string reasons(const Call& call) const {
    return fmt::format("{}", fmt::join(selector_.explain(call, Rank{0}).reasons, "; "));
  }

 private:
  Topology topology_;
  tuner::Selector selector_;
};

inline tuner::Settings with_table(tuner::Table table, const tuner::Variables& variables = {}) {
  tuner::Settings settings = tuner::Settings::from(variables);
  settings.table = std::make_shared<tuner::Table>(std::move(table));
  return settings;
}

/// The message of the BadInput that `action` throws.
template <typename Action>
std::string refusal_of(Action action) {
  try {
    action();
  } catch (const BadInput& error) {
    return error.what();
  }
  return "nothing was refused";
}

}  // namespace lockstep::test
