// The flags that steer selection, and a job that selects by them.
#pragma once

#include <optional>
#include <string>

#include "cli/shape_options.hpp"
#include "tuner/select/select.hpp"

namespace lockstep::cli {

/// Adds the required argument COLL.
void add_collective_argument(CLI::App& app, Collective& collective);

/// --algo, --proto, --channels, --table, --dtype, --op, --root and --registered.
struct ChoiceOptions {
  std::string algorithms;  ///< as written; empty if the flag was not given
  std::string protocols;
  std::optional<int> channels;
  std::string table;
  DataType type = DataType::float32;
  Operator op = Operator::sum;
  int root = 0;
  bool registered = false;

  /// The object must stay in place until the flags are parsed.
  void add_to(CLI::App& app);
  /// Only --algo and --proto.
  void add_lists_to(CLI::App& app);

  /// Whether --algo and --proto allow it.
  bool allows(Choice choice) const;
  /// These flags, with --algo and --proto naming only that choice.
  ChoiceOptions forcing(Choice choice) const;

  /// The environment's settings, under the flags. Prints their warnings. Throws BadInput.
  tuner::Settings settings() const;

  /// The benchmark call of `size` bytes, before selection.
  Call call(Collective collective, Bytes size, int ranks, Rank rank) const;
};

struct Selected {
  Call call;  ///< its messages have their choices
  Choice choice;
};

/// A shape and the choice flags, put together as the library would.
class Job {
 public:
  Job(const ShapeOptions& shape, const ChoiceOptions& choice);

  const Topology& topology() const { return topology_; }
  const tuner::Selector& selector() const { return selector_; }

  /// `rank`'s benchmark call and its choice: the arguments of plan(). Throws BadInput.
  Selected select(Collective collective, Bytes size, Rank rank = Rank{0}) const;

 private:
  Job(const Topology& shape, const tuner::Settings& settings, ChoiceOptions choice);

  ChoiceOptions choice_;
  Topology topology_;
  tuner::Selector selector_;
};

}  // namespace lockstep::cli
