// Where variables come from: the environment, and the configuration files of RCCL and NCCL.
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/files.hpp"
#include "base/tokens.hpp"
#include "tuner/settings/settings.hpp"

namespace lockstep::tuner {
namespace {

constexpr Bytes kMaxConfigurationBytes = 1_MiB;

/// The launcher's secret is none: settings are printed in warnings and reports.
bool is_setting(std::string_view name) {
  if (name == "LOCKSTEP_SECRET") return false;
  return name.starts_with("NCCL_") || name.starts_with("RCCL_") || name.starts_with("LOCKSTEP_");
}

std::string_view without_quotes(std::string_view text) {
  const bool quoted = text.size() >= 2 && text.front() == text.back() &&
                      (text.front() == '"' || text.front() == '\'');
  return quoted ? text.substr(1, text.size() - 2) : text;
}

/// Those that come first win.
std::vector<std::filesystem::path> configuration_files(const Variables& environment) {
  std::vector<std::filesystem::path> files;
  const auto named = environment.find("NCCL_CONF_FILE");
  const bool is_named = named != environment.end() && !named->second.empty();
  if (const char* home = std::getenv("HOME"); home != nullptr && !is_named) {
    files = {std::filesystem::path(home) / ".rccl.conf",
             std::filesystem::path(home) / ".nccl.conf"};
  }
  files.insert(files.end(), {"/etc/rccl.conf", "/etc/nccl.conf"});
  std::erase_if(files, [](const auto& file) { return access(file.c_str(), R_OK) != 0; });
  if (is_named) files.emplace(files.begin(), named->second);
  return files;
}

}  // namespace

Variables parse_configuration(std::string_view text, std::string_view origin,
                              std::vector<std::string>* skipped) {
  Variables variables;
  Lines lines(text);
  while (const std::optional<std::string_view> next = lines.next()) {
    std::string_view line = without_blanks(*next);
    if (line.empty() || line.starts_with('#')) continue;
    if (line.starts_with("export ")) line.remove_prefix(std::string_view("export ").size());
    const std::size_t equals = line.find('=');
    if (equals == std::string_view::npos) {
      if (skipped == nullptr) continue;
      skipped->push_back(
          fmt::format("{}:{}: expected NAME=VALUE; the line is ignored", origin, lines.number()));
      continue;
    }
    const std::string_view value = line.substr(equals + 1);
    variables[std::string(without_blanks(line.substr(0, equals)))] =
        without_quotes(without_blanks(value.substr(0, value.find(" #"))));
  }
  return variables;
}

Variables environment_variables(std::vector<std::string>* skipped) {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    const std::string_view name = text.substr(0, equals);
    if (is_setting(name)) variables.emplace(name, text.substr(equals + 1));
  }
  for (const std::filesystem::path& file : configuration_files(variables)) {
    try {
      variables.merge(
          parse_configuration(read_file(file, kMaxConfigurationBytes), file.string(), skipped));
    } catch (const BadInput& error) {
      if (skipped == nullptr) continue;
      skipped->push_back(fmt::format("{}; that NCCL_CONF_FILE is ignored", error.what()));
    }
  }
  return variables;
}

}  // namespace lockstep::tuner
