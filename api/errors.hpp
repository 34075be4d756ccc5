#pragma once

#include <stdexcept>

#include "base/error.hpp"

namespace lockstep {

/// Calls `body`. Callers cannot name BadInput, so it leaves the library as a standard exception.
template <typename Body>
auto with_standard_errors(Body body) {
  try {
    return body();
  } catch (const BadInput& error) {
    throw std::invalid_argument(error.what());
  }
}

}  // namespace lockstep
