// A timeline of what ran where and when, for a viewer such as Perfetto.
#pragma once

#include <string>
#include <vector>

#include "base/time.hpp"

namespace lockstep {

struct Trace {
  static constexpr std::size_t kMaxSpans = 100'000;

  struct Span {
    std::string group;  ///< of tracks: a rank
    std::string track;  ///< a thread block or a stream
    std::string name;
    Time begin;
    Time end;
  };

  std::vector<Span> spans;

  /// Later spans are left out.
  bool full() const { return spans.size() >= kMaxSpans; }
};

}  // namespace lockstep
