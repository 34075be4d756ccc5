// Two NICs in one process, joined by a connection, each with some registered memory.
#pragma once

#include <gmock/gmock.h>

#include <chrono>
#include <functional>
#include <numeric>
#include <thread>

#include "backend/net/transport.hpp"
#include "base/error.hpp"

namespace lockstep::net {

inline constexpr Secret kTestSecret{0x0123456789abcdef, 0xfedcba9876543210};

inline std::unique_ptr<Nic> loopback_nic(Secret secret = kTestSecret) {
  return std::move(open_tcp_ports({.secret = secret, .interfaces = "=lo"}).at(0).nic);
}

inline std::unique_ptr<Nic> soft_roce_nic(int number, Options options = {}) {
  options.adapters = "=rxe" + std::to_string(number);
  return std::move(open_rdma_ports(options).at(0).nic);
}

/// The message of the Failure that `action` throws.
inline std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Failure& failure) {
    return failure.what();
  }
  return "no failure";
}

struct WireEnd {
  static constexpr std::size_t kWords = std::size_t{128} * 1024;

  WireEnd(std::unique_ptr<Nic> opened, std::string_view peer, int queue_pairs, std::uint64_t first)
      : nic(std::move(opened)),
        region(nic->register_memory({words.data(), 8_B * kWords})),
        connection(nic->open(peer, queue_pairs)) {
    std::iota(words.begin(), words.end(), first);
  }

  Local stretch(std::size_t word, std::size_t count) const {
    return {region.get(), 8_B * word, 8_B * count};
  }
  Remote at(std::size_t word) const { return region->remote() + 8_B * word; }

  std::vector<std::uint64_t> words = std::vector<std::uint64_t>(kWords);
  std::unique_ptr<Nic> nic;
  std::unique_ptr<Region> region;
  std::unique_ptr<Connection> connection;
};

struct Wire {
  /// Word i starts as i at the near end, and as kFar + i at the far one.
  static constexpr std::uint64_t kFar = 1'000'000'000;

  Wire(std::unique_ptr<Nic> first, std::unique_ptr<Nic> second, int queue_pairs = 1)
      : near(std::move(first), "the far end", queue_pairs, 0),
        far(std::move(second), "the near end", queue_pairs, kFar) {}

  void connect() const {
    near.connection->connect(far.connection->address());
    far.connection->connect(near.connection->address());
  }

  void run_until(const std::function<bool()>& condition) const {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
    while (!condition()) {
      if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("timed out");
      const bool busy = near.nic->poll();
      if (!far.nic->poll() && !busy) std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

  void finish(Ticket ticket) const {
    run_until([&] { return near.connection->done(ticket); });
  }

  Signal next_signal(const WireEnd& end) const {
    std::optional<Signal> signal;
    run_until([&] { return (signal = end.connection->receive()).has_value(); });
    return *signal;
  }

  WireEnd near;
  WireEnd far;
};

}  // namespace lockstep::net
