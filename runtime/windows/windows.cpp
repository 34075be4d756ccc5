#include "runtime/windows/windows.hpp"

#include <algorithm>

#include "backend/shared_memory.hpp"
#include "base/hash.hpp"
#include "model/names.hpp"
#include "runtime/diagnosis/call_log.hpp"

namespace lockstep::runtime {
namespace {

struct WindowPart {
  backend::MemoryHandle handle;
  bool for_collectives = false;
};

bool is_window(std::uint64_t address, Bytes size) {
  return address != 0 && address % Windows::kAlignment.count == 0 && size > 0_B;
}

/// Collective. Every rank's part, or BadInput on every rank.
std::vector<WindowPart> gather_parts(Mesh& mesh, const WindowPart& mine) {
  std::vector<WindowPart> parts;
  for (const Packet& packet : mesh.all_gather("ncclCommWindowRegister", pack(mine))) {
    const backend::MemoryHandle& handle = parts.emplace_back(unpack<WindowPart>(packet)).handle;
    if (is_window(handle.address, handle.size)) continue;
    throw BadInput("rank {} has a window of {} at {:#x}: it needs memory on a {} boundary",
                   parts.size() - 1, readable(handle.size), handle.address,
                   readable(Windows::kAlignment));
  }
  return parts;
}

BadInput not_a_window(const void* handle) {
  return BadInput("{} is not a window of this communicator, or has been deregistered or freed",
                  handle);
}

bool can_map(const JobInfo& job, Rank self, Rank peer, const backend::MemoryHandle& handle) {
  return job.peer_access && job.topology.same_node(self, peer) &&
         (handle.route != backend::MemoryHandle::Route::none ||
          backend::is_from_this_process(handle));
}

}  // namespace

void Windows::add(const std::shared_ptr<SymmetricWindow>& window, std::byte* start, Bytes size,
                  bool for_collectives) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_[window.get()] = {window};
  lock.unlock();
  WindowPart mine{{.address = reinterpret_cast<std::uint64_t>(start), .size = size},
                  for_collectives};
  if (is_window(mine.handle.address, size)) mine.handle = device_.export_memory(start, size);

  SymmetricWindow made{
      .start = start, .for_collectives = true, .smallest = size, .lease = Lease(start)};
  std::vector<backend::MemoryHandle> handles;
  for (const auto& [handle, symmetric] : gather_parts(mesh_, mine)) {
    handles.push_back(handle);
    made.sizes.push_back(handle.size);
    made.smallest = least(made.smallest, handle.size);
    made.for_collectives &= symmetric;
  }
  made.number = ++registered_;
  const std::string problem = map_parts(made, handles);

  // This gather also keeps each rank's part alive until the others have mapped it.
  for (const Packet& packet :
       mesh_.all_gather("mapping a window", pack(made.for_collectives, problem))) {
    Unpacker fields(packet);
    made.for_collectives &= fields.take<bool>();
    if (const auto theirs = fields.take<std::string>(); !theirs.empty()) {
      // The usual cause is that the part's owner has died, and then this names it.
      mesh_.barrier("mapping a window");
      throw Failure("{}", theirs);
    }
  }
  *window = std::move(made);
  lock.lock();
  entry.state = State::live;
  by_address_.emplace(mine.handle.address, &entry);
  largest_ = std::max(largest_, size);
}

/// Returns what went wrong, since the other ranks must hear of it.
std::string Windows::map_parts(SymmetricWindow& window,
                               std::span<const backend::MemoryHandle> handles) {
  try {
    std::vector<std::int64_t> shifts;
    for (int rank = 0; const backend::MemoryHandle& handle : handles) {
      const Rank peer{rank++};
      backend::Memory& part = window.parts.emplace_back();
      if (peer == mesh_.rank()) {
        part = {.device = window.start, .size = handle.size};
      } else if (can_map(job_, mesh_.rank(), peer, handle)) {
        part = device_.import_memory(handle);
      }
      shifts.push_back(reinterpret_cast<std::int64_t>(part.device) -
                       reinterpret_cast<std::int64_t>(window.start));
      window.for_collectives &= part.device != nullptr || job_.topology.nodes() > 1;
    }
    const std::span<const std::byte> table = std::as_bytes(std::span(shifts));
    window.shifts = device_.allocate(Bytes{table.size()}, backend::MemoryKind::device);
    device_.copy_now({window.shifts.device, table.data(), window.shifts.size});
    return {};
  } catch (const Failure& failure) {
    return fmt::format("{} cannot map the window: {}", mesh_.describe(mesh_.rank()),
                       failure.what());
  }
}

