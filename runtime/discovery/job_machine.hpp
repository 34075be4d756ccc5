// The one machine that stands for every node of a job, and where the ranks are on it.
#pragma once

#include "model/machine/topology.hpp"
#include "runtime/bootstrap/mesh.hpp"
#include "tuner/settings/settings.hpp"

namespace lockstep::runtime {

/// Collective: rank 0's machine, with the capabilities of `arch` and at least `gpus` GPUs. It is
/// the preset if sysfs shows too few, and on the CPU, unless NCCL_TOPO_FILE lists GPUs. Throws
/// BadInput on every rank if that file will not do.
Machine agree_on_machine(Mesh& mesh, const tuner::Settings& settings, std::string_view arch,
                         int gpus);

/// Gives each node's ranks the machine's numbers for their GPUs, if it has all their bus ids.
void place_by_bus_id(const Machine& machine, std::span<const std::string> bus_ids,
                     std::span<Place> places);

}  // namespace lockstep::runtime
