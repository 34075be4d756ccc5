#include "runtime/launch/plan_loader.hpp"

#include <algorithm>
#include <bit>

namespace lockstep::runtime {
namespace {

constexpr Bytes kPlanSlab = 4_MiB;

template <typename T>
T* stored_at(const Allocation& allocation) {
  return reinterpret_cast<T*>(allocation.address);
}

}  // namespace

PlanLoader::PlanLoader(Mesh& mesh, backend::Device& device, const JobInfo& job, RemoteFifos* remote)
    : topology_(job.topology),
      remote_(remote),
      local_(mesh, device, job),
      device_(device),
      arena_(device, backend::MemoryKind::device, kPlanSlab),
      setting_{topology_.order_table(),
               stored_at<Rank>(arena_.store(std::as_bytes(topology_.order_table()))),
               topology_.ranks()} {
  // Allocating later could wait for a peer's kernel, which is waiting for this rank's.
  if (job.shares_context) reserve_scratch(kMaxScratch);
  // The CPU has no use for short kernels: its interpreter costs little, and copies with memcpy.
  if (!device.info().is_gpu() || topology_.nodes() > 1 || topology_.ranks() > kShortRanks) return;
  setting_.endpoint_table = stored_at<kernels::Endpoint>(
      arena_.take(Bytes{sizeof(kernels::Endpoint)} * kernels::kEndpointTableSize));
}

/// A communicator's launches run one after another, so its plans can all use the same scratch.
/// Those that were loaded before it grew keep the smaller one.
void PlanLoader::reserve_scratch(Bytes size) {
  if (size <= scratch_bytes_) return;
  scratch_bytes_ = {std::bit_ceil(size.count)};
  setting_.scratch = arena_.take(scratch_bytes_).address;
}

void PlanLoader::keep(std::span<const FifoUse> uses,
                      const std::vector<kernels::Endpoint>& endpoints) {
  kernels::Endpoint* table = setting_.endpoint_table;
  const auto in_table = [&](const FifoUse& use) {
    return table != nullptr && use.fifo.has_slots();
  };
  auto* fresh =
      std::ranges::all_of(uses, in_table)
          ? nullptr
          : stored_at<kernels::Endpoint>(arena_.take(Bytes{std::span(endpoints).size_bytes()}));
  std::map<kernels::Endpoint*, kernels::Endpoint> by_place;
  for (std::size_t i = 0; i < uses.size(); ++i) {
    const auto& [fifo, sends, thread_block, port] = uses[i];
    kernels::Endpoint* place =
        !in_table(uses[i]) ? fresh + i
                           : table + kernels::place_in_table(fifo.protocol, fifo.channel, sends,
                                                             sends ? fifo.receiver : fifo.sender);
    by_place[endpoints_[{fifo, sends}] = place] = endpoints[i];
  }
  // One copy for each run of neighbours. What lies between two runs may be in use.
  for (auto next = by_place.begin(); next != by_place.end();) {
    kernels::Endpoint* first = next->first;
    std::vector<kernels::Endpoint> run;
    for (; next != by_place.end() && next->first == first + run.size(); ++next)
      run.push_back(next->second);
    const std::span bytes = std::as_bytes(std::span(run));
    device_.copy_now({reinterpret_cast<std::byte*>(first), bytes.data(), Bytes{bytes.size()}});
  }
}

void PlanLoader::add_proxied_endpoints(const Plan& plan, std::vector<kernels::Endpoint*>& by_port) {
  const std::vector<kernels::Endpoint> ends = remote_->connect(plan);
  std::vector<kernels::Endpoint> fresh;
  for (const kernels::Endpoint& end : ends) {
    if (end.headers != nullptr && proxied_.try_emplace(end.headers).second) fresh.push_back(end);
  }
  if (!fresh.empty()) {
    auto* stored = stored_at<kernels::Endpoint>(arena_.store(std::as_bytes(std::span(fresh))));
    for (const kernels::Endpoint& end : fresh) proxied_[end.headers] = stored++;
  }
  for (std::size_t port = 0; port < ends.size(); ++port) {
    if (ends[port].headers != nullptr) by_port[port] = proxied_[ends[port].headers];
  }
}

std::vector<kernels::Endpoint*> PlanLoader::endpoints_of(const Plan& plan) {
  std::vector<kernels::Endpoint*> by_port(plan.ports.size());
  std::set<std::pair<FifoId, bool>> listed;
  std::vector<FifoUse> unopened;
  std::vector<FifoUse> fresh;  // the first use of each of those ends
  for (const FifoUse& use : fifo_uses(plan)) {
    if (!topology_.same_node(use.fifo.sender, use.fifo.receiver)) continue;
    const std::pair end(use.fifo, use.sends);
    if (const auto open = endpoints_.find(end); open != endpoints_.end()) {
      by_port[use.port] = open->second;
      continue;
    }
    unopened.push_back(use);
    if (listed.insert(end).second) fresh.push_back(use);
  }
  if (!fresh.empty()) keep(fresh, local_.connect(fresh));
  for (const FifoUse& use : unopened) by_port[use.port] = endpoints_.at({use.fifo, use.sends});
  if (remote_ != nullptr) add_proxied_endpoints(plan, by_port);
  return by_port;
}

std::shared_ptr<const LoadedPlan> PlanLoader::load(Plan plan, std::span<const Call> group) {
  const auto loaded = std::make_shared<LoadedPlan>();
  reserve_scratch(scratch_end(plan));
  loaded->on_device = {plan, endpoints_of(plan), setting_, [&](std::span<const std::byte> image) {
                         return (loaded->storage = arena_.store(image)).address;
                       }};
  loaded->id = ++loaded_;
  for (const int call : plan.calls) loaded->calls.push_back(group[call]);
  loaded->plan = std::move(plan);
  if (remote_ != nullptr) remote_->retain(loaded);
  return loaded;
}

void PlanLoader::unload(const LoadedPlan& plan) {
  if (remote_ != nullptr) remote_->release(plan.id);
  if (plan.storage.address != nullptr) arena_.give_back(plan.storage);
}

}  // namespace lockstep::runtime
