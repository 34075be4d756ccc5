// What liblockstep.so exports is promised for ever, and anything else could clash with its host.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <sstream>

#include "base/files.hpp"
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

std::vector<std::string> listed_names(const std::string& text) {
  std::vector<std::string> names;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty() && !line.starts_with('#')) names.push_back(line);
  }
  return names;
}

std::vector<std::string> exports_of(const std::filesystem::path& library) {
  return listed_names(run_shell(fmt::format("nm -D --defined-only -j '{}'", library.string())).out);
}

std::vector<std::string> names_in(const std::string& file) {
  return listed_names(read_file(source_path("tests/bench/" + file), 1_MiB));
}

TEST(Exports, AreExactlyThePinnedOnesUnderEveryName) {
  const std::filesystem::path folder = std::filesystem::path(LOCKSTEP_LIBRARY).parent_path();
  for (const char* name : {"liblockstep.so", "lockstep/librccl.so.1", "lockstep/libnccl.so.2"}) {
    EXPECT_THAT(exports_of(folder / name),
                testing::UnorderedElementsAreArray(names_in("exports.txt")));
  }
}

TEST(Exports, IncludeAllThatPyTorchImports) {
  EXPECT_THAT(exports_of(LOCKSTEP_LIBRARY), testing::IsSupersetOf(names_in("pytorch-imports.txt")));
}

}  // namespace
}  // namespace lockstep::test
