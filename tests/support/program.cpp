#include "tests/support/program.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include <cstdlib>
#include <stdexcept>

#include "base/files.hpp"

namespace lockstep::test {

Scratch::Scratch() {
  std::string pattern = std::filesystem::temp_directory_path() / "lockstep-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  folder_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::string Scratch::write(std::string_view name, std::string_view text) const {
  write_file(path(name), text);
  return path(name);
}

Outcome run_shell(std::string_view command) {
  const Scratch scratch;
  const std::string out = scratch.path("out");
  const std::string err = scratch.path("err");
  // NOLINTNEXTLINE(bugprone-command-processor): the tests' commands are written as users type them
  const int status = std::system(fmt::format("exec >'{}' 2>'{}'; ({})", out, err, command).c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(out, 1_GiB),
          read_file(err, 1_GiB)};
}

Outcome run_lockstep(std::string_view arguments, std::string_view environment) {
  return run_shell(fmt::format("{} '{}' {}", environment, LOCKSTEP_PROGRAM, arguments));
}

std::filesystem::path lockstep_program() { return LOCKSTEP_PROGRAM; }

std::filesystem::path source_path(std::string_view relative) {
  return std::filesystem::path(LOCKSTEP_SOURCE_DIR) / relative;
}

std::optional<std::filesystem::path> shared_path(std::string_view relative) {
  const std::filesystem::path path = source_path("../shared") / relative;
  return std::filesystem::exists(path) ? std::optional(path) : std::nullopt;
}

}  // namespace lockstep::test
