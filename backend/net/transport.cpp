#include "backend/net/transport.hpp"

#include "base/error.hpp"

namespace lockstep::net {

bool Region::holds(const void* address, Bytes bytes) const {
  const Bytes offset{reinterpret_cast<std::uintptr_t>(address) - remote().address};
  return offset <= memory_.bytes && bytes <= memory_.bytes - offset;
}

bool Connection::done(Ticket ticket) const {
  if (static_cast<std::uint64_t>(ticket) <= retired_) return true;
  if (failure_) throw Failure("{}", *failure_);
  return false;
}

std::optional<Signal> Connection::receive() {
  if (inbox_.empty()) {
    if (failure_) throw Failure("{}", *failure_);
    return std::nullopt;
  }
  const Signal message = inbox_.front();
  inbox_.pop_front();
  return message;
}

Ticket Connection::issue(std::uint64_t parts) {
  parts_left_.push_back(parts);
  const Ticket ticket{retired_ + parts_left_.size()};
  retire();
  return ticket;
}

void Connection::finish(Ticket ticket) {
  --parts_left_.at(static_cast<std::uint64_t>(ticket) - retired_ - 1);
  retire();
}

void Connection::retire() {
  for (; !parts_left_.empty() && parts_left_.front() == 0; ++retired_) parts_left_.pop_front();
}

void Connection::fail(std::string_view cause) { fail_with(fmt::format("{}: {}", label_, cause)); }

void Connection::fail_with(std::string message) {
  if (!failure_) failure_ = std::move(message);
}

#ifndef LOCKSTEP_VERBS
std::vector<Port> open_rdma_ports(const Options& /*options*/) { return {}; }
#endif

}  // namespace lockstep::net
