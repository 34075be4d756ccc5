// A test double of the HIP runtime: a node of eight GPUs whose kernels run on the CPU. It is
// compiled against HIP's own header, and is strict where a real GPU would punish a mistake:
//   - registered host memory has another address on the device, and a kernel may not use the first;
//   - fresh device memory holds garbage, and is only 256-byte aligned;
//   - an IPC handle is made from an allocation's base, and opened in another process;
//   - a stream, an event or a kernel belongs to one GPU;
//   - the copies of a batch run backwards.
// It also has these habits of ROCm, each from the file of ROCm/clr or ROCR-Runtime that is named:
//   - a GPU's streams share GPU_MAX_HW_QUEUES in-order queues, 4 by default (rocdevice.cpp);
//   - ROCR_VISIBLE_DEVICES, and then HIP_VISIBLE_DEVICES, hide and renumber GPUs (rocdevice.cpp).
//     An IPC handle opens even if its GPU is hidden, which RCCL's p2pCanConnect relies on;
//   - releasing memory of any kind waits for all of its GPU's streams (hip_memory.cpp);
//   - a copy to or from pageable memory waits for its stream (hip_memory.cpp);
//   - hipHostRegister refuses flags above 15, as it does before ROCm 7 (hip_memory.cpp);
//   - allocating or waiting spoils a capture, unless the thread's mode is relaxed
//     (hip_internal.hpp);
//   - once the stream on which an event was recorded begins a capture, querying the event spoils
//     the capture (hip_event.cpp), and no stream can wait for it (hip_stream.cpp);
//   - HSA's own fill and copy use a queue that no stream shares (amd_gpu_agent.cpp).
// HIP_DOUBLE_REFUSES names a function that always fails.
// These functions let a test that links it look inside.
#pragma once

#include <string>

#pragma GCC visibility push(default)
namespace hip_double {

/// How often a function has been called, by its name.
int calls(const std::string& function);

/// Makes a function's next call fail.
void refuse_next(const std::string& function);

/// Allocations, registrations and IPC mappings that have not been released.
int live_ranges();

}  // namespace hip_double
#pragma GCC visibility pop
