// The conformance suite's calls. The tests of the kernel, of the C ABI and of the network all make
// these, under each choice that can run them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backend/check/trial.hpp"

namespace lockstep::check {

struct Case {
  Collective collective = Collective::allreduce;
  std::uint64_t count = 0;  ///< as in Call; for a point-to-point call, that of an average message
  DataType type = DataType::float32;
  Operator op = Operator::sum;
  Rank root{};
  bool registered = false;
  BufferPlacement placement;

  Call call(int ranks, Rank rank) const;
  Trial trial(int ranks, Rank rank, std::uint64_t seed, bool fp8_fnuz = false) const;
  std::string name() const;
};

/// One collective with 0, 1 and ranks - 1 elements, a count that ends partway through a 16-byte
/// pack, and about `large` bytes in all, in place and out of place. Type, operator, root, alignment
/// and registration change from case to case, and with `salt`: give each choice another salt, and
/// together they cover the combinations.
std::vector<Case> shape_cases(Collective collective, int ranks, Bytes large, std::uint64_t salt);

/// A reduction in every type with every operator.
std::vector<Case> arithmetic_cases(Collective collective = Collective::allreduce);

}  // namespace lockstep::check
