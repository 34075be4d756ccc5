#include "runtime/proxy/link.hpp"

#include <algorithm>

namespace lockstep::runtime {

void Link::greet() {
  connection->signal(Note{}.signal());
  settle();
}

bool Link::settled() const {
  if (connection->done(settling_)) return true;
  if (!connection->outage().empty()) throw Failure("{}", connection->outage());
  return false;
}

/// Not an assignment inside the `try`: GCC 12 at -O2 drops the variable's earlier value, so that
/// after a throw it would hold an old signal.
std::optional<net::Signal> Link::next_signal() {
  try {
    if (!breakage_) return connection->receive();
  } catch (const Failure& failure) {
    breakage_ = failure.what();
  }
  return std::nullopt;
}

bool Link::listen() {
  bool heard = false;
  while (const std::optional<net::Signal> signal = next_signal()) {
    heard = true;
    const Note note = Note::from(*signal);
    const FlowKey key(note.channel, note.protocol, note.narrowing);
    if (note.kind == Note::Kind::hello) {
      greeted_ = true;
    } else if (note.kind == Note::Kind::step) {
      inflows.at(key).hear(note, *connection);
    } else {
      outflows.at(key).hear(note);
    }
  }
  return heard;
}

bool Link::advance() {
  if (!connection) return false;
  bool progressed = listen();
  for (auto& [key, outflow] : outflows) progressed |= outflow.advance(*connection);
  if (greeted_) {
    for (auto& [key, inflow] : inflows) progressed |= inflow.advance(*connection);
  }
  if (breakage_ && busy()) throw Failure("{}", *breakage_);
  if (!connection->outage().empty() && busy()) throw Failure("{}", connection->outage());
  return progressed;
}

bool Link::busy() const {
  const auto is_busy = [](const auto& entry) { return entry.second.busy(); };
  return std::ranges::any_of(outflows, is_busy) || std::ranges::any_of(inflows, is_busy);
}

bool Link::moving() const {
  if (!busy()) return false;
  if (!connection) return true;
  return std::ranges::any_of(inflows, [](const auto& entry) { return entry.second.busy(); }) ||
         std::ranges::any_of(outflows,
                             [&](const auto& entry) { return entry.second.has_unsent(); }) ||
         !connection->has_sent_all();
}

}  // namespace lockstep::runtime
