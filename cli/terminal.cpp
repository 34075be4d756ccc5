#include "cli/terminal.hpp"

#include "cli/output.hpp"

namespace lockstep::cli {
namespace {

Progress& progress_bar() {
  static Progress bar;
  return bar;
}

class Terminal final : public tasks::Session {
 public:
  Terminal() {
    given.variables = tuner::environment_variables(&given.skipped);
    given.owns_process = true;
    std::error_code unknown;
    given.library_folder =
        std::filesystem::read_symlink("/proc/self/exe", unknown).parent_path().parent_path() /
        "lib";
  }

  std::unique_ptr<tasks::Rows> rows(Format format, std::vector<Column> columns) override {
    return std::make_unique<RowPrinter>(format, std::move(columns), &progress_bar());
  }

  void print(std::string_view document) override {
    clear_progress();
    fmt::print("{}", document);
  }

  void warn(std::span<const std::string> lines) override {
    clear_progress();
    cli::warn(lines);
  }

  void progress(std::string_view stage, double fraction) override {
    progress_bar().show(stage, fraction);
  }

  void timed(std::string_view stage, const std::function<void()>& work) override {
    clear_progress();
    with_stopwatch(stage, work);
  }

 private:
  /// The process's own record, so that a communicator does not give the same warning again.
  bool is_news(const std::string& line) override { return lockstep::is_news(line); }
};

}  // namespace

tasks::Session& terminal() {
  static Terminal session;
  return session;
}

void clear_progress() { progress_bar().clear(); }

}  // namespace lockstep::cli
