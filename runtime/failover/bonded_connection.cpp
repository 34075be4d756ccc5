// The log, and the traffic on the lanes. handover.cpp has the changing of lanes.
#include "runtime/failover/bonded_connection.hpp"

#include <algorithm>
#include <bit>

namespace lockstep::runtime {
namespace {

/// An ack waits this long for another message to ride on, such as a FIFO's credit.
constexpr std::chrono::milliseconds kAckDelay{1};
/// Bounds the log of a peer that asks for no acks.
constexpr std::uint64_t kMostUntold = 64;
/// Regions come and go, and a lane does not hear of that.
constexpr std::size_t kMostKnownKeys = 4096;

constexpr unsigned kCountBits = 28;
constexpr std::uint64_t kCountMask = (std::uint64_t{1} << kCountBits) - 1;

/// The count with these low bits that is nearest to `near`.
std::uint64_t unwrapped(std::uint64_t low_bits, std::uint64_t near) {
  const std::uint64_t ahead = (low_bits - near) & kCountMask;
  return ahead <= kCountMask / 2 ? near + ahead : near + ahead - (kCountMask + 1);
}

}  // namespace

/// The last word of every message.
struct BondedConnection::Trailer {
  std::uint64_t message : 4;
  std::uint64_t urgency : 4;
  std::uint64_t number : kCountBits;
  std::uint64_t received : kCountBits;
};

std::optional<net::Signal> BondedConnection::Lane::receive() {
  try {
    if (wire) return wire->receive();
  } catch (const Failure& failure) {
    if (works()) breakage = failure.what();
  }
  return std::nullopt;
}

bool BondedConnection::Lane::done(net::Ticket ticket) {
  try {
    return wire->done(ticket);
  } catch (const Failure& failure) {
    if (works()) breakage = failure.what();
    return false;
  }
}

net::Ticket BondedConnection::write(net::Local from, net::Remote to) {
  has_unsignalled_write_ = true;
  return append(
      {.kind = Operation::Kind::write, .local = from, .remote = to, .signal = signals_ + 1});
}

net::Ticket BondedConnection::read(net::Remote from, net::Local to) {
  return append({.kind = Operation::Kind::read, .local = to, .remote = from});
}

net::Ticket BondedConnection::signal(const net::Signal& message) {
  return append({.kind = Operation::Kind::signal, .words = message, .urgency = Urgency::soon});
}

net::Ticket BondedConnection::signal_urgently(const net::Signal& message) {
  return append({.kind = Operation::Kind::signal, .words = message, .urgency = Urgency::now});
}

net::Ticket BondedConnection::flush(net::Local landed) {
  if (landed.region->memory().access == net::Access::host) return {};
  return append({.kind = Operation::Kind::flush, .local = landed});
}

net::Ticket BondedConnection::settle() {
  if (bond_.around_.confirms_arrival) return append({.kind = Operation::Kind::settle});
  return append({.kind = Operation::Kind::mark, .urgency = Urgency::now});
}

bool BondedConnection::has_sent_all() const {
  return posted_ == trimmed_ + log_.size() &&
         std::ranges::all_of(lanes_, [](const Lane& lane) { return lane.in_flight.empty(); });
}

net::Ticket BondedConnection::append(Operation operation) {
  using Kind = Operation::Kind;
  if (operation.kind == Kind::signal || operation.kind == Kind::mark) {
    operation.signal = ++signals_;
    // Only a write's source is waiting for the ack.
    const bool frees_source =
        std::exchange(has_unsignalled_write_, false) && !bond_.around_.confirms_arrival;
    if (operation.kind == Kind::signal && !frees_source) operation.urgency = Urgency::none;
  }
  log_.push_back(operation);
  const net::Ticket ticket = issue(1);
  post();
  return ticket;
}

BondedConnection::Operation& BondedConnection::logged(net::Ticket ticket) {
  return log_[static_cast<std::uint64_t>(ticket) - trimmed_ - 1];
}

void BondedConnection::post() {
  for (; posted_ < trimmed_ + log_.size() && flows(); ++posted_) {
    const net::Ticket ticket{posted_ + 1};
    if (!logged(ticket).carried && !post(logged(ticket), ticket)) return;
  }
}

/// False if it must wait.
bool BondedConnection::post(Operation& operation, net::Ticket ticket) {
  using Kind = Operation::Kind;
  if (operation.kind == Kind::write || operation.kind == Kind::read) {
    return post_transfer(operation, ticket);
  }
  if (operation.signal != 0) {
    const Message message = operation.kind == Kind::signal ? Message::signal : Message::mark;
    track(lanes_[lane_], ticket,
          send(lanes_[lane_], message, operation.words, operation.signal, operation.urgency));
    change_lanes();
    return true;
  }
  // Data may have come by any lane.
  for (Lane& lane : lanes_) {
    net::Local landed = operation.local;
    if (operation.kind == Kind::flush) {
      landed.region = static_cast<const BondedRegion*>(landed.region)->on(lane.path.own);
    }
    track(lane, ticket, landed.region != nullptr ? lane.wire->flush(landed) : lane.wire->settle());
  }
  return true;
}

bool BondedConnection::post_transfer(Operation& operation, net::Ticket ticket) {
  const auto& region = static_cast<const BondedRegion&>(*operation.local.region);
  for (;; change_lanes()) {
    Lane& lane = lanes_[lane_];
    const std::optional<std::uint64_t> key = far_key(lane, operation.remote.key);
    if (!key) return false;
    const net::Local local{region.on(lane.path.own), operation.local.offset, operation.local.bytes};
    if (*key != 0 && local.region != nullptr) {
      const net::Remote remote{operation.remote.address, *key};
      const bool writes = operation.kind == Operation::Kind::write;
      track(lane, ticket,
            writes ? lane.wire->write(local, remote) : lane.wire->read(remote, local));
      lane_is_held_ |= writes;
      return true;
    }
    lane.reaches_memory = false;
    if (lane_is_held_ || std::ranges::none_of(lanes_, &Lane::reaches_memory)) {
      lane.breakage = fmt::format("{} or its far end cannot reach the memory",
                                  bond_.around_.names[lane.path.own]);
      return false;
    }
  }
}

/// Empty until the peer has said, and 0 if its NIC cannot reach the region.
std::optional<std::uint64_t> BondedConnection::far_key(Lane& lane, std::uint64_t key) {
  const std::uint64_t at_home = BondedRegion::home_key_in(key);
  if (lane.path.far == home_.far && at_home != 0) return at_home;
  if (lane.keys.size() > kMostKnownKeys) lane.keys.clear();
  const auto [entry, is_new] = lane.keys.try_emplace(key);
  if (is_new) send(lane, Message::key_wanted, {key});
  return entry->second;
}

void BondedConnection::change_lanes() {
  lane_is_held_ = false;
  for (std::size_t tried = 0; tried < lanes_.size(); ++tried) {
    if (++lane_ == lanes_.size()) lane_ = 0;
    if (lanes_[lane_].reaches_memory) return;
  }
}

void BondedConnection::track(Lane& lane, net::Ticket ticket, net::Ticket wires) {
  lane.in_flight.emplace_back(ticket, wires);
  ++logged(ticket).in_flight;
}

net::Ticket BondedConnection::send(Lane& lane, Message message, net::Signal words,
                                   std::uint64_t number, Urgency urgency) {
  words.back() = std::bit_cast<std::uint64_t>(Trailer{static_cast<std::uint64_t>(message) & 0xfU,
                                                      static_cast<std::uint64_t>(urgency) & 0xfU,
                                                      number & kCountMask, received_ & kCountMask});
  if (message != Message::probe) {  // whose lane may be dead
    told_ = received_;
    ack_due_ = Clock::time_point::max();
  }
  return lane.wire->signal(words);
}

bool BondedConnection::advance(Clock::time_point now) {
  if (failed()) return false;
  bool progressed = false;
  for (Lane& lane : lanes_) {
    progressed |= listen(lane, now);
    progressed |= reap(lane);
    if (!lane.works()) cut(lane.breakage, now);
  }
  if (progressed) {
    post();
    trim_log();
  }
  if (flows() && (now >= ack_due_ || received_ - told_ >= kMostUntold)) {
    send(lanes_.front(), Message::ack);
    progressed = true;
  }
  if (trial_ || cut_since_ || !resumed_ || !is_home()) progressed |= steer(now);
  return progressed;
}

bool BondedConnection::listen(Lane& lane, Clock::time_point now) {
  bool heard = false;
  for (; const std::optional<net::Signal> words = lane.receive(); heard = true) {
    const auto trailer = std::bit_cast<Trailer>(words->back());
    const std::uint64_t theirs = unwrapped(trailer.received, acknowledged_);
    acknowledged_ = std::max(acknowledged_, theirs);
    switch (static_cast<Message>(trailer.message)) {
      case Message::signal:
      case Message::mark: take_in_order(*words, now); break;
      case Message::key_wanted:
        send(lane, Message::key, {words->at(0), bond_.translate(words->at(0), lane.path.own)});
        break;
      case Message::key: lane.keys[words->at(0)] = words->at(1); break;
      case Message::resume: resume_from(theirs); break;
      default: break;
    }
  }
  return heard;
}

void BondedConnection::take_in_order(const net::Signal& words, Clock::time_point now) {
  const std::uint64_t number = unwrapped(std::bit_cast<Trailer>(words.back()).number, received_);
  if (number != received_ + 1) {
    early_[number] = words;
    return;
  }
  for (net::Signal next = words;;) {
    const auto trailer = std::bit_cast<Trailer>(std::exchange(next.back(), 0));
    ++received_;
    if (static_cast<Message>(trailer.message) == Message::signal) deliver(next);
    if (const auto urgency = static_cast<Urgency>(trailer.urgency); urgency != Urgency::none) {
      ack_due_ = std::min(ack_due_, urgency == Urgency::now ? now : now + kAckDelay);
    }
    const auto waiting = early_.extract(received_ + 1);
    if (!waiting) return;
    next = waiting.mapped();
  }
}

/// Takes note of what the lane is done with.
bool BondedConnection::reap(Lane& lane) {
  bool any = false;
  for (; !lane.in_flight.empty() && lane.done(lane.in_flight.front().second); any = true) {
    const net::Ticket ticket = lane.in_flight.front().first;
    lane.in_flight.pop_front();
    Operation& operation = logged(ticket);
    if (--operation.in_flight > 0) continue;
    operation.carried = true;
    const bool needs_ack =
        operation.kind == Operation::Kind::mark ||
        (operation.kind == Operation::Kind::write && !bond_.around_.confirms_arrival);
    if (!needs_ack) conclude(operation, ticket);
  }
  return any;
}

void BondedConnection::conclude(Operation& operation, net::Ticket ticket) {
  if (!std::exchange(operation.finished, true)) finish(ticket);
}

void BondedConnection::trim_log() {
  for (; !log_.empty() && log_.front().carried && log_.front().signal <= acknowledged_;
       log_.pop_front()) {
    conclude(log_.front(), net::Ticket{++trimmed_});
  }
  posted_ = std::max(posted_, trimmed_);
}

/// A write that RDMA has confirmed is not repeated, since its source may hold something else by
/// now. Its signal is, because the peer may have closed the lane without looking.
void BondedConnection::resume_from(std::uint64_t received) {
  for (Operation& operation : log_) {
    const bool arrived = operation.signal != 0 && operation.signal <= received;
    operation.in_flight = 0;
    operation.carried =
        arrived || (operation.finished && operation.kind != Operation::Kind::signal);
  }
  posted_ = trimmed_;
  resumed_ = true;
  trim_log();
  post();
}

/// A peer that has all it needs may leave without an ack, so what has been sent counts as done.
void BondedConnection::close_for_good(std::string_view cause) {
  for (std::uint64_t number = trimmed_; Operation& operation : log_) {
    const net::Ticket ticket{++number};
    const bool arrived = operation.signal != 0 && operation.signal <= acknowledged_;
    if (arrived || (operation.carried && operation.kind != Operation::Kind::mark)) {
      conclude(operation, ticket);
    }
  }
  fail_with(std::string(cause));
  trial_.reset();
  lanes_.clear();
}

}  // namespace lockstep::runtime
