// The two promises: what worked with a release still works, and the files that it read still open.
// Each release has a folder here, made by `freeze`. CMakeLists.txt runs its examples and its
// manual.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <map>
#include <sstream>

#include "base/files.hpp"
#include "model/machine/machine_file.hpp"
#include "tests/support/program.hpp"
#include "tuner/settings/settings.hpp"

namespace lockstep::test {
namespace {

using Words = std::vector<std::string>;

Words split(const std::string& text, char separator) {
  Words parts;
  std::istringstream stream(text + separator);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

Words lines_of(const std::string& text) {
  Words lines = split(text, '\n');
  std::erase(lines, "");
  return lines;
}

Words releases() {
  Words found;
  for (const auto& entry : std::filesystem::directory_iterator(source_path("tests/releases"))) {
    if (entry.is_directory()) found.push_back(entry.path().filename());
  }
  return found;
}

class Release : public testing::TestWithParam<std::string> {
 protected:
  static std::string path(const std::string& name) {
    return source_path("tests/releases") / GetParam() / name;
  }
  static Words lines(const std::string& name) { return lines_of(read_file(path(name), 1_MiB)); }

  /// The rest of each line of names.txt that starts with `kind`.
  static std::vector<Words> names(const std::string& kind) {
    std::vector<Words> found;
    for (const std::string& line : lines("names.txt")) {
      if (line.starts_with(kind + ' ')) found.push_back(split(line.substr(kind.size() + 1), ' '));
    }
    EXPECT_FALSE(found.empty()) << kind;
    return found;
  }
};

INSTANTIATE_TEST_SUITE_P(Each, Release, testing::ValuesIn(releases()));

TEST_P(Release, SymbolsAreStillExported) {
  std::map<std::string, Words> exports;
  for (const Words& name : names("symbol")) {
    Words& all = exports[name[0]];
    if (all.empty()) {
      all = lines_of(
          run_shell(fmt::format("nm -D --defined-only -j '{}/{}'", LIBRARY_FOLDER, name[0])).out);
    }
    EXPECT_EQ(std::ranges::count(all, name[1]), 1) << name[0] << " lacks " << name[1];
  }
}

TEST_P(Release, FlagsAreStillTaken) {
  std::map<std::string, std::string> helps;
  for (const Words& name : names("flag")) {
    std::string& help = helps[name[0]];
    if (help.empty()) help = run_lockstep(name[0] + " --help").out;
    EXPECT_THAT(help, testing::ContainsRegex("\n  (-[^ ]*,)?" + name[1] + "[ ,\n]")) << name[0];
  }
}

TEST_P(Release, VariablesAreStillRead) {
  for (const Words& name : names("variable")) {
    EXPECT_THAT(tuner::variable_names(), testing::Contains(name[0]));
  }
}

TEST_P(Release, AMachineFileKeepsEveryLine) {
  EXPECT_THAT(lines_of(machine_toml(load_machine(path("files/machine.toml")))),
              testing::IsSupersetOf(lines("files/machine.toml")));
}

/// New columns may follow the released ones. `*` stands for any cell, and no rows for any rows.
void expect_answer(const Words& expected, const Words& found) {
  ASSERT_FALSE(found.empty());
  EXPECT_THAT(found[0] + ',', testing::StartsWith(expected[0] + ','));
  if (expected.size() == 1) return;
  ASSERT_EQ(found.size(), expected.size());
  for (std::size_t row = 1; row < expected.size(); ++row) {
    const Words wanted = split(expected[row], ',');
    const Words cells = split(found[row], ',');
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i] == "*") continue;
      EXPECT_EQ(cells.at(i), wanted[i]) << split(expected[0], ',')[i] << " in " << found[row];
    }
  }
}

TEST_P(Release, FilesStillOpenAndColumnsStayInPlace) {
  const Scratch folder;
  std::filesystem::create_symlink(path("files"), folder.path("files"));
  std::filesystem::create_symlink(source_path("datasets"), folder.path("datasets"));
  constexpr std::string_view kPrompt = "$ lockstep ";
  std::map<std::string, Words> answers;
  for (std::string command; const std::string& line : lines("answers.txt")) {
    if (line.starts_with(kPrompt)) {
      command = line.substr(kPrompt.size());
    } else {
      answers[command].push_back(line);
    }
  }
  ASSERT_FALSE(answers.empty());
  for (const auto& [command, expected] : answers) {
    const Outcome outcome =
        run_lockstep(command + " --format csv", fmt::format("cd '{}' &&", folder.path("")));
    SCOPED_TRACE(command + '\n' + outcome.err);
    expect_answer(expected, lines_of(outcome.out));
  }
}

}  // namespace
}  // namespace lockstep::test
