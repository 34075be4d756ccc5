#include "model/workload/log_scanner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/tokens.hpp"

namespace lockstep {
namespace {

/// Takes "HOST:PID:TID [GPU]" off the end of the text before a mark, and returns "HOST:PID [GPU]",
/// which is the same for all threads of the process.
std::string take_writer(std::string_view& before) {
  const Tokens words = tokens_of(before);
  for (std::size_t gpu = words.size(); gpu-- > 1;) {
    const std::string_view thread = words[gpu - 1];
    if (!words[gpu].starts_with('[') || std::ranges::count(thread, ':') < 2) continue;
    std::string_view process = thread.substr(0, thread.rfind(':'));
    if (const std::size_t colour = process.rfind('\x1b'); colour != std::string_view::npos) {
      process.remove_prefix(process.find('m', colour) + 1);
    }
    before = {before.begin(), thread.begin()};
    return fmt::format("{} {}", process, words[gpu]);
  }
  return "its one writer";
}

class LogScanner {
 public:
  void read(std::string_view line, int number) {
    std::size_t mark = line.find(kLogMark);
    if (mark == std::string_view::npos) return read_orphan(line, number);
    const bool shared = line.find(kLogMark, mark + 1) != std::string_view::npos;
    std::string_view before = line.substr(0, mark);
    std::string writer = take_writer(before);
    if (is_call(before)) read_orphan(before, number);
    while (mark != std::string_view::npos) {
      // The text keeps its leading blank, so that each of its keys follows one.
      const std::size_t start = mark + kLogMark.size() - 1;
      mark = line.find(kLogMark, start);
      std::string_view text = line.substr(start, mark - start);
      std::string next = mark != std::string_view::npos ? take_writer(text) : "";
      if (without_blanks(text).empty()) interrupted_.push_back(writer);
      read_text(std::exchange(writer, std::move(next)), text, number, shared);
    }
  }

  ScannedLog finish() && {
    if (followed_.empty() && !calls_.empty()) followed_ = calls_.front().writer;
    std::erase_if(calls_, [&](const LoggedCall& call) { return !may_be_followed(call.writer); });
    return {std::move(followed_), std::move(calls_), std::move(communicators_)};
  }

 private:
  static bool is_call(std::string_view text) { return mentions(text, kCallMark); }

  /// A host's name may be glued to the end of another writer's text.
  bool may_be_followed(const std::string& writer) const {
    return writer.empty() || writer.ends_with(followed_);
  }

  /// Text with no prefix belongs to a writer that was interrupted after its prefix.
  void read_orphan(std::string_view text, int number) {
    if (without_blanks(text).empty() || (interrupted_.empty() && !is_call(text))) return;
    read_text(interrupted_.empty() ? "" : interrupted_.back(), text, number, true);
    if (!interrupted_.empty()) interrupted_.pop_back();
  }

  void read_text(std::string writer, std::string_view text, int number, bool shared) {
    if (!is_call(text)) return communicators_.read(writer, text);
    if (followed_.empty() && !shared) followed_ = writer;
    if (shared ? !may_be_followed(writer) : writer != followed_) return;
    LoggedCommunicators::Id id =
        communicators_.id_at(followed_.empty() ? writer : followed_, token_after(text, " comm "));
    calls_.push_back({std::move(writer), text, number, shared, std::move(id)});
  }

  std::string followed_;
  std::vector<std::string> interrupted_;
  std::vector<LoggedCall> calls_;
  LoggedCommunicators communicators_;
};

}  // namespace

ScannedLog scan_log(std::string_view text) {
  LogScanner scanner;
  for (Lines lines(text); const std::optional<std::string_view> line = lines.next();) {
    scanner.read(*line, lines.number());
  }
  return std::move(scanner).finish();
}

}  // namespace lockstep
