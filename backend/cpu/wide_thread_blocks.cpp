#include "backend/cpu/wide_thread_blocks.hpp"

#include <atomic>
#include <deque>
#include <memory>

#include "backend/cpu/fibers.hpp"
#include "backend/cpu/host_block.hpp"
#include "base/hash.hpp"
#include "kernels/host_access.hpp"
#include "kernels/run.hpp"

namespace lockstep::backend {
namespace {

/// A barrier that also takes a vote.
class VotingBarrier {
 public:
  bool attend(std::uint32_t members, bool vote, Scheduler& scheduler) {
    constexpr std::uint32_t kVote = 1U << 16U;
    if (members == 1) return vote;
    const std::uint32_t previous = outcome_;
    const std::uint32_t tally = tally_ += vote ? kVote + 1 : 1;
    if (tally % kVote == members) {
      tally_ = 0;
      outcome_ = (previous | 1U) + 1 + (tally >= kVote ? 1 : 0);
    }
    while (outcome_ == previous) scheduler.pause();
    return (outcome_ & 1U) != 0;
  }

 private:
  std::atomic<std::uint32_t> tally_ = 0;
  std::atomic<std::uint32_t> outcome_ = 0;  ///< twice the meetings held, plus the last one's result
};

struct SharedMemory {
  explicit SharedMemory(Widths widths) : waves(widths.threads / widths.wave) {}

  kernels::SharedStorage storage{};
  VotingBarrier block;
  std::vector<VotingBarrier> waves;
};

class WideBlock : public HostBlock<true> {
 public:
  static constexpr bool kAnyAlignment = false;  ///< as on NVIDIA, which takes more paths

  WideBlock(const kernels::Launch& launch, int thread_block, int thread, Widths widths,
            SharedMemory& shared, Scheduler& scheduler)
      : HostBlock(launch, thread_block, scheduler),
        thread_(thread),
        widths_(widths),
        shared_(shared) {}

  std::uint32_t thread() const { return thread_; }
  std::uint32_t threads() const { return widths_.threads; }
  std::uint32_t wave() const { return widths_.wave; }

  bool barrier(bool stop) {
    scheduler().note_progress();
    return shared_.block.attend(threads(), stop, scheduler());
  }
  bool any(bool vote) { return shared_.waves[thread_ / wave()].attend(wave(), vote, scheduler()); }
  void converge() { any(false); }

 private:
  int thread_;
  Widths widths_;
  SharedMemory& shared_;
};

/// All threads of one launch.
class Grid {
 public:
  Grid(const kernels::Launch& launch, Widths widths) : launch_(launch), widths_(widths) {
    if (kernels::is_short(launch.kernel)) ++widths_.threads;  // its publisher, which is in no wave
    for (int thread_block = 0; thread_block < launch.thread_blocks; ++thread_block)
      shared_.emplace_back(widths);
  }

  int threads() const { return launch_.thread_blocks * widths_.threads; }

  void run_thread(int thread, Scheduler& scheduler) {
    const int thread_block = thread / widths_.threads;
    WideBlock block(launch_, thread_block, thread % widths_.threads, widths_, shared_[thread_block],
                    scheduler);
    const auto storage = [&]() -> auto& { return shared_[thread_block].storage; };
    // A general form does all that the other does, and compiling both would only cost time.
    using enum kernels::Kernel;
    switch (kernels::is_short(launch_.kernel) ? kernels::general_form(launch_.kernel)
                                              : launch_.kernel) {
      case signals: return kernels::run_kernel<signals>(block, storage);
      case short_ll_general: return kernels::run_kernel<short_ll_general>(block, storage);
      case short_ll128_general: return kernels::run_kernel<short_ll128_general>(block, storage);
      case short_simple_general: return kernels::run_kernel<short_simple_general>(block, storage);
      case short_windows_general: return kernels::run_kernel<short_windows_general>(block, storage);
      default: return kernels::run_kernel<run>(block, storage);
    }
  }

 private:
  const kernels::Launch& launch_;
  Widths widths_;
  std::deque<SharedMemory> shared_;
};

class SeededScheduler final : public Scheduler {
 public:
  SeededScheduler(std::span<const std::vector<kernels::Launch>> ranks, Widths widths,
                  std::uint64_t seed)
      : widths_(widths), random_(seed), longest_turn_(std::uint64_t{2} << draw(9)) {
    for (const std::vector<kernels::Launch>& launches : ranks) {
      Runner& runner = runners_.emplace_back(launches, draw(3) == 0 ? 16 : 1);
      start_next_launch(runner);
    }
  }

