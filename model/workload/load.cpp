#include "model/workload/load.hpp"

#include "base/files.hpp"
#include "base/tokens.hpp"

namespace lockstep {
namespace {

/// Text that is pasted from a web page or a chat has non-breaking spaces.
std::string with_plain_spaces(std::string text) {
  constexpr std::string_view kNonBreaking = "\u00a0";
  if (!mentions(text, kNonBreaking)) return text;
  std::size_t kept = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const bool found = rest.starts_with(kNonBreaking);
    text[kept++] = found ? ' ' : rest.front();
    rest.remove_prefix(found ? kNonBreaking.size() : 1);
  }
  text.resize(kept);
  return text;
}

}  // namespace

Workload load_workload(const std::string& path, int job_ranks, int ranks_per_node) {
  const std::string text = with_plain_spaces(read_file(path, kMaxWorkloadFile));
  return is_nccl_log(text) ? workload_from_log(text, path, job_ranks, ranks_per_node)
                           : parse_workload(text, path);
}

Workload load_workload(const std::string& path) {
  return parse_workload(with_plain_spaces(read_file(path, kMaxWorkloadFile)), path);
}

}  // namespace lockstep
