// Whole files in and out. These functions throw BadInput with the path and the cause.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/units.hpp"

namespace lockstep {

/// Refuses a file of more than `limit` bytes.
std::string read_file(const std::filesystem::path& path, Bytes limit);

/// The first `most` bytes, or the whole of a shorter file.
std::string read_start(const std::filesystem::path& path, Bytes most);

/// Throws what write_file() would for a missing folder, a read-only file and the like. It changes
/// nothing, so call it before long work.
void require_writable(const std::filesystem::path& path);

/// Replaces the file atomically: a failure leaves the old contents in place. The file keeps its
/// mode, and a symbolic link stays a link.
void write_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace lockstep
