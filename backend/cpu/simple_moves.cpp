#include "backend/cpu/simple_moves.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cpu/vector_sums.hpp"

namespace lockstep::backend {
namespace {

using kernels::Pack;
using kernels::PortState;

constexpr std::size_t kStretch = 8192;

/// `to` may be `a` or `b`.
template <typename Function>
void transform_packs(std::byte* to, const std::byte* a, const std::byte* b, std::size_t bytes,
                     Function function) {
  const auto apply = [=](std::size_t offset, std::size_t count) {
    Pack left{};
    Pack right{};
    std::memcpy(&left, a + offset, count);
    std::memcpy(&right, b + offset, count);
    const Pack result = function(left, right);
    std::memcpy(to + offset, &result, count);
  };
  const std::size_t whole = bytes - bytes % sizeof(Pack);
  for (std::size_t offset = 0; offset < whole; offset += sizeof(Pack)) apply(offset, sizeof(Pack));
  if (whole < bytes) apply(whole, bytes - whole);
}

void fold_stretch(const kernels::Reducer& reducer, std::byte* to, const std::byte* a,
                  const std::byte* b, std::size_t bytes) {
  const std::size_t done =
      reducer.folds_inline() ? add_in_vectors(reducer.type(), to, a, b, bytes) : 0;
  reducer.with_fold([&](auto by) {
    transform_packs(to + done, a + done, b + done, bytes - done,
                    [&](Pack x, Pack y) { return by.finish(by.add(x, y)); });
  });
}

bool is_biased(const SimpleMove& move, const PortState& sink) {
  return move.call.bias != nullptr && sink.is(PortState::kOwnOutput);
}

void fan_out(const SimpleMove& move, const std::byte* from, std::size_t offset, std::size_t count) {
  for (const PortState* sink : move.sinks) {
    if (sink->data == nullptr) continue;
    std::byte* to = sink->data + offset;
    if (is_biased(move, *sink)) {
      fold_stretch(move.reducer, to, from, move.call.bias + (to - move.call.output), count);
    } else if (to != from) {
      std::memcpy(to, from, count);
    }
  }
}

void reduce_stretch(const SimpleMove& move, std::size_t offset, std::size_t count) {
  const kernels::Reducer& reducer = move.reducer;
  alignas(64) std::array<std::byte, kStretch> partial;
  alignas(64) std::array<std::byte, kStretch> scaled;
  const auto rescale = [&](std::byte* to, const std::byte* from) -> const std::byte* {
    transform_packs(to, from, from, count, [&](Pack a, Pack) { return reducer.rescaled(a); });
    return to;
  };
  const auto read = [&](const PortState* source, std::byte* spare) -> const std::byte* {
    const std::byte* data = source->data + offset;
    return reducer.rescales_inputs() && source->is(PortState::kInput) ? rescale(spare, data) : data;
  };
  // A sink may be a source too, so only the last fold goes straight there.
  std::byte* result =
      is_biased(move, *move.sinks.front()) ? partial.data() : move.sinks.front()->data + offset;
  const std::byte* total = read(move.sources.front(), partial.data());
  for (std::size_t source = 1; source < move.sources.size(); ++source) {
    std::byte* to = source + 1 == move.sources.size() ? result : partial.data();
    fold_stretch(reducer, to, total, read(move.sources[source], scaled.data()), count);
    total = to;
  }
  if (move.finishes && reducer.rescales_results()) total = rescale(result, total);
  fan_out(move, total, offset, count);
}

}  // namespace

void move_in_stretches(const SimpleMove& move) {
  const bool copies = move.sources.size() == 1 && !move.reducer.rescales_inputs() &&
                      !(move.finishes && move.reducer.rescales_results());
  const std::size_t bytes = move.sources.front()->bytes;
  const std::size_t stretch = copies && move.sinks.size() == 1 ? bytes : kStretch;
  for (std::size_t offset = 0; offset < bytes; offset += stretch) {
    const std::size_t count = std::min(stretch, bytes - offset);
    if (copies) {
      fan_out(move, move.sources.front()->data + offset, offset, count);
    } else {
      reduce_stretch(move, offset, count);
    }
  }
}

}  // namespace lockstep::backend
