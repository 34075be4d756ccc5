// What each output must come to hold, from the meaning of the calls alone.
#pragma once

#include <span>
#include <vector>

#include "base/hash.hpp"
#include "model/plan/call.hpp"
#include "model/verify/verifier.hpp"

namespace lockstep::verification {

/// Symbolic data: the reduction of some ranks' inputs, all read from the offset `origin`.
struct Value {
  std::uint64_t contributors =
      0;  ///< a sum of hashes: order is lost, but a rank counted twice shows
  Bytes origin;
  int contributions = 0;
  bool finished = false;  ///< it has been through an instruction marked `finishes`

  static Value of_input(Rank rank, int call, Bytes offset) {
    return {scramble(std::uint64_t{1} * index(rank) << 32U | static_cast<unsigned>(call)), offset,
            1};
  }

  void fold_in(const Value& other) {
    contributors += other.contributors;
    contributions += other.contributions;
  }
};

/// A stretch of output that comes from one stretch of the inputs.
struct OutputRange {
  Bytes begin;
  Bytes end;
  Value value;  ///< of its first byte
  /// The sum of hash(to) - hash(from) over its writes. If they cover the range with no gap and no
  /// overlap, all terms cancel but hash(end) - hash(begin).
  std::uint64_t written = 0;
  /// It is the rank's own input to a call in place, so it needs no write.
  bool starts_right = false;

  void add_write(Bytes from, Bytes to) { written += scramble(to.count) - scramble(from.count); }
};

class Outputs {
 public:
  /// Throws Failure if the ranks' calls do not match.
  explicit Outputs(std::span<const std::vector<Call>> groups);

  /// Null if no region holds that byte.
  OutputRange* region_at(Rank rank, int call, Bytes offset);

  /// Throws Failure unless every byte of every region was written exactly once.
  void check_tiled(const Wording& wording) const;

 private:
  void expect_collective(std::span<const std::vector<Call>> groups, int position);
  void expect_messages(std::span<const std::vector<Call>> groups);

  std::vector<std::vector<std::vector<OutputRange>>> regions_;  ///< [rank][call], by offset
};

}  // namespace lockstep::verification
