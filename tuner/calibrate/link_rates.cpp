#include "tuner/calibrate/link_rates.hpp"

#include <map>

#include "tuner/data/statistics.hpp"

namespace lockstep::tuner {
namespace {

/// The timed copies over one kind of link. Too few thread blocks cannot fill a link, so its rate is
/// taken from the number of thread blocks that did best.
class LinkCopies {
 public:
  void add(const TimedTransfer& copy, int width = 1) {
    by_thread_blocks_[copy.sub_executors].push_back(copy.rate() / width);
  }

  std::optional<Rate> rate() const {
    std::optional<Rate> best;
    for (const auto& [thread_blocks, rates] : by_thread_blocks_)
      best = std::max(best.value_or(Rate{}), low_median(rates));
    return best;
  }

 private:
  std::map<int, std::vector<Rate>> by_thread_blocks_;
};

/// 0 if no link joins the two, or if the copy shares it with copies to other GPUs.
int width_of(const Machine& machine, const TimedTransfer& copy) {
  if (machine.interconnect == Interconnect::nvswitch) return copy.load == Load::all_pairs ? 0 : 1;
  for (const GpuLink& link : machine.links) {
    if (link.from == copy.from.index && link.to == copy.to.index) return link.width;
  }
  return 0;
}

}  // namespace

std::vector<std::string> take_link_rates(Machine& machine,
                                         std::span<const TimedTransfer> transfers) {
  LinkCopies one_way;
  LinkCopies two_way;
  LinkCopies pcie;
  std::map<int, LinkCopies> nics;
  for (const TimedTransfer& copy : transfers) {
    if (copy.wrong.value_or(0) > 0 || copy.time <= Time{} || copy.bytes == 0_B) continue;
    if (copy.from == copy.to || copy.load == Load::mixed) continue;
    if (copy.from.part == Part::nic) nics[copy.from.index].add(copy);
    if (copy.executor != Executor::gpu || copy.from.part != Part::gpu) continue;
    if (copy.to.part == Part::cpu && copy.load == Load::alone) pcie.add(copy);
    if (const int width = width_of(machine, copy); width > 0 && copy.to.part == Part::gpu) {
      (copy.load == Load::alone ? one_way : two_way).add(copy, width);
    }
  }

  std::vector<std::string> taken;
  Performance& performance = machine.performance;
  if (one_way.rate() || two_way.rate()) {
    performance.gpu_link_rate = std::max(one_way.rate().value_or(performance.gpu_link_rate),
                                         two_way.rate().value_or(Rate{}));
    taken.emplace_back("gpu_link_gb_per_s");
  }
  if (const std::optional<Rate> rate = two_way.rate()) {
    performance.gpu_link_duplex = rate->bytes_per_s / performance.gpu_link_rate.bytes_per_s;
    taken.emplace_back("gpu_link_duplex");
  }
  if (const std::optional<Rate> rate = pcie.rate()) {
    performance.pcie_rate = *rate;
    taken.emplace_back("pcie_gb_per_s");
  }
  for (const auto& [nic, copies] : nics) {
    if (nic >= std::ssize(machine.nics)) continue;
    machine.nics[nic].rate = *copies.rate();
    taken.push_back(fmt::format("the rate of NIC {}", nic));
  }
  return taken;
}

}  // namespace lockstep::tuner
