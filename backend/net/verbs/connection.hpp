// A connection made of queue pairs. Data goes as RDMA writes and reads, spread over all of them.
// A signal is a send on the first: only a receive completion promises that earlier writes landed.
#pragma once

#include "backend/net/verbs/queue_pair.hpp"

namespace lockstep::net {

class VerbsConnection final : public Connection {
 public:
  VerbsConnection(VerbsNic& nic, std::string_view peer, int queue_pairs);
  ~VerbsConnection() override;

  void give_up_after(std::chrono::milliseconds silence) override;
  Address address() const override;
  void connect(const Address& peer) override;
  Ticket write(Local from, Remote to) override { return transfer(IBV_WR_RDMA_WRITE, from, to); }
  Ticket read(Remote from, Local to) override { return transfer(IBV_WR_RDMA_READ, to, from); }
  Ticket signal(const Signal& message) override;
  Ticket flush(Local landed) override;
  Ticket settle() override { return issue(0); }

  bool poll();
  using Connection::fail;
  /// A connection that gives up early does so at once. Any other may outlast a flap.
  void on_port_down();

 private:
  /// On pages of its own: a forked child may lack the pages that are registered.
  struct alignas(kSmallPage.count) Mailboxes {
    std::array<Signal, QueuePair::kDepth> in;
    std::array<Signal, QueuePair::kDepth> out;
    std::uint64_t flushed;  ///< the byte that a flush writes and reads
  };

  static_assert(sizeof(Mailboxes) == kConnectionPageEntries * kSmallPage.count);

  void add_queue_pair();
  Ticket transfer(ibv_wr_opcode opcode, Local local, Remote remote);
  void release_signals();
  void post();
  void await_signal(std::size_t mailbox);
  void complete(const ibv_wc& completion);
  std::string with_port_state(std::string_view cause);
  ibv_sge in_mailboxes(const void* address, std::size_t bytes) const;

  VerbsNic& nic_;
  std::size_t width_;  ///< queue pairs to the peer; one more, to itself, carries flushes
  int depth_;
  int ack_timeout_;
  bool gives_up_early_ = false;
  std::unique_ptr<Mailboxes> mailboxes_ = std::make_unique<Mailboxes>();
  std::unique_ptr<Region> mailbox_region_;
  VerbsHandle<ibv_cq> completions_;
  std::vector<QueuePair> pairs_;
  std::size_t next_pair_ = 0;
  std::deque<std::pair<Ticket, Signal>> held_signals_;
  std::uint64_t signals_released_ = 0;
  std::uint64_t signals_completed_ = 0;
};

}  // namespace lockstep::net
