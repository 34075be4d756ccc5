// One rank of a benchmark or a conformance run: its device, its communicator and its buffers.
#pragma once

#include <functional>

#include "api/client/library.hpp"
#include "backend/check/trial.hpp"
#include "backend/device.hpp"
#include "runtime/bootstrap/mesh.hpp"
#include "tuner/select/job.hpp"

namespace lockstep::bench {

using client::Library;
using MakeCall = std::function<void()>;

/// What runs the calls, and how.
struct Setup {
  tuner::JobOptions options;
  tuner::Settings settings;  ///< with the options applied
  std::string library;       ///< empty for Lockstep itself
  bool graph = false;
  bool host_time = false;  ///< the clock stops when the calls have been made

  /// Changes the options and the settings to allow only that algorithm and protocol.
  void force(Choice choice, std::optional<int> channels);
};

/// Every function but the accessors is collective over the mesh, which carries control messages
/// only.
class Participant {
 public:
  /// `local_rank` picks the GPU.
  Participant(const Setup& setup, const Library& library, runtime::Mesh& mesh, int local_rank);
  Participant(const Participant&) = delete;
  Participant& operator=(const Participant&) = delete;
  /// Aborts a communicator that is still open.
  ~Participant();

  /// Opens the communicator, and allocates `image_bytes` for a trial's buffers: its image.
  void open(Bytes image_bytes);
  void close();

  backend::Device& device() const { return *device_; }
  backend::Stream stream() const { return stream_.get(); }
  ncclComm_t comm() const { return comm_; }
  ncclWindow_t window() const { return window_; }
  std::byte* image() const { return image_.device; }
  int nodes() const { return static_cast<int>(ranks_by_host().size()); }

  /// Test data and buffer offsets for a call. The data is new in each run of the program, and
  /// differs with `salt`.
  check::Trial trial(const Call& call, check::BufferPlacement placement, std::uint64_t salt) const;
  client::LibraryCall call_of(const check::Trial& trial) const;
  /// Lockstep's choice. Throws BadInput if what is forced cannot run the call.
  Choice choice_of(Call call) const;

  /// Makes `times` calls when it is run: one by one, or by replaying a graph of them all.
  MakeCall repeated(const MakeCall& make_call, int times);
  /// Waits for the stream, and throws the communicator's error if it has one.
  void finish_calls();
  /// Makes one call on fresh inputs and a poisoned output. It checks this rank's buffers only.
  check::TrialResult checked(const MakeCall& make_call, const check::Trial& trial);

  template <typename T>
  T from_first_rank(const T& value) {
    const runtime::Packet mine = mesh_.rank() == Rank{0} ? runtime::pack(value) : "";
    return runtime::unpack<T>(mesh_.all_gather("starting the run", mine).front());
  }

 private:
  std::map<runtime::Name, int> ranks_by_host() const;
  void allocate_image(Bytes size);

  const Setup& setup_;
  const Library& library_;
  runtime::Mesh& mesh_;
  std::shared_ptr<backend::Device> device_;
  backend::OwnedStream stream_;
  bool fp8_fnuz_;
  std::uint64_t seed_;
  backend::Memory image_;
  std::vector<std::byte> staging_;
  ncclComm_t comm_ = nullptr;
  ncclWindow_t window_ = nullptr;
};

}  // namespace lockstep::bench
