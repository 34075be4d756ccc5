// Failover. A *bond* is a rank's NICs, made to stand in for each other.
//
// Each of its NICs has the transport's interface, so FIFOs and puts do not know of it. A connection
// that one of them opens has a *home*: that NIC, and the one that its peer opened the other end on.
// A *path* is any such pair, and a *lane* is a real connection over one. While all is well there is
// one lane, at home. When it breaks, the connection takes a *detour* of one or more lanes, sends
// again what the peer has not received, and goes home once that works again.
//
// bonded_connection.hpp has the protocol.
#pragma once

#include <functional>
#include <future>
#include <map>

#include "backend/net/transport.hpp"
#include "base/log.hpp"
#include "runtime/bootstrap/exchange.hpp"

namespace lockstep::runtime {

class BondedConnection;
class BondedRegion;

/// Like a NIC, it belongs to one thread at a time, and must outlive what is made from it.
class Bond {
 public:
  using Clock = std::chrono::steady_clock;

  struct Surroundings {
    Rank self{};
    std::string owner;               ///< "rank 3 (host node17)"
    std::vector<std::string> names;  ///< of the NICs
    /// Called until it has given the NIC, which must outlive the bond. It may throw Failure.
    std::function<net::Nic&(int number)> open;
    /// Takes a question to `answer` of the peer's bond. Silence means that no route leads there.
    std::function<std::future<Answer>(Rank peer, Packet question)> ask;
    /// How long a path may be silent. 0 switches failover off.
    std::chrono::milliseconds patience{};
    bool confirms_arrival = false;  ///< a write that is done has reached the peer, as with RDMA
    bool crosses_rails = true;      ///< a NIC reaches those with other numbers
    Log log;
    std::function<Clock::time_point()> now = Clock::now;
  };

  explicit Bond(Surroundings surroundings);
  Bond(const Bond&) = delete;
  Bond& operator=(const Bond&) = delete;
  ~Bond();

  /// Without failover, or with no other NIC to go to, this is the real one. The last word of a
  /// signal is the bond's.
  net::Nic& nic(int number);
  /// Advances the NICs that are in use, and the connections. Returns whether anything happened.
  bool poll();
  /// Throws Failure if the connection that it is about has closed.
  Packet answer(std::string_view question);

 private:
  friend class BondedConnection;
  friend class BondedRegion;
  class Member;

  int nics() const { return static_cast<int>(around_.names.size()); }
  net::Nic& real_nic(int number);
  /// The key by which NIC `number` knows the region that peers know by `key`. 0 if it cannot.
  std::uint64_t translate(std::uint64_t key, int number) const;
  /// How many lanes a detour from this NIC may have.
  int detour_width(int home) const;
  void report(const std::string& event);

  Surroundings around_;
  std::vector<net::Nic*> real_nics_;  ///< null until first used
  std::vector<std::unique_ptr<Member>> members_;
  std::uint64_t last_id_ = 0;  ///< of regions and connections
  std::map<std::uint32_t, const BondedRegion*> regions_;
  std::map<std::uint64_t, BondedConnection*> connections_;
  std::vector<int> connections_by_home_;
  Clock::time_point quiet_until_;
};

/// Memory that is registered with one NIC, and with others once a detour needs it. So a healthy
/// job uses no more page-table entries than it would without failover.
class BondedRegion final : public net::Region {
 public:
  /// `first` is the registration with NIC `number`, which is `home` unless that would not open.
  BondedRegion(Bond& bond, int home, int number, std::unique_ptr<net::Region> first);
  ~BondedRegion() override;

  /// Null if that NIC cannot reach the memory.
  const net::Region* on(int nic) const;

  /// A key has the region's number above the home NIC's own key, so a lane at home need not ask.
  static std::uint32_t number_in(std::uint64_t key) {
    return static_cast<std::uint32_t>(key >> 32U);
  }
  static std::uint64_t home_key_in(std::uint64_t key) { return key & 0xffffffffU; }

 private:
  std::uint64_t key() const override { return key_; }

  Bond& bond_;
  std::uint64_t key_;
  int dma_buf_ = -1;  ///< our own copy of the descriptor, for those later registrations
  mutable std::vector<std::unique_ptr<net::Region>> by_nic_;
  mutable std::vector<bool> refused_;  ///< by NIC
};

}  // namespace lockstep::runtime
