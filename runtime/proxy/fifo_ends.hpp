// The proxy's two halves of a FIFO between hosts.
//
//   sending kernel -> slots, header -> Outflow ==network==> Inflow -> slots, header -> kernel
//
// Each host has eight slots. The sender's head passes a step once the NIC is done with it, and the
// receiver's head comes back as *credit*. A step whose payload lands in a user's buffer must first
// be *invited* there.
#pragma once

#include <deque>

#include "kernels/endpoint.hpp"
#include "model/plan/plan.hpp"
#include "runtime/proxy/staging_pool.hpp"

namespace lockstep::runtime {

/// What one proxy signals to another.
struct Note {
  enum class Kind : std::uint8_t { hello, step, credit, invitation };

  Kind kind = Kind::hello;
  Protocol protocol{};
  std::uint16_t channel = 0;
  bool invited = false;    ///< the step's payload went where it was invited
  std::uint64_t step = 0;  ///< for a credit, the steps consumed
  kernels::StepLabel label;
  net::Remote place;  ///< of an invitation

  net::Signal signal() const;
  static Note from(const net::Signal& signal);
};

/// The memory that a kernel and the proxy share for one end.
struct FifoMemory {
  StagingBuffer slots;
  kernels::SlotHeader* headers;
  std::uint64_t* head;
  kernels::Endpoint for_kernel;

  net::Local slot(std::uint64_t step, Bytes bytes) const;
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
  Outflow(FifoId id, int nic, const FifoMemory& memory, Frame frame)
      : id_(id), nic_(nic), memory_(memory), frame_(frame) {}

  const FifoId& id() const { return id_; }
  int nic() const { return nic_; }
  const FifoMemory& memory() const { return memory_; }
  const ProxyCounters& traffic() const { return traffic_; }
  void aim_at(net::Remote slots) { their_slots_ = slots; }

  /// The label of the next step, once the kernel has published it.
  std::optional<kernels::StepLabel> published() const;
  /// Takes that step. Throws Failure, with both sizes, unless it is the one expected.
  void take(const kernels::StepLabel& label, ExpectedStep expected);

  void hear(const Note& note);
  /// Sends what the receiver has room for, and frees what has been sent.
  bool advance(net::Connection& connection);
  bool busy() const { return !steps_.empty(); }

 private:
  struct Step {
    kernels::StepLabel label;
    ExpectedStep expected;
    net::Ticket ticket{};
  };

  bool send(Step& step, net::Connection& connection);

  FifoId id_;
  int nic_;
  FifoMemory memory_;
  Frame frame_;
  net::Remote their_slots_;
  ProxyCounters traffic_;
  std::deque<Step> steps_;  ///< from the head on
  std::uint64_t head_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t credit_ = 0;
  std::deque<Note> invitations_;
};

class Inflow {
 public:
  Inflow(FifoId id, int nic, const FifoMemory& memory) : id_(id), nic_(nic), memory_(memory) {}

  int nic() const { return nic_; }
  const FifoMemory& memory() const { return memory_; }

  /// The sender has its end, so it can be sent invitations.
  void meet_sender() { sender_exists_ = true; }
  /// Counts a step of the running launch, and invites it if it is offloaded.
  void expect(ExpectedStep expected);

  void hear(const Note& note, net::Connection& connection);
  /// Sends invitations and credits, and publishes the steps that have landed.
  bool advance(net::Connection& connection);
  /// Whether a kernel needs steps that have not come.
  bool busy() const { return published_ < expected_; }

 private:
  struct Invitation {
    std::uint64_t step;
    ExpectedStep expected;
  };
  struct Arrival {
    kernels::StepLabel label;
    Loan loan;
    net::Ticket flush;
  };

  bool give_credit(net::Connection& connection);
  [[noreturn]] void refuse_staged(std::uint64_t step) const;

  FifoId id_;
  int nic_;
  FifoMemory memory_;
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
