// What a launch of Signals does. One wave is enough for it: the data moves elsewhere.
#pragma once

#include <cstdint>

#include "kernels/launch.hpp"
#include "kernels/pack.hpp"

namespace lockstep::kernels {

template <typename Block>
class Signaller {
 public:
  LOCKSTEP_INLINE explicit Signaller(Block& block) : block_(block) {}

  LOCKSTEP_INLINE void run() {
    // After a wait that was given up, a signal would vouch for data that never came.
    if (block_.barrier(*signals().abandoned != 0)) return;
    block_.release();
    if (block_.thread() == 0 && signals().batch != 0) {
      block_.store_flag(signals().doorbell, signals().batch);
    }
    LOCKSTEP_NO_UNROLL
    for (int i = block_.thread(); i < signals().raises; i += block_.threads()) raise(i);
    block_.barrier(false);

    bool fine = true;
    if (block_.thread() == 0 && signals().flushes) {
      fine = spin(nullptr, 0, [&] { return block_.load_flag(signals().doorbell) == 0; });
    }
    LOCKSTEP_NO_UNROLL
    for (int i = block_.thread(); i < signals().waits; i += block_.threads())
      fine = fine && wait(i);
    if (block_.barrier(block_.any(!fine)) && block_.thread() == 0) *signals().abandoned = 1;
    block_.acquire();
  }

 private:
  LOCKSTEP_INLINE const Signals& signals() const { return block_.launch().signals; }

  LOCKSTEP_INLINE void raise(int i) {
    const Signals::Raise& entry = signals().raise[i];
    std::uint64_t& sent = signals().accounts[index(entry.peer)].sent;
    sent += entry.signals;
    block_.store_flag(entry.counter, sent);
  }

  LOCKSTEP_INLINE bool wait(int i) {
    const Signals::Await& entry = signals().await[i];
    Account& account = signals().accounts[index(entry.peer)];
    const std::uint64_t due = account.awaited + entry.signals;
    account.awaited = due;
    const Wait report{entry.peer, false, Wait::kSignal, static_cast<std::uint32_t>(due)};
    return spin(&block_.launch().context.thread_block_status->waits[i], report.packed(), [&] {
      const std::uint64_t direct = block_.load_flag(&account.received);
      return direct >= due ||
             direct + block_.load_flag(&signals().proxied[index(entry.peer)]) >= due;
    });
  }

  /// A wait that lasts shows `report` at `record`, if there is one, until it is satisfied.
  template <typename Ready>
  LOCKSTEP_INLINE bool spin(std::uint64_t* record, std::uint64_t report, Ready ready) {
    std::uint32_t spins = 0;
    bool shown = false;
    while (!ready()) {
      block_.pause(spins);
      if (++spins % Block::kSpinsPerCheck != 0) continue;
      shown = record != nullptr;
      if (shown) block_.store_flag(record, report);
      if (block_.load_flag(&block_.launch().context.status->abort) != 0) return false;
    }
    if (shown) block_.store_flag(record, 0);
    return true;
  }

  Block& block_;
};

}  // namespace lockstep::kernels
