// One rank's buffers for one checked call, laid out in a single *image* between guard bytes.
// Fill an image, put it where the device can reach it, make the call, fetch it back and check it.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "backend/check/patterns.hpp"

namespace lockstep::check {

struct BufferPlacement {
  bool in_place = false;  ///< needs a collective that has an in_place_overlay
  /// Elements by which the input starts past a 256-byte boundary. The output's is twice that.
  int misalignment = 0;
};

struct TrialResult {
  std::uint64_t wrong = 0;  ///< elements of the output or the input, and guard bytes
  std::string first;        ///< what is wrong first, in words; empty if nothing is
};

class Trial {
 public:
  Trial(Pattern pattern, BufferPlacement placement);

  const Pattern& pattern() const { return pattern_; }

  /// The same on all ranks, as symmetric windows need, unless the call is point-to-point.
  Bytes image_bytes() const { return image_bytes_; }
  Bytes input_offset() const { return input_.offset; }
  Bytes output_offset() const { return output_.offset; }

  /// Writes the input and the guards, and poisons the output.
  void fill(std::span<std::byte> image) const;
  /// The output must be right, and everything else untouched.
  TrialResult check(std::span<const std::byte> image) const;

 private:
  struct Range {
    Bytes offset;
    Bytes bytes;

    Bytes end() const { return offset + bytes; }
  };

  Pattern pattern_;
  Range input_;
  Range output_;
  Bytes image_bytes_;
};

}  // namespace lockstep::check
