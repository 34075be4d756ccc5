// The session of a library call. It keeps what the program would print, and makes a Result of it.
#pragma once

#include <mutex>

#include "api/tools/states.hpp"

namespace lockstep {

class Collector final : public tasks::Session {
 public:
  std::unique_ptr<tasks::Rows> rows(tasks::Format, std::vector<tasks::Column> columns) override;
  /// Only the formats `table` and `json` have documents, and a call's format is `csv`.
  void print(std::string_view) override {}
  void warn(std::span<const std::string> lines) override;
  void progress(std::string_view stage, double fraction) override;
  void timed(std::string_view stage, const std::function<void()>& work) override;

  /// The latest stage and fraction. It alone may be called from another thread.
  std::pair<std::string, std::optional<double>> latest_progress() const;

  /// Call it once, when the task has ended.
  api::Result take_result();

 private:
  class KeptRows;

  void note_progress(std::string_view stage, std::optional<double> fraction);
  std::optional<api::Record> answer() const;

  std::shared_ptr<std::vector<std::string>> columns_ = std::make_shared<std::vector<std::string>>();
  std::vector<api::Record> records_;
  std::vector<std::string> remarks_;
  std::vector<std::string> warnings_;

  mutable std::mutex mutex_;
  std::string stage_ = "starting";
  std::optional<double> fraction_;
};

}  // namespace lockstep
