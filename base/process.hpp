// Work in a child process, and results or errors that travel between processes.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

/// Runs `work`, and encodes its result or its exception for another process: an outcome.
std::string outcome_of(const std::function<std::string()>& work);
bool succeeded(std::string_view outcome);
/// Returns the outcome's result, or throws its error as BadInput or Failure.
std::string result_of(std::string_view outcome);

/// A fork of this process, which must have no other threads. The child dies with this object or
/// with its parent, and leaves Ctrl-C to the parent.
class ChildProcess {
 public:
  /// Sends the parent one message, of at most 100 KiB.
  using Send = std::function<void(const std::string&)>;

  /// The child runs `body` and exits. `name` stands for it in errors.
  ChildProcess(std::string name, const std::function<void(const Send&)>& body);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  /// The next message, or nothing once `body` has returned. Throws what `body` threw, or Failure if
  /// the child crashed. Meanwhile it calls `waiting` ten times a second.
  std::optional<std::string> receive(const std::function<void()>& waiting = [] {}) const;

 private:
  std::string name_;
  pid_t process_ = -1;
  int socket_ = -1;
};

}  // namespace lockstep
