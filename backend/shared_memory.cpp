#include "backend/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <random>
#include <system_error>

#include "base/forks.hpp"
#include "base/hash.hpp"
#include "model/names.hpp"

namespace lockstep::backend {
namespace {

/// What a MemoryHandle's key holds for the `file` route.
struct FileKey {
  pid_t pid;
  int descriptor;
  ino_t inode;
};

struct SharedRange {
  Bytes size;
  FileKey key;
};

struct SharedRanges {
  std::mutex mutex;
  std::map<const std::byte*, SharedRange> by_address;
};

SharedRanges& shared_ranges() { return process_state<SharedRanges>(); }

/// The pid tells a forked child from its parent, and the random part one container from another.
std::uint64_t this_process() {
  static const std::uint64_t random = hash_of(std::random_device{}(), std::random_device{}());
  return hash_of(random, getpid());
}

std::string last_system_error() { return std::generic_category().message(errno); }

class OpenFile {
 public:
  explicit OpenFile(int descriptor) : descriptor_(descriptor) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }

  /// 0 if the file is not open.
  ino_t inode() const {
    struct stat facts{};
    return fstat(descriptor_, &facts) == 0 ? facts.st_ino : 0;
  }

  std::byte* map(Bytes offset, Bytes size) const {
    void* address = mmap(nullptr, size.count, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_,
                         static_cast<off_t>(offset.count));
    if (address == MAP_FAILED) {
      throw Failure("cannot map {} of shared memory: {}", readable(size), last_system_error());
    }
    return static_cast<std::byte*>(address);
  }

 private:
  int descriptor_;
};

}  // namespace

Memory allocate_shared(Bytes size) {
  const Bytes mapped = std::max(size, 1_B);
  const auto file = std::make_shared<OpenFile>(memfd_create("lockstep", MFD_CLOEXEC));
  if (file->descriptor() < 0 || fchmod(file->descriptor(), S_IRUSR | S_IWUSR) != 0 ||
      ftruncate(file->descriptor(), static_cast<off_t>(mapped.count)) != 0) {
    throw Failure("cannot create {} of shared memory: {}", readable(size), last_system_error());
  }
  std::byte* address = file->map({}, mapped);
  std::shared_ptr<void> owner(address, [held = file, mapped](std::byte* start) mutable {
    held.reset();  // a deleter lives for as long as any weak pointer does
    const std::scoped_lock lock(shared_ranges().mutex);
    shared_ranges().by_address.erase(start);
    munmap(start, mapped.count);
  });
  const std::scoped_lock lock(shared_ranges().mutex);
  shared_ranges().by_address[address] = {mapped, {getpid(), file->descriptor(), file->inode()}};
  return {address, address, size, std::move(owner)};
}

MemoryHandle local_handle(const std::byte* address, Bytes size) {
  return {this_process(), reinterpret_cast<std::uint64_t>(address), size};
}

MemoryHandle export_host(const std::byte* address, Bytes size) {
  MemoryHandle handle = local_handle(address, size);
  SharedRanges& ranges = shared_ranges();
  const std::scoped_lock lock(ranges.mutex);
  const auto after = ranges.by_address.upper_bound(address);
  if (after == ranges.by_address.begin()) return handle;
  const auto& [start, range] = *std::prev(after);
  const Bytes offset{handle.address - reinterpret_cast<std::uint64_t>(start)};
  if (offset + size > range.size) return handle;
  handle.offset = offset;
  handle.route = MemoryHandle::Route::file;
  std::memcpy(handle.key.data(), &range.key, sizeof range.key);
  return handle;
}

bool is_from_this_process(const MemoryHandle& handle) { return handle.process == this_process(); }

Memory import_host(const MemoryHandle& handle) {
  if (is_from_this_process(handle)) {
    auto* address = reinterpret_cast<std::byte*>(handle.address);
    return {address, address, handle.size};
  }
  if (handle.route != MemoryHandle::Route::file) {
    throw Failure("another process cannot map this memory: allocate it with ncclMemAlloc");
  }
  FileKey key{};
  std::memcpy(&key, handle.key.data(), sizeof key);
  const std::string path = fmt::format("/proc/{}/fd/{}", key.pid, key.descriptor);
  const OpenFile file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (file.descriptor() < 0) {
    throw Failure(
        "cannot open a peer's shared memory at {}: {}; the peer must be alive, and have the same "
        "user and PID namespace",
        path, last_system_error());
  }
  if (file.inode() != key.inode) throw Failure("a peer's shared memory at {} is gone", path);

  const Bytes first = round_down(handle.offset, Bytes{static_cast<std::uint64_t>(getpagesize())});
  const Bytes mapped = std::max(handle.offset + handle.size - first, 1_B);
  std::byte* start = file.map(first, mapped);
  std::byte* address = start + (handle.offset - first).count;
  return {address, address, handle.size,
          std::shared_ptr<void>(start, [mapped](void* range) { munmap(range, mapped.count); })};
}

}  // namespace lockstep::backend
