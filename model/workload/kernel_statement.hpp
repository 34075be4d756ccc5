// The `kernel` statement of a workload file, read and written.
#pragma once

#include "model/workload/kernels.hpp"
#include "model/workload/statement.hpp"

namespace lockstep {

/// Throws BadInput.
ComputeKernel parse_kernel(Statement& statement);

/// The reverse: the options that follow the kernel's name.
std::string kernel_words(const ComputeKernel& kernel);

}  // namespace lockstep
