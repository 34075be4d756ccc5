// What a probe runs, and what comes of it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "probe/site.hpp"
#include "tuner/data/dataset.hpp"

namespace lockstep::probe {

/// The most transfers in one probe: every pair of 1,024 NICs.
inline constexpr std::size_t kMaxTransfers = 1 << 20;
inline constexpr int kMaxSubExecutors = 1024;
inline constexpr int kMaxQueuePairs = 128;
inline constexpr int kMaxIterations = 1'000'000;
/// As a kernel's count of sub-executors: survey() finds the best one, as TransferBench does.
inline constexpr int kBestCount = 0;

enum class Storage : std::uint8_t { pinned, pageable, device, uncached };

struct Location {
  int node = 0;
  Storage storage = Storage::device;
  int index = 0;  ///< of a GPU or a NUMA node

  bool on_gpu() const { return storage == Storage::device || storage == Storage::uncached; }

  friend bool operator==(const Location&, const Location&) = default;
};

enum class Engine : std::uint8_t { cpu, kernel, dma, batched_dma, nic };

/// Adds up its sources, and writes the sum to each sink. With no source it only writes, and with
/// no sink it only reads.
struct Transfer {
  std::vector<Location> sources;
  std::vector<Location> sinks;
  Engine engine = Engine::kernel;
  int node = 0;           ///< whose engine it is
  int device = 0;         ///< the engine's NUMA node, GPU or NIC
  int far_nic = 0;        ///< the NIC at the other end
  bool pulls = false;     ///< an RDMA read: the engine is the sink's NIC
  int sub_executors = 1;  ///< threads, thread blocks, copies in a batch or queue pairs
  int threads = 0;        ///< of a block; 0 for the machine's figure
  Bytes bytes;

  bool is_copy() const { return sources.size() == 1 && sinks.size() == 1; }
  /// The two NICs, or else the first source and sink. The engine stands in for a missing one.
  tuner::TransferEnd from() const;
  tuner::TransferEnd to() const;
  tuner::Executor executor() const;

  friend bool operator==(const Transfer&, const Transfer&) = default;
};

/// Throws BadInput if the site lacks one of its devices, or its engine cannot do it.
void require_runnable(const Transfer& transfer, const Site& site);

/// Transfers that run at the same time.
using Round = std::vector<Transfer>;

struct Outcome {
  Time time{};              ///< of one iteration, on average
  std::uint64_t wrong = 0;  ///< 4-byte words
  std::string failure;      ///< why it did not finish; empty if it did
};

struct Repetitions {
  int warmups = 3;
  int iterations = 10;  ///< for survey(), a negative number stands for so many seconds
};

/// A cluster, real or simulated.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const Site& site() const = 0;
  virtual tuner::Origin origin() const = 0;
  /// Whether this is the process that reports.
  virtual bool leads() const = 0;
  /// Collective. Every process gets an outcome for each transfer.
  virtual std::vector<Outcome> run(const Round& round, Repetitions repetitions) = 0;
};

}  // namespace lockstep::probe
