// A reliable-connected queue pair, and the work that waits for room in it.
#pragma once

#include <deque>

#include "backend/net/verbs/nic.hpp"

namespace lockstep::net {

/// What a queue pair must know of its other end. Plain data.
struct PortAddress {
  std::array<std::uint8_t, 16> gid;
  std::uint16_t lid;
  std::uint8_t mtu;
  bool ethernet;        ///< a link layer that is not specified means InfiniBand
  std::uint32_t reads;  ///< that it answers at once
};

PortAddress address_of(const VerbsPort& port);

struct Work {
  Ticket ticket;
  ibv_wr_opcode opcode;
  ibv_sge local;
  Remote remote;
};

class QueuePair {
 public:
  /// Work requests that a queue holds, if the device allows as many.
  static constexpr int kDepth = 64;

  /// `context` comes back in asynchronous events. This and `connect` throw Failure.
  QueuePair(const VerbsPort& port, ibv_pd* domain, ibv_cq* completions, int depth, void* context);
  void connect(const VerbsPort& port, const PortAddress& peer, std::uint32_t peer_number,
               int ack_timeout);

  std::uint32_t number() const { return handle_->qp_num; }

  void enqueue(const Work& work) { work_.push_back(work); }
  /// Hands the device as much as it has room for. Returns an errno value, or 0.
  int post(std::uint64_t id);
  /// Takes the oldest work off the queue: a reliable connection completes in order.
  Work complete();
  /// Whether an operation before `ticket` has yet to complete here.
  bool busy_before(Ticket ticket) const { return !work_.empty() && work_.front().ticket < ticket; }

  int post_receive(std::uint64_t id, ibv_sge into);

 private:
  void modify(ibv_qp_attr attributes, int mask, std::string_view phase);

  VerbsHandle<ibv_qp> handle_;
  std::size_t depth_;
  std::uint32_t inline_bytes_ = 0;
  std::deque<Work> work_;
  std::size_t posted_ = 0;  ///< at the front of work_
};

}  // namespace lockstep::net
