// The two ways in which work ends early. The program exits 2 for one and 1 for the other.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace lockstep {

class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// A flag, setting, argument or file cannot be used. A file's message starts "path:line: ".
class BadInput : public Error {
  using Error::Error;
};

/// The input was fine and the outcome is not: wrong data, a failed proof, a stall, a lost peer.
class Failure : public Error {
  using Error::Error;
};

}  // namespace lockstep
