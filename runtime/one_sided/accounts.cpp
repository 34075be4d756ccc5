#include "runtime/one_sided/accounts.hpp"

#include "backend/shared_memory.hpp"

namespace lockstep::runtime {
namespace {

constexpr Bytes kCounterBytes{sizeof(std::uint64_t)};

/// A rank may signal one that has left without waiting for it. A mapping keeps another process's
/// memory alive for that, and a hold from here keeps this process's.
struct OpenAccounts {
  std::mutex mutex;
  std::map<std::uint64_t, std::weak_ptr<void>> by_address;
};

OpenAccounts& open_accounts() {
  static auto* const open = new OpenAccounts;
  return *open;
}

}  // namespace

Accounts::Accounts(Mesh& mesh, backend::Device& device, const JobInfo& job)
    : mesh_(mesh),
      device_(device),
      accounts_bytes_(Bytes{sizeof(kernels::Account)} * mesh.ranks()),
      accounts_(device.allocate(accounts_bytes_ + kCounterBytes, backend::MemoryKind::uncached)),
      postbox_(device.allocate(kCounterBytes * (1 + mesh.ranks()), backend::MemoryKind::pinned)) {
  const backend::MemoryHandle own = device.export_memory(accounts_.device, accounts_.size);
  OpenAccounts& open = open_accounts();
  std::unique_lock lock(open.mutex);
  std::erase_if(open.by_address, [](const auto& entry) { return entry.second.expired(); });
  open.by_address[own.address] = accounts_.owner;
  lock.unlock();

  const std::vector<Packet> handles = mesh.all_gather("sharing signal counters", pack(own));
  lock.lock();
  for (const Rank peer : job.topology.members(job.topology.place(mesh.rank()).node)) {
    const auto handle = unpack<backend::MemoryHandle>(handles[index(peer)]);
    const bool here = backend::is_from_this_process(handle);
    if (!job.peer_access || !(here || handle.route != backend::MemoryHandle::Route::none)) continue;
    neighbours_[peer] = {handle, here ? open.by_address[handle.address].lock() : nullptr};
  }
  neighbours_[mesh.rank()].mapping = accounts_;
}

kernels::Signals Accounts::blank_signals() const {
  return {.accounts = accounts_.on_device<kernels::Account>(),
          .proxied = postbox_.on_device<std::uint64_t>(kCounterBytes),
          .abandoned = accounts_.on_device<std::uint64_t>(accounts_bytes_),
          .doorbell = postbox_.on_device<std::uint64_t>()};
}

Postbox Accounts::postbox() const {
  return {postbox_.on_host<std::uint64_t>(), postbox_.on_host<std::uint64_t>(kCounterBytes)};
}

std::uint64_t* Accounts::counter_at(Rank peer) {
  Neighbour& neighbour = neighbours_.at(peer);
  try {
    if (neighbour.mapping.device == nullptr)
      neighbour.mapping = device_.import_memory(neighbour.handle);
  } catch (const Failure& failure) {
    throw Failure("{} has gone or is out of reach: {}", mesh_.describe(peer), failure.what());
  }
  return &neighbour.mapping.on_device<kernels::Account>()[index(mesh_.rank())].received;
}

}  // namespace lockstep::runtime
