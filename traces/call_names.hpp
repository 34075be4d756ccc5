// What PyTorch's names for kernels, collectives and types mean.
#pragma once

#include "traces/profile.hpp"

namespace lockstep::traces {

TracedOperation::Kind kind_of_kernel(std::string_view name);

/// A call with only its collective and activity, from a name such as "nccl:_all_gather_base".
std::optional<TracedCall> call_named(std::string_view name);

/// From "c10::BFloat16", "long int" and the like.
std::optional<DataType> type_named(std::string_view name);

}  // namespace lockstep::traces
