// The cluster that this process runs on. Under a launcher each process is a node, and drives all of
// the GPUs and NICs that it sees.
#pragma once

#include <memory>
#include <optional>

#include "probe/transfer.hpp"
#include "tuner/settings/settings.hpp"

namespace lockstep::probe {

struct RealOptions {
  tuner::Settings settings;        ///< names the backend, the NICs and the interfaces
  std::optional<Machine> machine;  ///< what to expect, in place of the discovered one
  int cpu_devices = 4;             ///< that stand in for GPUs on the CPU backend
  bool opens_nics = true;
  std::chrono::duration<double> nic_timeout{10};  ///< for one iteration of one transfer
};

/// Collective. Throws BadInput or Failure.
std::unique_ptr<Backend> open_real(const RealOptions& options);

}  // namespace lockstep::probe
