// One port of an RDMA device.
#pragma once

#include <chrono>
#include <vector>

#include "backend/net/page_budget.hpp"
#include "backend/net/transport.hpp"
#include "backend/net/verbs/library.hpp"

namespace lockstep::net {

class VerbsConnection;

/// What a connection needs to know of its port.
struct VerbsPort {
  std::string name;
  std::uint8_t number;
  ibv_device_attr limits;
  ibv_port_attr attributes;
  ibv_gid_entry gid;
  Options options;
};

/// The limit and its remedies, if it may be why a call that pins memory failed with `error`.
std::optional<std::string> locked_memory_limit(int error);

class VerbsNic final : public Nic {
 public:
  /// Throws Failure if the port is down or has no address.
  VerbsNic(ibv_device* device, int port, const Options& options);

  std::unique_ptr<Region> register_memory(const Memory& memory) override;
  std::unique_ptr<Connection> open(std::string_view peer, int queue_pairs) override;
  void flush_through(const std::shared_ptr<const Region>& word) override { flush_word_ = word; }
  bool poll() override;

 private:
  friend class VerbsConnection;

  /// Why the port cannot carry traffic now, if it cannot.
  std::optional<std::string> trouble();
  ibv_gid_entry choose_gid() const;
  std::string explain_refusal(const Memory& memory, int error) const;
  bool take_events();

  VerbsHandle<ibv_context> context_;
  VerbsHandle<ibv_pd> domain_;
  std::shared_ptr<const Region> flush_word_;
  VerbsPort port_;
  std::uint64_t page_budget_;
  std::vector<VerbsConnection*> connections_;
  std::chrono::steady_clock::time_point events_due_;
};

class VerbsRegion final : public Region {
 public:
  VerbsRegion(const Memory& memory, std::unique_ptr<PageCharge> charge, VerbsHandle<ibv_mr> handle)
      : Region(memory), charge_(std::move(charge)), handle_(std::move(handle)) {}

  std::uint32_t local_key() const { return handle_->lkey; }

 private:
  std::uint64_t key() const override { return handle_->rkey; }

  std::unique_ptr<PageCharge> charge_;
  VerbsHandle<ibv_mr> handle_;
};

}  // namespace lockstep::net
