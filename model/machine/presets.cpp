#include <algorithm>
#include <filesystem>
#include <span>

#include "base/embedded.hpp"
#include "base/files.hpp"
#include "model/machine/machine_file.hpp"

namespace lockstep {

std::span<const EmbeddedFile> preset_files();

namespace {

std::string_view preset_name(const EmbeddedFile& file) {
  return file.name.substr(0, file.name.rfind('.'));
}

const EmbeddedFile* find_preset_file(std::string_view name) {
  for (const EmbeddedFile& file : preset_files()) {
    if (canonical(preset_name(file)) == canonical(name)) return &file;
  }
  return nullptr;
}

}  // namespace

std::vector<std::string_view> preset_names() {
  std::vector<std::string_view> names;
  for (const EmbeddedFile& file : preset_files()) names.push_back(preset_name(file));
  return names;
}

Machine preset(std::string_view name) {
  const EmbeddedFile* file = find_preset_file(name);
  if (file == nullptr) {
    throw BadInput("unknown preset '{}': expected one of {}", name, fmt::join(preset_names(), " "));
  }
  return parse_machine_toml(file->contents, file->name);
}

Machine preset_for_arch(std::string_view arch) {
  static constexpr std::pair<std::string_view, std::string_view> kPresets[] = {
      {"gfx90a", "mi250x"}, {"gfx942", "mi300x"}, {"gfx950", "mi355x"}, {"gfx1250", "gfx1250"},
      {"sm_80", "a100"},    {"sm_90", "h100"},    {"cpu", "cpu"}};
  arch = arch.substr(0, arch.find(':'));
  for (const auto& [known, name] : kPresets) {
    if (arch == known) return preset(name);
  }
  if (!arch.starts_with("gfx") && !arch.starts_with("sm_")) {
    throw BadInput("unknown GPU architecture '{}': expected one such as gfx942 or sm_90", arch);
  }
  // The choice settles the wave: 64 threads on gfx9, and 32 on everything else.
  Machine nearest = preset(arch.starts_with("sm_")     ? "a100"
                           : arch.starts_with("gfx94") ? "mi300x"
                           : arch.starts_with("gfx9")  ? "mi250x"
                                                       : "gfx1250");
  nearest.source = fmt::format("Assumed to perform like {}.", nearest.name);
  nearest.name = nearest.capabilities.arch = arch;
  nearest.capabilities.ll128_line = 0_B;
  nearest.assumed = true;
  nearest.calibrated.reset();
  nearest.accuracy = {};
  nearest.stock.library.clear();
  nearest.floors = {};
  return nearest;
}

Machine load_machine(const std::string& preset_or_path) {
  if (find_preset_file(preset_or_path) != nullptr) return preset(preset_or_path);
  std::error_code ignored;
  if (preset_or_path.find_first_of("./") == std::string::npos &&
      !std::filesystem::exists(preset_or_path, ignored)) {
    throw BadInput("unknown machine '{}': expected a machine file, a topology file, or one of {}",
                   preset_or_path, fmt::join(preset_names(), " "));
  }
  const std::string text = read_file(preset_or_path, kMaxMachineFileBytes);
  const std::size_t first = text.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  const bool xml = preset_or_path.ends_with(".xml") || (first < text.size() && text[first] == '<');
  return xml ? parse_topology_xml(text, preset_or_path) : parse_machine_toml(text, preset_or_path);
}

}  // namespace lockstep
