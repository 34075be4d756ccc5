#include "runtime/launch/message_order.hpp"

#include <algorithm>

namespace lockstep::runtime {
namespace {

struct Stretch {
  std::uintptr_t start;
  Bytes size;

  bool overlaps(const Stretch& other) const {
    return start < other.start + other.size.count && other.start < start + size.count;
  }
};

}  // namespace

void mark_dependent_messages(std::span<Call> calls, std::span<const kernels::Binding> bindings,
                             int ranks, Rank rank) {
  const auto buffers_of = [&](std::size_t i) {
    return std::pair(Stretch{reinterpret_cast<std::uintptr_t>(bindings[i].input),
                             input_bytes(calls[i], ranks, rank)},
                     Stretch{reinterpret_cast<std::uintptr_t>(bindings[i].output),
                             output_bytes(calls[i], ranks, rank)});
  };
  const auto is_messages = [](const Call& call) { return is_point_to_point(call.collective); };
  if (std::ranges::none_of(calls, is_messages)) return;
  for (std::size_t collective = 0; collective < calls.size(); ++collective) {
    if (is_messages(calls[collective])) continue;
    const auto [input, output] = buffers_of(collective);
    for (std::size_t i = 0; i < calls.size(); ++i) {
      if (!is_messages(calls[i])) continue;
      const auto [sent, received] = buffers_of(i);
      calls[i].follows_collectives |=
          sent.overlaps(output) || received.overlaps(output) || received.overlaps(input);
    }
  }
}

}  // namespace lockstep::runtime
