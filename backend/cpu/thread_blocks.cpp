#include "backend/cpu/thread_blocks.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "backend/cpu/host_block.hpp"
#include "kernels/interpreter.hpp"

namespace lockstep::backend {
namespace {

using kernels::kPackBytes;
using kernels::Pack;
using kernels::PortState;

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
  const std::size_t whole = bytes - bytes % kPackBytes;
  for (std::size_t offset = 0; offset < whole; offset += kPackBytes) apply(offset, kPackBytes);
  if (whole < bytes) apply(whole, bytes - whole);
}

/// A thread block of one thread.
class SoloBlock : public HostBlock<false> {
 public:
  static constexpr bool kAnyAlignment = true;

  using HostBlock::HostBlock;

  static constexpr std::uint32_t thread() { return 0; }
  static constexpr std::uint32_t threads() { return 1; }
  static constexpr std::uint32_t wave() { return 1; }
  static constexpr bool barrier(bool stop) { return stop; }
  static constexpr bool any(bool vote) { return vote; }
  static constexpr void converge() {}

  /// A core has caches where a GPU has many threads, so it goes through long stretches.
  static void move_simple(const kernels::StepMoves& work) {
    const bool copies =
        work.sources == 1 && !work.reducer.rescales_inputs() && !work.reducer.rescales_results();
    for (int move = 0; move < work.moves; ++move) {
      const PortState* ports = &work.ports[move * (work.sources + work.sinks)];
      const std::size_t bytes = ports->bytes.count;
      const std::size_t stretch = copies && work.sinks == 1 ? bytes : kStretch;
      for (std::size_t offset = 0; offset < bytes; offset += stretch) {
        const std::size_t count = std::min(stretch, bytes - offset);
        if (copies) {
          fan_out(work, ports, ports->data + offset, offset, count);
        } else {
          reduce(work, ports, offset, count);
        }
      }
    }
  }

 private:
  static constexpr std::size_t kStretch = 8192;

  static void fan_out(const kernels::StepMoves& work, const PortState* ports, const std::byte* from,
                      std::size_t offset, std::size_t count) {
    for (int sink = work.sources; sink < work.sources + work.sinks; ++sink) {
      std::byte* to = ports[sink].data;
      if (to != nullptr && to + offset != from) std::memcpy(to + offset, from, count);
    }
  }

  static void reduce(const kernels::StepMoves& work, const PortState* ports, std::size_t offset,
                     std::size_t count) {
    const kernels::Reducer& reducer = work.reducer;
    const int sources = work.sources;
    alignas(64) std::array<std::byte, kStretch> partial;
    alignas(64) std::array<std::byte, kStretch> scaled;
    const auto rescale = [&](std::byte* to, const std::byte* from) -> const std::byte* {
      transform_packs(to, from, from, count, [&](Pack a, Pack) { return reducer.rescaled(a); });
      return to;
    };
    const auto read = [&](int source, std::byte* spare) -> const std::byte* {
      const std::byte* data = ports[source].data + offset;
      return reducer.rescales_inputs() && ports[source].is_input ? rescale(spare, data) : data;
    };
    // A sink may be a source too, so only the last fold goes straight there.
    std::byte* first_sink = ports[sources].data + offset;
    const std::byte* total = read(0, partial.data());
    for (int source = 1; source < sources; ++source) {
      std::byte* to = source + 1 == sources ? first_sink : partial.data();
      const std::byte* next = read(source, scaled.data());
      reducer.with_fold([&](auto fold) { transform_packs(to, total, next, count, fold); });
      total = to;
    }
    if (reducer.rescales_results()) total = rescale(first_sink, total);
    fan_out(work, ports, total, offset, count);
  }
};

int threads_worth_using(const kernels::Launch& launch) {
  constexpr Bytes kWorthAThread = 128_KiB;
  static const int cores = static_cast<int>(std::thread::hardware_concurrency());
  const int most = std::min(launch.thread_blocks, cores / launch.context.ranks);
  if (most <= 1) return 1;
  Bytes work;
  for (int index = 0; index < launch.thread_blocks; ++index) {
    const ThreadBlock& thread_block = launch.program.thread_blocks[index];
    for (const Loop& loop :
         std::span(launch.program.loops + thread_block.first_loop, thread_block.loops)) {
      work += loop.end - loop.begin;
    }
  }
  return static_cast<int>(std::clamp<std::uint64_t>(work / kWorthAThread, 1, most));
}

/// Runs thread blocks first, first + stride, and so on.
void run_share(const kernels::Launch& launch, int first, int stride) {
  const auto run_thread_block = [&](int turn, Scheduler& scheduler) {
    kernels::SharedStorage storage;  // clearing it would take longer than a small call
    SoloBlock block(launch, first + turn * stride, scheduler);
    kernels::Interpreter(block, storage).run();
  };
  take_turns((launch.thread_blocks - first + stride - 1) / stride, std::cref(run_thread_block));
}

}  // namespace

void run_thread_blocks(const kernels::Launch& launch, Workers& workers) {
  const int threads = threads_worth_using(launch);
  if (threads == 1) return run_share(launch, 0, 1);
  workers.run_together(threads, [&launch, threads](int i) { run_share(launch, i, threads); });
}

}  // namespace lockstep::backend
