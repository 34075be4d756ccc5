#include "backend/net/verbs/connection.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>

#include "backend/net/plain_data.hpp"

namespace lockstep::net {
namespace {

constexpr int kMostQueuePairs = 128;

/// Less than this is not worth a queue pair of its own.
constexpr Bytes kLeastStripe = 32_KiB;

/// Marks the id of a receive, whose other bits are its mailbox. Any other id is a queue pair's.
constexpr std::uint64_t kReceiveId = std::uint64_t{1} << 32U;

struct VerbsAddress {
  PortAddress port;
  std::uint32_t width;
  std::array<std::uint32_t, kMostQueuePairs> numbers;
};

ibv_sge gather_entry(const Region& region, const void* address, std::size_t bytes) {
  return {reinterpret_cast<std::uintptr_t>(address), static_cast<std::uint32_t>(bytes),
          static_cast<const VerbsRegion&>(region).local_key()};
}

}  // namespace

VerbsConnection::VerbsConnection(VerbsNic& nic, std::string_view peer, int queue_pairs)
    : Connection(fmt::format("{} to {}", nic.port_.name, peer)),
      nic_(nic),
      width_(queue_pairs),
      ack_timeout_(nic.port_.options.ack_timeout) {
  if (queue_pairs < 1 || queue_pairs > kMostQueuePairs) {
    throw BadInput("a connection has 1 to {} queue pairs, not {}", kMostQueuePairs, queue_pairs);
  }
  // The completion queue has room for every send queue, the flushes' too, and one receive queue.
  const int queues = queue_pairs + 2;
  const ibv_device_attr& limits = nic.port_.limits;
  depth_ = std::min({QueuePair::kDepth, limits.max_qp_wr, limits.max_cqe / queues});
  mailbox_region_ = nic.register_memory({mailboxes_.get(), Bytes{sizeof(Mailboxes)}});
  try {
    completions_.reset(verbs()->create_cq(nic.context_.get(), depth_ * queues, this, nullptr, 0));
    if (const int error = errno; !completions_) {
      throw Failure("cannot create a completion queue: {}",
                    locked_memory_limit(error).value_or(std::strerror(error)));
    }
    while (pairs_.size() < width_) add_queue_pair();
  } catch (const Failure& failure) {
    throw Failure("{}: {}", label(), with_port_state(failure.what()));
  }
  for (int mailbox = 0; mailbox < depth_; ++mailbox) await_signal(mailbox);
  nic.connections_.push_back(this);
}

VerbsConnection::~VerbsConnection() { std::erase(nic_.connections_, this); }

void VerbsConnection::add_queue_pair() {
  pairs_.emplace_back(nic_.port_, nic_.domain_.get(), completions_.get(), depth_, this);
}

/// Each try lasts 4.096 us times two to the power of the time-out, and 0 stands for no limit.
void VerbsConnection::give_up_after(std::chrono::milliseconds silence) {
  const auto units = silence / std::chrono::nanoseconds(4096) / (nic_.port_.options.retries + 1);
  const auto enough = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(units)));
  if (ack_timeout_ == 0 || ack_timeout_ > enough) ack_timeout_ = enough;
  gives_up_early_ = true;
}

void VerbsConnection::on_port_down() {
  if (!gives_up_early_) return;
  if (const std::optional<std::string> trouble = nic_.trouble()) fail(*trouble);
}

Address VerbsConnection::address() const {
  VerbsAddress own{address_of(nic_.port_), static_cast<std::uint32_t>(width_)};
  for (std::size_t i = 0; i < width_; ++i) own.numbers[i] = pairs_[i].number();
  return bytes_of(own);
}

void VerbsConnection::connect(const Address& peer) {
  try {
    const auto other = from_bytes<VerbsAddress>(peer);
    if (other.width != width_) {
      throw Failure("this end has {} queue pairs and the other {}", width_, other.width);
    }
    if (nic_.trouble()) throw Failure("cannot connect");
    for (std::size_t i = 0; i < width_; ++i) {
      pairs_[i].connect(nic_.port_, other.port, other.numbers[i], ack_timeout_);
    }
  } catch (const Failure& failure) {
    fail(with_port_state(failure.what()));
  }
}

Ticket VerbsConnection::transfer(ibv_wr_opcode opcode, Local local, Remote remote) {
  const Bytes share = round_up(Bytes{pieces_in(local.bytes, Bytes{width_})}, 128_B);
  const Bytes stripe =
      least(std::max(share, kLeastStripe), Bytes{nic_.port_.attributes.max_msg_sz});
  const Ticket ticket = issue(pieces_in(local.bytes, stripe));
  for (Bytes at; at < local.bytes; at += stripe) {
    const Bytes bytes = least(stripe, local.bytes - at);
    pairs_[next_pair_++ % width_].enqueue(
        {ticket, opcode, gather_entry(*local.region, local.data() + at.count, bytes.count),
         remote + at});
  }
  post();
  return ticket;
}

