// Launchers, schedulers, log viewers and pasting all put something before a benchmark's lines:
// "[1,0]<stdout>:", "(head, rank=0, pid=3100)", a time, a line number, "> ". No list of these is
// ever complete, so the prefix is learnt from the lines whose own text can be recognised.
#pragma once

#include <string>
#include <string_view>

namespace lockstep::tuner {

class PrefixRemover {
 public:
  /// Gives the position at which a benchmark's own text starts in a line, or npos if it cannot
  /// tell.
  using FindText = std::size_t (*)(std::string_view line);

  /// Starts with the first prefix in `text`, for the lines above the one that shows it.
  PrefixRemover(FindText find_text, std::string_view text);

  /// The line without colours, mpirun's tags and its prefix. A line that `find_text` does not know
  /// loses a prefix like the last one found, whatever numbers and blanks it has.
  std::string clean(std::string_view line);

 private:
  FindText find_text_;
  std::string prefix_;
};

}  // namespace lockstep::tuner
