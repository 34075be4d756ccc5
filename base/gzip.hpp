// Files that may be compressed.
#pragma once

#include <filesystem>
#include <string>

#include "base/units.hpp"

namespace lockstep {

/// The contents of a gzip file, or of any other as it is. Throws BadInput with the path and the
/// cause, also if there are more than `limit` bytes of them.
std::string read_decompressed(const std::filesystem::path& path, Bytes limit);

}  // namespace lockstep
