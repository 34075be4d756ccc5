#include "backend/net/huge_pages.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "model/names.hpp"

namespace lockstep::net {
namespace {

/// Room to align, and for an inaccessible page at each end. Those keep the kernel from merging
/// the mapping with a neighbour, whose huge pages would then be counted with its own.
constexpr Bytes kMargin = kHugePage * 2;

Bytes huge_bytes_of_mapping(const void* start) {
  constexpr std::string_view kField = "AnonHugePages:";
  const std::string heading = fmt::format("{:08x}-", reinterpret_cast<std::uintptr_t>(start));
  std::ifstream maps("/proc/self/smaps");
  bool reached = false;
  for (std::string line; std::getline(maps, line);) {
    reached = reached || line.starts_with(heading);
    if (reached && line.starts_with(kField)) return 1_KiB * std::stoull(line.substr(kField.size()));
  }
  return {};
}

}  // namespace

HugePages::HugePages(Bytes at_least)
    : bytes_(round_up(at_least, kHugePage)),
      reserved_(
          mmap(nullptr, (bytes_ + kMargin).count, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  const Bytes base{reinterpret_cast<std::uintptr_t>(reserved_)};
  data_ = reinterpret_cast<std::byte*>(round_up(base + 1_B, kHugePage).count);
  if (reserved_ == MAP_FAILED || mprotect(data_, bytes_.count, PROT_READ | PROT_WRITE) != 0 ||
      madvise(data_, bytes_.count, MADV_HUGEPAGE) != 0) {
    const char* cause = std::strerror(errno);
    if (reserved_ != MAP_FAILED) munmap(reserved_, (bytes_ + kMargin).count);
    throw Failure("cannot map {} on huge pages: {}", readable(bytes_), cause);
  }
  std::memset(data_, 0, bytes_.count);  // the first touch decides the page size
  coverage_ = huge_bytes_of_mapping(data_);
}

HugePages::~HugePages() { munmap(reserved_, (bytes_ + kMargin).count); }

Memory HugePages::memory() const {
  return {data_, bytes_, coverage_ == bytes_ ? kHugePage : kSmallPage};
}

}  // namespace lockstep::net