void Windows::retire(Entry& entry, State state) {
  if (std::exchange(entry.state, state) != State::live) return;
  retired_.push_back(&entry);
  has_retired_ = true;
}

void Windows::retire(const void* handle) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(handle);
  if (found == entries_.end() || found->second.state == State::deregistered)
    throw not_a_window(handle);
  retire(found->second, State::deregistered);
}

void Windows::retire_freed() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [address, entry] : by_address_) {
    if (entry->state == State::live && entry->window->lease.has_ended())
      retire(*entry, State::freed);
  }
}

std::vector<SymmetricWindow> Windows::release_retired() {
  const std::scoped_lock lock(mutex_);
  std::vector<SymmetricWindow> released;
  for (const Entry* entry : std::exchange(retired_, {})) {
    auto indexed = by_address_.lower_bound(reinterpret_cast<std::uint64_t>(entry->window->start));
    while (indexed->second != entry) ++indexed;
    by_address_.erase(indexed);
    released.push_back(std::exchange(*entry->window, {}));
  }
  has_retired_ = false;
  return released;
}

void Windows::bind(Call& call, kernels::Binding& binding) const {
  if (registered_ == 0 || !can_use_windows(call.collective)) return;
  const auto locate = [&](const std::byte* start, Bytes size) {
    const WindowSpot spot = find(start, size, State::live);
    const bool fits = spot.window != nullptr && spot.window->for_collectives &&
                      spot.offset + size <= spot.window->smallest;
    return fits ? spot : WindowSpot{};
  };
  WindowSpot input = locate(binding.input, input_bytes(call, mesh_.ranks(), mesh_.rank()));
  WindowSpot output = locate(binding.output, output_bytes(call, mesh_.ranks(), mesh_.rank()));
  if (input.window == nullptr || output.window == nullptr) return;

  call.registered = true;
  binding.input_shifts = input.window->shifts.on_device<std::int64_t>();
  binding.output_shifts = output.window->shifts.on_device<std::int64_t>();
  // Peers never touch a buffer that holds one block. In place, it moves with the rank.
  if (call.collective == Collective::allgather) input = output;
  if (call.collective == Collective::reducescatter) output = input;
  const std::uint64_t places =
      hash_of(input.window->number, input.offset.count, output.window->number, output.offset.count);
  binding.signature.detail = 1U | static_cast<std::uint32_t>(places % kInPlaceMark);
}

const SymmetricWindow& Windows::at(const void* handle) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(handle);
  if (found == entries_.end() || found->second.state != State::live) throw not_a_window(handle);
  return *found->second.window;
}

WindowSpot Windows::find(const std::byte* start, Bytes size) const {
  const WindowSpot spot = find(start, size, State::live);
  return spot.window != nullptr ? spot : find(start, size, State::deregistered);
}

/// Memory from hipMalloc may be freed unseen and registered again, and only the newest window of an
/// address has the right pages.
WindowSpot Windows::find(const std::byte* start, Bytes size, State least) const {
  const auto address = reinterpret_cast<std::uint64_t>(start);
  const std::scoped_lock lock(mutex_);
  WindowSpot newest;
  for (auto at = by_address_.upper_bound(address); at != by_address_.begin();) {
    const auto& [first, entry] = *--at;
    const Bytes offset{address - first};
    if (offset >= largest_) break;
    const SymmetricWindow& window = *entry->window;
    const Bytes own = window.sizes[index(mesh_.rank())];
    if (entry->state < least || offset >= own || size > own - offset) continue;
    if (newest.window == nullptr || window.number > newest.window->number)
      newest = {&window, offset};
  }
  return newest;
}

}  // namespace lockstep::runtime
