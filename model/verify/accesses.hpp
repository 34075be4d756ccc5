// A component's reads and writes of buffers. Each record covers one move for the whole of its loop,
// since the cursor takes a move through every slice of the loop's window.
#pragma once

#include <span>
#include <vector>

#include "model/plan/wiring.hpp"
#include "model/verify/outputs.hpp"

namespace lockstep::verification {

struct BufferAccess {
  Bytes begin;
  Bytes end;  ///< of the window; the access stops at `extent` if that comes first
  Bytes extent;
  OutputRange* region;  ///< that a write falls in; null for a read
  std::uint64_t step;
  ThreadBlockId by;
  int call;
};

class Accesses {
 public:
  explicit Accesses(int ranks) : reads_(ranks), writes_(ranks) {}

  void add_read(Rank owner, const BufferAccess& read) { reads_[index(owner)].push_back(read); }
  void add_write(Rank owner, const BufferAccess& write) { writes_[index(owner)].push_back(write); }
  void clear();

  /// Adds the writes to their output ranges, moved on by `shift` bytes. Components that differ only
  /// in their window are run once, and recorded once for each window.
  void record_writes(Bytes shift) const;

  /// Throws Failure if, in place, a reduction could overwrite input that is yet to be read.
  /// Collectives that only copy overwrite input with itself.
  void check_in_place(std::span<const std::vector<Call>> groups);

 private:
  std::vector<std::vector<BufferAccess>> reads_;  ///< by the rank that owns the buffer
  std::vector<std::vector<BufferAccess>> writes_;
};

}  // namespace lockstep::verification
