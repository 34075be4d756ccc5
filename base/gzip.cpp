#include "base/gzip.hpp"

#include <zlib.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "base/text.hpp"

namespace lockstep {

std::string read_decompressed(const std::filesystem::path& path, Bytes limit) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) throw BadInput("{}: cannot read: {}", path.string(), std::strerror(errno));
  std::string contents;
  std::array<char, 1U << 16U> piece{};
  for (int got = 0; (got = gzread(file.get(), piece.data(), piece.size())) > 0;) {
    contents.append(piece.data(), got);
    if (contents.size() > limit.count)
      throw BadInput("{}: larger than the limit of {}", path.string(), readable(limit));
  }
  int status = Z_OK;
  const char* cause = gzerror(file.get(), &status);  // it starts with the path
  if (status != Z_OK) throw BadInput("{}", cause);
  return contents;
}

}  // namespace lockstep
