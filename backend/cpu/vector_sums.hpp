// Sums of fp32, fp16 and bf16 with AVX2 and its conversions. They give the bits of the kernel's
// own.
#pragma once

#include <cstddef>

#include "model/kinds.hpp"

namespace lockstep::backend {

/// Adds as many whole vectors as the bytes hold, and returns their size: 0 on a processor without
/// AVX2. `to` may be `a` or `b`.
std::size_t add_in_vectors(DataType type, std::byte* to, const std::byte* a, const std::byte* b,
                           std::size_t bytes);

}  // namespace lockstep::backend
