// Small machines with round figures, for tests that should not depend on a preset.
#pragma once

#include "model/machine/machine.hpp"

namespace lockstep::test {

/// `gpus` GPUs with a 50 GB/s link between each pair, and a 50 GB/s NIC beside each.
inline Machine mesh_machine(int gpus) {
  Machine machine{.name = "mesh", .interconnect = Interconnect::xgmi};
  machine.capabilities = {.arch = "gfx942",
                          .wave = 64,
                          .threads = 256,
                          .ll128_line = 64_B,
                          .max_thread_blocks = 128,
                          .channels = 32,
                          .fifo_bytes = {256_KiB, 256_KiB, 1_MiB},
                          .channel_grain = {2_KiB, 4_KiB, 16_KiB}};
  const ProtocolPerformance protocol{.step = Time{0.5},
                                     .thread_block_rate = Rate::gb_per_s(25),
                                     .gpu_link = {Time{1}, 1},
                                     .pcie = {Time{2}, 1},
                                     .network = {Time{5}, 1}};
  machine.performance = {.launch = Time{5},
                         .memory_rate = Rate::gb_per_s(4000),
                         .gpu_link_rate = Rate::gb_per_s(50),
                         .pcie_rate = Rate::gb_per_s(55),
                         .protocols = {protocol, protocol, protocol}};
  for (int gpu = 0; gpu < gpus; ++gpu) {
    machine.gpus.push_back({.pcie_switch = gpu});
    machine.nics.push_back({"nic" + std::to_string(gpu), {.pcie_switch = gpu}, Rate::gb_per_s(50)});
    for (int peer = 0; peer < gpus; ++peer) {
      if (peer != gpu) machine.links.push_back({gpu, peer});
    }
  }
  return machine;
}

}  // namespace lockstep::test
