// GPUs, through the HIP runtime or the CUDA driver, whichever is found when the program runs.
#pragma once

#include <memory>

#include "backend/device.hpp"

namespace lockstep::backend {

/// Ranks of one process that share a GPU need a hardware queue each, or their kernels wait in line
/// for ever. This sets the drivers' variables for that, unless they are set. It has no effect once
/// a driver has started, and is for programs, since a library does not own the environment.
void allow_ranks_to_share_gpus();

/// 0 if there is no GPU, or no library to drive one.
int gpu_count();

/// The GPU that the calling thread last chose with hipSetDevice or cudaSetDevice.
int current_gpu();

/// The ordinal of the GPU with that PCI bus id, if this process can see it.
std::optional<int> gpu_at(const std::string& bus_id);

/// What hipSetDevice and cudaSetDevice do. The GPU must exist.
void choose_gpu(int ordinal);

/// What hipFree and cudaFree do. Throws Failure.
void free_on_gpu(void* address);

/// Loads the kernels too. Throws Failure, with the reason, if that GPU cannot be used.
/// No function of the device changes the calling thread's current GPU.
std::shared_ptr<Device> open_gpu(int ordinal);

}  // namespace lockstep::backend
