// A manifest is CSV that lists data files, with the facts that they lack:
//   file,nodes,algo,proto
//   logs/ring-ll-*.csv,2,ring,ll
#pragma once

#include "tuner/data/corrections.hpp"

namespace lockstep::tuner {

struct ListedFile {
  std::string path;
  Corrections facts;
};

bool is_manifest(std::string_view text);

/// Empty if the text is no manifest. Names start from the folder of `path`, and may have the
/// shell's wildcards. A file that several rows name is listed once, and later rows win. Throws
/// BadInput.
std::optional<std::vector<ListedFile>> read_manifest(std::string_view text, const std::string& path,
                                                     std::vector<std::string>& notes);

}  // namespace lockstep::tuner
