// What lies behind each handle. None of it is promised, so all of it may change.
#pragma once

#include <lockstep/lockstep.hpp>

#include "api/errors.hpp"
#include "tasks/session.hpp"

namespace lockstep::api {

struct Machine::State {
  std::shared_ptr<const lockstep::Machine> value;
};

struct Table::State {
  std::shared_ptr<const tuner::Table> value;
};

struct Dataset::State {
  std::shared_ptr<const tuner::Dataset> value;
};

struct Workload::State {
  std::shared_ptr<const lockstep::Workload> value;
};

struct Settings::State {
  tuner::Variables variables;
  std::vector<std::string> skipped;  ///< as tuner::environment_variables() fills it
};

struct Cluster::State {
  Machine machine;
  Options shape;  ///< the options that stand for it, its machine among them
  int nodes;
  int ranks;
};

/// An argument is a list of these.
using Item = std::variant<std::string, bool, Machine, Settings, Table, Dataset, Workload>;

struct Argument::State {
  std::vector<Item> items;
};

struct Options::State {
  std::map<std::string, Argument> arguments;  ///< by the flag's name, without its first dashes
};

struct Record::State {
  std::shared_ptr<const std::vector<std::string>> columns;
  std::vector<Cell> cells;
};

struct Result::State {
  std::vector<std::string> columns;
  std::vector<Record> rows;
  std::optional<Record> answer;
  std::vector<std::string> remarks;
  std::vector<std::string> warnings;
  tasks::Products products;
};

struct Access {
  template <typename Handle>
  static const auto& state(const Handle& handle) {
    return *handle.state_;
  }

  /// A handle whose state has these members.
  template <typename Handle, typename... Members>
  static Handle make(Members&&... members) {
    using State = typename Handle::State;
    return Handle(std::make_shared<const State>(State{std::forward<Members>(members)...}));
  }
};

}  // namespace lockstep::api
