// Moving bytes between hosts: one interface for RDMA verbs and TCP.
//
// Operations are one-sided and never block. They advance inside Nic::poll, at both ends. A NIC and
// everything made from it belong to one thread at a time, and the NIC must outlive the rest.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/net/interfaces.hpp"
#include "base/time.hpp"

namespace lockstep::net {

/// Known only to the members of one job.
using Secret = std::array<std::uint64_t, 2>;

struct Options {
  Secret secret{};
  std::string interfaces;  ///< NCCL_SOCKET_IFNAME
  std::string adapters;    ///< NCCL_IB_HCA
  int gid_index = -1;      ///< -1 chooses by type and address
  int ack_timeout = 20;    ///< 4.096 us times two to this power
  int retries = 7;
  int traffic_class = 0;
  int service_level = 0;
  bool relaxed_ordering = true;    ///< for the regions that allow it
  bool flushes = true;             ///< without them, Connection::flush does nothing
  std::uint64_t page_entries = 0;  ///< of each NIC's page table; 0 for the adapter's own figure
  std::chrono::milliseconds tcp_timeout{0};  ///< for unacknowledged bytes; 0 for the system's
  InterfaceHints interface_hints;
  std::chrono::milliseconds greeting_time{10'000};  ///< that a TCP caller has to show the secret
};

inline constexpr Bytes kSmallPage = 4_KiB;
inline constexpr Bytes kHugePage = 2_MiB;

/// How a NIC gets at memory.
enum class Access : std::uint8_t { host, dma_buf, peer_memory };

struct Memory {
  void* address = nullptr;
  Bytes bytes;
  Bytes page = kSmallPage;  ///< the smallest page under it
  Access access = Access::host;
  int dma_buf = -1;  ///< a descriptor, which the caller may close after registering
  Bytes dma_buf_offset;
  bool relaxed = true;  ///< PCIe may reorder the NIC's writes to it
};

/// A place in a peer's registered memory. Plain data, to be sent to whoever may use it.
struct Remote {
  std::uint64_t address = 0;
  std::uint64_t key = 0;

  friend Remote operator+(Remote place, Bytes offset) {
    return {place.address + offset.count, place.key};
  }
};

/// Memory that a NIC may read and write for as long as the object lives.
class Region {
 public:
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  virtual ~Region() = default;

  const Memory& memory() const { return memory_; }
  std::byte* data() const { return static_cast<std::byte*>(memory_.address); }
  Remote remote() const { return {reinterpret_cast<std::uintptr_t>(memory_.address), key()}; }
  bool holds(const void* address, Bytes bytes) const;

 protected:
  explicit Region(const Memory& memory) : memory_(memory) {}

 private:
  virtual std::uint64_t key() const = 0;

  Memory memory_;
};

/// A stretch of a region, which must outlive the operations on it.
struct Local {
  const Region* region;
  Bytes offset;
  Bytes bytes;

  std::byte* data() const { return region->data() + offset.count; }
};

/// A short message, whose meaning is the user's.
using Signal = std::array<std::uint64_t, 8>;

/// What one end of a connection must know of the other. Plain data.
using Address = std::vector<std::byte>;

/// Numbers a connection's operations from 1. Ticket{} is always done.
enum class Ticket : std::uint64_t {};

/// One end of a reliable connection. Once it has broken, `done` and `receive` throw a Failure
/// that names the NIC, the peer and the cause; other connections carry on.
class Connection {
 public:
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection() = default;

  /// Before `connect`: a path that is silent for about this long breaks the connection, even if the
  /// options would wait longer.
  virtual void give_up_after(std::chrono::milliseconds /*silence*/) {}
  virtual Address address() const = 0;
  /// Does not wait for the peer. Start no operation until the peer has called it too.
  virtual void connect(const Address& peer) = 0;

  /// Done when `from` may be reused, which may be before the bytes arrive.
  virtual Ticket write(Local from, Remote to) = 0;
  virtual Ticket read(Remote from, Local to) = 0;
  /// The peer receives signals in order, and each after the bytes of every earlier write.
  virtual Ticket signal(const Signal& message) = 0;
  /// Likewise, when somebody is waiting to reuse what the earlier writes came from.
  virtual Ticket signal_urgently(const Signal& message) { return signal(message); }
  /// A signal may overtake data on its way into GPU memory. When this is done, the GPU sees what
  /// was written to `landed` before the signals received so far. Host memory needs none.
  virtual Ticket flush(Local landed) = 0;
  /// Done when every earlier operation has reached the peer, so this end may close.
  virtual Ticket settle() = 0;

  /// Whether this operation and all before it are done.
  bool done(Ticket ticket) const;
  /// Whether every operation will reach the peer with no more polling, though some may not be done.
  virtual bool has_sent_all() const { return parts_left_.empty(); }
  /// Why there has long been no path, if the connection is still looking for one. Otherwise empty.
  const std::string& outage() const { return outage_; }
  /// Signals that arrived before the connection broke are still delivered.
  std::optional<Signal> receive();

 protected:
  /// `label` starts each error: "mlx5_0:1 to rank 3".
  explicit Connection(std::string label) : label_(std::move(label)) {}

  /// Numbers an operation, which is done after `finish` has been called `parts` times.
  Ticket issue(std::uint64_t parts);
  void finish(Ticket ticket);
  void deliver(const Signal& message) { inbox_.push_back(message); }
  /// Keeps the first cause.
  void fail(std::string_view cause);
  /// Likewise, for a message that has its own label.
  void fail_with(std::string message);
  void set_outage(std::string message) { outage_ = std::move(message); }
  bool failed() const { return failure_.has_value(); }
  const std::string& label() const { return label_; }

 private:
  void retire();

  std::string label_;
  std::uint64_t retired_ = 0;
  std::deque<std::uint64_t> parts_left_;  ///< of the operations after the retired ones
  std::deque<Signal> inbox_;
  std::optional<std::string> failure_;
  std::string outage_;
};

/// An open RDMA port, or a network interface that carries TCP.
class Nic {
 public:
  Nic() = default;
  Nic(const Nic&) = delete;
  Nic& operator=(const Nic&) = delete;
  virtual ~Nic() = default;

  /// Null if the NIC cannot get at GPU memory in the way that `memory.access` names. Throws
  /// Failure, with the figures and the remedies, at a limit on locked memory or page entries.
  virtual std::unique_ptr<Region> register_memory(const Memory& memory) = 0;

  /// Makes this end of a connection to `peer`, a name for errors. Both ends must have the same
  /// number of queue pairs, over which large transfers are spread. TCP uses one socket.
  virtual std::unique_ptr<Connection> open(std::string_view peer, int queue_pairs) = 0;

  /// Gives flushes a word of GPU memory that is not `relaxed`. Until then they only read back.
  virtual void flush_through(const std::shared_ptr<const Region>& /*word*/) {}

  /// Advances every connection. Returns whether anything happened.
  virtual bool poll() = 0;
};

struct Port {
  std::string device;        ///< "mlx5_0", "eth0"
  std::string name;          ///< "mlx5_0:1", "eth0"
  std::unique_ptr<Nic> nic;  ///< null if the port cannot be used
  std::string problem;       ///< why not
};

/// The RDMA ports that `options.adapters` selects, by name. Empty if rdma-core is not installed.
std::vector<Port> open_rdma_ports(const Options& options);

/// The interfaces that `options.interfaces` selects. Throws BadInput if there are none.
std::vector<Port> open_tcp_ports(const Options& options);

}  // namespace lockstep::net
