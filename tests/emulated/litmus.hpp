// The arguments of the kernels in litmus.hip.
#pragma once

#include <cstdint>

namespace lockstep::test {

struct LitmusArguments {
  /// What a kernel may do about the order of its accesses.
  static constexpr std::uint32_t kWritesBack = 1;
  static constexpr std::uint32_t kDrains = 2;
  static constexpr std::uint32_t kInvalidates = 4;
  static constexpr std::uint32_t kHasScope = 8;  ///< accesses the data at system scope

  std::uint32_t* data;
  std::uint32_t* flag;
  std::uint32_t* seen;
  std::uint32_t care;
};

}  // namespace lockstep::test
