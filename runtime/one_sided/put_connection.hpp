// The two ends of a *line*, the connection that carries one rank's puts to another.
//
// The sender writes a piece of a put and then sends a *descriptor* that describes it. The receiver
// lands the piece, returns an *ack*, and counts the signal if the descriptor has one. Where a NIC
// cannot reach either rank's window, the pieces pass through a few slots of host memory at both
// ends.
#pragma once

#include <deque>

#include "runtime/one_sided/exposure.hpp"

namespace lockstep::runtime {

/// A one_sided::Put, placed in windows. With no bytes it has no windows.
struct Delivery {
  Rank peer{};
  std::uint32_t source = 0;  ///< SymmetricWindow::number
  Bytes from;
  std::uint32_t target = 0;
  Bytes to;
  Bytes bytes;
  bool signals = false;
};

/// Where a receiver wants the bytes for one of its windows.
struct Landing {
  net::Remote place;
  bool staged = false;  ///< `place` is its slots
};

struct PutDescriptor {
  std::uint32_t window = 0;
  bool staged = false;
  bool signals = false;
  Bytes offset;
  Bytes bytes;
};

/// What both ends have.
class PutConnectionEnd {
 public:
  PutConnectionEnd(Exposure& exposure, int nic, std::string_view peer, int queue_pairs)
      : exposure_(exposure), nic_(nic), connection_(exposure.nic(nic).open(peer, queue_pairs)) {}

  net::Connection& connection() const { return *connection_; }
  int nic() const { return nic_; }

 protected:
  static constexpr std::uint64_t kSlots = 4;
  static constexpr Bytes kSlotBytes = 512_KiB;

  /// The slot of the line's nth descriptor. The first call allocates them.
  net::Local slot(std::uint64_t descriptor, Bytes bytes);
  Exposure& exposure() const { return exposure_; }

 private:
  Exposure& exposure_;
  int nic_;
  std::vector<std::byte> slots_;
  std::unique_ptr<net::Region> slots_region_;
  std::unique_ptr<net::Connection> connection_;
};

class PutSender : public PutConnectionEnd {
 public:
  using PutConnectionEnd::PutConnectionEnd;

  /// By target window, and whether this end's NIC reaches the source.
  std::map<std::pair<std::uint32_t, bool>, Landing> landings;

  void take(const Delivery& delivery) { unsent_.push_back(delivery); }
  /// Returns whether anything happened. Throws Failure if the line breaks while it is busy.
  bool advance();
  bool busy() const { return !unsent_.empty() || !unconfirmed_.empty(); }

 private:
  /// Returns false if the piece must wait for acks.
  bool send_piece(Delivery& rest);

  std::deque<Delivery> unsent_;
  std::deque<std::shared_ptr<const net::Region>>
      unconfirmed_;  ///< each descriptor's hold on its source
  std::uint64_t descriptors_ = 0;
};

class PutReceiver : public PutConnectionEnd {
 public:
  using PutConnectionEnd::PutConnectionEnd;

  Landing landing(std::uint32_t window, bool must_stage);
  /// Adds the signals that have come to `counter`. Returns whether anything happened.
  bool advance(std::uint64_t& counter);

 private:
  struct Arrival {
    PutDescriptor descriptor;
    std::shared_ptr<const net::Region> region;
    net::Ticket ticket{};  ///< of its flush, and then of its ack
  };

  std::optional<net::Signal> next_descriptor();
  Arrival land(const PutDescriptor& descriptor);
  bool done(net::Ticket ticket);

  std::deque<Arrival> flushing_;
  std::deque<Arrival> confirming_;
  std::uint64_t descriptors_ = 0;
  bool closed_ = false;
};

}  // namespace lockstep::runtime
