// A schedule in MSCCL's terms: what a synthesiser wrote, checked only for its form. The call is cut
// into equal *chunks*, and each thread block of each GPU has a list of steps on runs of them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "model/plan/call.hpp"
#include "model/plan/program.hpp"

namespace lockstep {

// The limits on a file. They keep its proof to a few seconds.
inline constexpr Bytes kMaxScheduleBytes = 64_MiB;  ///< after decompression
inline constexpr int kMaxScheduleGpus = 1024;
inline constexpr int kMaxScheduleThreadBlocks = 8192;  ///< of all GPUs together
inline constexpr int kMaxScheduleChunks = 1 << 16;     ///< in one buffer
inline constexpr int kMaxScheduleMoves = 1 << 19;      ///< the steps' counts, added up

constexpr bool can_be_scheduled(Collective c) {
  return c == Collective::allreduce || c == Collective::allgather ||
         c == Collective::reducescatter || c == Collective::alltoall;
}

struct Schedule {
  struct Chunks {
    PortKind buffer = PortKind::input;
    int first = 0;

    friend bool operator==(const Chunks&, const Chunks&) = default;
  };

  struct StepId {
    int thread_block;
    int step;

    friend auto operator<=>(const StepId&, const StepId&) = default;
  };

  /// It folds what it receives, `target` if it accumulates, and `source`. The result goes to
  /// `target` and is sent. With a count of 0 it only waits.
  struct Step {
    bool receives = false;
    bool sends = false;
    bool accumulates = false;
    std::optional<Chunks> source;
    std::optional<Chunks> target;
    int count = 0;
    std::optional<StepId> waits_for;  ///< a step of another thread block of the same GPU
    int line = 0;
  };

  struct Block {
    int sends_to = -1;
    int receives_from = -1;
    int channel = 0;
    std::vector<Step> steps;
  };

  std::string origin;        ///< the file's name
  std::uint64_t digest = 0;  ///< of its text
  Collective collective{};
  Protocol protocol{};
  int chunks = 1;  ///< in the call's nominal size
  bool in_place = false;
  bool out_of_place = false;
  Bytes min_bytes;
  Bytes max_bytes;  ///< 0 for no limit
  std::vector<std::vector<Block>> gpus;

  // The most that any GPU has.
  int thread_blocks = 0;
  int scratch_chunks = 0;
  int longest_run = 1;  ///< Step::count

  /// Why it is not meant for the call, or nothing if it is.
  std::optional<std::string> misfit(const Call& call, int ranks) const;
  /// Likewise for the size alone.
  std::optional<std::string> size_misfit(Bytes nominal, DataType type) const;
};

/// Both read MSCCL XML. They throw BadInput, with the line, for a file of the wrong form.
Schedule parse_schedule(std::string_view text, std::string_view origin);
/// The file may be compressed with gzip.
Schedule load_schedule(const std::filesystem::path& path);

/// A folder's `.xml` and `.xml.gz` files, in the order of their names.
std::vector<Schedule> load_schedules(const std::filesystem::path& folder);

}  // namespace lockstep
