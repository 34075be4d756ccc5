#include "base/files.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace lockstep {

std::string read_file(const std::filesystem::path& path, Bytes limit) {
  const auto too_large = [&] {
    return BadInput("{}: larger than the limit of {}", path.string(), readable(limit));
  };
  if (std::filesystem::is_regular_file(path) && std::filesystem::file_size(path) > limit.count) {
    throw too_large();
  }
  std::ifstream file(path, std::ios::binary);
  std::string contents;
  std::array<char, 1U << 16U> piece{};
  while (file.read(piece.data(), piece.size()).gcount() > 0) {
    contents.append(piece.data(), file.gcount());
    if (contents.size() > limit.count) throw too_large();  // a pipe has no size to ask for
  }
  if (!file.eof()) throw BadInput("{}: cannot read: {}", path.string(), std::strerror(errno));
  return contents;
}

void write_file(const std::filesystem::path& path, std::string_view contents) {
  // A device or a pipe is written through: renaming would replace it with a plain file.
  const bool through = std::filesystem::is_other(path);
  const std::string target = through ? path : std::filesystem::weakly_canonical(path);
  const std::string draft = through ? target : fmt::format("{}.{}.tmp", target, gettid());
  std::ofstream file(draft, std::ios::binary);
  file << contents;
  file.close();
  if (file && (through || std::rename(draft.c_str(), target.c_str()) == 0)) return;
  const int cause = errno;
  if (!through) std::remove(draft.c_str());
  throw BadInput("{}: cannot write: {}", path.string(), std::strerror(cause));
}

}  // namespace lockstep
