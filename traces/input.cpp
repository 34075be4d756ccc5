#include "traces/input.hpp"

#include <archive.h>
#include <archive_entry.h>

#include <filesystem>

#include "base/files.hpp"
#include "base/text.hpp"
#include "traces/profile.hpp"

namespace lockstep::traces {
namespace {

constexpr std::size_t kInputBlock = 1U << 18U;

}  // namespace

TraceInput::TraceInput(const std::string& path, OnProgress on_progress)
    : path_(path),
      name_(path),
      on_progress_(std::move(on_progress)),
      archive_(archive_read_new(), archive_read_free) {
  read_start(path, 1_B);  // for its messages
  size_ = static_cast<double>(std::filesystem::file_size(path));
  for (const auto support : {archive_read_support_filter_gzip, archive_read_support_format_tar,
                             archive_read_support_format_zip, archive_read_support_format_raw,
                             archive_read_support_format_empty}) {
    support(archive_.get());
  }
  if (archive_read_open_filename(archive_.get(), path.c_str(), kInputBlock) != ARCHIVE_OK) fail();
}

bool TraceInput::next_file() {
  block_.clear();
  before_block_ = position_ = 0;
  for (archive_entry* entry = nullptr;;) {
    const int status = archive_read_next_header(archive_.get(), &entry);
    if (status == ARCHIVE_EOF) return false;
    if (status < ARCHIVE_WARN) fail();
    if (archive_format(archive_.get()) == ARCHIVE_FORMAT_RAW) return true;
    const char* member = archive_entry_pathname(entry);
    if (member == nullptr || archive_entry_filetype(entry) != AE_IFREG) continue;
    name_ = fmt::format("{}({})", path_, member);
    if (!std::filesystem::path(member).filename().string().starts_with('.')) return true;
  }
}

void TraceInput::refill() {
  before_block_ += std::exchange(position_, 0);
  if (before_block_ > kMaxTraceBytes.count)
    throw BadInput("{}: it unpacks to over the limit of {}", name_, readable(kMaxTraceBytes));
  block_.resize(kInputBlock);
  const la_ssize_t got = archive_read_data(archive_.get(), block_.data(), block_.size());
  if (got < 0) fail();
  block_.resize(got);
  if (on_progress_)
    on_progress_(static_cast<double>(archive_filter_bytes(archive_.get(), -1)) / size_);
}

std::string TraceInput::take(std::size_t bytes) {
  std::string taken;
  while (taken.size() < bytes && !available().empty()) {
    const std::string_view part = available().substr(0, bytes - taken.size());
    taken += part;
    skip(part.size());
  }
  return taken;
}

void TraceInput::fail() const {
  const char* cause = archive_error_string(archive_.get());
  throw BadInput("{}: it cannot be unpacked: {}", name_,
                 cause == nullptr ? "it is damaged" : cause);
}

}  // namespace lockstep::traces
