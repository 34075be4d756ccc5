#include "model/verify/component_runner.hpp"

#include <algorithm>

#include "model/names.hpp"

#include "base/progress.hpp"

namespace lockstep::verification {

ComponentRunner::ComponentRunner(SharedState& shared, Depth depth)
    : shared_(shared), depth_(depth) {
  for (const Plan& plan : shared.plans) number_of_.emplace_back(plan.thread_blocks.size());
}

void ComponentRunner::run(const Component& component) {
  wide_.reset();
  thread_blocks_.clear();
  states_.assign(component.thread_blocks.size(), State::blocked);
  for (int number = 0; const ThreadBlockId id : component.thread_blocks) {
    thread_blocks_.emplace_back(shared_, id);
    number_of_[index(id.rank)][id.thread_block] = number++;
  }
  for (int thread_block = 0; thread_block < std::ssize(thread_blocks_); ++thread_block) {
    if (states_[thread_block] == State::blocked) make_ready(thread_block);
    run_ready();
  }
  while (resume_parked()) run_ready();

  for (int thread_block = 0; thread_block < std::ssize(thread_blocks_); ++thread_block) {
    if (states_[thread_block] != State::done) report_deadlock(thread_block);
    thread_blocks_[thread_block].check_peers_released();
  }
  if (wide_) wide_->finish();
}

void ComponentRunner::make_ready(int thread_block) {
  states_[thread_block] = State::ready;
  ready_.push_back(thread_block);
}

// The thread block that became ready last runs first. It is the one that has just been sent data,
// so it finds several steps waiting, and takes them while its plan is in the cache.
void ComponentRunner::run_ready() {
  while (!ready_.empty()) {
    stop_if_interrupted();
    const int thread_block = ready_.back();
    ready_.pop_back();
    advance(thread_block);
  }
}

void ComponentRunner::advance(int number) {
  SymbolicThreadBlock& thread_block = thread_blocks_[number];
  Cursor& at = thread_block.cursor();
  while (!at.done() && !thread_block.blocked_port()) {
    if (at.loop().wide) {
      (wide_ ? *wide_ : wide_.emplace(shared_, thread_blocks_)).run_step(number);
    } else {
      thread_block.run_step();
    }
    for (int port = 0; port < at.instruction().ports(); ++port) {
      const int other =
          thread_block.fifo_at(port) < 0 ? -1 : partner(number, thread_block.fifo_at(port));
      if (other >= 0 && states_[other] == State::blocked) make_ready(other);
    }
    const std::uint64_t pass = at.pass();
    at.advance();
    if (!at.done() && at.pass() > pass && should_park(at)) {
      states_[number] = State::parked;
      return;
    }
  }
  states_[number] = at.done() ? State::done : State::blocked;
}

bool ComponentRunner::should_park(const Cursor& at) const {
  return depth_ == Depth::shapes && at.pass() + 1 < at.loop().passes();
}

// This is how the middle passes of a loop are skipped. A thread block *parks* when it ends a pass.
// Suppose that some parked thread blocks have FIFOs only to each other, and that those are empty.
// Then they are in the same state as a pass ago, every further pass would go alike, and they can
// skip to their last. To skip while a FIFO holds data would hide a deadlock that appears only when
// the FIFO fills. A wide loop's last pass then meets the scratch that its first left, as any pass
// meets that of the one before.
bool ComponentRunner::resume_parked() {
  std::vector<int> parked;
  std::vector<bool> repeats(thread_blocks_.size());
  for (int thread_block = 0; thread_block < std::ssize(thread_blocks_); ++thread_block) {
    repeats[thread_block] = states_[thread_block] == State::parked;
    if (repeats[thread_block]) parked.push_back(thread_block);
  }
  for (std::vector<int> doubtful = parked; !doubtful.empty();) {
    const int thread_block = doubtful.back();
    doubtful.pop_back();
    const std::vector<int> fifos =
        repeats[thread_block] ? fifos_of_loop(thread_block) : std::vector<int>{};
    const auto is_settled = [&](int fifo) {
      return shared_.fifos.empty(fifo) && partner(thread_block, fifo) >= 0 &&
             repeats[partner(thread_block, fifo)];
    };
    if (std::ranges::all_of(fifos, is_settled)) continue;
    repeats[thread_block] = false;
    for (const int fifo : fifos) doubtful.push_back(std::max(partner(thread_block, fifo), 0));
  }

  const bool any_repeats = std::find(repeats.begin(), repeats.end(), true) != repeats.end();
  for (const int thread_block : parked) {
    Cursor& at = thread_blocks_[thread_block].cursor();
    if (repeats[thread_block]) at.skip_passes(at.loop().passes() - 1 - at.pass());
    if (repeats[thread_block] || !any_repeats) make_ready(thread_block);
  }
  return !parked.empty();
}

std::vector<int> ComponentRunner::fifos_of_loop(int thread_block) const {
  const int rank = index(thread_blocks_[thread_block].id().rank);
  std::vector<int> fifos;
  for (const Instruction& i :
       shared_.plans[rank].instructions_of(thread_blocks_[thread_block].cursor().loop())) {
    std::ranges::copy_if(std::span(shared_.wiring.fifo_at[rank]).subspan(i.first_port, i.ports()),
                         std::back_inserter(fifos), [](int fifo) { return fifo >= 0; });
  }
  return fifos;
}

int ComponentRunner::partner(int thread_block, int fifo) const {
  const auto& [id, sending_thread_block, receiving_thread_block] = shared_.wiring.fifos[fifo];
  const ThreadBlockId self = thread_blocks_[thread_block].id();
  const bool sends = id.sender == self.rank && sending_thread_block == self.thread_block;
  const ThreadBlockId other = sends ? ThreadBlockId{id.receiver, receiving_thread_block}
                                    : ThreadBlockId{id.sender, sending_thread_block};
  return other.thread_block < 0 ? -1 : number_of_[index(other.rank)][other.thread_block];
}

// Follows who waits for whom, to a cycle or to a thread block that will never answer.
void ComponentRunner::report_deadlock(int thread_block) const {
  constexpr std::size_t kLinesShown = 4;
  std::vector<std::string> lines;
  std::vector<bool> visited(thread_blocks_.size());
  while (thread_block >= 0 && states_[thread_block] != State::done && !visited[thread_block]) {
    visited[thread_block] = true;
    const SymbolicThreadBlock& waiter = thread_blocks_[thread_block];
    const int port = *waiter.blocked_port();
    lines.push_back(
        fmt::format("{} waits for {} rank {}", waiter.where(),
                    waiter.cursor().instruction().is_source(port) ? "a step from" : "room at",
                    waiter.cursor().port(port).peer));
    thread_block = partner(thread_block, waiter.fifo_at(port));
  }
  if (lines.size() > kLinesShown) lines.erase(lines.begin(), lines.end() - kLinesShown);
  const char* ending = thread_block < 0        ? "which has no thread block for that FIFO"
                       : visited[thread_block] ? "which closes a cycle"
                                               : "which has finished";
  throw Failure("deadlock:\n  {}, {}", fmt::join(lines, "\n  "), ending);
}

}  // namespace lockstep::verification
