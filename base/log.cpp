#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <climits>
#include <map>
#include <mutex>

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

spdlog::sink_ptr open_sink(const std::string& path) {
  if (path.empty()) return std::make_shared<spdlog::sinks::stderr_sink_mt>();
  try {
    return std::make_shared<spdlog::sinks::basic_file_sink_mt>(path, /*truncate=*/true);
  } catch (const spdlog::spdlog_ex& error) {
    throw BadInput("NCCL_DEBUG_FILE: {}", error.what());
  }
}

/// A process opens each file once, or a second communicator would erase the first one's lines.
std::shared_ptr<spdlog::logger> logger_for(const std::string& path) {
  static std::mutex mutex;
  static std::map<std::string, std::shared_ptr<spdlog::logger>> loggers;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<spdlog::logger>& logger = loggers[path];
  if (!logger) {
    logger = std::make_shared<spdlog::logger>(log_host(), open_sink(path));
    logger->set_pattern("%n:%P:%t LOCKSTEP %v");
    logger->flush_on(spdlog::level::info);
  }
  return logger;
}

}  // namespace

Log::Log(LogSettings settings) : settings_(std::move(settings)) {
  if (settings_.level != LogLevel::none) logger_ = logger_for(log_path(settings_.file));
}

void Log::emit(LogLevel level, std::string_view text) const {
  logger_->log(spdlog::level::info, fmt::format("{} {}", level, text));
}

}  // namespace lockstep
