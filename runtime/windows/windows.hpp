// Symmetric windows: buffers that all ranks register together, and that each rank of a host maps.
#pragma once

#include <list>

#include "model/plan/call.hpp"
#include "runtime/discovery/job.hpp"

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
};

/// In the other calls some ranks lack a buffer, so the ranks could not agree that it is in one.
constexpr bool can_use_windows(Collective c) { return !has_root(c) && !is_point_to_point(c); }

/// A place in a window.
struct WindowSpot {
  const SymmetricWindow* window = nullptr;
  Bytes offset;
};

class Windows {
 public:
  static constexpr Bytes kAlignment = 4_KiB;

  Windows(Mesh& mesh, backend::Device& device, const JobInfo& job)
      : mesh_(mesh), device_(device), job_(job) {}

  /// Collective. If any rank's arguments are bad, all throw BadInput.
  const SymmetricWindow& add(std::byte* start, Bytes size, bool for_collectives);
  /// This rank's kernels must have finished with it.
  void remove(const SymmetricWindow& window);

  /// Makes the call a registered one if both of its buffers lie in windows for collectives.
  void bind(Call& call, kernels::Binding& binding) const;

  /// Throws BadInput unless `handle` is the address of a live window.
  const SymmetricWindow& at(const void* handle) const;
  /// Where this rank's range lies in a window; no window if it is not wholly in one.
  WindowSpot find(const std::byte* start, Bytes size) const;

 private:
  Mesh& mesh_;
  backend::Device& device_;
  const JobInfo& job_;
  std::list<SymmetricWindow> windows_;
  std::list<SymmetricWindow> dead_;  ///< emptied, and kept so that no new window gets their handles
  std::uint32_t registered_ = 0;
};

}  // namespace lockstep::runtime
