// Runs the steps of a component's wide loops, which keep values in memory and share it.
//
// A *cell* is one slice of one block of a buffer, or one block of scratch. Each thread block has a
// vector clock (Fidge, 1988; Mattern, 1989) that every step on a FIFO carries along, so it knows
// which steps of the others are sure to have ended. Two visits to a cell, of which one writes,
// *race* unless the later knows that of the earlier. With no race, every order of the steps gives
// the values that this one does.
#pragma once

#include <unordered_map>

#include "model/verify/symbolic_thread_block.hpp"

namespace lockstep::verification {

/// By thread block: how many of its steps have ended.
using VectorClock = std::vector<std::uint32_t>;

struct CellValue {
  Value value;
  /// How far the block is whole from here. It is less than kNoExtent once a move has cut it short.
  Bytes whole = kNoExtent;
  /// The step that took its first term from an input: a wrong offset is likelier there than where
  /// it shows.
  int reader = 0;
  std::uint32_t read_by = 0;  ///< an index into the reader's Plan::instructions
};

/// What a wide loop's step puts in a FIFO.
struct Parcel {
  std::vector<CellValue> blocks;
  std::shared_ptr<const VectorClock> clock;
  std::uint32_t sent_by;  ///< an index into the sender's Plan::instructions
};

class WideSteps {
 public:
  /// Throws BadInput if the component has too many thread blocks.
  WideSteps(SharedState& shared, std::span<SymbolicThreadBlock> thread_blocks);

  /// Runs the next step of the component's thread block, which must not be blocked.
  void run_step(int number);
  /// Checks what the outputs hold in the end, and records it among the shared accesses.
  void finish();

 private:
  struct Visit {
    int thread_block = -1;
    std::uint32_t step = 0;
    int part = 0;  ///< a step's moves, and a move's blocks, run in no order
    const Instruction* instruction = nullptr;
  };

  struct Cell {
    CellValue content;
    Visit write;
    std::vector<Visit> reads;    ///< since the write
    const Loop* loop = nullptr;  ///< of the write
    bool opens_window = false;
  };

  /// In place, an input and an output are one buffer, which is named as the output.
  struct Address {
    Rank rank;
    int call;
    PortKind buffer;
    Bytes offset;

    friend bool operator==(const Address&, const Address&) = default;
  };
  struct AddressHash {
    std::size_t operator()(const Address& at) const {
      return hash_of(at.rank, at.call, at.buffer, at.offset.count);
    }
  };

  class Step;

  std::string reader_of(const CellValue& content) const;
  void check_output(const Address& address, const Cell& cell);

  SharedState& shared_;
  std::span<SymbolicThreadBlock> thread_blocks_;
  std::vector<VectorClock> clocks_;
  std::unordered_map<Address, Cell, AddressHash> cells_;
};

}  // namespace lockstep::verification
