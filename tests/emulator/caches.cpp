#include "tests/emulator/caches.hpp"

#include <bit>
#include <utility>

namespace lockstep::emulator {
namespace {

constexpr int kLineWords = kLineBytes / 8;
using LineWords = std::array<std::uint64_t, kLineWords>;

void merge(Line& into, std::uint64_t mask, const Line& from) {
  if (~mask == 0) {
    into = from;
    return;
  }
  for (; mask != 0; mask &= mask - 1) {
    into.bytes[std::countr_zero(mask)] = from.bytes[std::countr_zero(mask)];
  }
}

/// Other processes read the line meanwhile. Its words are written first to last and read last to
/// first, so one that sees LL128's flag, which is the last word, sees the rest too.
void write_to_memory(std::uint64_t address, std::uint64_t mask, const Line& line) {
  const auto words = std::bit_cast<LineWords>(line);
  for (int word = 0; word < kLineWords; ++word) {
    const auto wanted = static_cast<std::uint8_t>(mask >> 8U * word);
    if (wanted == 0xff) {
      __atomic_store_n(reinterpret_cast<std::uint64_t*>(address) + word, words[word],
                       __ATOMIC_RELEASE);
      continue;
    }
    for (unsigned rest = wanted; rest != 0; rest &= rest - 1) {
      const int byte = 8 * word + std::countr_zero(rest);
      reinterpret_cast<volatile std::byte*>(address)[byte] = line.bytes[byte];
    }
  }
}

}  // namespace

Line line_in_memory(std::uint64_t address) {
  LineWords words;
  for (int word = kLineWords; word-- > 0;) {
    words[word] =
        __atomic_load_n(reinterpret_cast<std::uint64_t*>(address) + word, __ATOMIC_ACQUIRE);
  }
  return std::bit_cast<Line>(words);
}

void Cache::update(const LineWrite& write) {
  if (entries_.empty()) return;
  const auto found = entries_.find(write.address);
  if (found != entries_.end()) merge(found->second.line, write.mask, write.line);
}

void Cache::absorb(const LineWrite& write) {
  Entry& entry = entry_of(write.address, line_in_memory);
  merge(entry.line, write.mask, write.line);
  entry.dirty |= write.mask;
}

void Cache::flush(std::uint64_t address) {
  if (const auto found = entries_.extract(address)) {
    write_to_memory(address, found.mapped().dirty, found.mapped().line);
  }
}

void Cache::write_back() {
  for (auto& [address, entry] : entries_) {
    write_to_memory(address, std::exchange(entry.dirty, 0), entry.line);
  }
}

void Cache::invalidate() {
  std::erase_if(entries_, [](const auto& each) { return each.second.dirty == 0; });
  for (auto& [address, entry] : entries_) merge(entry.line, ~entry.dirty, line_in_memory(address));
}

template <typename Predicate>
void ComputeUnit::land_if(std::uint64_t address, Predicate due) {
  if (in_flight_.empty()) return;
  for (auto [entry, end] = in_flight_.equal_range(address); entry != end;) {
    if (!due(entry->second)) {
      ++entry;
      continue;
    }
    const LineWrite& write = entry->second.write;
    l1_.update(write);
    if (write.stops_in_l2) {
      l2_.absorb(write);
    } else {
      l2_.update(write);
      write_to_memory(address, write.mask, write.line);
    }
    entry = in_flight_.erase(entry);
  }
}

Line ComputeUnit::load_from_l2(std::uint64_t address, bool cached) {
  return cached ? l2_.read(address, line_in_memory) : line_in_memory(address);
}

Line ComputeUnit::load(std::uint64_t address, bool coherent, bool cached) {
  if (coherent) {
    flush(address);
    return line_in_memory(address);
  }
  land_if(address, [](const InFlight&) { return true; });
  return l1_.read(address, [&](std::uint64_t missed) { return load_from_l2(missed, cached); });
}

const Line& ComputeUnit::load_scalar(std::uint64_t address, bool cached) {
  const auto [entry, missed] = scalar_cache_.try_emplace(address);
  if (missed) entry->second = load_from_l2(address, cached);
  return entry->second;
}

void ComputeUnit::store(std::uint64_t request, const LineWrite& write) {
  land_if(write.address, [&](const InFlight& old) { return (old.write.mask & write.mask) != 0; });
  in_flight_.emplace(write.address, InFlight{request, write});
}

void ComputeUnit::land(std::uint64_t request, std::uint64_t address) {
  land_if(address, [&](const InFlight& each) { return each.request == request; });
}

void ComputeUnit::flush(std::uint64_t address) {
  land_if(address, [](const InFlight&) { return true; });
  l1_.flush(address);
  l2_.flush(address);
}

void ComputeUnit::invalidate() {
  l1_.invalidate();
  l2_.invalidate();
}

}  // namespace lockstep::emulator
