#include "runtime/launch/plan_loader.hpp"

namespace lockstep::runtime {
namespace {

constexpr Bytes kPlanSlab = 4_MiB;

/// Several arrays end to end, so that one copy takes them all to the device.
class Image {
 public:
  /// Returns where the array starts.
  template <typename T>
  std::size_t add(const std::vector<T>& records) {
    const std::size_t start = round_up(Bytes{bytes_.size()}, kPack).count;
    const std::span<const std::byte> added = std::as_bytes(std::span(records));
    bytes_.resize(start);
    bytes_.insert(bytes_.end(), added.begin(), added.end());
    return start;
  }

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
};

template <typename T>
T* stored_at(const Allocation& allocation, std::size_t offset = 0) {
  return reinterpret_cast<T*>(allocation.address + offset);
}

}  // namespace

PlanLoader::PlanLoader(Mesh& mesh, backend::Device& device, const JobInfo& job, RemoteFifos* remote)
    : topology_(job.topology),
      remote_(remote),
      local_(mesh, device, job),
      arena_(device, backend::MemoryKind::device, kPlanSlab),
      order_table_(stored_at<Rank>(arena_.store(std::as_bytes(topology_.order_table())))) {}

void PlanLoader::keep(std::span<const FifoUse> uses,
                      const std::vector<kernels::Endpoint>& endpoints) {
  auto* stored = stored_at<kernels::Endpoint>(arena_.store(std::as_bytes(std::span(endpoints))));
  for (const FifoUse& use : uses) endpoints_[{use.fifo, use.sends}] = stored++;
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
  std::vector<FifoUse> near = fifo_uses(plan);
  std::erase_if(near, [&](const FifoUse& use) {
    return !topology_.same_node(use.fifo.sender, use.fifo.receiver);
  });
  std::set<std::pair<FifoId, bool>> listed;
  std::vector<FifoUse> fresh;
  for (const FifoUse& use : near) {
    const std::pair end(use.fifo, use.sends);
    if (!endpoints_.contains(end) && listed.insert(end).second) fresh.push_back(use);
  }
  if (!fresh.empty()) keep(fresh, local_.connect(fresh));

  std::vector<kernels::Endpoint*> by_port(plan.ports.size());
  for (const FifoUse& use : near) by_port[use.port] = endpoints_.at({use.fifo, use.sends});
  if (remote_ != nullptr) add_proxied_endpoints(plan, by_port);
  return by_port;
}

std::shared_ptr<const LoadedPlan> PlanLoader::load(Plan plan, std::span<const Call> group) {
  Image image;
  const std::size_t thread_blocks = image.add(plan.thread_blocks);
  const std::size_t loops = image.add(plan.loops);
  const std::size_t instructions = image.add(plan.instructions);
  const std::size_t walks = image.add(plan.walks);
  const std::size_t ports = image.add(plan.ports);
  const std::size_t endpoints = image.add(endpoints_of(plan));
  const Allocation storage = arena_.store(image.bytes());

  const auto loaded = std::make_shared<LoadedPlan>();
  loaded->id = ++loaded_;
  for (const int call : plan.calls) loaded->calls.push_back(group[call]);
  loaded->plan = std::move(plan);
  loaded->program = {stored_at<ThreadBlock>(storage, thread_blocks),
                     stored_at<Loop>(storage, loops),
                     stored_at<Instruction>(storage, instructions),
                     stored_at<Walk>(storage, walks),
                     stored_at<Port>(storage, ports),
                     order_table_};
  loaded->endpoints = stored_at<kernels::Endpoint*>(storage, endpoints);
  loaded->packs = static_cast<std::uint32_t>(pieces_in(Bytes{image.bytes().size()}, kPack));
  loaded->storage = storage;
  if (remote_ != nullptr) remote_->retain(loaded);
  return loaded;
}

void PlanLoader::unload(const LoadedPlan& plan) {
  if (remote_ != nullptr) remote_->release(plan.id);
  arena_.give_back(plan.storage);
}

}  // namespace lockstep::runtime
