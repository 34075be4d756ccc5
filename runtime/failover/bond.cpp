#include "runtime/failover/bond.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "runtime/failover/bonded_connection.hpp"

namespace lockstep::runtime {
namespace {

/// A NIC with few connections splits each over the other NICs. One with many deals them out whole,
/// which spreads the load as well and takes no more queue pairs than before.
constexpr int kLanesForOneNic = 32;

/// A dead NIC moves many connections at once. Only the first is announced to those who keep no log.
constexpr int kPatiencesBetweenAnnouncements = 2;

}  // namespace

class Bond::Member final : public net::Nic {
 public:
  Member(Bond& bond, int number) : bond_(bond), number_(number) {}

  std::unique_ptr<net::Region> register_memory(const net::Memory& memory) override {
    const int number = first_that_opens();
    std::unique_ptr<net::Region> first = bond_.real_nic(number).register_memory(memory);
    if (!first) return nullptr;
    return std::make_unique<BondedRegion>(bond_, number_, number, std::move(first));
  }

  std::unique_ptr<net::Connection> open(std::string_view peer, int queue_pairs) override {
    return std::make_unique<BondedConnection>(bond_, number_, peer, queue_pairs);
  }

  bool poll() override { return bond_.poll(); }

 private:
  int first_that_opens() const {
    for (int step = 0; step < bond_.nics(); ++step) {
      try {
        const int number = (number_ + step) % bond_.nics();
        bond_.real_nic(number);
        return number;
      } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): if none opens, the caller hears
      }
    }
    return number_;
  }

  Bond& bond_;
  int number_;
};

Bond::Bond(Surroundings surroundings)
    : around_(std::move(surroundings)), real_nics_(nics()), connections_by_home_(nics()) {
  if (around_.patience.count() == 0 || nics() < 2) return;
  for (int number = 0; number < nics(); ++number) {
    members_.push_back(std::make_unique<Member>(*this, number));
  }
}

Bond::~Bond() = default;

net::Nic& Bond::nic(int number) {
  return members_.empty() ? real_nic(number) : *members_.at(number);
}

net::Nic& Bond::real_nic(int number) {
  net::Nic*& known = real_nics_.at(number);
  if (known == nullptr) known = &around_.open(number);
  return *known;
}

bool Bond::poll() {
  bool progressed = false;
  for (net::Nic* real : real_nics_) progressed |= real != nullptr && real->poll();
  if (connections_.empty()) return progressed;
  const Clock::time_point now = around_.now();
  for (const auto& [id, connection] : connections_) progressed |= connection->advance(now);
  return progressed;
}

Packet Bond::answer(std::string_view question) {
  Unpacker fields(question);
  const auto found = connections_.find(fields.take<std::uint64_t>());
  if (found == connections_.end()) throw Failure("it has closed the connection");
  return found->second->answer(fields);
}

std::uint64_t Bond::translate(std::uint64_t key, int number) const {
  const auto found = regions_.find(BondedRegion::number_in(key));
  const net::Region* region = found != regions_.end() ? found->second->on(number) : nullptr;
  return region != nullptr ? region->remote().key : 0;
}

int Bond::detour_width(int home) const {
  return std::clamp(kLanesForOneNic / connections_by_home_[home], 1, nics());
}

void Bond::report(const std::string& event) {
  const Clock::time_point now = around_.now();
  if (now < quiet_until_) return around_.log.warn("{}", event);
  quiet_until_ = now + around_.patience * kPatiencesBetweenAnnouncements;
  around_.log.announce(LogLevel::warn, event);
}

BondedRegion::BondedRegion(Bond& bond, int home, int number, std::unique_ptr<net::Region> first)
    : Region(first->memory()),
      bond_(bond),
      key_(++bond.last_id_ << 32U | (number == home ? first->remote().key : 0)),
      by_nic_(bond.nics()),
      refused_(bond.nics()) {
  if (memory().access == net::Access::dma_buf) {
    dma_buf_ = fcntl(memory().dma_buf, F_DUPFD_CLOEXEC, 0);
  }
  by_nic_[number] = std::move(first);
  bond_.regions_[number_in(key_)] = this;
}

BondedRegion::~BondedRegion() {
  bond_.regions_.erase(number_in(key_));
  if (dma_buf_ >= 0) close(dma_buf_);
}

const net::Region* BondedRegion::on(int nic) const {
  if (by_nic_[nic] || refused_[nic]) return by_nic_[nic].get();
  net::Memory again = memory();
  again.dma_buf = dma_buf_;
  try {
    net::Nic& real = bond_.real_nic(nic);
    refused_[nic] = true;  // it is asked once, unless it did not even open
    by_nic_[nic] = real.register_memory(again);
  } catch (const Failure& failure) {
    bond_.around_.log.warn("{}; no detour can use that NIC", failure.what());
  }
  return by_nic_[nic].get();
}

}  // namespace lockstep::runtime
