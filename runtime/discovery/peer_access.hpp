// Whether the ranks of each host can put their FIFOs in each other's GPU memory.
#pragma once

#include <span>

#include "backend/device.hpp"
#include "base/log.hpp"
#include "runtime/bootstrap/mesh.hpp"

namespace lockstep::runtime {

/// Collective, and the same on all ranks. `neighbours` are the ranks of this host. A process that
/// sees only its own GPU cannot ask the driver about the others, and IPC can be broken between GPUs
/// that are peers, so this tries it. A rank that fails warns, with the reason.
bool agree_on_peer_access(Mesh& mesh, backend::Device& device, std::span<const Rank> neighbours,
                          bool wanted, const Log& log);

}  // namespace lockstep::runtime
