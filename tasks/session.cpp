#include "tasks/session.hpp"

#include "base/files.hpp"

namespace lockstep::tasks {

void Session::warn_once(std::span<const std::string> lines) {
  for (const std::string& line : lines) {
    if (is_news(line)) warn(line);
  }
}

OnProgress Session::showing(std::string_view stage) {
  return [this, stage](double fraction) { progress(stage, fraction); };
}

void Session::publish(const report::Report& report, const std::string& path) {
  products.report = report.html();
  if (!path.empty()) write_file(path, products.report);
}

}  // namespace lockstep::tasks
