#include "model/schedule/schedule.hpp"

#include <set>

#include "base/gzip.hpp"
#include "model/names.hpp"

namespace lockstep {

std::optional<std::string> Schedule::size_misfit(Bytes nominal, DataType type) const {
  if (nominal < min_bytes) return fmt::format("is for sizes from {}", readable(min_bytes));
  if (max_bytes > 0_B && nominal > max_bytes)
    return fmt::format("is for sizes up to {}", readable(max_bytes));
  if (nominal == 0_B || nominal % (size_of(type) * chunks) != 0_B)
    return fmt::format("needs a size that divides into {} chunks of whole elements", chunks);
  return std::nullopt;
}

std::optional<std::string> Schedule::misfit(const Call& call, int ranks) const {
  if (call.collective != collective) return fmt::format("is for {}", collective);
  if (ranks != std::ssize(gpus)) return fmt::format("is for {} ranks, not {}", gpus.size(), ranks);
  // Its steps do not say which read is an input's first, or which fold is the last.
  if (reduces(collective) && call.op >= Operator::avg) return fmt::format("has no {}", call.op);
  if (auto why = size_misfit(nominal_bytes(call, ranks), call.type)) return why;
  if (call.in_place == InPlace::yes ? in_place : call.in_place == InPlace::no && out_of_place)
    return std::nullopt;
  return in_place ? "is for calls in place" : "is for calls out of place";
}

Schedule load_schedule(const std::filesystem::path& path) {
  return parse_schedule(read_decompressed(path, kMaxScheduleBytes), path.string());
}

std::vector<Schedule> load_schedules(const std::filesystem::path& folder) {
  constexpr std::size_t kMostFiles = 256;
  std::error_code error;
  std::set<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = canonical(entry.path().filename().string());
    if (!name.starts_with('.') && (name.ends_with(".xml") || name.ends_with(".xml.gz")))
      paths.insert(entry.path());
  }
  if (error) throw BadInput("{}: cannot read the folder: {}", folder.string(), error.message());
  if (paths.empty() || paths.size() > kMostFiles) {
    throw BadInput("{}: the folder has {} .xml and .xml.gz files, and the limits are 1 and {}",
                   folder.string(), paths.size(), kMostFiles);
  }
  std::vector<Schedule> schedules;
  schedules.reserve(paths.size());
  for (const std::filesystem::path& path : paths) schedules.push_back(load_schedule(path));
  return schedules;
}

}  // namespace lockstep
