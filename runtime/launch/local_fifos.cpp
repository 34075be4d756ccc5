#include "runtime/launch/local_fifos.hpp"

#include <algorithm>

#include "backend/shared_memory.hpp"
#include "model/names.hpp"

namespace lockstep::runtime {
namespace {

constexpr Bytes kFifoSlab = 32_MiB;
constexpr Bytes kHeadBytes = 256_B;

/// The slabs that this process has exported. An import within one process is only a pointer, so it
/// takes a share here: a receiver may still be returning a credit when its sender is destroyed.
class ExportedSlabs {
 public:
  static ExportedSlabs& instance() {
    static auto* const slabs = new ExportedSlabs;  // outlives communicators left open at exit
    return *slabs;
  }

  void add(const backend::MemoryHandle& handle, const std::shared_ptr<void>& owner) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(owners_, [](const auto& entry) { return entry.second.expired(); });
    owners_[handle.address] = owner;
  }

  std::shared_ptr<void> share(const backend::MemoryHandle& handle) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<void> owner = owners_[handle.address].lock();
    if (!owner) throw Failure("a peer's communicator was destroyed while connecting to it");
    return owner;
  }

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, std::weak_ptr<void>> owners_;
};

Rank other_end(const FifoId& fifo, bool sends) { return sends ? fifo.receiver : fifo.sender; }

}  // namespace

LocalFifos::LocalFifos(Mesh& mesh, backend::Device& device, const JobInfo& job)
    : mesh_(mesh),
      device_(device),
      fifo_bytes_(job.topology.capabilities().fifo_bytes),
      arena_(device,
             job.peer_access ? backend::MemoryKind::uncached : backend::MemoryKind::shared_host,
             kFifoSlab) {
  if (job.shares_context) {
    // Allocating later could wait for a peer's kernel, which is waiting for this rank's.
    const Topology& topology = job.topology;
    const int channels = std::min(topology.thread_block_budget(), topology.capabilities().channels);
    const std::size_t peers = topology.members(topology.place(mesh.rank()).node).size();
    Bytes channel;
    for (const Protocol protocol : every<Protocol>()) {
      channel += kernels::kHeadersBytes + slots_bytes(protocol) + kHeadBytes;
    }
    arena_.reserve(channel * peers * (channels + channels / 2));
  }
  mesh_.serve(Service::local_fifos,
              [this](Rank, std::string_view offers) { return answer(offers); });
}

Bytes LocalFifos::slots_bytes(Protocol protocol) const {
  return slot_bytes(fifo_bytes_[protocol]) * kFifoSlots;
}

LocalFifos::End& LocalFifos::end_of(const FifoId& fifo, bool sends) {
  End& end = ends_[{fifo, sends}];
  if (end.own.address == nullptr) {
    const Bytes slots = fifo.has_slots() ? slots_bytes(fifo.protocol) : 0_B;
    end.own = arena_.take(sends ? kHeadBytes : kernels::kHeadersBytes + slots);
  }
  return end;
}

LocalFifos::Offer LocalFifos::offer(const FifoId& fifo, bool sends) {
  const Allocation& own = end_of(fifo, sends).own;
  const backend::Memory& slab = arena_.slab_of(own);
  if (!exports_.contains(own.slab)) {
    const backend::MemoryHandle handle = device_.export_memory(slab.device, slab.size);
    ExportedSlabs::instance().add(handle, slab.owner);
    exports_[own.slab] = handle;
  }
  return {fifo, sends, exports_[own.slab], Bytes{std::uint64_t(own.address - slab.device)}};
}

void LocalFifos::accept(const Offer& offer) {
  backend::Memory& slab = imports_[{offer.slab.process, offer.slab.address}];
  if (slab.device == nullptr) {
    std::shared_ptr<void> share;
    if (backend::is_from_this_process(offer.slab))
      share = ExportedSlabs::instance().share(offer.slab);
    slab = device_.import_memory(offer.slab);
    if (share)
      slab.owner =
          std::make_shared<std::array<std::shared_ptr<void>, 2>>(std::array{share, slab.owner});
  }
  end_of(offer.fifo, !offer.sends).theirs = slab.on_device<std::byte>(offer.offset);
}

