// Runs the plans of all ranks on symbolic byte ranges, and proves that
//   - each output byte is written once, with exactly the right contributions;
//   - nothing is touched out of bounds, or in a peer that may be outside the call;
//   - every send meets a receive of the same size, and the bounded FIFOs cannot deadlock;
//   - all of that still holds in place.
// Wide loops may write a byte many times. For them it proves that the last value is right, that no
// byte is read before it is written, and that no two steps race for one.
// No payload is allocated. Sets of contributions and of ranges are compared as sums of 64-bit
// hashes, so a wrong plan passes with a chance of about 2^-64.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "model/machine/topology.hpp"
#include "model/plan/call.hpp"
#include "model/plan/plan.hpp"

namespace lockstep {

inline constexpr int kMaxProvedRanks = 2048;

struct Proof {
  int components = 0;      ///< sets of thread blocks that no FIFO joins to another set
  int components_run = 0;  ///< the others differ from one of these only in their window
  std::uint64_t fifos = 0;
  std::uint64_t steps = 0;  ///< steps that were run
  int deepest_fifo = 0;     ///< the most slots that were ever full
};

enum class Depth : std::uint8_t {
  /// Only the first and last pass of each loop, and one of each set of like components. The steps
  /// left out provably go as those do.
  shapes,
  every_step,
};

/// How messages speak of a plan that was made from something else.
struct Wording {
  /// Gets an index into the rank's Plan::instructions. If empty, they name the plan's own records.
  std::function<std::string(Rank, std::size_t)> instruction;
  /// Gets bytes of the rank's output, and gives a subject with its verb. If empty, they name bytes.
  std::function<std::string(Rank, Bytes begin, Bytes end)> output;
  std::string_view block = "block";
};

/// Throws BadInput if a job whose ranks have plans like `sample` is too large to prove in a few
/// gigabytes: the work grows with the square of the ranks. Call it before planning the other ranks.
void require_provable(const Topology& topology, const Plan& sample);

/// Rank r makes the calls `groups[r]` in the one launch `plans[r]`. A collective has the same
/// position in every group. Throws Failure, naming the rank, thread block and step at fault.
Proof verify(const Topology& topology, std::span<const std::vector<Call>> groups,
             std::span<const Plan> plans, Depth depth = Depth::shapes, const Wording& wording = {});

/// Proves that a kernel and a proxy that walk these plans make the same steps on each FIFO between
/// nodes that both plans have an end of, and returns how many. The proxy may be that of the
/// kernel's own rank or of a peer. Throws Failure with both sizes.
std::uint64_t verify_proxy(const Topology& topology, const Plan& kernel, const Plan& proxy);

}  // namespace lockstep
