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

bool can_map(const JobInfo& job, Rank self, Rank peer, const backend::MemoryHandle& handle) {
  return job.peer_access && job.topology.same_node(self, peer) &&
         (handle.route != backend::MemoryHandle::Route::none ||
          backend::is_from_this_process(handle));
}

}  // namespace

const SymmetricWindow& Windows::add(std::byte* start, Bytes size, bool for_collectives) {
  WindowPart mine{{.address = reinterpret_cast<std::uint64_t>(start), .size = size},
                  for_collectives};
  if (is_window(mine.handle.address, size)) mine.handle = device_.export_memory(start, size);
  const std::vector<WindowPart> parts = gather_parts(mesh_, mine);

  SymmetricWindow window{.number = ++registered_, .start = start, .smallest = size};
  std::vector<std::int64_t> shifts;
  bool usable = true;
  for (int rank = 0; const auto& [handle, symmetric] : parts) {
    const Rank peer{rank++};
    backend::Memory& part = window.parts.emplace_back();
    if (peer == mesh_.rank()) {
      part = {.device = start, .size = size};
    } else if (can_map(job_, mesh_.rank(), peer, handle)) {
      part = device_.import_memory(handle);
    }
    window.sizes.push_back(handle.size);
    window.smallest = least(window.smallest, handle.size);
    shifts.push_back(reinterpret_cast<std::int64_t>(part.device) -
                     reinterpret_cast<std::int64_t>(start));
    usable = usable && symmetric && (part.device != nullptr || job_.topology.nodes() > 1);
  }
  const std::span<const std::byte> table = std::as_bytes(std::span(shifts));
  window.shifts = device_.allocate(Bytes{table.size()}, backend::MemoryKind::device);
  device_.copy_now({window.shifts.device, table.data(), window.shifts.size});

  // It also keeps each rank's part alive until the others have mapped it.
  window.for_collectives =
      std::ranges::all_of(mesh_.all_gather("mapping a window", pack(usable)), unpack<bool>);
  return windows_.emplace_back(std::move(window));
}

void Windows::remove(const SymmetricWindow& window) {
  const auto dead =
      std::ranges::find_if(windows_, [&](const SymmetricWindow& each) { return &each == &window; });
  *dead = {};
  dead_.splice(dead_.end(), windows_, dead);
}

void Windows::bind(Call& call, kernels::Binding& binding) const {
  if (windows_.empty() || !can_use_windows(call.collective)) return;
  const auto locate = [&](const std::byte* start, Bytes size) {
    const WindowSpot spot = find(start, size);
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
  binding.signature.detail = 1U | static_cast<std::uint32_t>(places % kStampUnit);
}

const SymmetricWindow& Windows::at(const void* handle) const {
  for (const SymmetricWindow& window : windows_) {
    if (&window == handle) return window;
  }
  throw BadInput("{} is not a window of this communicator, or has been deregistered", handle);
}

WindowSpot Windows::find(const std::byte* start, Bytes size) const {
  for (const SymmetricWindow& window : windows_) {
    const Bytes offset{reinterpret_cast<std::uint64_t>(start) -
                       reinterpret_cast<std::uint64_t>(window.start)};
    const Bytes own = window.sizes[index(mesh_.rank())];
    if (offset < own && size <= own - offset) return {&window, offset};
  }
  return {};
}

}  // namespace lockstep::runtime
