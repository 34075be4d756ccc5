// Symmetric windows: buffers that all ranks register together, and that each rank of a host maps.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "model/plan/call.hpp"
#include "runtime/discovery/job.hpp"
#include "runtime/windows/user_memory.hpp"

namespace lockstep::runtime {

struct SymmetricWindow {
  std::uint32_t number = 0;  ///< the same on every rank
  std::byte* start = nullptr;
  bool for_collectives = false;  ///< NCCL_WIN_COLL_SYMMETRIC; on one host, all parts are mapped too
  std::vector<Bytes> sizes;      ///< by rank
  Bytes smallest;
  /// By rank. A part on another host, or in memory that cannot be shared, has a null address.
  std::vector<backend::Memory> parts;
  backend::Memory shifts;  ///< for Binding::input_shifts and output_shifts
  Lease lease;
  void* registration = nullptr;  ///< with the NICs
};

/// In the other calls some ranks lack a buffer, so the ranks could not agree that it is in one.
constexpr bool can_use_windows(Collective c) { return !has_root(c) && !is_point_to_point(c); }

/// A place in a window.
struct WindowSpot {
  const SymmetricWindow* window = nullptr;
  Bytes offset;
};

/// A window ends in two steps. It is *retired* at once, when it is deregistered or its memory is
/// freed, and no new call then uses it. It is *released* when the calls that may be using it have
/// finished. Any thread may retire one.
class Windows {
 public:
  static constexpr Bytes kAlignment = 4_KiB;

  Windows(Mesh& mesh, backend::Device& device, const JobInfo& job)
      : mesh_(mesh), device_(device), job_(job) {}

  /// Collective: fills in `window`, whose address is its handle. If any rank's arguments are bad,
  /// all throw BadInput.
  void add(const std::shared_ptr<SymmetricWindow>& window, std::byte* start, Bytes size,
           bool for_collectives);

  /// Throws BadInput unless `handle` is a window that has yet to be deregistered.
  void retire(const void* handle);
  void retire_freed();
  bool has_retired() const { return has_retired_; }
  /// Hands over what the retired windows hold.
  std::vector<SymmetricWindow> release_retired();

  /// Makes the call a registered one if both of its buffers lie in windows for collectives.
  void bind(Call& call, kernels::Binding& binding) const;

  /// Throws BadInput unless `handle` is the address of a live window.
  const SymmetricWindow& at(const void* handle) const;
  /// Where this rank's range lies in the newest window that holds all of it; no window if none
  /// does. A call that was bound to a window still finds it after it has been deregistered.
  WindowSpot find(const std::byte* start, Bytes size) const;

 private:
  enum class State : std::uint8_t { freed, deregistered, live };

  struct Entry {
    std::shared_ptr<SymmetricWindow> window;
    State state = State::deregistered;
  };

  std::string map_parts(SymmetricWindow& window, std::span<const backend::MemoryHandle> handles);
  void retire(Entry& entry, State state);
  WindowSpot find(const std::byte* start, Bytes size, State least) const;

  Mesh& mesh_;
  backend::Device& device_;
  const JobInfo& job_;
  std::uint32_t registered_ = 0;

  mutable std::mutex mutex_;
  /// By handle. Released ones stay, emptied, so that no new window gets their handles.
  std::map<const void*, Entry> entries_;
  std::multimap<std::uint64_t, Entry*> by_address_;  ///< until they are released
  Bytes largest_;
  std::vector<const Entry*> retired_;
  std::atomic<bool> has_retired_ = false;
};

}  // namespace lockstep::runtime
