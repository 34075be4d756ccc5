#include "traces/profile.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/text.hpp"
#include "base/tokens.hpp"
#include "model/machine/topology.hpp"
#include "traces/readers.hpp"

namespace lockstep::traces {
namespace {

constexpr std::size_t kMaxTracedStreams = 4096;  ///< on one rank

/// The number in "rank3", "rank_3", "worker3" or "trace.3.et".
std::optional<int> rank_in_name(std::string_view path) {
  const std::string name = canonical(path.substr(path.find_last_of("/(") + 1));
  constexpr const char* kDigits = "0123456789";
  std::size_t first = std::string::npos;
  for (const std::string_view word : {"worker", "rank"}) {
    if (const std::size_t at = name.rfind(word); at != std::string::npos) first = at + word.size();
  }
  if (const std::size_t at = name.rfind(".et"); at != std::string::npos && at > 0)
    first = name.find_last_not_of(kDigits, at - 1) + 1;
  if (first >= name.size()) return std::nullopt;
  return number_in<int>(name.substr(first, name.find_first_not_of(kDigits, first) - first));
}

std::vector<std::string> files_at(const std::string& path) {
  if (!std::filesystem::is_directory(path)) return {path};
  std::vector<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(path)) {
    if (entry.is_regular_file() && is_trace(entry.path())) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

/// Gives each rank's all-to-alls the splits of its execution trace, which may cover fewer steps.
void add_splits(ProfileReading& reading) {
  for (auto& [number, rank] : reading.profile.ranks) {
    const std::vector<std::vector<Bytes>>& known = reading.splits[number];
    for (std::size_t seen = 0; TracedCall& call : rank.calls) {
      if (call.collective != Collective::alltoall || known.empty()) continue;
      const std::vector<Bytes>& splits = known[seen++ % known.size()];
      Bytes sum;
      for (const Bytes bytes : splits) sum += bytes;
      if (call.splits.empty() && sum == call.bytes) call.splits = splits;
    }
  }
}

/// Where all ranks are traced, those that name a communicator are its members.
void find_members(Profile& profile) {
  std::map<std::string, std::set<Rank>> members;
  for (const auto& [number, rank] : profile.ranks) {
    for (const TracedCall& call : rank.calls) members[call.group].insert(number);
  }
  for (auto& [number, rank] : profile.ranks) {
    for (TracedCall& call : rank.calls) {
      if (!call.ranks.empty() || call.group.starts_with("unnamed")) continue;
      call.ranks.assign(members[call.group].begin(), members[call.group].end());
    }
  }
}

void find_world(Profile& profile) {
  int needed = index(profile.ranks.rbegin()->first) + 1;
  for (const auto& [number, rank] : profile.ranks) {
    for (const TracedCall& call : rank.calls) {
      if (!call.ranks.empty()) needed = std::max(needed, index(std::ranges::max(call.ranks)) + 1);
    }
  }
  if (needed > (profile.world == 0 ? kMaxRanks : profile.world)) {
    throw BadInput("{}: the traces name rank {}, in a job of {}", profile.origin, needed - 1,
                   profile.world == 0 ? kMaxRanks : profile.world);
  }
  if (profile.world != 0 || (needed == 1 && profile.ranks.size() == 1)) return;
  profile.world = needed;
  profile.note(fmt::format(
      "the trace does not state the job's size: taking the {} ranks that it names", needed));
}

}  // namespace

int RankProfile::stream_named(const std::string& name) {
  const auto found = std::ranges::find(streams, name) - streams.begin();
  if (found == kMaxTracedStreams) throw BadInput("a rank has over {} streams", kMaxTracedStreams);
  if (found == std::ssize(streams)) streams.push_back(name);
  return static_cast<int>(found);
}

void Profile::note(const std::string& text) {
  if (std::ranges::count(notes, text) == 0) notes.push_back(text);
}

void ProfileReading::count_gpu_event(const TraceInput& input) {
  if (++gpu_events <= kMaxGpuEvents) return;
  throw BadInput("{}: the traces have over {} GPU events or nodes: give fewer steps or ranks",
                 input.name(), kMaxGpuEvents);
}

void ProfileReading::add_rank(const TraceInput& input, std::optional<int> stated,
                              RankProfile rank) {
  if (!stated) stated = rank_in_name(input.name());
  if (!stated && !profile.ranks.empty())
    profile.note("some files do not say which rank they are of: they are numbered in order");
  const int number = stated.value_or(static_cast<int>(profile.ranks.size()));
  if (number < 0 || number >= kMaxRanks)
    throw BadInput("{}: it is of rank {}, and the limit is {}", input.name(), number,
                   kMaxRanks - 1);
  if (!profile.ranks.emplace(Rank{number}, std::move(rank)).second)
    throw BadInput("{}: an earlier file is of rank {} too: give one for each rank", input.name(),
                   number);
}

bool is_trace(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored))
    return std::filesystem::is_directory(path, ignored);
  for (TraceInput input(path); input.next_file();) {
    if (resembles_pytorch(input.available()) || resembles_chakra(input.available())) return true;
  }
  return false;
}

Profile load_profile(std::span<const std::string> paths, const OnProgress& on_progress) {
  std::vector<std::string> files;
  for (const std::string& path : paths)
    std::ranges::copy(files_at(path), std::back_inserter(files));
  ProfileReading reading{{.origin = paths.front()}};
  for (double done = 0; const std::string& file : files) {
    const auto show = [&](double fraction) {
      if (on_progress) on_progress((done + fraction) / static_cast<double>(files.size()));
    };
    for (TraceInput input(file, show); input.next_file();) {
      if (resembles_pytorch(input.available())) {
        read_pytorch(input, reading);
      } else if (resembles_chakra(input.available())) {
        read_chakra(input, reading);
      } else {
        reading.profile.note(input.name() + " is no PyTorch or Chakra trace, and is left out");
      }
    }
    ++done;
  }
  if (reading.profile.ranks.empty()) {
    throw BadInput("{}: {}", paths.front(),
                   reading.has_execution_trace
                       ? "an execution trace has no times: give the profiler's traces with it"
                       : "there is no PyTorch or Chakra trace");
  }
  find_world(reading.profile);
  if (reading.profile.is_complete()) find_members(reading.profile);
  add_splits(reading);
  return std::move(reading.profile);
}

}  // namespace lockstep::traces
