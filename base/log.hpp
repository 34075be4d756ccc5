// The library's log, as NCCL_DEBUG, NCCL_DEBUG_SUBSYS and NCCL_DEBUG_FILE ask for it.
#pragma once

#include <bitset>
#include <memory>
#include <string>

#include "base/text.hpp"

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming): spdlog's name
}

namespace lockstep {

/// Each level includes those before it.
enum class LogLevel : std::uint8_t { none, error, version, warn, info, trace };

enum class Subsystem : std::uint8_t {
  init,
  coll,
  p2p,
  shm,
  net,
  graph,
  tuning,
  env,
  alloc,
  call,
  proxy,
  nvls,
  bootstrap,
  reg,
  profile,
  ras,
  verbs,
  destroy,
  alloc_host,
};

}  // namespace lockstep

template <>
struct lockstep::Spelling<lockstep::LogLevel> {
  static constexpr std::string_view what = "log level";
  static constexpr std::array names{"NONE", "ERROR", "VERSION", "WARN", "INFO", "TRACE"};
};

template <>
struct lockstep::Spelling<lockstep::Subsystem> {
  static constexpr std::string_view what = "subsystem";
  static constexpr std::array names{"INIT",  "COLL",   "P2P",       "SHM",       "NET",
                                    "GRAPH", "TUNING", "ENV",       "ALLOC",     "CALL",
                                    "PROXY", "NVLS",   "BOOTSTRAP", "REG",       "PROFILE",
                                    "RAS",   "VERBS",  "DESTROY",   "ALLOC_HOST"};
};

namespace lockstep {

struct LogSettings {
  LogLevel level = LogLevel::none;
  /// By Subsystem; it filters INFO and TRACE lines. The default is INIT, ENV and BOOTSTRAP.
  std::bitset<Spelling<Subsystem>::names.size()> subsystems = 1U << unsigned(Subsystem::init) |
                                                              1U << unsigned(Subsystem::env) |
                                                              1U << unsigned(Subsystem::bootstrap);
  std::string file;  ///< %h is the host and %p the process; empty for standard error
};

/// Whether the process meets `text` for the first time. It lets a message that several threads,
/// communicators or layers would print appear once.
bool is_news(std::string_view text);

/// For a program that prints the errors which calls return: announcing one then only logs it.
void leave_errors_to_the_caller();

/// Cheap to copy, and safe to use from any thread. Logs that name the same file share it.
class Log {
 public:
  /// Writes nothing.
  Log() = default;
  /// If the file cannot be opened, it says so and writes to standard error.
  explicit Log(LogSettings settings);

  bool enabled(LogLevel level, Subsystem subsystem = Subsystem::init) const {
    return level <= settings_.level &&
           (level < LogLevel::info || settings_.subsystems[static_cast<std::size_t>(subsystem)]);
  }

  template <typename... Args>
  void write(LogLevel level, Subsystem subsystem, fmt::format_string<Args...> format,
             Args&&... args) const {
    if (enabled(level, subsystem)) emit(level, fmt::format(format, std::forward<Args>(args)...));
  }

  template <typename... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::warn, Subsystem::init, format, std::forward<Args>(args)...);
  }

  template <typename... Args>
  void info(Subsystem subsystem, fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::info, subsystem, format, std::forward<Args>(args)...);
  }

  /// For what the user must see without having asked: an error, or a setting that is not followed.
  /// If `text` is news, it goes to standard error, and to the log's file if there is one. Only the
  /// level NONE silences it. `place`, such as a function's name, comes before the text.
  void announce(LogLevel level, std::string_view text, std::string_view place = {}) const;

  /// The log that the process opened last, for messages that belong to no communicator. Before any
  /// was opened, it is one that only announces.
  static Log of_process();

 private:
  void emit(LogLevel level, std::string_view text) const;

  LogSettings settings_;
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace lockstep
