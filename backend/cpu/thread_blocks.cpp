#include "backend/cpu/thread_blocks.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "backend/cpu/host_block.hpp"
#include "backend/cpu/simple_moves.hpp"
#include "base/error.hpp"
#include "kernels/interpreter.hpp"
#include "kernels/signals.hpp"

namespace lockstep::backend {
namespace {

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

  template <typename Ports>
  void move_simple(const kernels::StepMoves<Ports>& step) {
    const kernels::Reducer reducer(*this, step.call);
    const int ports = step.sources + step.sinks;
    std::array<const kernels::PortState*, kMaxPorts> states;
    for (int move = 0; move < step.moves; ++move) {
      for (int i = 0; i < ports; ++i)
        states[i] = step.ports.of(move * ports + i, [](const auto& port) { return &port; });
      const std::span all = std::span(states).first(ports);
      move_in_stretches({all.first(step.sources), all.last(step.sinks), step.finishes,
                         launch().bindings[step.call], reducer});
    }
  }
};

int threads_worth_using(const kernels::Launch& launch) {
  constexpr Bytes kWorthAThread = 128_KiB;
  static const int cores = static_cast<int>(std::thread::hardware_concurrency());
  const int most = std::min(launch.thread_blocks, cores / launch.context.ranks);
  if (most <= 1) return 1;
  Bytes work;
  for (int index = 0; index < launch.thread_blocks; ++index) {
    const Program program = kernels::program_of(
        launch.images, launch.images.first + std::size_t{launch.images.stride} * index);
    for (const Loop& loop : std::span(program.loops, program.thread_blocks->loops)) {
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
    if (launch.kernel == kernels::Kernel::signals) return kernels::Signaller(block).run();
    kernels::Interpreter(block, storage).run();
  };
  take_turns((launch.thread_blocks - first + stride - 1) / stride, std::cref(run_thread_block));
}

}  // namespace

void run_thread_blocks(const kernels::Launch& launch, Workers& workers) {
  if (kernels::is_short(launch.kernel)) throw Failure("the CPU device runs no short kernels");
  const int threads = threads_worth_using(launch);
  if (threads == 1) return run_share(launch, 0, 1);
  workers.run_together(threads, [&launch, threads](int i) { run_share(launch, i, threads); });
}

}  // namespace lockstep::backend
