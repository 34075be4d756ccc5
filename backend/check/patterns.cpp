#include "backend/check/patterns.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "backend/check/reference_reduction.hpp"
#include "base/hash.hpp"

namespace lockstep::check {
namespace {

/// A range of a buffer. Its contents are cut from a seeded stream of random bytes, so that sender
/// and receiver can both work them out.
struct RandomRange {
  Bytes offset;
  Bytes bytes;
  std::uint64_t stream;
  Bytes position;  ///< in the stream
};

void write_stream(std::uint64_t stream, Bytes position, std::span<std::byte> part) {
  for (std::size_t done = 0; done < part.size();) {
    const std::uint64_t word = scramble(stream + (position.count + done) / 8);
    const std::size_t skipped = (position.count + done) % 8;
    const std::size_t count = std::min(8 - skipped, part.size() - done);
    if (count == 8) {
      std::memcpy(&part[done], &word, 8);
    } else {
      std::memcpy(&part[done], reinterpret_cast<const std::byte*>(&word) + skipped, count);
    }
    done += count;
  }
}

void write_stretches(std::span<const RandomRange> stretches, Bytes offset,
                     std::span<std::byte> part) {
  std::ranges::fill(part, kPoison);
  for (const RandomRange& stretch : stretches) {
    const Bytes begin = std::max(offset, stretch.offset);
    const Bytes end = std::min(offset + Bytes{part.size()}, stretch.offset + stretch.bytes);
    if (begin >= end) continue;
    write_stream(stretch.stream, stretch.position + begin - stretch.offset,
                 part.subspan((begin - offset).count, (end - begin).count));
  }
}

/// The nth send to a peer meets that peer's nth receive.
std::vector<RandomRange> message_stretches(const Pattern& pattern, bool sends) {
  std::vector<RandomRange> stretches;
  std::map<Rank, int> earlier;
  for (const Message& message : sends ? pattern.call.sends : pattern.call.receives) {
    const Rank sender = sends ? pattern.rank : message.peer;
    const Rank receiver = sends ? message.peer : pattern.rank;
    stretches.push_back({message.offset, message.bytes,
                         hash_of(pattern.seed, sender, receiver, earlier[message.peer]++)});
  }
  return stretches;
}

std::vector<RandomRange> input_stretches(const Pattern& pattern) {
  if (is_point_to_point(pattern.call.collective)) return message_stretches(pattern, true);
  return {{0_B, input_bytes(pattern.call, pattern.ranks, pattern.rank),
           hash_of(pattern.seed, pattern.rank)}};
}

std::vector<RandomRange> output_stretches(const Pattern& pattern) {
  const Call& call = pattern.call;
  if (is_point_to_point(call.collective)) return message_stretches(pattern, false);
  const Bytes block = size_of(call.type) * call.count;
  const bool dealt =
      call.collective == Collective::scatter || call.collective == Collective::alltoall;
  const Bytes position = dealt ? block * index(pattern.rank) : 0_B;
  if (call.collective == Collective::broadcast || call.collective == Collective::scatter) {
    return {{0_B, block, hash_of(pattern.seed, call.root), position}};
  }
  std::vector<RandomRange> stretches;
  stretches.reserve(pattern.ranks);
  for (int sender = 0; sender < pattern.ranks; ++sender) {
    stretches.push_back({block * sender, block, hash_of(pattern.seed, sender), position});
  }
  return stretches;
}

/// Compares `part` with what `write(offset, bytes)` gives, a little at a time.
template <typename Write>
Wrong compare(Bytes element, Bytes offset, std::span<const std::byte> part, Write write) {
  constexpr std::size_t kAtOnce = std::size_t{64} << 10U;
  std::vector<std::byte> expected(std::min(part.size(), kAtOnce));
  Wrong wrong;
  for (std::size_t start = 0; start < part.size(); start += kAtOnce) {
    const std::size_t count = std::min(kAtOnce, part.size() - start);
    write(offset + Bytes{start}, std::span(expected).first(count));
    if (std::memcmp(expected.data(), &part[start], count) == 0) continue;
    for (std::size_t at = 0; at < count; at += element.count) {
      if (std::memcmp(&expected[at], &part[start + at], element.count) == 0) continue;
      if (wrong.elements++ == 0) wrong.first = offset + Bytes{start + at};
    }
  }
  return wrong;
}

}  // namespace

std::uint64_t scalar_of(const Pattern& pattern) { return ReferenceReduction(pattern).scalar(); }

void write_input(const Pattern& pattern, Bytes offset, std::span<std::byte> part) {
  if (reduces(pattern.call.collective)) {
    ReferenceReduction(pattern).write(offset / size_of(pattern.call.type), part);
  } else {
    write_stretches(input_stretches(pattern), offset, part);
  }
}

Wrong check_input(const Pattern& pattern, Bytes offset, std::span<const std::byte> part) {
  return compare(size_of(pattern.call.type), offset, part,
                 [&](Bytes at, std::span<std::byte> bytes) { write_input(pattern, at, bytes); });
}

Wrong check_output(const Pattern& pattern, Bytes offset, std::span<const std::byte> part) {
  const Call& call = pattern.call;
  const Bytes element = size_of(call.type);
  if (reduces(call.collective)) {
    const bool scattered = call.collective == Collective::reducescatter;
    const std::uint64_t first =
        offset / element + (scattered ? call.count * index(pattern.rank) : 0);
    Wrong wrong = ReferenceReduction(pattern).check(first, part);
    wrong.first += offset;
    return wrong;
  }
  const std::vector<RandomRange> stretches = output_stretches(pattern);
  return compare(element, offset, part, [&](Bytes at, std::span<std::byte> bytes) {
    write_stretches(stretches, at, bytes);
  });
}

}  // namespace lockstep::check
