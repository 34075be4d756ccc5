#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <map>
#include <mutex>
#include <unordered_set>

#include "base/forks.hpp"

namespace lockstep {
namespace {

std::string log_host() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string log_path(std::string_view pattern) {
  std::string path;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view token = pattern.substr(i, 2);
    if (token == "%h" || token == "%p") {
      path += token == "%h" ? log_host() : std::to_string(getpid());
      ++i;
    } else {
      path += pattern[i];
    }
  }
  return path;
}

/// What all logs of the process share.
struct ProcessLogs {
  std::mutex mutex;
  /// By path. A file is opened once, or a second communicator would erase the first one's lines.
  std::map<std::string, std::shared_ptr<spdlog::logger>> loggers;
  std::optional<Log> latest;
  std::unordered_set<std::size_t> announced;  ///< hashes of texts
  std::atomic<bool> caller_prints_errors = false;
};

ProcessLogs& process_logs() { return process_state<ProcessLogs>(); }

/// Throws spdlog_ex if the file cannot be opened. The sinks do not lock: Log::emit does.
std::shared_ptr<spdlog::logger> logger_for(const std::string& path) {
  const std::scoped_lock lock(process_logs().mutex);
  std::shared_ptr<spdlog::logger>& logger = process_logs().loggers[path];
  if (logger) return logger;
  spdlog::sink_ptr sink = std::make_shared<spdlog::sinks::stderr_sink_st>();
  if (!path.empty()) {
    sink = std::make_shared<spdlog::sinks::basic_file_sink_st>(path, /*truncate=*/true);
  }
  logger = std::make_shared<spdlog::logger>(log_host(), std::move(sink));
  logger->set_pattern("%n:%P:%t LOCKSTEP %v");
  logger->flush_on(spdlog::level::info);
  return logger;
}

void write_line(spdlog::logger& logger, LogLevel level, std::string_view text) {
  const std::scoped_lock lock(process_logs().mutex);
  logger.log(spdlog::level::info, fmt::format("{} {}", level, text));
}

}  // namespace

bool is_news(std::string_view text) {
  constexpr std::size_t kMostRemembered = 4096;
  ProcessLogs& logs = process_logs();
  const std::scoped_lock lock(logs.mutex);
  if (logs.announced.size() == kMostRemembered) logs.announced.clear();
  return logs.announced.insert(std::hash<std::string_view>()(text)).second;
}

void leave_errors_to_the_caller() { process_logs().caller_prints_errors = true; }

Log::Log(LogSettings settings) : settings_(std::move(settings)) {
  if (settings_.level == LogLevel::none || settings_.file == "/dev/stderr") settings_.file.clear();
  try {
    logger_ = logger_for(log_path(settings_.file));
  } catch (const spdlog::spdlog_ex& error) {
    settings_.file.clear();
    logger_ = logger_for("");
    announce(LogLevel::warn, fmt::format("NCCL_DEBUG_FILE: {}; the log goes here", error.what()));
  }
  const std::scoped_lock lock(process_logs().mutex);
  process_logs().latest = *this;
}

Log Log::of_process() {
  {
    const std::scoped_lock lock(process_logs().mutex);
    if (const std::optional<Log>& latest = process_logs().latest) return *latest;
  }
  return Log({.level = LogLevel::error});
}

void Log::announce(LogLevel level, std::string_view text, std::string_view place) const {
  if (settings_.level == LogLevel::none || !is_news(text)) return;
  const std::string line = place.empty() ? std::string(text) : fmt::format("{}: {}", place, text);
  if (!settings_.file.empty()) emit(level, line);
  if (level == LogLevel::error && process_logs().caller_prints_errors) return;
  write_line(*logger_for(""), level, line);
}

void Log::emit(LogLevel level, std::string_view text) const { write_line(*logger_, level, text); }

}  // namespace lockstep