Ticket VerbsConnection::signal(const Signal& message) {
  const Ticket ticket = issue(1);
  held_signals_.emplace_back(ticket, message);
  post();
  return ticket;
}

/// Through a relaxed region, a read may pass the writes that it should push home. A write that is
/// not relaxed passes none, and a read of that word cannot pass the write. RCCL flushes this way.
Ticket VerbsConnection::flush(Local landed) {
  const bool on_host = landed.region->memory().access == Access::host;
  if (on_host || landed.bytes == 0_B || !nic_.port_.options.flushes) return {};
  const Region* word = nic_.flush_word_.get();
  const Ticket ticket = issue(word != nullptr ? 2 : 1);
  try {
    if (pairs_.size() == width_) {
      add_queue_pair();
      pairs_.back().connect(nic_.port_, address_of(nic_.port_), pairs_.back().number(),
                            ack_timeout_);
    }
    const ibv_sge byte = in_mailboxes(&mailboxes_->flushed, 1);
    const Remote last = landed.region->remote() + (landed.offset + landed.bytes - 1_B);
    if (word != nullptr) pairs_.back().enqueue({ticket, IBV_WR_RDMA_WRITE, byte, word->remote()});
    pairs_.back().enqueue(
        {ticket, IBV_WR_RDMA_READ, byte, word != nullptr ? word->remote() : last});
  } catch (const Failure& failure) {
    fail(with_port_state(failure.what()));
  }
  post();
  return ticket;
}

/// Queue pairs keep no order among themselves, so a signal waits for the others' earlier writes.
void VerbsConnection::release_signals() {
  while (!held_signals_.empty() &&
         signals_released_ - signals_completed_ < mailboxes_->out.size()) {
    const auto& [ticket, message] = held_signals_.front();
    for (std::size_t i = 1; i < width_; ++i) {
      if (pairs_[i].busy_before(ticket)) return;
    }
    Signal& mailbox = mailboxes_->out[signals_released_++ % mailboxes_->out.size()];
    mailbox = message;
    pairs_.front().enqueue({ticket, IBV_WR_SEND, in_mailboxes(&mailbox, sizeof mailbox)});
    held_signals_.pop_front();
  }
}

void VerbsConnection::post() {
  release_signals();
  for (std::size_t i = 0; i < pairs_.size() && !failed(); ++i) {
    if (const int error = pairs_[i].post(i)) {
      fail(with_port_state(fmt::format("cannot post work: {}", std::strerror(error))));
    }
  }
}

void VerbsConnection::await_signal(std::size_t mailbox) {
  const ibv_sge into = in_mailboxes(&mailboxes_->in[mailbox], sizeof(Signal));
  if (const int error = pairs_.front().post_receive(kReceiveId | mailbox, into)) {
    fail(fmt::format("cannot post a receive: {}", std::strerror(error)));
  }
}

bool VerbsConnection::poll() {
  std::array<ibv_wc, 16> batch;
  const int count = ibv_poll_cq(completions_.get(), batch.size(), batch.data());
  if (count < 0) fail("cannot poll the completion queue");
  for (int i = 0; i < count; ++i) complete(batch[i]);
  if (count > 0) post();
  return count > 0;
}

void VerbsConnection::complete(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) {
    if (failed()) return;
    fail(with_port_state(fmt::format("{} (status {}, vendor error {:#x})",
                                     verbs()->wc_status_str(completion.status),
                                     static_cast<int>(completion.status), completion.vendor_err)));
  } else if ((completion.wr_id & kReceiveId) != 0) {
    const std::size_t mailbox = completion.wr_id & ~kReceiveId;
    deliver(mailboxes_->in[mailbox]);
    await_signal(mailbox);
  } else {
    const Work work = pairs_[completion.wr_id].complete();
    if (work.opcode == IBV_WR_SEND) ++signals_completed_;
    finish(work.ticket);
  }
}

std::string VerbsConnection::with_port_state(std::string_view cause) {
  const std::optional<std::string> trouble = nic_.trouble();
  return trouble ? fmt::format("{}; {}", cause, *trouble) : std::string(cause);
}

ibv_sge VerbsConnection::in_mailboxes(const void* address, std::size_t bytes) const {
  return gather_entry(*mailbox_region_, address, bytes);
}

}  // namespace lockstep::net
