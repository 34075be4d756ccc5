// The proxy's two halves of a flow between hosts.
//
//   kernel -> staging FIFO -> Outflow ==network==> Inflow -> staging FIFO -> kernel
//
// The sender's slot is free once the connection is done with it. A receiver with a staging FIFO of
// its own is sent steps as far as its *credit* goes, which is its kernel's head. A step that lands
// in a shared staging FIFO, or in a user's buffer, must first be *invited* there.
#pragma once

#include <deque>

#include "runtime/proxy/staging_fifo.hpp"
#include "runtime/proxy/staging_layout.hpp"

namespace lockstep::runtime {

/// What one proxy signals to another.
struct Note {
  enum class Kind : std::uint8_t { hello, step, credit, invitation };

  Kind kind = Kind::hello;
  Protocol protocol{};
  std::uint16_t channel = 0;
  std::uint8_t narrowing = 0;
  bool invited = false;    ///< the step's payload went where it was invited
  std::uint64_t step = 0;  ///< for a credit, the steps consumed
  kernels::StepLabel label;
  net::Remote place;  ///< of an invitation

  net::Signal signal() const;
  static Note from(const net::Signal& signal);
};

/// A stretch of a user's buffer, with a hold on its registration.
struct Loan {
  std::shared_ptr<const net::Region> region;
  net::Local stretch{};
};

/// What the cursor says of a step.
struct ExpectedStep {
  Bytes bytes;
  Loan loan;  ///< without a region if the payload is in the slot
  bool offloaded = false;
};

struct ProxyCounters {
  std::uint64_t steps = 0;
  Bytes payload;
  Bytes unstaged;  ///< the part that the NIC took from a user's buffer

  ProxyCounters& operator+=(const ProxyCounters& more) {
    return *this = {steps + more.steps, payload + more.payload, unstaged + more.unstaged};
  }
};

class Outflow {
 public:
  /// `slot` is the size of the receiver's slots.
  Outflow(FlowId id, int nic, Bytes slot, Frame frame)
      : id_(id), nic_(nic), slot_(slot), frame_(frame) {}

  const FifoId& id() const { return id_.fifo; }
  int nic() const { return nic_; }
  const ProxyCounters& traffic() const { return traffic_; }

  /// Whether the receiver has said where its slots are. Remote{} says that it invites every step.
  bool aimed() const { return their_slots_.has_value(); }
  void aim_at(net::Remote slots) { their_slots_ = slots; }

  /// Takes the next step of `staging`, which the kernel has published. Throws Failure, with both
  /// sizes, unless it is the one expected.
  void take(StagingFifo& staging, const kernels::StepLabel& label, ExpectedStep expected);

  void hear(const Note& note);
  /// Sends what the receiver has room for, and frees what has been sent.
  bool advance(net::Connection& connection);
  bool busy() const { return !steps_.empty(); }
  bool has_unsent() const { return sent_ < traffic_.steps; }

 private:
  struct Step {
    kernels::StepLabel label;
    ExpectedStep expected;
    StagingFifo::Step staged;
    net::Ticket ticket{};
  };

  bool send(Step& step, net::Connection& connection);

  FlowId id_;
  int nic_;
  Bytes slot_;
  Frame frame_;
  std::optional<net::Remote> their_slots_;
  ProxyCounters traffic_;
  std::deque<Step> steps_;  ///< from the first that is not done on
  std::uint64_t done_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t credit_ = 0;
  std::deque<Note> invitations_;
};

class Inflow {
 public:
  /// Without a staging FIFO of its `own`, it invites every step.
  Inflow(FlowId id, int nic, StagingFifo* own) : id_(id), nic_(nic), own_(own) {}

  int nic() const { return nic_; }
  /// For Outflow::aim_at.
  net::Remote slots() const;

  /// The sender has its end, so it can be sent invitations.
  void meet_sender() { sender_exists_ = true; }
  /// Counts a step of the running launch, which its kernel takes from `staging`.
  void expect(StagingFifo& staging, ExpectedStep expected);

  void hear(const Note& note, net::Connection& connection);
  /// Sends invitations and credits, and publishes the steps that have landed.
  bool advance(net::Connection& connection);
  /// Whether a kernel needs steps that have not come.
  bool busy() const { return published_ < expected_; }

 private:
  struct Invitation {
    std::uint64_t step;
    ExpectedStep expected;
    StagingFifo::Step staged;

    net::Local place() const {
      return expected.offloaded ? expected.loan.stretch : staged.slot(expected.bytes);
    }
  };
  struct Arrival {
    kernels::StepLabel label;
    StagingFifo::Step staged;
    Loan loan;
    net::Ticket flush;
  };

  bool invite(net::Connection& connection);
  bool give_credit(net::Connection& connection);
  [[noreturn]] void refuse_staged(std::uint64_t step) const;

  FlowId id_;
  int nic_;
  StagingFifo* own_;
  bool sender_exists_ = false;
  std::uint64_t expected_ = 0;
  std::uint64_t arrived_ = 0;
  std::uint64_t published_ = 0;
  std::uint64_t credited_ = 0;
  std::deque<Invitation> invitations_;
  std::size_t invitations_sent_ = 0;  ///< at the front
  std::deque<Arrival> arrivals_;
};

}  // namespace lockstep::runtime
