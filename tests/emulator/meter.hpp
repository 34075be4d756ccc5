// The meter: an estimate of a kernel's time, as the longest chain of dependent work from its entry
// to its end. It leaves out spinning, the launch and the links' bandwidth. docs/emulator.md has
// the rules.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "tests/emulator/code_object.hpp"

namespace lockstep::emulator {

/// In nanoseconds. These are assumptions: nothing here was measured on a GPU.
struct Latencies {
  double lds;
  double local;        ///< a miss in the GPU's own memory
  double hop;          ///< from a store until the peer sees it
  double remote_load;  ///< from a peer's memory or the host's
  double remote_ack;   ///< of a store there
};

inline constexpr Latencies kNominal{30, 350, 700, 1000, 1000};
inline constexpr Latencies kOptimistic{24, 200, 500, 700, 100};

/// Four cycles at 2.1 GHz.
inline constexpr double kInstructionNs = 4 / 2.1;

/// What a link in a chain of dependent work is spent on.
enum class Spent : std::uint8_t { instruction, lds, scalar_miss, local, remote_load, hop, ack };

/// The end of a chain.
struct Moment {
  double ns = 0;
  std::uint32_t link = 0;  ///< in the meter's list; 0 before the first

  friend bool operator<(Moment a, Moment b) { return a.ns < b.ns; }
};

/// What one wave did, with failed polls left out.
struct Counts {
  std::uint64_t instructions = 0;
  std::uint64_t memory_waits = 0;  ///< s_waitcnt that stalled for vector memory
  std::uint64_t lds_trips = 0;     ///< likewise for the LDS
  std::uint64_t barriers = 0;
};

struct Reading {
  double us = 0;
  Counts slowest;                  ///< of the wave with the most instructions
  std::uint64_t instructions = 0;  ///< of all waves
};

/// One meter times launches that all start together.
class Meter {
 public:
  explicit Meter(Latencies latencies) : latencies_(latencies), links_(1) {}

  /// Extends a chain.
  Moment after(Moment before, Spent on, const Instruction& by);

  /// Notes that thread block `writer` stored these bytes of a line at `issued`.
  void note_store(std::uint64_t address, std::uint64_t mask, Moment issued, const void* writer,
                  bool remote);
  /// The moment, not before `so_far`, from which `reader` could see the last stores to these bytes.
  Moment visible(Moment so_far, std::uint64_t address, std::uint64_t mask, const void* reader,
                 const Instruction& by);

  void note_end(Moment end, const Counts& counts);

  Reading reading() const { return reading_; }
  /// Where the longest chain spends its time.
  std::string listing(const CodeObject& code) const;

 private:
  struct Link {
    std::uint32_t before = 0;
    std::uint32_t address = 0;  ///< of the instruction
    Spent on = Spent::instruction;
  };
  struct Stored {
    Moment issued;
    const void* writer = nullptr;
    bool remote = false;
  };

  double cost_of(Spent on) const;

  Latencies latencies_;
  std::vector<Link> links_;
  std::unordered_map<std::uint64_t, std::array<Stored, 8>> stored_;  ///< by line and word
  Moment end_;
  Reading reading_;
};

}  // namespace lockstep::emulator
