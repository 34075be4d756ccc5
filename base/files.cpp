#include "base/files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <tuple>

#include "base/error.hpp"
#include "base/text.hpp"

namespace lockstep {
namespace {

BadInput cannot_write(const std::filesystem::path& path, std::string_view cause) {
  return BadInput("{}: cannot write: {}", path.string(), cause);
}

/// The absolute path that a write would reach, whether or not a file is there yet.
std::filesystem::path behind_links(const std::filesystem::path& path) {
  constexpr int kMostLinks = 40;
  if (path.empty()) throw BadInput("cannot write a file with no name");
  std::error_code ignored;
  std::filesystem::path target = std::filesystem::absolute(path);
  for (int links = 0; std::filesystem::is_symlink(target, ignored); ++links) {
    if (links == kMostLinks) throw cannot_write(path, std::strerror(ELOOP));
    target = target.parent_path() / std::filesystem::read_symlink(target);
  }
  return target;
}

void copy_access_rights(const std::string& from, const std::string& to) {
  struct stat old{};
  if (stat(from.c_str(), &old) != 0) return;
  // Only root may give a file away, but its owner may choose among their own groups.
  std::ignore = chown(to.c_str(), geteuid() == 0 ? old.st_uid : geteuid(), old.st_gid);
  chmod(to.c_str(), old.st_mode & ALLPERMS);
}

}  // namespace

std::string read_file(const std::filesystem::path& path, Bytes limit) {
  const auto too_large = [&] {
    return BadInput("{}: larger than the limit of {}", path.string(), readable(limit));
  };
  if (std::filesystem::is_regular_file(path) && std::filesystem::file_size(path) > limit.count) {
    throw too_large();
  }
  std::string contents = read_start(path, limit + 1_B);
  if (contents.size() > limit.count) throw too_large();  // a pipe has no size to ask for
  return contents;
}

std::string read_start(const std::filesystem::path& path, Bytes most) {
  std::ifstream file(path, std::ios::binary);
  std::string contents;
  std::array<char, 1U << 16U> piece{};
  while (file.read(piece.data(), piece.size()).gcount() > 0) {
    contents.append(piece.data(), file.gcount());
    if (contents.size() < most.count) continue;
    contents.resize(most.count);
    return contents;
  }
  if (!file.eof()) throw BadInput("{}: cannot read: {}", path.string(), std::strerror(errno));
  return contents;
}

void require_writable(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::is_other(status)) return;
  if (fs::is_directory(status)) throw cannot_write(path, "it is a folder");
  // The mode counts even for root, whom the system would let through.
  const fs::perms anyone =
      fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  if (fs::exists(status) &&
      ((status.permissions() & anyone) == fs::perms::none || access(path.c_str(), W_OK) != 0)) {
    throw cannot_write(path, "the file is read-only");
  }
  const fs::path folder = behind_links(path).parent_path();
  if (!fs::is_directory(folder, ignored)) {
    throw cannot_write(path, "there is no folder " + folder.string());
  }
  if (access(folder.c_str(), W_OK | X_OK) != 0) {
    throw cannot_write(path, fmt::format("{}: {}", folder.string(), std::strerror(errno)));
  }
}

void write_file(const std::filesystem::path& path, std::string_view contents) {
  require_writable(path);
  // A device or a pipe is written through: renaming would replace it with a plain file.
  const bool through = std::filesystem::is_other(path);
  const std::string target = through ? path : behind_links(path);
  const std::string draft = through ? target : fmt::format("{}.{}.tmp", target, gettid());
  std::ofstream file(draft, std::ios::binary);
  if (!through) copy_access_rights(target, draft);
  file << contents;
  file.close();
  if (file && (through || std::rename(draft.c_str(), target.c_str()) == 0)) return;
  const int cause = errno;
  if (!through) std::remove(draft.c_str());
  throw cannot_write(path, std::strerror(cause));
}

}  // namespace lockstep
