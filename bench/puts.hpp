// The putsignal pattern: one_sided::exchange_call, made of puts and a wait.
#pragma once

#include "api/client/library.hpp"
#include "backend/check/trial.hpp"
#include "runtime/bootstrap/mesh.hpp"

namespace lockstep::bench {

/// One rank's group, ready to be made any number of times.
class PutExchange {
 public:
  struct Operands {
    ncclComm_t comm;
    ncclWindow_t window;
    const std::byte* image;  ///< the trial's buffers, at the start of the window
    ncclStream_t stream;
  };

  /// Collective over `mesh`. Throws BadInput if the library has no one-sided calls.
  PutExchange(const client::Library& library, runtime::Mesh& mesh, const check::Trial& trial,
              const Operands& operands);

  void operator()();

 private:
  struct Put {
    const std::byte* source;
    Bytes bytes;
    Rank peer;
    Bytes offset;
  };

  const client::Library& library_;
  Operands operands_;
  std::vector<Put> puts_;
  std::vector<ncclWaitSignalDesc_t> waits_;
};

}  // namespace lockstep::bench
