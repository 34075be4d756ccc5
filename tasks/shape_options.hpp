// The flags that say where a job runs and how large its messages are. `add_to` binds the flags to
// the object, which must therefore stay in place until they are parsed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/machine/topology.hpp"
#include "tasks/session.hpp"

namespace lockstep::tasks {

/// --machine, --nodes, --ranks-per-node and --layout.
struct ShapeOptions {
  std::string machine;  ///< empty if the flag was not given
  int nodes = 1;
  std::optional<int> ranks_per_node;
  std::vector<int> layout;

  void add_to(CLI::App& app);
  /// Throws BadInput, as it does without --machine. Warns if the machine's rates are assumed.
  Topology topology(Session& session) const;
  /// The machine alone, likewise.
  Machine node(Session& session) const;
};

/// Loads it, and warns of each figure of its file that was not taken at its word.
Machine machine_named(Session& session, const std::string& preset_or_path);

/// Adds --machine alone, for a command that takes its job shapes from elsewhere.
void add_machine_option(CLI::App& app, std::string& machine);

/// Adds a required --bytes, for a command that takes one size.
void add_bytes_option(CLI::App& app, Bytes& bytes);

/// -b, -e and -f, or --bytes. Set `first` and `last` before parsing to change the defaults.
struct SweepOptions {
  Bytes first = 1_KiB;
  Bytes last = 1_GiB;
  double factor = 2;

  void add_to(CLI::App& app);
  /// In rising order. Throws BadInput.
  std::vector<Bytes> sizes() const;
};

}  // namespace lockstep::tasks
