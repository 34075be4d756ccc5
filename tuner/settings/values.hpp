// How the text of a variable becomes a value. RCCL and NCCL make a number of any text, and clamp or
// pass over what is out of range. Job scripts have come to rely on that, so these readers do the
// same, and say in a `Remarks` wherever the value that they return is not the one written.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"
#include "tuner/tables/choice_set.hpp"

namespace lockstep::tuner {

/// What was wrong with one variable's text.
struct Remark {
  std::string problem;  ///< "expected a whole number from 0 to 15"
  std::string remedy;   ///< "15 is used"
};
using Remarks = std::vector<Remark>;

/// Decimal, or hexadecimal after 0x. Like strtoll, it stops at the first other character, so a word
/// reads as 0.
std::int64_t read_number(std::string_view text, Remarks& remarks);

/// A number, moved to the nearer end of the range if it lies outside.
struct Clamped {
  int min;
  int max;
  int operator()(std::string_view text, Remarks& remarks) const;
};

/// A number, of which RCCL and NCCL spell "not set" as -1 or -2. Throws BadInput for another that
/// lies outside the range.
struct InRange {
  int min;
  int max;
  std::optional<int> operator()(std::string_view text, Remarks& remarks) const;
};

/// A size in bytes, clamped to the range. It may be hexadecimal or have a suffix such as M, and a
/// negative one is "not set". Throws BadInput if the text does not start with a number.
struct ClampedSize {
  Bytes min;
  Bytes max;
  std::optional<Bytes> operator()(std::string_view text, Remarks& remarks) const;
};

/// The two ways in which NCCL tests a switch.
bool is_nonzero(std::string_view text, Remarks& remarks);
bool is_one(std::string_view text, Remarks& remarks);

/// "a,b" or "^a,b", without the names for which `parse_names` throws. Empty if none is left.
std::optional<Members> read_known_names(std::string_view list,
                                        Members (*parse_names)(std::string_view), Remarks& remarks);

}  // namespace lockstep::tuner
