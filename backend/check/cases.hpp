// The conformance suite's calls. Whatever runs calls (a device, the C ABI, several hosts) runs
// these, under each choice that has no obstacle.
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

/// One collective with 0, 1 and ranks - 1 elements, a few ragged packs, and about `large` bytes in
/// all, in place and out of place. Type, operator, root, alignment and registration change from
/// case to case, and with `salt`: give each choice its own, and together they cover the product.
std::vector<Case> shape_cases(Collective collective, int ranks, Bytes large, std::uint64_t salt);

/// A reduction in every type with every operator.
std::vector<Case> arithmetic_cases(Collective collective = Collective::allreduce);

}  // namespace lockstep::check
