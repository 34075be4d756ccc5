// What tasks work on, in memory. See lockstep.hpp for what all of these handles have in common.
#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace lockstep::api {

/// The library's way into a handle.
struct Access;

/// A node, its network, and how fast they are.
class Machine {
 public:
  /// A preset such as "mi300x", a machine file, or an RCCL/NCCL topology file.
  static Machine load(const std::string& preset_or_path);
  /// From the text of a machine file.
  static Machine parse(const std::string& text);
  static std::vector<std::string> presets();

  std::string name() const;
  int gpus() const;  ///< in a node

  /// A whole machine file.
  std::string text() const;
  void save(const std::string& path) const;

 private:
  friend Access;
  struct State;
  explicit Machine(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

/// The nodes and ranks of a job.
class Cluster {
 public:
  /// One node or, for a workload that states its ranks, as many as it needs.
  Cluster(const Machine& machine);
  /// `ranks_per_node` is 0 for one on each GPU.
  Cluster(const Machine& machine, int nodes, int ranks_per_node = 0);
  /// With that many ranks on each node.
  static Cluster uneven(const Machine& machine, const std::vector<int>& layout);

  Machine machine() const;
  int nodes() const;
  int ranks() const;

 private:
  friend Access;
  struct State;
  explicit Cluster(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

/// NCCL_, RCCL_ and LOCKSTEP_ variables. A task has none unless its option `settings` gives them.
class Settings {
 public:
  Settings();
  Settings(std::initializer_list<std::pair<const std::string, std::string>> variables)
      : Settings(std::map<std::string, std::string>(variables)) {}
  explicit Settings(const std::map<std::string, std::string>& variables);
  /// Those of the environment and of RCCL's and NCCL's configuration files, as they are now.
  static Settings from_environment();

  /// A copy, in which the variable has that value.
  Settings with(const std::string& name, const std::string& value) const;
  std::map<std::string, std::string> variables() const;

 private:
  friend Access;
  struct State;
  explicit Settings(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

/// A threshold table: which algorithm, protocol and channels each size of call gets.
class Table {
 public:
  /// Lockstep's TOML, the RCCL/NCCL tuner CSV, or "rccl" for RCCL's own rules.
  static Table load(const std::string& path);
  /// From Lockstep's TOML.
  static Table parse(const std::string& text);

  /// Lockstep's TOML.
  std::string text() const;
  /// As TOML or, if the name ends in .csv, in the format that RCCL and NCCL load.
  void save(const std::string& path) const;

 private:
  friend Access;
  struct State;
  explicit Table(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

/// Timings of collectives and copies. import_data() also reads several files, and corrects them.
class Dataset {
 public:
  /// A benchmark's log, a dataset, a manifest, or a folder or an archive of traces.
  static Dataset load(const std::string& path);
  /// From the text of a log or a dataset.
  static Dataset parse(const std::string& text);

  std::size_t size() const;  ///< its rows

  /// Lockstep's CSV.
  std::string text() const;
  void save(const std::string& path) const;

 private:
  friend Access;
  struct State;
  explicit Dataset(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

/// The calls and computation of a step. Logs and traces become one only for a given cluster, so
/// give their paths to replay(), whose result has the workload.
class Workload {
 public:
  /// A workload file or a call dump.
  static Workload load(const std::string& path);
  /// From the text of one.
  static Workload parse(const std::string& text);

  int ranks() const;  ///< that it needs; 0 if it suits any number

  /// A workload file.
  std::string text() const;
  void save(const std::string& path) const;

 private:
  friend Access;
  struct State;
  explicit Workload(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

}  // namespace lockstep::api
#pragma GCC visibility pop
