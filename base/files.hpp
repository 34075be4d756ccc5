// Whole files in and out. Both functions throw BadInput with the path and the cause.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/units.hpp"

namespace lockstep {

/// Refuses a file of more than `limit` bytes.
std::string read_file(const std::filesystem::path& path, Bytes limit);

/// Replaces the file atomically: a failure leaves the old contents in place.
void write_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace lockstep
