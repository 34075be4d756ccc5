// NCCL_COMM_ID names the place where ranks meet, so that they need pass no id between them.
#pragma once

#include "backend/net/interfaces.hpp"
#include "runtime/bootstrap/rendezvous.hpp"
#include "tuner/settings/settings.hpp"

namespace lockstep::runtime {

/// The id that every rank derives from the variable. Its secret comes from LOCKSTEP_SECRET, and
/// without that it has none, which is announced. Throws BadInput unless the variable is host:port
/// or [IPv6]:port.
JobId job_from_comm_id(const tuner::Settings& settings);

/// NCCL_SOCKET_FAMILY, and the host in NCCL_COMM_ID.
net::InterfaceHints interface_hints(const tuner::Settings& settings);

}  // namespace lockstep::runtime