  Interleaving run(const std::function<void()>& observe) {
    while (live_ > 0) {
      if (idle_turns_ < 2 * live_) {
        random_turn();
      } else {
        fair_round();
      }
      if (observe) observe();
    }
    return result_;
  }

  void note_progress() override { idle_turns_ = 0; }
  void pause() override { running_->fibers.suspend(); }
  void preempt() override {
    if (--accesses_left_ == 0) pause();
  }

 private:
  struct Runner {
    Runner(std::span<const kernels::Launch> all, std::uint64_t factor)
        : launches(all), slowness(factor) {}

    std::span<const kernels::Launch> launches;
    std::uint64_t slowness;
    std::size_t started = 0;
    std::unique_ptr<Grid> grid;
    Fibers fibers;
  };

  /// Rounds in which every thread runs until it waits, and none gets anywhere, that make a stall.
  /// A poll takes a wave several, and only every 64th looks for a mismatch.
  static constexpr int kHopelessRounds = 1024;

  std::uint64_t draw(std::uint64_t limit) { return (random_ = scramble(random_)) % limit; }

  void start_next_launch(Runner& runner) {
    if (runner.started == runner.launches.size()) return;
    runner.grid = std::make_unique<Grid>(runner.launches[runner.started++], widths_);
    runner.fibers.start(runner.grid->threads(),
                        [this, &runner](int thread) { runner.grid->run_thread(thread, *this); });
    live_ += runner.fibers.live();
  }

  void random_turn() {
    const std::uint64_t rank = draw(runners_.size());
    const Runner& runner = runners_[rank];
    if (runner.fibers.live() == 0 || draw(runner.slowness) != 0) return;
    const auto position = static_cast<int>(draw(runner.fibers.live()));
    turn(rank, position, 1 + draw(longest_turn_));
  }

  void fair_round() {
    for (std::size_t rank = 0; rank < runners_.size(); ++rank) {
      for (int position = 0; position < runners_[rank].fibers.live(); ++position) {
        turn(rank, position, ~std::uint64_t{0});
      }
    }
    if (idle_turns_ < kHopelessRounds * live_ || live_ == 0) return;
    result_.stalled = true;
    for (const Runner& runner : runners_) {
      if (runner.launches.empty()) continue;
      kernels::store_release(runner.launches[0].context.status->abort, 1);
    }
  }

  void turn(std::size_t rank, int position, std::uint64_t accesses) {
    running_ = &runners_[rank];
    accesses_left_ = accesses;
    ++idle_turns_;
    ++result_.switches;
    const bool ended = !running_->fibers.resume(position);
    result_.digest = hash_of(result_.digest, rank, position, accesses_left_);
    if (!ended) return;
    --live_;
    note_progress();
    if (running_->fibers.live() == 0) start_next_launch(*running_);
  }

  Widths widths_;
  std::uint64_t random_;
  std::uint64_t longest_turn_;  ///< in accesses
  std::deque<Runner> runners_;
  Runner* running_ = nullptr;
  std::uint64_t accesses_left_ = 0;
  int live_ = 0;
  int idle_turns_ = 0;
  Interleaving result_;
};

}  // namespace

void run_wide_on_threads(const kernels::Launch& launch, Widths widths, Workers& workers) {
  Grid grid(launch, widths);
  workers.run_together(grid.threads(), [&](int thread) {
    take_turns(1, [&](int, Scheduler& scheduler) { grid.run_thread(thread, scheduler); });
  });
}

void run_wide(const kernels::Launch& launch, Widths widths) {
  Grid grid(launch, widths);
  take_turns(grid.threads(),
             [&](int thread, Scheduler& scheduler) { grid.run_thread(thread, scheduler); });
}

Interleaving run_seeded(std::span<const std::vector<kernels::Launch>> ranks, Widths widths,
                        std::uint64_t seed, const std::function<void()>& observe) {
  return SeededScheduler(ranks, widths, seed).run(observe);
}

}  // namespace lockstep::backend