Packet LocalFifos::answer(std::string_view question) {
  const std::scoped_lock lock(mutex_);
  auto offers = unpack<std::vector<Offer>>(question);
  for (Offer& each : offers) {
    accept(each);
    each = offer(each.fifo, !each.sends);
  }
  return pack(offers);
}

/// A rank stops answering before it frees its FIFOs, so one that answers still has them.
bool LocalFifos::has_left(Rank peer) {
  const std::vector<Mesh::Question> no_offers{{peer, pack(std::vector<Offer>{})}};
  const Answer::Kind kind =
      mesh_.ask_all(Service::local_fifos, no_offers, mesh_.wait_limit()).front().kind;
  return kind == Answer::Kind::gone || kind == Answer::Kind::refused;
}

std::vector<kernels::Endpoint> LocalFifos::connect(std::span<const FifoUse> uses) {
  std::unique_lock lock(mutex_);
  std::map<Rank, std::vector<Offer>> wanted;
  for (const FifoUse& use : uses) {
    End& end = end_of(use.fifo, use.sends);
    if (use.fifo.sender == use.fifo.receiver) end.theirs = end_of(use.fifo, !use.sends).own.address;
    if (end.theirs != nullptr) continue;
    wanted[other_end(use.fifo, use.sends)].push_back(offer(use.fifo, use.sends));
  }
  std::vector<Mesh::Question> questions;
  questions.reserve(wanted.size());
  for (const auto& [peer, offers] : wanted) questions.push_back({peer, pack(offers)});

  lock.unlock();
  std::vector<Answer> answers = mesh_.ask_all(Service::local_fifos, questions, mesh_.wait_limit());
  lock.lock();

  for (std::size_t i = 0; i < answers.size(); ++i) {
    // The peer may have asked for the same FIFOs meanwhile, sent all it had to, and left.
    const auto joined = [&](const Offer& ours) { return end_of(ours.fifo, ours.sends).theirs; };
    if (std::ranges::all_of(wanted[questions[i].to], joined)) continue;
    const Packet body = mesh_.body_of(std::move(answers[i]), questions[i].to);
    try {
      for (const Offer& theirs : unpack<std::vector<Offer>>(body)) accept(theirs);
    } catch (const Failure& failure) {
      const Rank peer = questions[i].to;
      lock.unlock();
      const bool left = has_left(peer);
      lock.lock();
      if (!left || std::ranges::any_of(wanted[peer], &Offer::sends)) {
        throw Failure("{} has gone or is out of reach: {}", mesh_.describe(peer), failure.what());
      }
      // Answering connected the sender, so it may have filled our slots before it left. Nobody
      // will read the credits, and they go to a head of our own.
      for (const Offer& ours : wanted[peer]) {
        End& end = end_of(ours.fifo, /*sends=*/false);
        if (end.theirs == nullptr) end.theirs = end_of(ours.fifo, /*sends=*/true).own.address;
      }
    }
  }

  std::vector<kernels::Endpoint> endpoints;
  for (const FifoUse& use : uses) {
    const End& end = end_of(use.fifo, use.sends);
    std::byte* receivers = use.sends ? end.theirs : end.own.address;
    std::byte* senders = use.sends ? end.own.address : end.theirs;
    const Bytes slot = use.fifo.has_slots() ? slot_bytes(fifo_bytes_[use.fifo.protocol]) : 0_B;
    endpoints.push_back({.slots = receivers + kernels::kHeadersBytes.count,
                         .headers = reinterpret_cast<kernels::SlotHeader*>(receivers),
                         .head = reinterpret_cast<std::uint64_t*>(senders),
                         .slot_bytes = static_cast<std::uint32_t>(slot.count)});
  }
  return endpoints;
}

}  // namespace lockstep::runtime
