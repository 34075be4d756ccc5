#include "tests/emulator/scheduler.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"

namespace lockstep::emulator {
namespace {

constexpr u32 kLongestTurn = 256;  ///< in instructions
constexpr u32 kEvenTurn = 32;

/// Polls that bring nothing before a closed system counts as deadlocked. A kernel looks for aborts
/// and mismatches every 1,024, and an abort takes a second look to spread.
constexpr int kHopelessPolls = 4096;

void wake(Wave& wave) {
  wave.state = Wave::State::running;
  wave.polled.clear();
}

}  // namespace

const Dispatch& Scheduler::start(KernelLaunch launch) {
  return dispatches_.emplace_back(std::move(launch), chance_, meter_);
}

void Scheduler::remove(const Dispatch& dispatch) {
  dispatches_.remove_if([&](const Dispatch& each) { return &each == &dispatch; });
}

template <typename Visit>
void Scheduler::for_each_wave(Visit visit) {
  for (Dispatch& dispatch : dispatches_) {
    for (ThreadBlock& block : dispatch.blocks) {
      for (Wave& wave : block.waves) {
        if (wave.state != Wave::State::ended) visit(wave);
      }
    }
  }
}

/// A sleeping wave would only poll in vain until what it polled has changed, so it is passed over.
bool Scheduler::give_turns(bool to_all) {
  const std::function draw = [&](u32 limit) { return chance_.below(limit); };
  bool busy = false;
  for_each_wave([&](Wave& wave) {
    const bool had_stores = wave.requests.trickle(draw, to_all ? 2 : ~0U);
    busy |= had_stores && to_all;
    if (observe_) observe_();
    if (!to_all && chance_.below(wave.slowness) != 0) return;
    if (wave.state == Wave::State::asleep && wave.has_news()) wake(wave);
    if (wave.state == Wave::State::stalled &&
        !wave.requests.would_land_stores(
            wave.block.dispatch.launch.kernel->code->at(wave.pc).vmcnt)) {
      wave.state = Wave::State::running;
    }
    if (wave.state != Wave::State::running) return;
    wave.run(meter_ != nullptr ? kEvenTurn : 1 + chance_.below(kLongestTurn));
    busy = true;
  });
  return busy;
}

bool Scheduler::run_round() { return give_turns(false) || give_turns(true); }

void Scheduler::poll_again() {
  for_each_wave([](Wave& wave) {
    if (wave.state != Wave::State::asleep || wave.has_news()) return;
    wake(wave);
    wave.run(16 * kLongestTurn);
  });
}

std::string Scheduler::deadlock_report() const {
  constexpr std::size_t kMostPlaces = 8;
  std::map<std::pair<int, u64>, std::pair<const Wave*, int>> by_place;
  for (const Dispatch& dispatch : dispatches_) {
    for (const ThreadBlock& block : dispatch.blocks) {
      for (const Wave& wave : block.waves) {
        if (wave.state != Wave::State::asleep) continue;
        ++by_place.try_emplace({dispatch.launch.gpu, wave.last_pc}, &wave, 0).first->second.second;
      }
    }
  }
  std::string report = "deadlock:";
  for (std::size_t listed = 0; const auto& [place, waiting] : by_place) {
    if (++listed > kMostPlaces) break;
    const auto& [wave, count] = waiting;
    report += fmt::format("\n  {} (and {} more there) polls {:#x}", wave->describe(), count - 1,
                          wave->polled.empty() ? 0 : wave->polled.front().first);
  }
  return report;
}

void Scheduler::run_to_end(Streams streams, std::function<void()> observe) {
  observe_ = std::move(observe);
  std::vector<const Dispatch*> running(streams.size());
  for (int polls = 0; polls < kHopelessPolls;) {
    for (std::size_t i = 0; i < streams.size(); ++i) {
      if (running[i] != nullptr && running[i]->live_waves == 0)
        remove(*std::exchange(running[i], nullptr));
      if (running[i] != nullptr || streams[i].empty()) continue;
      running[i] = &start(std::move(streams[i].front()));
      streams[i].pop_front();
    }
    if (dispatches_.empty()) return;
    if (run_round()) continue;
    poll_again();
    ++polls;
  }
  throw Failure("{}", deadlock_report());
}

}  // namespace lockstep::emulator
