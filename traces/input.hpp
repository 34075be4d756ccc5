// The bytes of a file that may be gzipped, or of each file in a tar or zip archive, a block at a
// time. All of it throws BadInput.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/progress.hpp"

struct archive;

namespace lockstep::traces {

class TraceInput {
 public:
  explicit TraceInput(const std::string& path, OnProgress on_progress = {});

  /// Moves to the next file. False if there is none.
  bool next_file();
  /// "path", or in an archive "path(member)".
  const std::string& name() const { return name_; }

  /// What is left of the current block. Empty only at the end of the file.
  std::string_view available() {
    if (position_ == block_.size()) refill();
    return std::string_view(block_).substr(position_);
  }
  void skip(std::size_t bytes) { position_ += bytes; }
  /// Up to `bytes` of them.
  std::string take(std::size_t bytes);
  std::uint64_t offset() const { return before_block_ + position_; }

 private:
  void refill();
  [[noreturn]] void fail() const;

  std::string path_;
  std::string name_;
  OnProgress on_progress_;
  double size_;
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  std::string block_;
  std::size_t position_ = 0;
  std::uint64_t before_block_ = 0;
};

}  // namespace lockstep::traces
