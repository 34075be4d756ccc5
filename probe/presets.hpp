// The probes that have names, and the options that shape them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "probe/transfer.hpp"

namespace lockstep::probe {

enum class Preset : std::uint8_t { nicp2p, nicrings, p2p, a2a, a2asweep, healthcheck, cmdline };

/// The kinds of memory at one end of a preset's transfers.
struct Side {
  bool on_host = false;  ///< for a NIC
  Storage gpu = Storage::device;
  Storage host = Storage::pinned;
};

struct Options {
  Repetitions repetitions;
  Side source;
  Side sink;
  bool read = false;  ///< the destination's NIC or GPU does the work
  bool matrix = true;

  int queue_pairs = 1;  ///< in a2a, 0 leaves the NICs idle
  std::string nics;     ///< a regular expression for whole names; empty for all
  std::optional<bool> parallel_nodes;
  std::optional<int> parallel_nics;

  int gpus = kMaxSubExecutors;        ///< use the first so many
  int numa_nodes = kMaxSubExecutors;  ///< likewise
  bool dma = false;
  std::vector<int> sub_executors;  ///< a2asweep takes each in turn; empty for all that a GPU has
  std::vector<int> block_sizes{0};
  int cpu_threads = 4;
  bool one_way = true;
  bool both_ways = true;
  bool direct_only = true;  ///< a2a leaves out GPUs that no link joins
  bool local = false;       ///< a2a includes each GPU's copy to itself
  int sources = 1;          ///< of each a2a transfer
  int sinks = 1;
  HealthFloors floors;  ///< those that are not 0 replace the machine's

  std::vector<std::string> warnings;
};

/// Gives a variable's value, or null.
using Environment = std::function<const char*(const char*)>;

/// The preset's defaults, under TransferBench's variables for it. Throws BadInput.
Options options_for(Preset preset, const Environment& environment);

/// Rounds that are shown under one title.
struct Section {
  enum class Layout : std::uint8_t { matrix, rings, rows, summary, check };

  std::string title;
  Layout layout = Layout::rows;
  tuner::Load load = tuner::Load::alone;
  std::vector<Round> rounds;
  Rate floor;                 ///< of a check; 0 if the machine has none
  bool floor_is_sum = false;  ///< it is for a round's transfers added up
};

/// For any preset but `cmdline`. Throws BadInput if the site has nothing for it to measure.
std::vector<Section> sections_of(Preset preset, const Site& site, const Options& options,
                                 Bytes bytes);

}  // namespace lockstep::probe

template <>
struct lockstep::Spelling<lockstep::probe::Preset> {
  static constexpr std::string_view what = "preset";
  static constexpr std::array names{"nicp2p",   "nicrings",    "p2p",    "a2a",
                                    "a2asweep", "healthcheck", "cmdline"};
};
