// A *session* is all that a task knows of whoever runs it: where its settings come from, and where
// its rows, warnings and progress go. A task prints nothing and reads no environment by itself.
#pragma once

#include <filesystem>
#include <memory>
#include <set>

#include "base/progress.hpp"
#include "model/plan/plan.hpp"
#include "model/workload/workload.hpp"
#include "report/report.hpp"
#include "tasks/rows.hpp"
#include "tuner/settings/settings.hpp"

namespace lockstep::tasks {

/// Inputs that are in memory already. Each has a name, which an option gives in place of a path.
template <typename Input>
class Loaded {
 public:
  void add(const std::string& name, std::shared_ptr<const Input> input) {
    inputs_[name] = std::move(input);
  }
  /// Null if the name is a file's.
  std::shared_ptr<const Input> find(const std::string& name) const {
    const auto found = inputs_.find(name);
    return found != inputs_.end() ? found->second : nullptr;
  }

 private:
  std::map<std::string, std::shared_ptr<const Input>> inputs_;
};

struct Given {
  tuner::Variables variables;
  std::vector<std::string> skipped;  ///< as tuner::environment_variables() fills it
  Loaded<Machine> machines;
  Loaded<tuner::Table> tables;
  Loaded<tuner::Dataset> datasets;
  Loaded<Workload> workloads;
  std::filesystem::path library_folder;  ///< where Lockstep's libraries are, if that is known
  bool wants_report = false;             ///< in Products, whether or not an option names a file
  /// The process is the program's, so a sweep may fork it, and join the launcher that started it.
  bool owns_process = false;
};

/// What a task makes besides its rows. Options may ask for the same things as files.
struct Products {
  /// What the result comes to, where the rows are several or leave something out. A task that
  /// looks at several jobs has one for each.
  std::vector<NamedCells> answers;
  std::shared_ptr<const Machine> machine;
  std::shared_ptr<const tuner::Table> table;
  std::shared_ptr<const tuner::Dataset> dataset;
  std::shared_ptr<const Workload> workload;
  std::shared_ptr<const Plan> plan;
  std::function<std::string()> listing;  ///< of the plan
  std::string report;                    ///< HTML
};

class Session {
 public:
  virtual ~Session() = default;

  Given given;
  Products products;

  /// Starts the result's table.
  virtual std::unique_ptr<Rows> rows(Format format, std::vector<Column> columns) = 0;
  /// In place of a table, where a task has a layout of its own for some format.
  virtual void print(std::string_view document) = 0;

  virtual void warn(std::span<const std::string> lines) = 0;
  void warn(const std::string& line) { warn({&line, 1}); }
  /// Leaves out the lines that it has given before.
  void warn_once(std::span<const std::string> lines);

  /// `fraction` is from 0 to 1. It throws if the user has stopped the work.
  virtual void progress(std::string_view stage, double fraction) = 0;
  OnProgress showing(std::string_view stage);
  /// Runs work that cannot tell how far it has come. It must not use the session.
  virtual void timed(std::string_view stage, const std::function<void()>& work) = 0;

  /// `path` is the option that names a file for the report, and may be empty.
  bool wants_report(const std::string& path) const { return given.wants_report || !path.empty(); }
  void publish(const report::Report& report, const std::string& path);

 private:
  virtual bool is_news(const std::string& line) { return told_.insert(line).second; }

  std::set<std::string> told_;
};

}  // namespace lockstep::tasks
