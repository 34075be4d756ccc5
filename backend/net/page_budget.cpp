#include "backend/net/page_budget.hpp"

#include <map>
#include <mutex>

#include "model/names.hpp"

namespace lockstep::net {
namespace {

struct PageLedger {
  std::mutex mutex;
  std::map<std::string, std::uint64_t> in_use;
};

/// Never destroyed: a communicator may be closed while the process exits.
PageLedger& page_ledger() {
  static auto* const ledger = new PageLedger;
  return *ledger;
}

}  // namespace

std::uint64_t page_entries(const Memory& memory) {
  const Bytes start{reinterpret_cast<std::uintptr_t>(memory.address)};
  return pieces_in(start % memory.page + memory.bytes, memory.page);
}

PageCharge::PageCharge(std::string nic, const Memory& memory, std::uint64_t budget)
    : nic_(std::move(nic)), entries_(page_entries(memory)) {
  const std::scoped_lock lock(page_ledger().mutex);
  std::uint64_t& used = page_ledger().in_use[nic_];
  if (used + entries_ > budget) {
    throw Failure(
        "{}: registering {} on {} pages needs {} page-table entries, but this process already "
        "holds {} of the NIC's {}; {}",
        nic_, readable(memory.bytes), readable(memory.page), entries_, used, budget,
        kPageEntryRemedies);
  }
  used += entries_;
}

PageCharge::~PageCharge() {
  const std::scoped_lock lock(page_ledger().mutex);
  page_ledger().in_use[nic_] -= entries_;
}

std::uint64_t PageCharge::in_use(const std::string& nic) {
  const std::scoped_lock lock(page_ledger().mutex);
  return page_ledger().in_use[nic];
}

}  // namespace lockstep::net
