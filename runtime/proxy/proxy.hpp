// The thread that carries a communicator's FIFOs between hosts. It learns of each launch from the
// kernel's own post, so a graph replay needs no host call.
#pragma once

#include <atomic>
#include <condition_variable>
#include <thread>

#include "backend/cpu/idle_work.hpp"
#include "runtime/proxy/launch_walk.hpp"
#include "runtime/proxy/links.hpp"

namespace lockstep::runtime {

class Proxy final : public RemoteFifos {
 public:
  /// All of these must outlive the proxy.
  struct Surroundings {
    Mesh& mesh;
    backend::Device& device;
    const Topology& topology;
    const Network& network;
    const tuner::Settings& settings;
    kernels::Status& status;
  };

  /// Collective. Each rank opens a link to the next node, so that a dead port shows at once.
  Proxy(const Surroundings& surroundings, Log log, ReportFailure report);
  ~Proxy() override;

  std::vector<kernels::Endpoint> connect(const Plan& plan) override;
  void retain(std::shared_ptr<const PostedPlan> plan) override;
  void release(std::uint64_t plan) override;
  void expect_launch(bool captured) override;
  void register_buffer(std::byte* start, Bytes size) override;
  void deregister_buffer(std::byte* start, Bytes size) override;
  bool reaches(const std::byte* start, Bytes size) const override;
  void drain() override;
  void linger(std::chrono::milliseconds limit) override;

  /// What this rank's kernels have handed over on each FIFO.
  std::map<FifoId, ProxyCounters> traffic();

 private:
  using Clock = std::chrono::steady_clock;
  using Wanted = std::map<LinkId, std::vector<FlowId>>;

  /// For every thread but the proxy's, which makes way for it.
  std::unique_lock<std::mutex> visit();
  /// False if the time limit passes or the communicator fails first. `condition` runs in a visit.
  bool await(const std::function<bool()>& condition, std::chrono::milliseconds limit);
  /// Waits until what finished launches have sent has arrived. Returns a link that still holds
  /// some.
  std::optional<LinkId> flush(std::chrono::milliseconds limit);

  void try_first_link();
  void open(const Wanted& wanted);
  void await_greeting(const LinkId& id);
  Packet answer(Rank from, std::string_view question);
  void stop_serving();
  std::string describe(const LinkId& link) const;

  void run(const std::stop_token& stop);
  bool may_doze();
  bool work_for_kernel(bool last);
  /// Reports a failure, after which it does nothing.
  bool work();
  bool follow_launches();
  bool aborted() const;

  Surroundings around_;
  Log log_;
  ReportFailure report_;

  std::atomic<int> visitors_ = 0;
  std::atomic<bool> failed_ = false;
  std::atomic<std::uint64_t> launches_expected_ = 0;
  std::atomic<bool> graphs_may_launch_ = false;
  std::atomic<bool> dozing_ = false;
  std::mutex mutex_;
  std::condition_variable_any needed_;
  Clock::time_point last_activity_;
  std::uint64_t launches_noticed_ = 0;  ///< the last reading of `launches_expected_`
  Clock::time_point last_launch_;       ///< when that changed
  Bond bond_;
  UserBuffers buffers_;
  Links links_;
  std::map<std::uint64_t, ServedPlan> plans_;
  std::deque<std::pair<std::uint64_t, std::uint64_t>> released_;  ///< last launch, plan
  std::uint64_t launches_followed_ = 0;                           ///< to their end
  std::optional<LaunchWalk> walk_;

  // Last: these use the rest.
  std::optional<backend::IdleWork> idle_work_;
  std::jthread thread_;
};

}  // namespace lockstep::runtime
