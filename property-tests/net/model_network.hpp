// Two hosts' NICs with no threads and no real time: nothing moves until the test says so.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>

#include "backend/net/plain_data.hpp"
#include "backend/net/transport.hpp"

namespace lockstep::test {

class ModelNic;
class ModelConnection;

struct ModelNetwork {
  using Clock = std::chrono::steady_clock;

  /// As RDMA does. Otherwise an operation is done once it has left, as with TCP.
  bool confirms_arrival = false;
  Clock::time_point now{};
  std::uint64_t last_id = 0;
  std::map<std::uint64_t, ModelConnection*> connections;
};

class ModelNic final : public net::Nic {
 public:
  explicit ModelNic(ModelNetwork& all) : network(all) {}

  std::unique_ptr<net::Region> register_memory(const net::Memory& memory) override {
    return std::make_unique<ModelRegion>(memory, keys.emplace_back(++network.last_id));
  }
  std::unique_ptr<net::Connection> open(std::string_view peer, int queue_pairs) override;
  bool poll() override { return false; }

  ModelNetwork& network;
  bool is_cut = false;
  std::vector<std::uint64_t> keys;  ///< no other NIC's are any good here
  int writes = 0;                   ///< that have come in

 private:
  class ModelRegion final : public net::Region {
   public:
    ModelRegion(const net::Memory& memory, std::uint64_t number) : Region(memory), key_(number) {}

   private:
    std::uint64_t key() const override { return key_; }
    std::uint64_t key_;
  };
};

/// An operation leaves, arrives and is confirmed in three moves. What a cut holds up arrives late
/// if the link comes back first.
class ModelConnection final : public net::Connection {
 public:
  explicit ModelConnection(ModelNic& nic)
      : Connection("a model NIC"), nic_(nic), id_(++nic.network.last_id) {
    nic_.network.connections[id_] = this;
  }
  ~ModelConnection() override { nic_.network.connections.erase(id_); }

  void give_up_after(std::chrono::milliseconds silence) override { patience_ = silence; }
  net::Address address() const override { return net::bytes_of(id_); }
  void connect(const net::Address& peer) override { peer_ = net::from_bytes<std::uint64_t>(peer); }
  net::Ticket write(net::Local from, net::Remote to) override {
    if (!nic_knows(nic_, from.region->remote().key)) throw std::logic_error("another NIC's region");
    return leaving_.emplace_back(Parcel{issue(1), from, to}).ticket;
  }
  net::Ticket signal(const net::Signal& message) override {
    return leaving_.emplace_back(Parcel{.ticket = issue(1), .signal = message}).ticket;
  }
  net::Ticket read(net::Remote /*from*/, net::Local /*to*/) override {
    throw std::logic_error("not modelled");
  }
  net::Ticket flush(net::Local /*landed*/) override { return {}; }
  net::Ticket settle() override { return issue(0); }

  /// Makes the nth kind of move, if it can.
  bool move(unsigned kind) {
    if (failed()) return false;
    if (kind % 3 == 0) return leave();
    if (travelling_.empty() && confirming_.empty()) return false;
    const auto far = nic_.network.connections.find(peer_);
    if (far == nic_.network.connections.end() || nic_.is_cut || far->second->nic_.is_cut)
      return time_out();
    silent_since_.reset();
    return kind % 3 == 1 ? arrive(*far->second) : confirm();
  }

 private:
  struct Parcel {
    net::Ticket ticket;
    net::Local from{};
    net::Remote to{};
    net::Signal signal{};
    std::vector<std::byte> bytes{};
  };

  static bool nic_knows(const ModelNic& nic, std::uint64_t key) {
    return std::ranges::count(nic.keys, key) > 0;
  }

  bool leave() {
    if (leaving_.empty()) return false;
    Parcel& parcel = travelling_.emplace_back(std::move(leaving_.front()));
    leaving_.pop_front();
    if (parcel.from.region != nullptr)
      parcel.bytes.assign(parcel.from.data(), parcel.from.data() + parcel.from.bytes.count);
    if (!nic_.network.confirms_arrival) finish(parcel.ticket);
    return true;
  }

  bool arrive(ModelConnection& far) {
    if (travelling_.empty()) return false;
    const Parcel& parcel = travelling_.front();
    if (parcel.bytes.empty()) {
      far.deliver(parcel.signal);
    } else {
      if (!nic_knows(far.nic_, parcel.to.key)) throw std::logic_error("another NIC's key");
      std::memcpy(reinterpret_cast<void*>(parcel.to.address), parcel.bytes.data(),
                  parcel.bytes.size());
      ++far.nic_.writes;
    }
    confirming_.push_back(parcel.ticket);
    travelling_.pop_front();
    return true;
  }

  bool confirm() {
    if (confirming_.empty()) return false;
    if (nic_.network.confirms_arrival) finish(confirming_.front());
    confirming_.pop_front();
    return true;
  }

  bool time_out() {
    if (!silent_since_) silent_since_ = nic_.network.now;
    if (nic_.network.now - *silent_since_ >= patience_) fail("timed out");
    return failed();
  }

  ModelNic& nic_;
  std::uint64_t id_;
  std::uint64_t peer_ = 0;
  std::chrono::milliseconds patience_{};
  std::optional<ModelNetwork::Clock::time_point> silent_since_;
  std::deque<Parcel> leaving_;
  std::deque<Parcel> travelling_;
  std::deque<net::Ticket> confirming_;
};

inline std::unique_ptr<net::Connection> ModelNic::open(std::string_view /*peer*/,
                                                       int /*queue_pairs*/) {
  return std::make_unique<ModelConnection>(*this);
}

}  // namespace lockstep::test
