// Any bytes give transfers that read back as they are spelled, or BadInput.
#include <cstdlib>

#include "probe/syntax.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lockstep;
  static const probe::Site site{
      .nodes = {{"a", 2, {{0}, {0}, {1}, {1}}, {{"x", {0}}, {"y", {1}}}}, {"b", 1, {{0}}, {}}}};
  std::vector<probe::Section> sections;
  try {
    sections =
        probe::parse_transfers({reinterpret_cast<const char*>(data), size}, "input", site, 4_B);
  } catch (const BadInput&) {
    return 0;
  }
  for (const probe::Section& section : sections) {
    const probe::Transfer& one = section.rounds.at(0).back();
    const std::string line = fmt::format("-1 {} {} {}", spelled(one), one.sub_executors, one.bytes);
    if (parse_transfers(line, "spelled", site, 4_B).at(0).rounds.at(0) != probe::Round{one})
      std::abort();
  }
  return 0;
}
