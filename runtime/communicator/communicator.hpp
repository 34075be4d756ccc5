// One rank of a job. It owns the parts, and passes each group of calls through them.
#pragma once

#include "runtime/communicator/batch.hpp"
#include "runtime/diagnosis/watchdog.hpp"
#include "runtime/launch/plan_cache.hpp"
#include "runtime/launch/stream_order.hpp"
#include "runtime/one_sided/one_sided.hpp"
#include "runtime/recorder/flight_recorder.hpp"
#include "runtime/windows/registrations.hpp"
#include "runtime/windows/windows.hpp"
#include "tuner/select/select.hpp"

namespace lockstep::runtime {

/// All that it takes to join a job.
struct Admission {
  JobId job;
  Rank rank{};
  int ranks = 1;
  tuner::Settings settings;
  std::shared_ptr<backend::Device> device;
  std::stop_source stop;  ///< ends the waits of joining, and those that come later
  /// From a split or a shrink, whose ranks have met already. `job` is then not used.
  std::shared_ptr<Mesh> mesh;

  MeshOptions mesh_options() const;
};

/// One thread at a time may use it, but any may call `check`, `abort`, `set_timeout`, `has_gone`
/// and the two that deregister.
class Communicator {
 public:
  /// Collective.
  explicit Communicator(Admission admission);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  Rank rank() const { return mesh_.rank(); }
  int ranks() const { return mesh_.ranks(); }
  const Topology& topology() const { return job_.topology; }
  const tuner::Selector& selector() const { return selector_; }
  const tuner::Settings& settings() const { return selector_.settings(); }
  std::uint64_t job_number() const { return job_.number; }
  const CallLog& calls() const { return calls_; }
  const Log& log() const { return log_; }
  backend::Device& device() const { return *device_; }
  Mesh& mesh() { return mesh_; }
  const Windows& windows() const { return windows_; }
  const OneSided& one_sided() const { return one_sided_; }

  // A group takes each of its communicators through one stage before it starts the next. That lets
  // one thread drive several ranks, and keeps allocation away from their running kernels.

  /// Records the calls, plans them and connects their FIFOs.
  void prepare(Batch& batch);
  void launch(Batch& batch);
  /// Runs what is on the CPU's null stream, and reports a failure.
  void complete(const Batch& batch);

  /// Collective. It fills in `window`, whose address is the handle.
  void register_window(const std::shared_ptr<SymmetricWindow>& window, std::byte* start, Bytes size,
                       bool for_collectives);
  /// It does not wait: calls that are running keep the window until they end.
  void deregister_window(const void* handle);
  /// The result stands for the registration.
  void* register_buffer(std::byte* start, Bytes size);
  void deregister_buffer(const void* registration) { registrations_.remove(registration); }

  /// Runs a step that all ranks take together. If a peer fails it, the communicator ends on all
  /// ranks, since some of them may have finished the step and be waiting in a later one.
  void set_up(const std::function<void()>& step);

  /// Settles, and refuses calls until `resume`. Both throw Misuse if it is in that state already.
  void suspend();
  void resume();
  bool suspended() const { return suspended_; }

  /// Throws Misuse or PeerFailure, with the diagnosis, once the communicator has failed.
  void check() { watchdog_.check(); }
  /// How long a call may stall.
  void set_timeout(std::chrono::milliseconds timeout) { watchdog_.set_timeout(timeout); }
  /// Asks `peer`. One that is slow to answer has not gone.
  bool has_gone(Rank peer) { return watchdog_.has_gone(peer); }
  /// Waits for this rank's calls, except those that graphs replay.
  void settle();
  /// Settles, and refuses further calls.
  void finalize();
  /// Gives what finished calls have sent a moment to reach other hosts. Any thread may call it.
  void linger();
  /// Ends this rank's calls. Its control plane stays up.
  void abort(std::string_view reason) { watchdog_.abort(reason); }

 private:
  std::unique_ptr<RemoteFifos> open_remote_fifos();
  std::vector<Plan> plan(std::span<const Call> group) const;
  void bind(Call& call, kernels::Binding& binding) const;
  void prepare_one_sided(Batch& batch);
  void tidy_registrations(bool may_release);
  void release_windows();
  void on_failure(const Verdict& verdict);
  CallProgress::Way way_of(const Batch& batch) const;

  Log log_;
  std::shared_ptr<backend::Device> device_;
  std::shared_ptr<Mesh> shared_mesh_;
  Mesh& mesh_;
  JobInfo job_;
  tuner::Selector selector_;
  KernelMonitor monitor_;
  CallLog calls_;
  LaunchObserver observer_;
  FlightRecorder recorder_;
  Watchdog watchdog_;
  std::unique_ptr<RemoteFifos> remote_;  ///< null for a job on one host
  PlanLoader loader_;
  PlanCache plans_;
  Windows windows_;
  OneSided one_sided_;
  StreamOrder order_;
  Registrations registrations_;
  std::uint64_t frees_seen_ = 0;
  std::atomic<bool> in_call_ = false;  ///< from `prepare` to `complete`
  bool suspended_ = false;
  bool finalized_ = false;

  // From `prepare` to `launch`.
  const Launches* prepared_ = nullptr;
  OneSided::Prepared before_launches_;
  OneSided::Prepared after_launches_;
  std::optional<std::uint64_t> capture_;
  kernels::Launch arguments_;
};

}  // namespace lockstep::runtime
