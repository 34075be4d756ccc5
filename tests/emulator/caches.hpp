// The way from a compute unit to memory, as weak as AMD's documents allow it to be. The rules come
// from "Memory Model GFX942" in LLVM's AMDGPUUsage, and from the tables of cache controls in AMD's
// CDNA3 instruction set guide. gfx950 has the same ones.
//
// - A store is *in flight* until it *lands*. Its own compute unit sees it at once. The lines of
//   stores land in any order, and at the latest when an s_waitcnt covers them.
// - A store lands in its die's L2, and stays there until buffer_wbl2 or the kernel's end. If it has
//   sc1, or the memory is uncached, it goes on to memory.
// - A load without sc1 may take a stale line from the L1, or for cached memory from the L2, until
//   buffer_inv or the kernel's end.
// - The scalar cache is never brought up to date while a kernel runs.
//
// Where the documents leave a doubt, the model takes the weaker reading: every thread block has a
// compute unit to itself, the L1 holds uncached memory too, and no other GPU's write clears a line.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>

namespace lockstep::emulator {

/// The bytes that move together: what one instruction writes to a line becomes visible at once.
inline constexpr std::uint64_t kLineBytes = 64;

struct alignas(8) Line {
  std::array<std::byte, kLineBytes> bytes;

  friend bool operator==(const Line&, const Line&) = default;
};

/// What memory holds at `address`, whatever the caches do.
Line line_in_memory(std::uint64_t address);

struct LineWrite {
  std::uint64_t address = 0;
  std::uint64_t mask = 0;  ///< of the bytes written
  Line line;
  bool stops_in_l2 = false;
};

/// It evicts nothing until it is full, and then everything. So what it holds does not depend on
/// where the system has put the allocations, and a seed replays.
class Cache {
 public:
  explicit Cache(std::size_t capacity) : capacity_(capacity) {}

  /// The cached line, which `fetch(address)` gives on a miss.
  template <typename Fetch>
  const Line& read(std::uint64_t address, Fetch fetch) {
    return entry_of(address, fetch).line;
  }
  /// Changes the line if it is here.
  void update(const LineWrite& write);
  /// Keeps the write from memory until `write_back`.
  void absorb(const LineWrite& write);
  /// Writes the line back and forgets it, if it is here.
  void flush(std::uint64_t address);
  void write_back();
  /// Forgets all but the bytes that are yet to be written back.
  void invalidate();

 private:
  struct Entry {
    Line line;
    std::uint64_t dirty = 0;
  };

  template <typename Fetch>
  Entry& entry_of(std::uint64_t address, Fetch fetch) {
    if (const auto found = entries_.find(address); found != entries_.end()) return found->second;
    if (entries_.size() == capacity_) {
      write_back();
      entries_.clear();
    }
    return entries_[address] = {fetch(address)};
  }

  std::size_t capacity_;  ///< in lines
  std::unordered_map<std::uint64_t, Entry> entries_;
};

/// One thread block's view of memory.
class ComputeUnit {
 public:
  explicit ComputeUnit(Cache& l2) : l2_(l2) {}

  /// `coherent` is the load's sc1, and `cached` the kind of memory.
  Line load(std::uint64_t address, bool coherent, bool cached);
  const Line& load_scalar(std::uint64_t address, bool cached);

  /// `request` names the instruction, for `land`.
  void store(std::uint64_t request, const LineWrite& write);
  /// Does nothing if it has landed already.
  void land(std::uint64_t request, std::uint64_t address);
  /// Leaves the line in memory alone, as an atomic operation needs it.
  void flush(std::uint64_t address);

  void write_back_l2() { l2_.write_back(); }
  void invalidate();

 private:
  struct InFlight {
    std::uint64_t request;
    LineWrite write;
  };

  template <typename Predicate>
  void land_if(std::uint64_t address, Predicate due);
  Line load_from_l2(std::uint64_t address, bool cached);

  Cache l1_{512};
  Cache& l2_;
  std::unordered_map<std::uint64_t, Line> scalar_cache_;
  std::unordered_multimap<std::uint64_t, InFlight> in_flight_;  ///< no two write the same byte
};

}  // namespace lockstep::emulator
