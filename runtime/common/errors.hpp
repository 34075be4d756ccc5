// The errors that the C ABI has codes of their own for.
#pragma once

#include "base/error.hpp"

namespace lockstep::runtime {

/// Each argument is fine, but the calls do not fit together: ncclInvalidUsage.
class Misuse : public BadInput {
  using BadInput::BadInput;
};

/// Another rank has stalled, failed or gone: ncclRemoteError.
class PeerFailure : public Failure {
  using Failure::Failure;
};

}  // namespace lockstep::runtime
