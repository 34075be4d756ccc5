// Timings, measured or simulated, in the one form that every command reads and writes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "model/names.hpp"
#include "model/plan/call.hpp"

namespace lockstep::tuner {

enum class Origin : std::uint8_t { measured, simulated };

/// Where a row was read.
struct Source {
  std::shared_ptr<const std::string> file;  ///< null for a row that was made in memory
  int line = 0;

  /// "path:line", to start a message with.
  std::string where() const;
};

/// The time of one collective at one size.
struct Measurement {
  Collective collective = Collective::allreduce;
  Bytes bytes;  ///< as nccl-tests' size column: the total where each rank has a block
  Time time{};
  int ranks = 0;
  int nodes = 0;
  std::optional<Algorithm> algorithm;  ///< empty if a stock library chose for itself
  Variant variant = Variant::none;
  std::optional<Protocol> protocol;  ///< likewise
  int channels = 0;                  ///< 0 if not stated
  /// In place of `algorithm`, one that only another library has, such as "nvls".
  std::string foreign_algorithm;
  std::optional<DataType> type;
  std::optional<Operator> op;
  std::optional<bool> in_place;
  std::optional<std::uint64_t> wrong;  ///< wrong values in the result; empty if it was not checked
  std::string gpu;
  Origin origin = Origin::measured;
  Source source;
  std::optional<std::pair<Time, Time>> range;  ///< of a prediction: it should hold 80% of runs

  /// Empty unless both algorithm and protocol are known.
  std::optional<Choice> choice() const;
  void set_choice(Choice choice);

  Rate algorithm_bandwidth() const { return bytes / time; }
  Rate bus_bandwidth() const { return algorithm_bandwidth() * bus_factor(collective, ranks); }
};

/// "ring/ll", "twoshot/simple", "tree", "nvls", or "default" if the library chose everything.
std::string choice_name(const Measurement& row);

/// "allreduce, 16 ranks on 2 nodes"
std::string job_name(const Measurement& row);

enum class Part : std::uint8_t { cpu, gpu, nic };

/// One end of a transfer: a NUMA node's memory, a GPU's memory, or a NIC.
struct TransferEnd {
  int node = 0;
  Part part = Part::gpu;
  int index = 0;

  friend auto operator<=>(const TransferEnd&, const TransferEnd&) = default;
};

/// "gpu3" on node 0, and "node2.nic5" elsewhere.
std::string endpoint_name(TransferEnd endpoint);
/// Throws BadInput.
TransferEnd parse_endpoint(std::string_view name);

enum class Executor : std::uint8_t { cpu, gpu, dma, nic };

/// What else ran while a transfer was timed.
enum class Load : std::uint8_t {
  alone,
  both_ways,  ///< the same transfer in the other direction
  all_pairs,  ///< every other pair of the node's GPUs
  rings,      ///< a ring through each NIC index
  mixed,      ///< some other set of transfers
};

/// The time of one plain copy, from `lockstep probe` or TransferBench.
struct TimedTransfer {
  TransferEnd from;
  TransferEnd to;
  Executor executor = Executor::gpu;
  Load load = Load::alone;
  int sub_executors = 0;  ///< compute units, threads or queue pairs; 0 if not stated
  Bytes bytes;
  Time time{};
  std::optional<std::uint64_t> wrong;
  std::string gpu;
  Origin origin = Origin::measured;
  Source source;

  Rate rate() const { return bytes / time; }
};

struct Dataset {
  std::vector<Measurement> rows;
  std::vector<TimedTransfer> transfers;
  /// What the user should hear about the files: failed runs, skipped lines, facts worked out.
  std::vector<std::string> notes;
};

}  // namespace lockstep::tuner

template <>
struct lockstep::Spelling<lockstep::tuner::Origin> {
  static constexpr std::string_view what = "origin";
  static constexpr std::array names{"measured", "simulated"};
};

template <>
struct lockstep::Spelling<lockstep::tuner::Part> {
  static constexpr std::string_view what = "device";
  static constexpr std::array names{"cpu", "gpu", "nic"};
};

template <>
struct lockstep::Spelling<lockstep::tuner::Executor> {
  static constexpr std::string_view what = "executor";
  static constexpr std::array names{"cpu", "gpu", "dma", "nic"};
};

template <>
struct lockstep::Spelling<lockstep::tuner::Load> {
  static constexpr std::string_view what = "load";
  static constexpr std::array names{"alone", "both_ways", "all_pairs", "rings", "mixed"};
};
