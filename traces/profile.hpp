// A profile of a training job: for each traced rank, what ran and what waited for what, but no
// longer when. docs/traces.md describes the files that it is read from.
#pragma once

#include <map>

#include "base/progress.hpp"
#include "model/workload/workload.hpp"

namespace lockstep::traces {

inline constexpr Bytes kMaxTraceBytes = 8_GiB;  ///< of one file, unpacked
/// On all ranks together. Each makes up to three operations of a workload.
inline constexpr std::size_t kMaxGpuEvents = 1'000'000;

/// As much as the trace says of a call.
struct TracedCall {
  Collective collective = Collective::allreduce;
  Activity activity = Activity::plain;
  Bytes bytes;
  bool per_rank = false;  ///< `bytes` is one rank's block, and not the total
  DataType type = DataType::float32;
  std::string group;          ///< the same on all of the communicator's ranks
  std::vector<Rank> ranks;    ///< of the communicator; empty for the whole job
  std::optional<Rank> peer;   ///< of a message, in the job
  std::vector<Bytes> splits;  ///< of an all-to-all: what it sends to each rank, if that is stated
};

struct TracedOperation {
  enum class Kind : std::uint8_t {
    matrix,  ///< a kernel that multiplies matrices
    memory,  ///< any other kernel, or a copy
    idle,    ///< the host's work, or a gap on a GPU stream
    call,    ///< whose duration is mostly waiting for other ranks
  };

  Kind kind = Kind::idle;
  int stream = 0;  ///< into RankProfile::streams
  Time duration{};
  std::vector<int> needs;  ///< earlier operations on other streams
  int call = -1;           ///< into RankProfile::calls; -1 if the trace does not say what it was
  Time ended{};            ///< of a call, since the rank's first step began
};

struct RankProfile {
  std::vector<std::string> streams;
  std::vector<TracedOperation> operations;
  std::vector<TracedCall> calls;
  int steps = 0;  ///< 0 if the trace marks none
  Time span{};    ///< of all steps; 0 if the trace has no clock
  int device = 0;

  int stream_named(const std::string& name);
};

struct Profile {
  std::string origin;  ///< the first file, for messages
  std::map<Rank, RankProfile> ranks;
  int world = 0;                   ///< the job's ranks; 0 if the files do not say
  std::string gpu;                 ///< as presets are named; empty likewise
  std::vector<std::string> notes;  ///< what the files lack, and what was done about it

  bool is_complete() const { return world > 1 && std::ssize(ranks) == world; }
  /// Adds it unless it is there.
  void note(const std::string& text);
};

/// Whether it is a folder, or starts like a trace or an archive of traces.
bool is_trace(const std::string& path);

/// The traces of one job. Throws BadInput.
Profile load_profile(std::span<const std::string> paths, const OnProgress& on_progress = {});

}  // namespace lockstep::traces
