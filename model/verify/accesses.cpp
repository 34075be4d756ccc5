#include "model/verify/accesses.hpp"

#include <algorithm>

#include "model/names.hpp"

namespace lockstep::verification {
namespace {

/// Whether the write is sure to come after all of the reads of the same bytes. Its value includes
/// those bytes, so it comes after at least one of them, which is enough if there is only one. If
/// there are several, all must be earlier steps of the writing thread block.
bool follows_all(const BufferAccess& write, std::span<const BufferAccess> reads) {
  return reads.size() <= 1 || std::ranges::all_of(reads, [&](const BufferAccess& read) {
           return read.by.rank == write.by.rank && read.by.thread_block == write.by.thread_block &&
                  read.step <= write.step;
         });
}

}  // namespace

void Accesses::clear() {
  for (auto& reads : reads_) reads.clear();
  for (auto& writes : writes_) writes.clear();
}

void Accesses::record_writes(Bytes shift) const {
  for (int rank = 0; rank < std::ssize(writes_); ++rank) {
    for (const BufferAccess& write : writes_[rank]) {
      const Bytes begin = write.begin + shift;
      const Bytes end = least(write.end + shift, write.extent);
      if (begin >= end) continue;
      if (end > write.region->end) {
        throw Failure("rank {}, call {}: a write of output bytes [{}, {}) runs past byte {}", rank,
                      write.call, begin, end, write.region->end);
      }
      write.region->add_write(begin, end);
    }
  }
}

void Accesses::check_in_place(std::span<const std::vector<Call>> groups) {
  const auto place_of = [](const BufferAccess& access) {
    return std::pair(access.call, access.begin.count);
  };
  for (int rank = 0; rank < std::ssize(writes_); ++rank) {
    std::vector<BufferAccess>& reads = reads_[rank];
    std::ranges::sort(reads, {}, place_of);
    for (const BufferAccess& write : writes_[rank]) {
      const Call& call = groups[rank][write.call];
      if (!reduces(call.collective)) continue;
      // Loops that share a FIFO have windows of one size, so accesses coincide or are disjoint.
      const Bytes address = write.begin + in_place_overlay(call, Rank{rank})->output;
      const auto [first, last] = std::equal_range(
          reads.begin(), reads.end(), BufferAccess{.begin = address, .call = write.call},
          [&](const BufferAccess& a, const BufferAccess& b) { return place_of(a) < place_of(b); });
      if (!follows_all(write, {first, last})) {
        throw Failure(
            "rank {}, thread block {}: in place, it could overwrite byte {} of rank {}'s input "
            "before that is read",
            write.by.rank, write.by.thread_block, address, rank);
      }
    }
  }
}

}  // namespace lockstep::verification
